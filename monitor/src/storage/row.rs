//! How rows are counted for retention.

use super::Kind;

/// The approximate size of a row beyond its data, indexes included.
pub(crate) const ROW_OVERHEAD_BYTES: i64 = 64;

/// The classes of row that retention counts separately. `Routine` is all but alerts and sessions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowClass {
    Routine,
    Alert,
    Session,
}

impl RowClass {
    /// The class of a row with this `kind`.
    pub(crate) fn of(kind: i64) -> Self {
        match kind.abs() {
            kind if kind == Kind::Alert as i64 => Self::Alert,
            kind if kind == Kind::Session as i64 => Self::Session,
            _ => Self::Routine,
        }
    }
}
