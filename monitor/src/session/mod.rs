//! Sessions: their cgroups, their grants, and the fence that `run` puts round a command.

pub mod landlock;
