//! The real clients, as people run them.

mod harness;
