//! Helpers for words: text that is only partly known, and lists of names in one string.

/// Stands for any text that cannot be known. No argument or path can hold this character.
pub(super) const UNKNOWN: &str = "\0";

pub(super) fn is_known(text: &str) -> bool {
    !text.contains('\0')
}

/// Whether `name` is one of the blank-separated `names`.
pub(super) fn is_among(name: &str, names: &str) -> bool {
    names.split_ascii_whitespace().any(|other| other == name)
}
