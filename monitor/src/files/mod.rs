//! A session's files as history and restores need them: reading and replacing them with the owner's
//! rights, hearing of their changes, and finding the processes that write them.

mod access;
mod contents;
mod new_file;
mod notify;
mod state;
mod writers;

pub(crate) use access::{SessionFiles, is_aside, remove_in};
pub(crate) use contents::{Contents, Copies, Hash};
pub(crate) use new_file::NewFile;
pub(crate) use notify::{Interest, PathActivity, Watcher};
pub(crate) use state::{Attributes, FileKind, FileState};
pub(crate) use writers::{
    LOOKS, Members, held_by, is_busy, open_for_writing, process_stat, wait_for_threads,
};
