//! Identifies this machine to receivers.

/// This machine's name, by which a fleet tells its records apart.
pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
