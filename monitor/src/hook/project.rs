//! The rules that apply outside a session, read from the projects on disk.

use std::collections::BTreeSet;
use std::env;
use std::path::Path;

use anyhow::Result;

use crate::clients;
use crate::policies::{HostPolicy, UserDirs, default_root, governing_root};
use crate::records::Rules;
use crate::sys::Instance;

/// The rules of the project that `dir` is in.
pub(crate) fn rules(instance: &Instance, host: &HostPolicy, dir: &Path) -> Result<Rules> {
    Rules::guarding(instance, host, &UserDirs::from_env(), &default_root(dir)?)
}

/// The rules of every project that a call concerns. An agent can change directory, so beside the
/// project of `cwd` they are the one in which its client started, and any that holds one of `paths`.
pub(crate) fn concerned<'a>(
    instance: &Instance,
    host: &HostPolicy,
    cwd: &Path,
    paths: impl Iterator<Item = &'a Path>,
) -> Result<Vec<Rules>> {
    // The agent may have removed the directory that it was in.
    let cwd = cwd.ancestors().find(|dir| dir.is_dir()).unwrap_or(cwd);
    let mut roots = vec![default_root(cwd)?];
    let variables = clients::all().filter_map(|adapter| adapter.hooks.start_dir_variable);
    let started_in = variables.filter_map(env::var_os).filter(|dir| dir != cwd.as_os_str());
    let started_in = started_in.filter_map(|dir| default_root(dir.as_ref()).ok());
    let mut tried = BTreeSet::new();
    let path_roots = paths.filter(|path| tried.insert(path.parent())).filter_map(governing_root);
    for root in started_in.chain(path_roots) {
        if !roots.contains(&root) {
            roots.push(root);
        }
    }
    let user_dirs = UserDirs::from_env();
    roots.iter().map(|root| Rules::guarding(instance, host, &user_dirs, root)).collect()
}
