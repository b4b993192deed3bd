//! A program written against release 0.1.0 of the library, which must go on compiling and passing.
//!
//! Each module first pins the shapes and traits of the types in the library's module of that name,
//! and then uses its functions. A failure here breaks users: mend the library, not the test.
//! Nothing is asserted that a new client, layer, rule, field or policy key would change.

#![allow(deprecated)]

#[macro_use]
mod support;

mod cli;
mod correlate;
mod export;
mod gate;
mod instance;
mod kernel;
mod owner;
mod policy;
mod record;
mod respond;
mod server;
mod session;
mod store;
