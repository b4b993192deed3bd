//! Rewrites zsh's operators as bash's, and extracts the parts of words that only zsh has.

use super::{ENDS_WORD, Extractor, ScanError, Substitution};
use crate::shell::text::is_among;

/// Each of zsh's own operators, longest first, and one of bash's that changes the same files.
const OPERATORS: [(&str, &str); 12] = [
    (">>&!", ">>"),
    (">>&|", ">>"),
    (">>&", ">>"),
    (">>!", ">>"),
    (">>|", ">>"),
    (">&!", ">&"),
    (">&|", ">&"),
    (">!", ">"),
    ("&&", "&&"),
    ("|&", "|&"),
    ("&!", "&"),
    ("&|", "&"),
];

/// How far to look, in bytes, for the words before a bracket or for the end of a subscript.
const MAX_CONTEXT: usize = 128;

impl Extractor<'_> {
    /// Takes an operator, if one is next. `&&` and `|&` are taken so that a `!` after them stays.
    pub(super) fn zsh_operator(&mut self, starts_word: bool) -> bool {
        if starts_word && self.rest.starts_with("=(") && self.eat("=") {
            self.flat.push('<');
            return true;
        }
        let found = OPERATORS.iter().find(|(zsh, _)| self.eat(zsh));
        found.map(|(_, bash)| self.flat.push_str(bash)).is_some()
    }

    /// Takes a group, a list of glob qualifiers or a range of numbers, if one is next.
    pub(super) fn zsh_pattern_part(&mut self, starts_word: bool) -> Result<bool, ScanError> {
        let text = if let Some(length) = range_length(self.rest) {
            let range;
            (range, self.rest) = self.rest.split_at(length);
            range.to_owned()
        } else if self.opens_group(starts_word) && self.eat("(") {
            format!("({})", self.nested(|extractor| extractor.bracketed(Some('('), ')'))?)
        } else {
            return Ok(false);
        };
        self.push_placeholder(Substitution::Pattern(text.into()));
        Ok(true)
    }

    /// Whether a `(` is next that belongs to a word, and not to a subshell, function, array or loop.
    fn opens_group(&self, starts_word: bool) -> bool {
        if !self.rest.starts_with('(') || self.rest.starts_with("()") {
            return false;
        }
        if self.flat.ends_with(['=', '<', '>']) {
            return false;
        }
        let recent =
            &self.flat[self.flat.ceil_char_boundary(self.flat.len().saturating_sub(MAX_CONTEXT))..];
        let command = recent.rsplit(['\n', ';', '&', '|', '(']).next().unwrap_or(recent);
        let mut words = command.split_ascii_whitespace().rev();
        let (last, before) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let inside = recent.trim_end().strip_suffix(')');
        let closes_bracket = inside
            .is_some_and(|it| !it.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("$("));
        let starts_command = last.is_empty()
            || starts_word && closes_bracket
            || is_among(last, "if then elif else while until do time coproc for ! {");
        let follows_header =
            is_among(before, "for foreach repeat") || last == "in" && words.next() == Some("case");
        !(starts_command || starts_word && follows_header)
    }

    /// After a `$`: takes a parameter with its flags, subscript and modifiers, as if it had braces.
    pub(super) fn zsh_parameter(&mut self) -> bool {
        let start = self.rest;
        let name = start.trim_start_matches(['=', '~', '^', '+']);
        let is_special = name.len() == start.len() && name.starts_with(['*', '@']);
        let mut rest = match name.trim_start_matches(|c: char| c.is_ascii_digit()) {
            _ if is_special => &name[1..],
            rest if rest.len() < name.len() => rest,
            _ => name.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_'),
        };
        if rest.len() == name.len() {
            return false;
        }
        if rest.starts_with('[')
            && let Some(end) = rest.bytes().take(MAX_CONTEXT).position(|byte| byte == b']')
            && !rest[..end].contains(|c| ENDS_WORD.contains(&c) || "\"'`{".contains(c))
        {
            rest = &rest[end + 1..];
        }
        while let [b':', letter, ..] = rest.as_bytes()
            && b"htreaAPluqQcs".contains(letter)
        {
            rest = &rest[2..];
        }
        self.rest = rest;
        let text = format!("${{{}}}", &start[..start.len() - rest.len()]);
        self.push_placeholder(Substitution::Parameter(text.into()));
        true
    }
}

/// The length of the `<1-9>` or `<->` at the start of `text`.
fn range_length(text: &str) -> Option<usize> {
    let is_digit = |c: char| c.is_ascii_digit();
    let high = text.strip_prefix('<')?.trim_start_matches(is_digit).strip_prefix('-')?;
    Some(text.len() - high.trim_start_matches(is_digit).strip_prefix('>')?.len())
}
