//! The rules that hold where no session has fixed them: those of the projects on disk.

use std::collections::BTreeSet;
use std::env;
use std::path::Path;

use anyhow::Result;

use crate::instance::Instance;
use crate::policy::{Host, Places, Rules, default_root, governing_root};

/// The rules of the project that `dir` is in.
pub fn rules(instance: &Instance, host: &Host, dir: &Path) -> Result<Rules> {
    Rules::guarding(instance, host, &Places::from_env(), &default_root(dir)?)
}

/// The rules of every project that a call concerns. An agent can change directory, so beside the
/// project of `cwd` they are the one in which its client started, and any that holds one of `paths`.
pub fn concerned<'a>(
    instance: &Instance,
    host: &Host,
    cwd: &Path,
    paths: impl Iterator<Item = &'a Path>,
) -> Result<Vec<Rules>> {
    // The agent may have removed the directory that it was in.
    let cwd = cwd.ancestors().find(|dir| dir.is_dir()).unwrap_or(cwd);
    let mut roots = vec![default_root(cwd)?];
    let started_in = env::var_os("CLAUDE_PROJECT_DIR").filter(|dir| dir != cwd.as_os_str());
    let started_in = started_in.and_then(|dir| default_root(dir.as_ref()).ok());
    let mut tried = BTreeSet::new();
    let holders = paths.filter(|path| tried.insert(path.parent())).filter_map(governing_root);
    for root in started_in.into_iter().chain(holders) {
        if !roots.contains(&root) {
            roots.push(root);
        }
    }
    let places = Places::from_env();
    roots.iter().map(|root| Rules::guarding(instance, host, &places, root)).collect()
}
