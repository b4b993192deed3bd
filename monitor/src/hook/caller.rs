//! Who is calling: a process in a session, an agent outside one, or the user.

use std::io::{self, IsTerminal as _};
use std::time::Duration;

use anyhow::{Result, bail};
use procfs::process::Process;

use crate::clients::processes;
use crate::protocol::{Connection, ConnectionError, Context};
use crate::sys::{Instance, cgroup};

/// How long a daemon that hangs can delay a tool call.
pub(super) const DAEMON_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether this process is in a session, with the connection to the daemon if there is one.
pub(crate) enum Caller {
    /// In these sessions, innermost first.
    InSession(Connection, Vec<Context>),
    /// In a session, or perhaps in one, whose daemon does not answer.
    CutOff,
    /// Outside every session. There may be a daemon all the same.
    Outside(Option<Connection>),
}

impl Caller {
    /// Asks the daemon, and failing that the kernel.
    pub(crate) fn find(instance: &Instance) -> Self {
        Self::from_context(ask_context(instance))
    }

    pub(super) fn from_context(answer: ContextAnswer) -> Self {
        match answer {
            Ok(Some((daemon, sessions))) if !sessions.is_empty() => {
                Self::InSession(daemon, sessions)
            }
            // Only the daemon knows which cgroups `watch` has made sessions of.
            Err(
                ConnectionError::TimedOut { .. }
                | ConnectionError::Refused(_)
                | ConnectionError::Json { .. },
            ) => Self::CutOff,
            _ if cgroup::holds_in_session("self") => Self::CutOff,
            answer => Self::Outside(answer.ok().flatten().map(|(daemon, _)| daemon)),
        }
    }

    pub(crate) fn position(&self) -> Position<'_> {
        match self {
            Self::InSession(_, sessions) => Position::InSession(sessions),
            Self::CutOff => Position::CutOff,
            Self::Outside(_) => Position::Outside,
        }
    }
}

/// A [`Caller`] without its connection: all that a decision depends on.
#[derive(Clone, Copy)]
pub(crate) enum Position<'a> {
    InSession(&'a [Context]),
    CutOff,
    Outside,
}

/// Connects with a timeout, so that a daemon that hangs cannot block the client.
pub(super) fn connect(instance: &Instance) -> Result<Option<Connection>, ConnectionError> {
    Connection::open_within(instance, Some(DAEMON_TIMEOUT))
}

/// The daemon, if there is one, with the sessions that it says this process is in.
type ContextAnswer = Result<Option<(Connection, Vec<Context>)>, ConnectionError>;

pub(super) fn ask_context(instance: &Instance) -> ContextAnswer {
    let Some(mut daemon) = connect(instance)? else { return Ok(None) };
    let sessions = daemon.context()?;
    Ok(Some((daemon, sessions)))
}

/// Fails unless the user is running `agentwatch COMMAND`: outside every session, beneath no client.
/// Returns the daemon, if there is one.
pub(crate) fn require_user(instance: &Instance, command: &str) -> Result<Option<Connection>> {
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
pub(crate) fn is_typed() -> bool {
    rustix::process::geteuid().is_root() || io::stdin().is_terminal()
}

/// The program of the client among this process's ancestors.
pub(crate) fn client_above() -> Option<&'static str> {
    Some(processes::client_above(&Process::myself().ok()?)?.program)
}
