//! Follows a script as bash or zsh would run it, as far as that can be known beforehand.
//!
//! Where a condition cannot be decided both ways are followed, and whatever they disagree on
//! becomes unknown afterwards.

mod builtins;
mod changes;
mod command;
mod condition;
mod expand;
mod flow;
mod glob;
mod parameter;
mod scope;
mod state;
mod variables;
mod zsh;

pub(crate) use state::{Shell, StartedProgram, Status, Stdin};
