//! Finds the client above a hook, and refuses one that is not the hook's alone to attach.

use std::fs;

use anyhow::{Context as _, Result, bail, ensure};

use crate::clients::{Adapter, identity, servers};
use crate::sys::ProcessDir;

/// The processes from a hook up to its client.
pub(super) struct Ancestry {
    pub adapter: &'static Adapter,
    /// The hook first, and the client's direct child last. Never empty.
    pub below: Vec<ProcessDir>,
    /// The client, and then the launchers directly above it. Never empty.
    pub clients: Vec<ProcessDir>,
}

impl Ancestry {
    /// That of `hook`, which runs as `uid`. Call it with that user's rights.
    pub(super) fn of(hook: ProcessDir, uid: u32) -> Result<Self> {
        let mut below: Vec<_> = hook.upwards().collect();
        let kind = |process: &ProcessDir| identity::of_process(process.id.pid);
        let mut ancestors = below.iter().enumerate().skip(1);
        let (index, adapter) = ancestors.find_map(|(index, it)| Some((index, kind(it)?))).context(
            "no client that agentwatch knows runs this hook: start it with `agentwatch run`",
        )?;
        let use_run = format!("start it with `agentwatch run -- {}`", adapter.program);
        ensure!(
            !below.iter().any(servers::is_shared),
            "it runs its tools in a server that other projects share: {use_run}"
        );
        let mut clients = below.split_off(index);
        let is_launcher = |pair: &&[ProcessDir]| {
            kind(&pair[1]).is_some_and(|it| it.client == adapter.client)
                && share_streams(&pair[0], &pair[1])
        };
        let launchers = clients.windows(2).take_while(is_launcher).count();
        if let Some(outer) = clients.split_off(1 + launchers).iter().find_map(kind) {
            bail!(
                "it was started from inside {}: start it from a terminal of your own",
                outer.title
            );
        }
        let ancestry = Self { adapter, below, clients };
        ensure!(
            ancestry.all().all(|process| process.is_wholly(uid)),
            "it and its hook are not of one user: {use_run}"
        );
        let own = fs::read_link("/proc/self/ns/pid")?;
        ensure!(
            ancestry.all().all(|process| process.link("ns/pid").is_ok_and(|it| *it == own)),
            "it or its hook is outside the daemon's PID namespace, as in a container: use \
             `agentwatch run` or `agentwatch watch`"
        );
        let mounts = ancestry.top().link("ns/mnt")?;
        ensure!(
            ancestry.all().all(|process| process.link("ns/mnt").is_ok_and(|it| it == mounts)),
            "it and its hook are in different mount namespaces: {use_run}"
        );
        Ok(ancestry)
    }

    /// The process that the user started.
    pub(super) fn top(&self) -> &ProcessDir {
        &self.clients[self.clients.len() - 1]
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &ProcessDir> {
        self.below.iter().chain(&self.clients)
    }
}

/// A launcher hands its standard input and output on to the client. A client keeps its own from
/// a tool call, which may have replaced its shell with another client.
fn share_streams(child: &ProcessDir, parent: &ProcessDir) -> bool {
    ["fd/0", "fd/1"].iter().all(|fd| match (child.link(fd), parent.link(fd)) {
        (Ok(child), Ok(parent)) => child == parent,
        _ => false,
    })
}
