//! The tests that depend on the kernel. They run on this machine and in the guests.

mod accounting;
mod allow;
mod cases;
mod doctor;
mod git;
mod history;
mod layers;
mod matrix;
mod moved;
mod names;
mod newer_hooks;
mod paths;
mod quiet;
mod respond;
mod restart;
mod rights;
mod sessions;
mod skips;
mod syscalls;
mod upstream;
mod watches;
