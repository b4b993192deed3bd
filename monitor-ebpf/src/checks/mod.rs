//! Decides whether to refuse an operation before it happens.
//!
//! Nothing here knows the type of the program that calls it. A check takes kernel pointers and
//! integers, and returns 0 to allow or a negative errno to refuse, never anything else.

pub mod change;
pub mod escape;
pub mod file;
