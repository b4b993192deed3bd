//! The kinds of lines in a patch.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LineKind {
    Header,
    Hunk,
    Context,
    Added,
    Removed,
    /// A part of a binary file's encoded contents.
    Data,
}
