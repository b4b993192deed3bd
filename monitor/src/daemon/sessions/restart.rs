//! What a daemon does with the sessions that an earlier one left.

use std::collections::HashSet;
use std::pin::pin;
use std::process;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, anyhow, bail};
use tokio::sync::watch;
use tokio::time::timeout;

use super::frozen::{Frozen, Stranded};
use super::parts::{self, Parts};
use super::registry::Sessions;
use super::running::{Begin, RunningSession};
use crate::daemon::quota::Purpose;
use crate::daemon::saved::{self, SavedSession, SavedSessions, SessionInfo};
use crate::daemon::services::Services;
use crate::daemon::stats::SessionStats;
use crate::exporters::ProblemKind;
use crate::records::{Body, Record, Session, SessionId, SessionState};
use crate::storage::Reader;
use crate::sys::cgroup::{self, Cgroup};
use crate::sys::lock;

/// How long a session's files may take to be read, before it is guarded without them. The earlier daemon's
/// programs stay in force meanwhile, with the grants that they know.
const FILES_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a session's hooks wait for its files to be compared with the saved baseline.
const REREAD_TIMEOUT: Duration = Duration::from_secs(1);

/// The sessions that an earlier daemon left, unless this process is in one of them.
pub(crate) fn left_behind(saved_sessions: &SavedSessions) -> Result<Vec<SavedSession>> {
    let sessions = saved_sessions.load().context("cannot read the saved sessions")?;
    let own = cgroup::mount().ok().and_then(|mount| cgroup::of_process(&mount, process::id()).ok());
    let holds_us = |info: &&SessionInfo| {
        let beneath = own.as_ref().is_some_and(|own| own.starts_with(&info.cgroup.dir));
        beneath && info.boot == saved::boot() && info.cgroup.exists()
    };
    if let Some(info) = sessions.iter().map(|saved| &*saved.info).find(holds_us) {
        bail!("the daemon cannot run inside session {}: start it from outside", info.id);
    }
    Ok(sessions)
}

/// The sessions that are being taken over. Each has a task of its own, so none delays another.
#[derive(Clone, Default)]
pub(crate) struct TakeOver(watch::Sender<Vec<Arc<SessionInfo>>>);

