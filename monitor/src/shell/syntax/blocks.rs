//! Follows the nesting of compound commands through a script's tokens.

use brush_parser::Token;

use crate::shell::limits::{MAX_NESTING, TooComplex};
use crate::shell::text::is_among;

/// The parser tries a `case` item or a process substitution twice, so each level doubles its work.
/// They count as this many levels.
const BACKTRACKING_LEVELS: usize = 5;

/// Where each outermost line ends. Also turns `[[ … ]]`, whose grammar recurses without limit, into
/// a plain command with the same words.
pub(crate) fn line_ends(tokens: &mut [Token]) -> Result<Vec<usize>, TooComplex> {
    let mut ends = Vec::new();
    // For each open block: the token that closes it, and how many levels it counts as.
    let mut open: Vec<(&str, usize)> = Vec::new();
    let mut may_close = false;
    let mut continues = false;
    let mut at = 0;
    while at < tokens.len() {
        if tokens[at].to_str() == "[[" && starts_command(&tokens[..at]) {
            at += flatten_test(&mut tokens[at..]);
        }
        hide_subscripts(&mut tokens[at]);
        let before = |back| at.checked_sub(back).map_or("", |at: usize| tokens[at].to_str());
        let text = tokens[at].to_str();
        let closes = open.last().is_some_and(|(closer, _)| *closer == text)
            && (may_close || text == ")" || (text == "esac" && before(1) == "in"));
        match text {
            _ if closes => drop(open.pop()),
            "(" if matches!(before(1), "<" | ">") => open.push((")", BACKTRACKING_LEVELS)),
            "(" => open.push((")", 1)),
            "\n" if open.is_empty() && !continues => ends.push(at + 1),
            _ if !starts_command(&tokens[..at]) => {}
            "{" => open.push(("}", 1)),
            "if" => open.push(("fi", 1)),
            "for" | "while" | "until" => open.push(("done", 1)),
            "case" => open.push(("esac", BACKTRACKING_LEVELS)),
            "coproc" => open.push(("", 1)),
            _ => {}
        }
        if open.iter().map(|(_, levels)| levels).sum::<usize>() > MAX_NESTING {
            return Err(TooComplex::nesting());
        }
        may_close = closes || text == "\n" || is_among(text, "; & ) ;; ;& ;;&");
        if text != "\n" {
            let names_function = (before(1), text) == ("(", ")") || before(1) == "function";
            continues = names_function || is_among(text, "| |& && ||");
        }
        at += 1;
    }
    ends.push(tokens.len());
    ends.dedup();
    Ok(ends)
}

/// Whether the token after `before` starts a command, so that a reserved word counts as one. In
/// doubt it returns true.
pub(super) fn starts_command(before: &[Token]) -> bool {
    match before {
        [] => true,
        [.., Token::Operator(operator, _)] => !operator.contains(['<', '>']),
        [.., keyword, _] if is_among(keyword.to_str(), "function coproc") => true,
        [.., last] => {
            is_among(last.to_str(), "{ ! if then elif else while until do time -p coproc")
        }
    }
}

/// Turns the operators of a `[[ … ]]` into quoted words, and returns the index of the `]]`.
fn flatten_test(tokens: &mut [Token]) -> usize {
    let end = tokens.iter().position(|token| token.to_str() == "]]").unwrap_or(tokens.len() - 1);
    for (at, token) in tokens[..=end].iter_mut().enumerate() {
        hide_subscripts(token);
        if at == 0 || matches!(token, Token::Operator(..)) {
            *token = Token::Word(format!("'{}'", token.to_str()), token.location().clone());
        }
    }
    end
}

/// The parser tries `a[b[c[…` as an assignment, and recurses on each bracket. Empty quotes in front
/// stop that, and do not otherwise change the word's meaning.
fn hide_subscripts(token: &mut Token) {
    if let Token::Word(word, _) = token
        && word.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_').starts_with('[')
        && word.matches('[').count() > 4
    {
        word.insert_str(0, "''");
    }
}
