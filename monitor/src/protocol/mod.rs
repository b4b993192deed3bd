//! The daemon's socket: the messages, their errors, and the end that commands and the gate use.

mod connection;
mod error_code;
mod messages;

pub(crate) use connection::{Connection, ConnectionError, with_short_path};
pub use error_code::ErrorCode;
pub(crate) use error_code::RequestError;
pub(crate) use messages::{
    Attached, Changed, Context, Finished, Followed, Health, Launch, Line, Prepared, Reply, Request,
    Started, Stopped, VERSION, encode,
};

/// What to tell someone whose command needs a daemon.
pub(crate) const NO_DAEMON: &str = "no daemon is running: use `sudo systemctl start agentwatch`";
