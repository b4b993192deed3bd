//! Rewrites zsh's short loops, and the groups that bash lacks, in bash's long forms.

use brush_parser::Token;

use super::blocks::starts_command;
use crate::shell::text::is_among;

/// The most loops that are rewritten in one script. Any others do not parse, and so are opaque.
const MAX_LOOPS: usize = 64;

pub(super) fn rewrite(tokens: Vec<Token>) -> Vec<Token> {
    let mut tokens = close_groups(tokens);
    let is_loop = |at: &usize| {
        is_among(tokens[*at].to_str(), "for foreach repeat")
            && (starts_command(&tokens[..*at]) || *at >= 2 && tokens[at - 2].to_str() == "repeat")
    };
    let loops: Vec<_> = (0..tokens.len()).filter(is_loop).take(MAX_LOOPS).collect();
    // From the last, so that the loops in a body have their long form already.
    for at in loops.into_iter().rev() {
        let mut rest = tokens.split_off(at);
        lengthen(&mut rest);
        tokens.append(&mut rest);
    }
    tokens
}

/// Puts a `;` before each `}` that lacks one and in place of `always`, and drops `nocorrect`.
fn close_groups(tokens: Vec<Token>) -> Vec<Token> {
    let mut done: Vec<Token> = Vec::with_capacity(tokens.len());
    for token in tokens {
        let last = done.last().map_or("\n", Token::to_str);
        match token.to_str() {
            "nocorrect" if starts_command(&done) => {}
            "always" if last == "}" => done.push(like(&token, ";")),
            "}" if last != "\n" && !is_among(last, "; &") => {
                done.extend([like(&token, ";"), token])
            }
            _ => done.push(token),
        }
    }
    done
}

/// Rewrites the loop that `tokens` start with, unless its header is not understood.
fn lengthen(tokens: &mut Vec<Token>) -> Option<()> {
    let first = tokens.first()?.clone();
    let text = |at: usize| tokens.get(at).map_or("", Token::to_str);
    let made = |words: &[&str]| words.iter().map(|word| like(&first, word)).collect::<Vec<_>>();
    let find = |ends: &[&str]| (2..tokens.len()).find(|at| ends.contains(&text(*at)));
    let (header, mut body) = match (text(0), text(1), text(2)) {
        ("repeat", count, _) => {
            let rounds = match count.parse::<u16>() {
                Ok(0) => None,
                Ok(count) => Some(format!("{{1..{count}}}")),
                // The count may be anything, and may hold a substitution.
                Err(_) => Some(format!("\"$RANDOM\"{count}")),
            };
            (made(&[&["for", "_", "in"], rounds.as_deref().as_slice()].concat()), 2)
        }
        (_, "(", _) => return None,
        (_, name, "(") => {
            let end = find(&[")"])?;
            let words = tokens[3..end].iter().filter(|token| token.to_str() != "\n").cloned();
            (made(&["for", name, "in"]).into_iter().chain(words).collect(), end + 1)
        }
        ("for", _, "in") => find(&[";", "\n"]).map(|end| (tokens[..end].to_vec(), end))?,
        _ => return None,
    };
    while matches!(text(body), ";" | "\n") {
        body += 1;
    }
    let mut after = [";", "done"].as_slice();
    let (start, end, resume) = if text(body) == "do" {
        after = &[];
        (body + 1, body + 1, body + 1)
    } else if text(0) == "foreach" {
        let end =
            (body..tokens.len()).find(|at| text(*at) == "end" && starts_command(&tokens[..*at]))?;
        after = &["done"];
        (body, end, end + 1)
    } else {
        let end = body + body_length(&tokens[body..]);
        (body, end, end)
    };
    let long = [header, made(&[";", "do"]), tokens[start..end].to_vec(), made(after)].concat();
    tokens.splice(..resume, long);
    Some(())
}

/// How many of `tokens` make up a short loop's body: one group, or commands up to a separator.
fn body_length(tokens: &[Token]) -> usize {
    let mut open = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        let text = token.to_str();
        let is_command = starts_command(&tokens[..at]);
        let continues = at > 0 && is_among(tokens[at - 1].to_str(), "| |& && ||");
        match text {
            _ if open.last() == Some(&text) && (is_command || text == ")") => {
                open.pop();
                if open.is_empty() && tokens[0].to_str() == "{" {
                    return at + 1;
                }
            }
            ";" | "\n" | "&" | ")" | ";;" if open.is_empty() && !continues => return at,
            "(" => open.push(")"),
            "{" if is_command => open.push("}"),
            "if" if is_command => open.push("fi"),
            "case" if is_command => open.push("esac"),
            "for" | "while" | "until" if is_command => open.push("done"),
            _ => {}
        }
    }
    tokens.len()
}

/// A token with this text, at the place of `other`.
fn like(other: &Token, text: &str) -> Token {
    let make = if text == ";" { Token::Operator } else { Token::Word };
    make(text.to_owned(), other.location().clone())
}
