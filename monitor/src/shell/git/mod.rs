//! What a git command would change in the work tree.

mod branches;
mod command;
mod history;
mod prediction;
mod repository;
mod settings;
mod work_tree;

pub(crate) use history::GitHistory;
pub(crate) use settings::names_program;
