//! Which services outside the session a call hands work to.

use std::env;
use std::path::{Path, PathBuf};

use rustix::net::sockopt::socket_peercred;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

use super::caller::Caller;
use crate::clients::Intent;
use crate::shell::{Handoff, TmuxServer};
use crate::sys::cgroup;

/// Their names, each once.
pub(super) fn services(intent: &Intent, caller: &Caller, cwd: &Path) -> Vec<String> {
    let is_outside = |it: &&Handoff| {
        it.server.as_ref().is_none_or(|it| runs_outside(&cwd.join(socket_of(it)), caller))
    };
    let mut names = Vec::from_iter(
        intent.seen.handoffs.iter().filter(is_outside).map(|it| it.service.to_owned()),
    );
    names.sort();
    names.dedup();
    names
}

fn socket_of(server: &TmuxServer) -> PathBuf {
    let named = |name: &str| {
        let dir = env::var_os("TMUX_TMPDIR").map_or("/tmp".into(), PathBuf::from);
        dir.join(format!("tmux-{}/{name}", rustix::process::getuid().as_raw()))
    };
    match (server, env::var("TMUX")) {
        (TmuxServer::At(path), _) => path.into(),
        (TmuxServer::Named(name), _) => named(name),
        (TmuxServer::Default, Ok(own)) if own.starts_with('/') => own.split(',').take(1).collect(),
        (TmuxServer::Default, _) => named("default"),
    }
}

/// Whether a server listens at `socket`, and is not one that the caller's session has started.
fn runs_outside(socket: &Path, caller: &Caller) -> bool {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let connected = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)
        .and_then(|own| connect(&own, &SocketAddrUnix::new(socket)?).map(|()| own));
    let Ok(connected) = connected else { return false };
    let cgroup_of = |process: &str| cgroup::of_process("".as_ref(), process).ok();
    let server = socket_peercred(connected).ok().and_then(|it| cgroup_of(&it.pid.to_string()));
    matches!(caller, Caller::Outside(_))
        || server.zip(cgroup_of("self")).is_none_or(|(server, own)| !server.starts_with(own))
}