impl TakeOver {
    pub(crate) fn is_done(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub(crate) fn has(&self, cgroup: &Cgroup) -> bool {
        self.0.borrow().iter().any(|info| info.cgroup == *cgroup)
    }

    /// Waits until each of the `chosen` sessions is in force, frozen or ended.
    pub(crate) async fn wait_for(&self, chosen: impl Fn(&SessionInfo) -> bool) {
        drop(self.0.subscribe().wait_for(|all| !all.iter().any(|info| chosen(info))).await);
    }

    pub(crate) async fn start(
        &self,
        services: &Arc<Services>,
        sessions: &Sessions,
        frozen: &Frozen,
        left: Vec<SavedSession>,
    ) {
        let unsaved = unsaved(services, &left);
        self.0.send_replace(left.iter().map(|saved| saved.info.clone()).collect());
        for saved in left {
            let (all, services, sessions, frozen) =
                (self.clone(), services.clone(), sessions.clone(), frozen.clone());
            tokio::spawn(async move { all.take(&services, &sessions, &frozen, saved).await });
        }
        for session in unsaved {
            frozen.take(session, "its saved state is missing or cannot be read").await;
        }
    }

    async fn take(
        &self,
        services: &Services,
        sessions: &Sessions,
        frozen: &Frozen,
        saved: SavedSession,
    ) {
        let info = &saved.info.clone();
        let done = || self.0.send_modify(|all| all.retain(|other| other.id != info.id));
        if info.boot != saved::boot() {
            frozen.take(Stranded::from(&**info), "the machine has restarted").await;
            return done();
        }
        if !info.in_place() && info.cgroup.exists() {
            // Version 0.1.0 left no mark.
            info.cgroup.mark();
        }
        let table = parts::compile(
            services,
            info.owner.uid,
            &info.rules,
            &saved.grants,
            Purpose::KeepGuard,
        );
        let mut gathering = pin!(Parts::gather(services, info, table));
        let gathered = timeout(FILES_TIMEOUT, &mut gathering).await;
        self.wait_for(|outer| {
            outer.cgroup.dir != info.cgroup.dir && info.cgroup.dir.starts_with(&outer.cgroup.dir)
        })
        .await;
        let (is_late, begin) =
            (gathered.is_err(), |parts| sessions.begin(saved.clone(), parts, Begin::Inherited));
        let whole = async {
            begin(gathered.unwrap_or_else(|_| Err(anyhow!("they are slow to read")))?).await
        }
        .await;
        let (begun, lack) = match whole {
            Ok(session) => (Ok(session), None),
            Err(lack) => (
                async { begin(Parts::without_files(services, &saved).await?).await }.await,
                Some(lack),
            ),
        };
        let session = match begun {
            Ok(session) => session,
            Err(error) => {
                frozen.take(Stranded::from(&**info), &format!("{error:#}")).await;
                return done();
            }
        };
        // Until its files have been read again, any change to one is in doubt.
        let _ = timeout(REREAD_TIMEOUT, session.engine.settled(&info.id)).await;
        Stranded::load(&services.saved, &info.id)
            .into_iter()
            .for_each(|it| it.thaw(&services.saved));
        tracing::info!("session {} is taken over", info.id);
        done();
        if let Some(lack) = lack.filter(|_| info.cgroup.exists()) {
            note_lack(services, &session, &lack);
            if is_late && let Ok(parts) = gathering.await {
                session.add_files(parts).await;
                services.feed.metrics.set_problem(ProblemKind::Session, &info.id, None);
                tracing::info!("session {} has its files again", info.id);
            }
        }
    }
}

fn note_lack(services: &Services, session: &RunningSession, lack: &anyhow::Error) {
    let id = &session.info.id;
    let problem = format!("the files of session {id} are not put back: {lack:#}");
    services.feed.metrics.set_problem(ProblemKind::Session, id, Some(problem));
    let message = format!(
        "The session is watched again, but without its files ({lack:#}): until they can be read, none is put back \
         or copied, and their other hard links are not guarded."
    );
    session.alert(
        message,
        "See to the project's filesystem, and then run `systemctl restart agentwatch`.",
    );
}

/// The sessions that are still running, though they are not among those that were `left` in files.
fn unsaved(services: &Services, left: &[SavedSession]) -> Vec<Stranded> {
    let saved = &services.saved;
    let recorded = |id: &SessionId| {
        let session =
            Reader::open(&services.feed.instance.state_dir()).ok()?.session(id).ok()??;
        Some(Session { started: None, trimmed: 0, ..session })
    };
    let mut found =
        Vec::from_iter(saved.with_file("frozen").iter().filter_map(|id| Stranded::load(saved, id)));
    let booted =
        SystemTime::UNIX_EPOCH + Duration::from_secs(procfs::boot_time_secs().unwrap_or(0));
    let is_of_this_boot = |id: &SessionId| {
        saved.counters_file(id).metadata().and_then(|it| it.modified()).is_ok_and(|it| it > booted)
    };
    found.extend(saved.with_file("unreadable").into_iter().filter(is_of_this_boot).filter_map(
        |id| {
            let start = recorded(&id)?;
            Some(Stranded::new(id, Cgroup::open(&start.cgroup).ok()?, start))
        },
    ));
    // On a full disk nothing of a session is saved, and only the kernel knows of it.
    let mut in_kernel =
        HashSet::<_>::from_iter(lock(&services.earlier).iter().flat_map(|it| it.sessions()));
    in_kernel.retain(|&id| id != 0 && left.iter().all(|it| it.info.cgroup.id() != id));
    let dirs = if in_kernel.is_empty() { Vec::new() } else { cgroup::subtree(&services.cgroups) };
    found.extend(
        dirs.iter()
            .flat_map(|dir| Cgroup::open(dir))
            .filter(|it| in_kernel.contains(&it.id()))
            .filter_map(|cgroup| {
                let id = cgroup.session()?.into();
                let start = recorded(&id).unwrap_or_else(|| Session {
                    cgroup: cgroup.dir.clone(),
                    pid: Some(0),
                    ..Session::default()
                });
                Some(Stranded::new(id, cgroup, start))
            }),
    );
    let mut seen = HashSet::<_>::from_iter(left.iter().map(|it| it.info.id.clone()));
    found.retain(|it| seen.insert(it.id.clone()));
    found
}

/// The last records of a session that no daemon will watch again.
pub(crate) fn last_records(saved_sessions: &SavedSessions, info: &SessionInfo) -> [Record; 2] {
    let counters = saved_sessions.counters_file(&info.id);
    let mut stats = SessionStats::open(&counters, info.start.root.clone());
    let mut closing = Session { state: SessionState::Ended, ..info.start.clone() };
    stats.complete(&mut closing);
    [info.gap_record(stats.counts.watched), info.record(Body::Session(closing.into()))]
}
