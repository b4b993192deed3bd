//! Starting the session of a cgroup that a `[[watch]]` table names.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::find::Found;
use crate::daemon::prepared::PreparedSession;
use crate::daemon::saved;
use crate::daemon::sessions::{Entrants, RunningSession, Stranded};
use crate::daemon::state::Daemon;
use crate::daemon::tasks::LoadRules;
use crate::policies::{SessionSpec, UserDirs};
use crate::records::{Body, Session};
use crate::sys::{Owner, ProcessDir, ProcessId, ProcessRoot, User, cgroup};

/// The session is root's, so that nobody else can unlock or stop it. Its directories are those of process `pid`.
pub(super) async fn begin(
    daemon: &Daemon,
    Found { cgroup, watch, instance }: &Found,
    pid: u32,
) -> Result<Arc<RunningSession>> {
    let own = cgroup::of_process(&daemon.services.cgroups, std::process::id())?;
    ensure!(!own.starts_with(&cgroup.dir), "it holds the daemon itself");
    daemon.sessions.end_earlier_at(cgroup).await;
    let (root, allow) = watch.paths(instance)?;
    let (host, mode) = daemon.config().policy.for_watch(allow, watch.mode);
    let mut spec = SessionSpec { root: Path::new(&root).into(), mode, ..SessionSpec::default() };
    let read = move || {
        // It may have exited, if it was running before the watch.
        let Ok(process) = ProcessDir::open(pid) else { return Ok((spec, ProcessRoot::of(None)?)) };
        let environment = process.environment().unwrap_or_default();
        spec.places = UserDirs::from_variables(|name| environment.get(name).cloned());
        spec.places.home =
            spec.places.home.or_else(|| Some(User::of(process.status()?.euid)?.home));
        spec.places.cwd = process.link("cwd").ok();
        spec.outputs = process.outputs();
        Ok((spec, ProcessRoot::of(Some(pid)).or_else(|_| ProcessRoot::of(None))?))
    };
    let (spec, root) = daemon.services.quotas.of(0).work(read).await?;
    let task = LoadRules { host, spec, default_mode: false, resolve_root: true };
    let prepared =
        PreparedSession::new(daemon, Owner::current()?, task, || Ok((root, None))).await?;
    let start =
        Session { watch: Some(watch.target.to_string()), ..prepared.first_record(daemon, None) };
    let info = prepared.info(saved::new_id()?, start, cgroup.clone(), ProcessId::default());
    let (session, notes) = prepared.begin(daemon, info, Entrants::Nobody, false).await?;
    tracing::info!("session {} watches {}", session.info.id, cgroup.dir);
    session
        .info
        .rules
        .notes
        .iter()
        .chain(&notes)
        .for_each(|note| tracing::info!("session {}: {note}", session.info.id));
    Ok(session)
}

/// Records a session that ends at once, to hold the alert that the cgroup has none.
pub(super) async fn record_failure(
    daemon: &Daemon,
    Found { cgroup, watch, instance }: &Found,
    message: String,
) -> Result<()> {
    let root = watch.paths(instance).map(|(root, _)| root).unwrap_or_default();
    let start = Session {
        root: Path::new(&root).into(),
        cgroup: cgroup.dir.clone(),
        watch: Some(watch.target.to_string()),
        mode: daemon.config().policy.for_watch(Vec::new(), watch.mode).1,
        ..Session::default()
    };
    let session = Stranded::new(saved::new_id()?, cgroup.clone(), start.clone());
    let advice = "Mend the project or its [[watch]] table, and start it again.".into();
    session.record(
        &daemon.services,
        |_| vec![Body::Session(start.into())],
        Some((message, advice)),
    );
    session.end(&daemon.services).await;
    Ok(())
}
