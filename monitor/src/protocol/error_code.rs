//! Why the daemon refused a request, in a form that a program can decide by.

use serde::{Deserialize, Serialize};

use crate::sys::budget::OverBudget;

/// The `code` of an `error` reply on the daemon's socket. Later versions may add codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// The line is not a request, or is not one that can be made at this point.
    BadRequest,
    /// The daemon speaks another version of the protocol.
    UnsupportedVersion,
    /// The line is longer than the limit.
    TooLarge,
    /// The user has reached a limit on connections, sessions, grants or memory.
    OverQuota,
    /// The peer may not do this.
    Forbidden,
    /// The peer is in no session, or the one that it names is not running or not its own.
    NoSession,
    /// The policy does not load, or does not permit the session or the grant.
    Policy,
    /// The user's files were not read in time.
    Timeout,
    /// The peer left its replies unread for too long, and is disconnected.
    Stalled,
    /// Anything else. A missing or unknown code reads as this one.
    #[default]
    #[serde(other)]
    Failed,
}

impl ErrorCode {
    pub(crate) fn with(self, message: impl Into<String>) -> RequestError {
        RequestError { code: self, message: message.into() }
    }

    /// Gives an error this code, unless it has one.
    pub(crate) fn tag(self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<RequestError>() || error.is::<OverBudget>() {
            error
        } else {
            self.with(format!("{error:#}")).into()
        }
    }
}

/// A refusal or failure of a request.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub(crate) struct RequestError {
    /// The cause and the fix.
    pub message: String,
    #[serde(default)]
    pub code: ErrorCode,
}

impl From<&anyhow::Error> for RequestError {
    fn from(error: &anyhow::Error) -> Self {
        let code = error.downcast_ref::<Self>().map(|known| known.code);
        let code = code.or(error.is::<OverBudget>().then_some(ErrorCode::OverQuota));
        code.unwrap_or_default().with(format!("{error:#}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_errors_of_older_and_newer_daemons_are_read() {
        for (json, code) in [
            (r#"{"message":"m"}"#, ErrorCode::Failed),
            (r#"{"message":"m","code":"over-quota"}"#, ErrorCode::OverQuota),
            (r#"{"message":"m","code":"from-the-future"}"#, ErrorCode::Failed),
        ] {
            assert_eq!(serde_json::from_str::<RequestError>(json).unwrap().code, code);
        }
    }

    #[test]
    fn the_first_code_survives_context_and_tagging() {
        let error = anyhow::Error::from(ErrorCode::Timeout.with("inner")).context("outer");
        let RequestError { message, code } = (&ErrorCode::Policy.tag(error)).into();
        assert_eq!((&*message, code), ("outer: inner", ErrorCode::Timeout));
    }
}
