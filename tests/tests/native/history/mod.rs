//! History: `diff`, `undo` and `redo`, for an ordinary user with the daemon.

mod bounds;
mod busy;
mod commands;
mod faults;
mod kinds;
mod project;
mod random;
mod reports;
mod rights;
mod views;
