//! What `run` finds out about its command before the session starts, and tells the user.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};

use super::summary::say;
use crate::clients;
use crate::install::{Companions, Plan};
use crate::policies::{ClientStart, HookState, SessionSpec, Starts, own_environment};
use crate::sys::{BytePath, printable};

/// Sets the variables that each client needs in a session, such as those that keep its tools in its own
/// processes. They are set whatever the command is, since a wrapper may hide a client.
///
/// # Safety
///
/// The process must have one thread.
pub(crate) unsafe fn set_client_variables() {
    for (name, value) in clients::all().flat_map(|adapter| adapter.startup.variables) {
        if !value.is_empty() || env::var_os(name).is_none() {
            // SAFETY: the caller vouches that no other thread reads the environment.
            unsafe { env::set_var(name, value) };
        }
    }
    // Left over from a client that started this, they would make each hook look like a tool call.
    for name in clients::processes::tool_variables() {
        // SAFETY: as above.
        unsafe { env::remove_var(name) };
    }
}

/// What the command's clients mean for the session.
pub(crate) struct Preflight {
    /// No client that it names will run the hook.
    pub no_gate: bool,
    /// A client's tools run outside the session.
    pub elsewhere: bool,
    /// The sandbox that Landlock would break, in words.
    pub sandbox: Option<String>,
}

/// What `command` starts in `cwd`. Fails if a client would work only through a shared server.
pub(crate) fn starts(command: &[OsString], cwd: &Path) -> Result<Starts> {
    let starts = Starts::find(command, cwd, &own_environment());
    for ClientStart { adapter, outlook, .. } in &starts.clients {
        if let Some((cause, fix)) = &outlook.shared {
            bail!(
                "{}'s {cause} works only through a server that is shared with other projects, so \
                 no session can guard its tools: {fix}",
                adapter.title
            );
        }
        if let Some(cause) = &outlook.moves_out {
            bail!(
                "with {cause}, {} works in a new directory outside the project: make it with `git \
                 worktree add`, and use `agentwatch run` in there",
                adapter.title
            );
        }
    }
    Ok(starts)
}

/// The directory whose project is the root, unless `--root` names one: where the first client is
/// told to work, or else `cwd`.
pub(crate) fn project_dir<'a>(starts: &'a Starts, cwd: &'a Path) -> &'a Path {
    let is_told = |it: &&ClientStart| {
        it.start.options.has(it.adapter.startup.directory) && it.outlook.elsewhere.is_none()
    };
    starts.clients.iter().find(is_told).map_or(cwd, |it| &it.start.cwd)
}

impl Preflight {
    /// Adds a missing companion registration, and says what the session cannot guard. It prints
    /// even with `--quiet`. Call it with the user's rights.
    pub(crate) fn check(starts: &Starts, spec: &SessionSpec) -> Self {
        let working: Vec<_> = starts.clients.iter().filter(|it| !it.outlook.no_tools).collect();
        let (mut lines, mut no_gate) = (Vec::new(), !working.is_empty());
        for client in &working {
            if let Some(cause) = &client.outlook.elsewhere {
                lines.push(format!(
                    "{}'s tools run outside this session, because of {cause}: what they change is \
                     neither recorded nor refused",
                    client.adapter.title
                ));
                continue;
            }
            lines.extend(add_companion(client, spec));
            let problems = client.hook_problems(&spec.root, &spec.places);
            no_gate &= !problems.is_empty();
            lines.extend(problems);
        }
        lines.dedup();
        lines.iter().for_each(say);
        let sandboxed = starts.clients.iter().find(|it| it.outlook.sandbox);
        let sandbox = sandboxed.map(|it| format!("{}'s own sandbox", it.adapter.title));
        Self {
            no_gate,
            elsewhere: working.iter().any(|it| it.outlook.elsewhere.is_some()),
            sandbox: sandbox.or_else(|| starts.bubblewrap.then(|| "bubblewrap".into())),
        }
    }
}

/// Registers the hook for a client that starts beneath the root, if only the root has it. Returns
/// what to say.
fn add_companion(client: &ClientStart, spec: &SessionSpec) -> Option<String> {
    let SessionSpec { root, places: user_dirs, .. } = spec;
    let cwd = &client.start.cwd;
    let is_beneath = cwd.starts_with(root) && **cwd != **root;
    let is_missing = is_beneath && client.hook(root, user_dirs) == HookState::NotRegistered;
    if !is_missing && !client.outlook.worktree {
        return None;
    }
    let (mut plan, title) = (Plan::default(), client.adapter.title);
    let program = user_dirs.program.as_ref()?;
    let added = Companions { root, user_dirs }.add(&mut plan, client.adapter, program);
    Some(match added.and_then(|()| plan.apply().1) {
        Ok(()) => {
            let file = BytePath::from(&*plan.edits.last()?.path);
            format!("added the hook to {file}, so that {title} runs it beneath the root too")
        }
        Err(error) => {
            let cause = format!("{error:#}");
            format!("cannot register the hook for {title} here: {}", printable(cause.as_bytes()))
        }
    })
}
