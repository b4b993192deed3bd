//! What a client, and the programs that it runs for itself, may change of its own files.

use std::path::Path;

use super::default_paths::NPM_PREFIXES;
use super::defaults::{spelled_globs, user_globs};
use super::links::Links;
use super::{UserDirs, glob};
use crate::clients::{self, ClientFiles, UserPaths};
use crate::records::{Allowance, Extent, Glob, Helper};
use crate::sys::EnvDir;
use crate::sys::path::resolve;

/// The helpers that do a client's own work.
const OWN_HELPERS: [Helper; 3] = [Helper::Forked, Helper::Git, Helper::Program];

/// One kind of file of all the clients.
pub(super) fn entries(kind: fn(&ClientFiles) -> UserPaths) -> Vec<(EnvDir, &'static str)> {
    clients::all().flat_map(|adapter| kind(&adapter.files)).copied().collect()
}

/// The allowances of the clients in the user's directories.
pub(super) fn allowances(user_dirs: &UserDirs, links: &Links) -> Vec<Allowance> {
    let globs = |kind| user_globs(user_dirs, &entries(kind), links);
    let state = Allowance {
        helpers: [&OWN_HELPERS[..], &[Helper::Starting, Helper::Sandbox]].concat(),
        create: true,
        ..Allowance::of_client("its state", Extent::Unguarded, globs(|files| files.state))
    };
    let code = Allowance::of_client("its code", Extent::Whole, globs(|files| files.code));
    let installed = [globs(|files| files.installed), packages(user_dirs)].concat();
    let installed = Allowance {
        helpers: OWN_HELPERS.into(),
        ..Allowance::of_client("what it installs", Extent::Whole, installed)
    };
    let for_hooks = Allowance {
        helpers: vec![Helper::User, Helper::Project],
        ..Allowance::of_client(
            "what it shares with hooks",
            Extent::Whole,
            globs(|files| files.for_hooks),
        )
    };
    vec![state, code, installed, for_hooks]
}

/// The allowance of the clients' sandboxes, which cover these names wherever in `dirs` the agent's
/// shell has gone.
pub(super) fn mount_points<'a>(dirs: impl Iterator<Item = &'a Path>) -> Allowance {
    let names = clients::all().flat_map(|adapter| adapter.files.mount_points);
    let globs = dirs.flat_map(|dir| names.clone().map(|it| glob::join(dir, format!("**/{it}"))));
    Allowance {
        helpers: vec![Helper::Sandbox],
        ..Allowance::of_client("its sandbox's mount point", Extent::MountPoint, globs.collect())
    }
}

/// What `npm install --global` changes to update a client.
fn packages(user_dirs: &UserDirs) -> Vec<Glob> {
    let scopes = Vec::from_iter(clients::all().filter_map(|it| it.files.npm_scope)).join(",");
    let in_npm = clients::all().filter(|it| it.files.npm_scope.is_some());
    let programs = Vec::from_iter(in_npm.map(|it| it.program)).join(",");
    let rest =
        format!("/{{lib/node_modules/{{{scopes}}},bin/{{{programs}}},bin/.{{{programs}}}-*}}");
    let prefixes = spelled_globs(user_dirs, NPM_PREFIXES, resolve).into_iter();
    let prefixes = prefixes.chain(["/usr/local".into()]);
    prefixes.map(|prefix| [prefix.as_bytes(), rest.as_bytes()].concat()[..].into()).collect()
}
