//! Shell patterns, as `case`, `find -name` and globs use them.

use std::ffi::CString;

/// Whether all of `text` matches `pattern`, in which a backslash quotes the next character.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let (Ok(pattern), Ok(text)) = (CString::new(pattern), CString::new(text)) else {
        return false;
    };
    // SAFETY: both are NUL-terminated strings that outlive the call.
    unsafe { libc::fnmatch(pattern.as_ptr(), text.as_ptr(), 0) == 0 }
}

/// A pattern that matches only `text`.
pub(crate) fn escape(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    for c in text.chars() {
        if matches!(c, '*' | '?' | '[' | '\\' | '(' | '|' | ')' | '<' | '^' | '#' | '~') {
            pattern.push('\\');
        }
        pattern.push(c);
    }
    pattern
}

/// The one text that `pattern` matches, if it has no wildcard.
pub(crate) fn literal(pattern: &str) -> Option<String> {
    let mut text = String::with_capacity(pattern.len());
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match c {
            '*' | '?' => return None,
            '[' if chars.as_str().contains(']') => return None,
            '\\' => text.push(chars.next().unwrap_or(c)),
            _ => text.push(c),
        }
    }
    Some(text)
}

/// The characters of `pattern` that no backslash quotes, with their offsets.
pub(crate) fn unquoted(pattern: &str) -> impl Iterator<Item = (usize, char)> {
    let mut chars = pattern.char_indices();
    std::iter::from_fn(move || {
        loop {
            match chars.next()? {
                (_, '\\') => drop(chars.next()),
                found => return Some(found),
            }
        }
    })
}
