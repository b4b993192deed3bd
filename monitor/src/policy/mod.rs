//! What a session may change: the manifest, the allowed set, grants, and the one matcher.
//!
//! [`Rules::load`] gathers the guards (the manifests and the wiring) and the allowed set (the
//! defaults, the policy files and the flags). [`Rules::judge`] answers for one path with no compile
//! step, and [`Table`] gives the same answers as an automaton that the kernel can run.
//!
//! # Outside a session
//!
//! The gate alone has no root of its own. It judges a path by [`Rules::guarding`] the project that
//! the client works in ([`default_root`] of its directory), and by those of [`governing_root`] of
//! the path where that is another project. For a recursive change it also asks
//! [`Rules::guarded_beneath`]. [`Rules::sentinel`] names the sentinel's file, [`Places::state_dir`]
//! is where the rest of the gate's state belongs, and both are locked.

mod automaton;
mod defaults;
mod edit;
mod file;
mod footprint;
mod git;
mod glob;
mod grant;
mod guarded;
mod host;
mod judge;
mod load;
mod manifest;
mod paths;
mod pattern;
mod places;
mod registered;
mod rules;
mod table;
#[cfg(test)]
mod tests;
mod walk;
mod wiring;
mod writable;

pub use edit::UserPolicy;
pub(crate) use footprint::Footprint;
pub use glob::{escape, expand};
pub use grant::shell_word;
pub use host::Host;
pub use judge::{Class, Ruling};
pub use load::SessionSpec;
pub use manifest::MANIFEST;
pub use monitor_common::Effect;
pub use paths::{absolute_glob, default_root, governing_root, resolve, tidy};
pub(crate) use places::Place;
pub use places::Places;
pub(crate) use registered::parse_settings;
pub use rules::{Area, AreaKind, Bootstrap, Guard, Hold, Rules};
pub use table::{Answer, Table};
pub use writable::Writable;
