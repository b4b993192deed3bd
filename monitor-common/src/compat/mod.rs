//! The names of version 0.1.0 that have changed since. Each is re-exported at its old path.
//!
//! A field cannot have two names, so `branch`, `stance` and `stances` keep theirs.

// Not a type alias, through which `use Stance::Kill` would not compile.
#[deprecated(note = "use `maps::EnforcementMode`")]
#[doc(hidden)]
pub use crate::maps::EnforcementMode as Stance;

#[deprecated(note = "use `event::PathInfo`")]
#[doc(hidden)]
pub type Place = crate::event::PathInfo;

#[deprecated(note = "use `event::path_flag`")]
#[doc(hidden)]
pub mod place {
    pub use crate::event::path_flag::{AT_LINK, DOUBTFUL, FOLLOW, PARTIAL, PATHLESS, PRIVATE};
}

// A doctest is a crate of its own, so it sees only what is public.
#[cfg(doctest)]
#[doc = concat!("```\n", include_str!("released_program.rs"), "```")]
struct ReleasedProgram;
