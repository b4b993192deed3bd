//! Quoting a word for a shell, and splitting a line with its quotes heeded.

/// `text` as one word of a shell command.
pub(crate) fn quote(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "/._-+=:,@%".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Splits `line` at each separator that is not between quotes. The pieces keep their quotes.
pub(crate) fn split_unquoted(
    line: &str,
    is_separator: impl Fn(char) -> bool,
) -> impl Iterator<Item = &str> {
    let mut quote = None;
    line.split(move |c| {
        if matches!(c, '"' | '\'') && quote.is_none_or(|open| open == c) {
            quote = quote.xor(Some(c));
        }
        quote.is_none() && is_separator(c)
    })
}
