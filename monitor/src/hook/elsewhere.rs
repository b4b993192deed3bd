//! Tells the daemon of a call that a session's client may have handed to a process outside it.

use std::path::Path;
use std::process;

use crate::clients::{identity, servers};
use crate::policies::{Scope, default_root};
use crate::protocol::{Connection, Reply, Request};
use crate::records::{Call, Decision, ToolKind};
use crate::sys::{BytePath, ProcessDir};

/// Sends `call`, of a conversation that started in `dir`, unless this hook's own client runs it.
/// A failure changes nothing for the call.
pub(super) fn announce(daemon: &mut Connection, dir: &Path, call: &Call) {
    let may_write = call.decision == Decision::Allow && call.kind != Some(ToolKind::Read);
    if may_write
        && let Ok(root) = default_root(dir)
        && may_have_session(daemon, &root)
        && !has_own_client()
    {
        let _ = daemon.ask(&Request::Elsewhere { root, call: Box::new(call.clone()) });
    }
}

/// Asking takes far less time than a look at every ancestor.
fn may_have_session(daemon: &mut Connection, root: &BytePath) -> bool {
    let scope = Scope::Directory(root.clone());
    !matches!(daemon.ask(&Request::Grants { scope }), Ok(Reply::Grants { sessions: 0, .. }))
}

/// Whether this process runs beneath a known client, and beneath no shared server.
fn has_own_client() -> bool {
    let own = ProcessDir::open(process::id()).into_iter();
    let above: Vec<_> = own.flat_map(ProcessDir::upwards).skip(1).collect();
    let client = above.iter().position(|it| identity::of_process(it.id.pid).is_some());
    client.is_some_and(|index| !above[index..].iter().any(servers::is_shared))
}
