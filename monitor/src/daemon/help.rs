//! `daemon --helper`: the tasks that a helper process can be given.

use anyhow::{Result, bail};

use super::helper::Task as _;
use super::scratch::MakeScratch;
use super::socket::CheckProject;
use super::tasks::{DefaultMode, FencedOff, FollowPolicy, GuardedFiles, LoadRules};

/// Does the task on standard input.
pub(crate) fn help(name: &str) -> Result<()> {
    match name {
        CheckProject::NAME => CheckProject::serve(),
        DefaultMode::NAME => DefaultMode::serve(),
        FencedOff::NAME => FencedOff::serve(),
        FollowPolicy::NAME => FollowPolicy::serve(),
        GuardedFiles::NAME => GuardedFiles::serve(),
        LoadRules::NAME => LoadRules::serve(),
        MakeScratch::NAME => MakeScratch::serve(),
        _ => bail!("`--helper` is for the daemon itself"),
    }
}
