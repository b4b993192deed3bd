//! The tests that depend on the kernel. They run on this machine and in the guests.

mod accounting;
mod cases;
mod doctor;
mod matrix;
mod paths;
mod respond;
mod restart;
mod rights;
mod sessions;
mod syscalls;
