//! The limits on a command's size and nesting, and the error for exceeding one.

/// The longest command that is analysed, in bytes. Linux passes at most half of it to `bash -c`.
pub(crate) const MAX_COMMAND: usize = 256 * 1024;

/// How deeply groups, loops, substitutions and shells may nest.
pub(crate) const MAX_NESTING: usize = 32;

/// The command is past a stated limit of size or nesting. The text names the limit and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct TooComplex(pub String);

impl TooComplex {
    pub(super) fn nesting() -> Self {
        Self(format!(
            "the command nests more than {MAX_NESTING} levels deep; split it into simpler commands"
        ))
    }
}
