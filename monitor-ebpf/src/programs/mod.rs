//! The entry points, one file for each type of program.
//!
//! Each only unpacks its context and calls a module beneath. No other module names a context type.
//! The daemon loads a program by its function's name, from the lists in
//! `monitor/src/bpf/programs.rs` and `hooks.rs`.

mod hooks;
mod on_request;
mod tracepoints;
