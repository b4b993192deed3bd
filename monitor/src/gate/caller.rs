//! Who is calling: a process in a session, an agent outside one, or the user.

use std::io::{self, IsTerminal as _};
use std::time::Duration;

use anyhow::{Result, bail};
use procfs::process::Process;

use super::client::ADAPTERS;
use crate::correlate::client_of;
use crate::instance::Instance;
use crate::kernel::cgroup;
use crate::record::Name;
use crate::server::connection::Connection;
use crate::server::protocol::{Context, Reply, Request};

/// How long a stopped daemon can hold up a tool call.
const PATIENCE: Duration = Duration::from_secs(2);

/// Where this process stands towards the daemon.
pub enum Caller {
    /// In these sessions, innermost first.
    InSession(Connection, Vec<Context>),
    /// In a session, or perhaps in one, whose daemon does not answer.
    CutOff,
    /// Outside every session. There may be a daemon all the same.
    Outside(Option<Connection>),
}

impl Caller {
    /// Asks the daemon, and failing that the kernel.
    pub fn find(instance: &Instance) -> Self {
        let ask = |mut daemon: Connection| Ok((daemon.ask(&Request::Context)?, daemon));
        match connect(instance).and_then(|daemon| daemon.map(ask).transpose()) {
            Ok(Some((Reply::Context { sessions }, daemon))) if !sessions.is_empty() => {
                Self::InSession(daemon, sessions)
            }
            // Only the daemon knows which cgroups `watch` has made sessions of.
            Err(error) if is_from_live_daemon(&error) => Self::CutOff,
            _ if in_session_cgroup() => Self::CutOff,
            answer => Self::Outside(answer.ok().flatten().map(|(_, daemon)| daemon)),
        }
    }
}

/// A connection that gives up on a silent daemon.
pub(super) fn connect(instance: &Instance) -> Result<Option<Connection>> {
    Connection::open_within(instance, Some(PATIENCE))
}

/// Whether a daemon is there, and was silent or would not answer.
fn is_from_live_daemon(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() == io::ErrorKind::WouldBlock)
}

fn in_session_cgroup() -> bool {
    let own = cgroup::of_process("/".as_ref(), "self");
    own.is_ok_and(|path| path.to_string_lossy().contains("/agentwatch-"))
}

/// Fails unless the user is running `agentwatch COMMAND`: outside every session, beneath no client.
/// Returns the daemon, if there is one.
pub fn require_user(instance: &Instance, command: &str) -> Result<Option<Connection>> {
    let advice = "ask the user to run it in a terminal of their own";
    match Caller::find(instance) {
        Caller::Outside(daemon) => match client_above() {
            Some(client) => bail!("`{command}` is the user's, and {client} started it: {advice}"),
            None => Ok(daemon),
        },
        Caller::InSession(..) => bail!("`{command}` does not work inside a session: {advice}"),
        Caller::CutOff => bail!(
            "`{command}` works only outside every session, and the daemon does not confirm that: \
             {advice}, and to restart the daemon if it hangs"
        ),
    }
}

/// Whether a person could have typed this command, or else it is root's.
pub fn is_typed() -> bool {
    rustix::process::geteuid().is_root() || io::stdin().is_terminal()
}

/// The client among this process's ancestors.
pub fn client_above() -> Option<&'static str> {
    client_above_process(&Process::myself().ok()?)
}

/// The client among the ancestors of `process`.
pub fn client_above_process(process: &Process) -> Option<&'static str> {
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let mut ancestors = std::iter::successors(parent(process), parent);
    ancestors.find_map(|process| {
        let name = process.stat().ok()?.comm;
        client_named(&name, &process.cmdline().unwrap_or_default())
    })
}

/// The client that a process is, by its own name or by that of the script which it interprets.
fn client_named(name: &str, arguments: &[String]) -> Option<&'static str> {
    let arguments: Vec<_> = arguments.iter().map(|it| Name::from(&**it)).collect();
    let client = client_of(&arguments).or_else(|| client_of(&[name.into()]))?;
    ADAPTERS.iter().find(|adapter| adapter.client == client).map(|adapter| adapter.program)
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
            assert_eq!(client_named(name, &arguments), client, "{line}");
        }
    }
}
