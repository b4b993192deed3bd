//! The library as version 0.1.0 made it public: deprecated, hidden, and still working.
//!
//! A public struct that can be built whole, or an enum that can be matched whole, cannot grow. So
//! each is a frozen copy here, converted through its JSON where it has one, and the product's own
//! types stay free to change. Opaque types are wrappers, and functions forward.
//!
//! Never add to or change a public item here, and never import from this module. A new field or
//! variant in the product needs no edit, as long as the product still reads the JSON of 0.1.0: what
//! a frozen type does not know is left out. When a change breaks the build or
//! `tests/released_api`, mend the forwarding.

#![doc(hidden)]
// The harness of the unit tests would be warned of its own use of them.
#![cfg_attr(
    not(test),
    deprecated(note = "use the commands with `--json`, the records or the socket")
)]
#![allow(
    unreachable_patterns,
    clippy::needless_update,
    reason = "`_ =>` and `..` let the product's types grow without an edit here"
)]

/// Public functions that pass their arguments on: to a function, or to a method of a field.
macro_rules! forward {
    () => {};
    (fn $name:ident(&self $(, $arg:ident: $type:ty)*) $(-> $out:ty)?
        = $field:tt.$to:ident; $($rest:tt)*) => {
        pub fn $name(&self $(, $arg: $type)*) $(-> $out)? { self.$field.$to($($arg),*) }
        forward!($($rest)*);
    };
    (fn $name:ident(&mut self $(, $arg:ident: $type:ty)*) $(-> $out:ty)?
        = $field:tt.$to:ident; $($rest:tt)*) => {
        pub fn $name(&mut self $(, $arg: $type)*) $(-> $out)? { self.$field.$to($($arg),*) }
        forward!($($rest)*);
    };
    (fn $name:ident($($arg:ident: $type:ty),*) $(-> $out:ty)? = $to:path; $($rest:tt)*) => {
        pub fn $name($($arg: $type),*) $(-> $out)? { $to($($arg),*) }
        forward!($($rest)*);
    };
}

/// `Debug` for a wrapper, which prints as what it wraps.
macro_rules! debug_as {
    ($type:ident.$field:tt) => {
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(&self.$field, f)
            }
        }
    };
}

mod convert;
pub mod correlate;
pub mod export;
pub mod gate;
pub mod instance;
pub mod kernel;
pub mod owner;
pub mod policy;
pub mod record;
pub mod respond;
pub mod server;
pub mod session;
pub mod store;
#[cfg(test)]
mod tests;
