//! Tells a corrupt store from other errors.

use anyhow::Error;
use rusqlite::ErrorCode;

/// Stored bytes that no version of agentwatch wrote.
#[derive(Debug, thiserror::Error)]
#[error("its contents are malformed")]
pub(crate) struct Corrupt;

/// Whether `error` says that the store is corrupt.
pub(crate) fn is_corruption(error: &Error) -> bool {
    use rusqlite::Error::{IntegralValueOutOfRange, InvalidColumnType};
    error.is::<Corrupt>()
        || matches!(sqlite_code(error), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        || matches!(error.downcast_ref(), Some(InvalidColumnType(..) | IntegralValueOutOfRange(..)))
}

pub(super) fn sqlite_code(error: &Error) -> Option<ErrorCode> {
    error.downcast_ref::<rusqlite::Error>()?.sqlite_error_code()
}
