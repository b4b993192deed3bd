//! Attaching: making a session of a client that was started without `run`, at its hook's request.
//!
//! `ancestry` finds the client above the peer, `hook_check` makes sure that the peer is its hook and
//! not its tool call, and `project` decides what session it gets. The request chooses nothing: the
//! session is the one that a plain `run` would have made where the client started.

mod ancestry;
mod hook_check;
mod project;

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};

use self::ancestry::Ancestry;
pub(crate) use self::project::CheckProject;
use super::peer::Peer;
use super::start::Requested;
use crate::clients::servers::is_shared;
use crate::daemon::helper::Task as _;
use crate::daemon::saved::SessionInfo;
use crate::daemon::state::Daemon;
use crate::policies::SessionSpec;
use crate::protocol::Attached;
use crate::protocol::ErrorCode::Forbidden;
use crate::shell::quote;
use crate::sys::cgroup::{self, Family};
use crate::sys::{Instance, Owner, ProcessDir, ProcessRoot};

/// A client that may be attached.
struct Candidate {
    spec: SessionSpec,
    command: String,
    family: Family,
}

/// Attaches the peer's client. If another hook has just done that, returns that session.
pub(crate) async fn attach(daemon: &Daemon, peer: &Peer, asked: SessionSpec) -> Result<Attached> {
    let quota = daemon.services.quotas.of(peer.owner.uid);
    let _turn = quota.attach_turn().await?;
    if let Some(session) = peer.sessions(daemon)?.first() {
        ensure!(
            session.info.start.attached,
            Forbidden.with("nothing inside a session can attach a client")
        );
        return Ok(describe(&session.info, false));
    }
    ensure!(
        asked.allow.is_empty(),
        Forbidden.with("a hook cannot allow more paths: use `agentwatch allow`")
    );
    let (hook, owner) = (peer.look_up(ProcessDir::open)?, peer.owner.clone());
    let (instance, mount) =
        (daemon.services.feed.instance.clone(), daemon.services.cgroups.clone());
    let Candidate { spec, command, family } =
        quota.work(move || examine(&instance, hook, &owner, asked, mount)).await?;
    let _keep_alive = daemon.services.idle.keep_alive().await;
    let prepared = Requested::new(daemon, peer, spec, true, None, None).await?;
    let (session, notes) = prepared.attach(daemon, family, &command).await?;
    let mut attached = describe(&session.info, true);
    attached.notes.extend(notes);
    Ok(attached)
}

/// Makes every check. It reads the owner's processes and files, and so may block.
fn examine(
    instance: &Instance,
    hook: ProcessDir,
    owner: &Owner,
    asked: SessionSpec,
    mount: PathBuf,
) -> Result<Candidate> {
    let forbidden = |error| Forbidden.tag(error);
    let ancestry = owner.with_rights(|| Ancestry::of(hook, owner.uid))?.map_err(forbidden)?;
    let (adapter, top) = (ancestry.adapter, ancestry.top());
    let mut spec = owner.with_rights(|| project::spec(&ancestry, asked))??;
    let chain = owner.with_rights(|| hook_check::Chain::read(&ancestry))?.map_err(forbidden)?;
    let arguments = owner.with_rights(|| top.arguments())??;
    let environment = owner.with_rights(|| top.environment())??;
    let check = CheckProject {
        client: adapter.client,
        spec: spec.clone(),
        chain,
        arguments: arguments.clone(),
        environment,
    };
    spec.given = check.run(instance, &ProcessRoot::of(Some(top.id.pid))?, owner)?;
    let family = owner.with_rights(|| family(&ancestry, owner.uid, mount))?.map_err(forbidden)?;
    let words: Vec<_> = arguments.iter().map(|word| quote(&word.encode())).collect();
    // Some of this was looked up by pid.
    ensure!(ancestry.all().all(ProcessDir::exists), "the client or its hook has exited");
    Ok(Candidate { spec, command: words.join(" ").trim_end_matches(" ''").to_owned(), family })
}

/// The processes to move. A shared server that the client has started stays outside.
fn family(ancestry: &Ancestry, uid: u32, mount: PathBuf) -> Result<Family> {
    let head = ancestry.top().id;
    let cgroup = cgroup::of_process(&mount, head.pid).context("cannot find the client's cgroup")?;
    let advice = format!("start it with `agentwatch run -- {}`", ancestry.adapter.program);
    ensure!(
        !cgroup::holds_in_session(head.pid),
        "it is in the cgroup of a session that this daemon does not watch: restart it elsewhere"
    );
    let is_there =
        |it: &ProcessDir| cgroup::of_process(&mount, it.id.pid).is_ok_and(|it| it == cgroup);
    ensure!(ancestry.all().all(is_there), "it and its hook are in different cgroups: {advice}");
    let mut family = Family { head, uid, mount, cgroup, except: Vec::new() };
    family.except = family.members()?;
    family.except.retain(|id| ProcessDir::open(id.pid).is_ok_and(|it| is_shared(&it)));
    Ok(family)
}

fn describe(info: &SessionInfo, new: bool) -> Attached {
    Attached {
        session: info.id.clone(),
        root: info.start.root.clone(),
        mode: info.start.mode,
        layers: info.start.layers.clone(),
        notes: info.rules.notes.iter().cloned().chain(info.start.skip_warning()).collect(),
        new,
    }
}
