//! Sandboxes that use bubblewrap. It mounts, and Landlock forbids that. `run` leaves Landlock out
//! for one that it can see, so this is about those that a wrapper may hide.

use std::ffi::OsString;
use std::path::Path;

use crate::clients;
use crate::policies::{Starts, own_environment};

/// What to do about a sandbox that `command` may need.
pub(crate) fn notes(cwd: &Path, command: &[OsString]) -> Vec<String> {
    let environment = own_environment();
    let find = |words: &[OsString]| Starts::find(words, cwd, &environment);
    let seen = find(command);
    // Arguments of an unknown program may be a command of their own.
    let is_name =
        |at: &usize| clients::started_by(&[command[*at].to_string_lossy().into()]).is_some();
    let hidden = (1..command.len()).find(is_name).filter(|_| seen.clients.is_empty());
    let hidden = hidden.into_iter().flat_map(|at| find(&command[at..]).clients);
    let clients = hidden.chain(seen.clients).filter(|client| client.outlook.sandbox);
    let sandboxes = clients.map(|client| format!("{}'s own sandbox", client.adapter.title));
    let all = sandboxes.chain(seen.bubblewrap.then(|| "bubblewrap".into()));
    let note = |sandbox| {
        format!(
            "{sandbox} cannot start behind Landlock: if the command needs it, add `--no-landlock`"
        )
    };
    all.map(note).collect()
}

/// Whether any word of `command` is one of `programs`. This errs towards yes.
pub(crate) fn mentions(command: &[OsString], programs: &[&str]) -> bool {
    let mut words = command.iter().filter_map(|it| it.to_str()).flat_map(str::split_whitespace);
    words.any(|word| programs.contains(&word.rsplit('/').next().unwrap_or(word)))
}
