//! `hook --attach`: asking the daemon to make a session of the client, and what the user is told.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};

use super::caller::{self, Caller};
use super::refusal::Refusal;
use crate::clients::Adapter;
use crate::policies::{SessionSpec, UserDirs, default_root};
use crate::protocol::{Attached, Connection, ConnectionError, Context, ErrorCode, Reply, Request};
use crate::records::Mode;
use crate::sys::path::resolve;
use crate::sys::{BytePath, Instance};

/// A session may take long to start, but the client gives the whole hook 30 s.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(20);

const GATE_ALONE: &str = "the gate alone, which stops only the changes that a tool call shows";

/// Like [`Caller::find`], but outside every session it first tries to attach the client, which
/// started in `dir`. Also returns what came of that.
pub(super) fn find_caller(instance: &Instance, dir: &Path) -> (Caller, Option<Result<Attached>>) {
    match caller::ask_context(instance) {
        Ok(Some((daemon, sessions))) if sessions.is_empty() => {
            let outcome = request(daemon, dir);
            (Caller::find(instance), Some(outcome))
        }
        Ok(None) => {
            let cause = anyhow!(crate::protocol::NO_DAEMON);
            (Caller::from_context(Ok(None)), Some(Err(cause)))
        }
        answer => (Caller::from_context(answer), None),
    }
}

fn request(mut daemon: Connection, dir: &Path) -> Result<Attached> {
    let (root, places) = (default_root(dir)?, UserDirs::from_env());
    let spec = Box::new(SessionSpec { root, places, ..SessionSpec::default() });
    daemon.set_timeout(Some(ATTACH_TIMEOUT)).context("cannot wait for the daemon")?;
    match daemon.ask(&Request::Attach { spec }) {
        Ok(Reply::Attached(attached)) => Ok(attached),
        Ok(_) => bail!("the daemon gave the answer to another request: restart it"),
        Err(ConnectionError::Refused(error)) if error.code == ErrorCode::BadRequest => {
            bail!("the daemon is an older version: use `sudo systemctl restart agentwatch`")
        }
        Err(error) => Err(error.into()),
    }
}

/// For the user of a client that has just been attached.
pub(super) fn attached_notice(attached: &Attached, adapter: &Adapter) -> String {
    let Attached { session, root, mode, layers, notes, .. } = attached;
    let names = layers.iter().map(|layer| layer.title()).collect::<Vec<_>>().join(", ");
    let doing = if *mode == Mode::Audit { "only auditing" } else { "enforcing" };
    let limit = match mode {
        Mode::Audit => "Only the gate refuses anything.".to_owned(),
        Mode::Enforce if let Some(layer) = layers.iter().find(|it| it.refuses_in_kernel()) => {
            format!(
                "An attached session cannot use Landlock; {} refuses in its place.",
                layer.title()
            )
        }
        Mode::Enforce => format!(
            "An attached session cannot use Landlock, and there is neither BPF LSM nor bpf-override \
             here, so a forbidden change that a tool call does not show is only detected: a protected file is put back, \
             and a write outside the project is not. `agentwatch run -- {}` uses Landlock where \
             it can.",
            adapter.program
        ),
    };
    let notes: String = notes.iter().map(|note| format!(" Note: {note}.")).collect();
    format!(
        "agentwatch: this client is attached as session {session}, which is {doing} in {root} \
         (layers: {names}). {limit}{notes}"
    )
}

/// For the user of a client outside every session. `failure` is why it could not be attached.
pub(super) fn outside_notice(failure: Option<&anyhow::Error>) -> String {
    match failure {
        Some(cause) => format!(
            "agentwatch: this client is in no watched session, so it has {GATE_ALONE}. It could \
             not be attached, because {cause:#}."
        ),
        None => format!(
            "agentwatch: this client is in no watched session, so it has {GATE_ALONE}. To have the \
             kernel watch the rest, start it with `agentwatch run -- CLIENT`, or run `agentwatch \
             init --attach` once."
        ),
    }
}

/// The refusal for a conversation that started in `dir`, if its client is attached to the session
/// of another project. A process cannot leave a session, and that one's rules do not fit.
pub(super) fn other_project(sessions: &[Context], dir: &Path) -> Option<Refusal> {
    let Context { session, rules, .. } = sessions.first().filter(|it| it.attached)?;
    let root = &rules.root;
    (!dir.starts_with(root) && !resolve(dir).starts_with(root)).then(|| {
        let reason = format!(
            "agentwatch: this conversation is in {}, but its client is attached as session \
             {session} in {root}, so every call that may write is refused. The user can start \
             another client in this conversation's directory, as by opening it in a window of its \
             own.",
            BytePath::from(dir)
        );
        Refusal::because(reason)
    })
}
