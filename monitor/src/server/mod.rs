//! The daemon: its socket, and the loop that joins the kernel, `correlate` and the store.

pub mod connection;
pub mod protocol;
