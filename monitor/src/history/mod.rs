//! What each tool call did to a project's files, with their old contents, and taking that back.
//!
//! In the daemon, a `keeper` for each project follows its files and writes to its owner's `store`.
//! Commands read that through `query`, and use `patch` and `undo` in their own process.

mod change;
mod keeper;
mod left_out;
mod limits;
pub(crate) mod patch;
mod query;
mod store;
pub(crate) mod undo;

pub(crate) use change::{Change, ChangeId};
pub(crate) use keeper::{Event, Keepers, Needs, SessionHistory, Setup, Summary};
pub(crate) use limits::{Bound, Limits, in_units};
pub(crate) use query::{Answer, Ask};
pub(crate) use store::{Copier, Overview, Purpose, Selection, Store, Stores, Usage, unpack};
