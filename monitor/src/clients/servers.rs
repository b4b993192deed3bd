//! Telling whether a live process is a client's shared server, or runs beneath one.

use super::identity;
use crate::sys::ProcessDir;

/// Whether `process` is a server that runs the tools of many clients. This may block.
pub(crate) fn is_shared(process: &ProcessDir) -> bool {
    let (Ok(exe), Ok(args)) = (process.link("exe"), process.arguments()) else { return false };
    identity::is_shared_server(&exe, &args)
}
