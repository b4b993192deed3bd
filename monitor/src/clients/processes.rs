//! Recognising clients and their tool shells among processes.

use procfs::process::Process;

use super::adapter::Adapter;
use super::all;
use super::any_agent::CALL_ID_VARIABLE;
use super::identity::Claim;
use crate::records::Helper;
use crate::sys::BytePath;

/// The nearest ancestor of `process` that is a client, or says so. That is reason enough to refuse
/// it what only the user may do, and never a reason to give it anything.
pub(crate) fn client_above(process: &Process) -> Option<&'static Adapter> {
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let mut ancestors = std::iter::successors(parent(process), parent);
    ancestors.find_map(|it| named(&it.stat().ok()?.comm, &it.cmdline().unwrap_or_default()))
}

/// The client that a process is, by its arguments or else by the name that it has given itself.
fn named(name: &str, arguments: &[String]) -> Option<&'static Adapter> {
    let arguments: Vec<_> = arguments.iter().map(|it| BytePath::from(&**it)).collect();
    let by_arguments = arguments.first().and_then(|first| Claim::of(first, &arguments));
    by_arguments.or_else(|| Claim::of(&name.into(), &[])).map(|claim| claim.adapter)
}

/// The tool's command, if `script` is a client's wrapper around one.
pub(crate) fn unwrap_command(script: &str) -> Option<String> {
    all().rev().find_map(|adapter| (adapter.processes.unwrap_command)(script))
}

/// Whether `script` starts a client's sandbox, inside which the tool's own shell will run.
pub(crate) fn starts_sandbox(script: &str) -> bool {
    let mut commands = all().flat_map(|adapter| adapter.processes.own_commands);
    commands.any(|&(start, helper)| helper == Helper::Sandbox && script.starts_with(start))
}

/// The environment variables in which clients give a command the id of its call.
pub(crate) fn call_id_variables() -> impl Iterator<Item = &'static str> {
    let of_clients = all().filter_map(|adapter| adapter.processes.call_id_variable);
    of_clients.filter(|name| *name != CALL_ID_VARIABLE).chain([CALL_ID_VARIABLE])
}

/// Those that only show a shell to be a tool's.
pub(crate) fn tool_variables() -> impl Iterator<Item = &'static str> {
    all().filter_map(|adapter| adapter.processes.tool_variable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_known_by_its_program_or_its_script() {
        for (name, line, client) in [
            ("claude", "", Some("claude")),
            ("2.1.358", "claude --resume", Some("claude")),
            ("MainThread", "/usr/bin/node --no-warnings /lib/bundle/gemini.js -y", Some("gemini")),
            ("node", "node /usr/bin/codex", Some("codex")),
            ("codex-x86_64-un", "/opt/codex-x86_64-unknown-linux-musl", Some("codex")),
            ("vim", "vim claude.md", None),
            ("tmux: server", "tmux new -s claude", None),
            ("node", "node server.js codex", None),
        ] {
            let arguments: Vec<_> = line.split_whitespace().map(str::to_owned).collect();
            assert_eq!(named(name, &arguments).map(|it| it.program), client, "{line}");
        }
    }
}
