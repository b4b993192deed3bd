//! Recognising clients and their tool shells among processes.

use procfs::process::Process;

use super::adapter::Adapter;
use super::all;
use crate::sys::BytePath;

/// The client that a process with these arguments is.
pub(crate) fn client_of(args: &[BytePath]) -> Option<&'static Adapter> {
    let mut program = args.first()?;
    if matches!(program.base_name(), "node" | "nodejs" | "bun") {
        program = args[1..].iter().find(|arg| !arg.as_bytes().starts_with(b"-"))?;
    }
    all().find(|adapter| (adapter.processes.is_client)(program, args))
}

/// The nearest client among the ancestors of `process`.
pub(crate) fn client_above(process: &Process) -> Option<&'static Adapter> {
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let mut ancestors = std::iter::successors(parent(process), parent);
    ancestors.find_map(|it| named(&it.stat().ok()?.comm, &it.cmdline().unwrap_or_default()))
}

/// The client that a process is, by its arguments or else by the name that it has given itself.
fn named(name: &str, arguments: &[String]) -> Option<&'static Adapter> {
    let arguments: Vec<_> = arguments.iter().map(|it| BytePath::from(&**it)).collect();
    client_of(&arguments).or_else(|| client_of(&[name.into()]))
}

/// The tool's command, if `script` is a client's wrapper around one.
pub(crate) fn unwrap_command(script: &str) -> Option<String> {
    all().rev().find_map(|adapter| (adapter.processes.unwrap_command)(script))
}

/// The environment variables in which clients give a command the id of its call.
pub(crate) fn call_id_variables() -> impl Iterator<Item = &'static str> {
    all().filter_map(|adapter| adapter.processes.call_id_variable)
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
