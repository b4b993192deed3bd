//! The sessions that the daemon cannot guard. One that enforces is frozen, so that it does nothing unguarded.
//!
//! It stays so until a later daemon takes it over, or someone stops or releases it.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::daemon::saved::{self, SavedSessions, SessionInfo, VERSION};
use crate::daemon::services::Services;
use crate::daemon::stats::SessionStats;
use crate::exporters::ProblemKind;
use crate::records::{
    Alert, AlertRule, Body, Loss, LossCause, Mode, Record, Session, SessionId, SessionState,
};
use crate::sys::budget::Budget;
use crate::sys::cgroup::Cgroup;
use crate::sys::lock;

/// What is known of such a session. While it is frozen, this is the file `running/ID.frozen`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stranded {
    v: u32,
    pub id: SessionId,
    boot: String,
    pub cgroup: Cgroup,
    /// Its first record, less the rules.
    pub start: Session,
}

impl From<&SessionInfo> for Stranded {
    fn from(info: &SessionInfo) -> Self {
        Self {
            boot: info.boot.clone(),
            ..Self::new(info.id.clone(), info.cgroup.clone(), info.start.clone())
        }
    }
}

impl Stranded {
    pub(crate) fn new(id: SessionId, cgroup: Cgroup, start: Session) -> Self {
        Self { v: VERSION, id, boot: saved::boot(), cgroup, start }
    }

    /// The session `id`, if an earlier daemon has frozen it.
    pub(crate) fn load(saved: &SavedSessions, id: &str) -> Option<Self> {
        let found: Self = serde_json::from_slice(&fs::read(saved.file(id, "frozen")).ok()?).ok()?;
        (found.v == VERSION).then_some(found)
    }

    pub(crate) fn exists(&self) -> bool {
        self.boot == saved::boot() && self.cgroup.exists()
    }

    pub(crate) fn thaw(&self, saved: &SavedSessions) {
        if self.exists()
            && let Err(error) = self.cgroup.set_frozen(false)
        {
            tracing::error!("cannot thaw session {}: {error}", self.id);
        }
        let _ = fs::remove_file(saved.file(&self.id, "frozen"));
    }

    /// Puts `bodies` on its record, and then an alert with this message and advice.
    pub(crate) fn record(
        &self,
        services: &Services,
        bodies: impl FnOnce(&SessionStats) -> Vec<Body>,
        alert: Option<(String, String)>,
    ) {
        let stats =
            SessionStats::open(&services.saved.counters_file(&self.id), self.start.root.clone());
        let alert = alert.map(|(message, advice)| {
            tracing::error!("session {}: {message}", self.id);
            let id = format!("{}-{}", self.id, stats.counts.alerts + 1);
            Body::Alert(
                Alert { id, count: 1, ..Alert::new(AlertRule::NotGuarded, message, advice) }.into(),
            )
        });
        let records = bodies(&stats)
            .into_iter()
            .chain(alert)
            .map(|body| Record::new(Timestamp::now(), self.id.clone(), body));
        services.recorder.open(self.id.clone(), stats);
        services.recorder.push(&Budget::of(self.start.uid), records);
    }

    /// Closes its record, and removes what is left of it.
    pub(crate) async fn end(&self, services: &Services) {
        let unguarded = if self.exists() { self.cgroup.processes().len() } else { 0 };
        let (id, closing) = (
            self.id.clone(),
            Session { state: SessionState::Ended, unguarded, ..self.start.clone() },
        );
        let _ = services
            .recorder
            .after(&Budget::of(closing.uid), |writer| writer.close(id, closing))
            .await;
        services.saved.forget(&self.id);
        if self.start.pid.is_some() && self.exists() {
            // This fails while it has processes.
            let _ = self.cgroup.remove();
        }
    }
}

/// The frozen sessions, each with a channel that closes once it has ended.
type List = HashMap<SessionId, (Stranded, watch::Receiver<()>)>;

#[derive(Clone)]
pub(crate) struct Frozen {
    services: Arc<Services>,
    all: Arc<Mutex<List>>,
}

impl Frozen {
    pub(crate) fn new(services: Arc<Services>) -> Self {
        Self { services, all: Arc::default() }
    }

    /// Deals with a session that could not be taken over, for the reason `why`.
    pub(super) async fn take(&self, session: Stranded, why: &str) {
        let (services, Stranded { id, cgroup, start, .. }) = (&self.services, &session);
        let freezes = session.exists() && start.mode == Mode::Enforce;
        if freezes {
            let moved =
                Vec::from_iter(lock(&services.earlier).iter().flat_map(|it| it.of(&cgroup.dir)));
            moved.iter().for_each(|process| drop(cgroup.admit(process.pid)));
        }
        let is_live = session.exists() && !cgroup.processes().is_empty();
        let gap = |stats: &SessionStats| {
            vec![Body::Loss(Loss {
                count: 0,
                cause: LossCause::DaemonDown,
                processes: 0,
                since: stats.counts.watched,
            })]
        };
        if !(is_live && freezes) {
            tracing::info!("session {id} is no longer watched: {why}");
            let message = format!(
                "The daemon could not take the session over, and no longer watches it: {why}."
            );
            session.thaw(&services.saved);
            session.record(
                services,
                gap,
                is_live.then(|| (message, "Start its command again.".into())),
            );
            return session.end(services).await;
        }
        let saved = serde_json::to_vec(&session)
            .map(|json| fs::write(services.saved.file(id, "frozen"), json));
        // With no note of it on disk, no later daemon would thaw it.
        let is_frozen = matches!(saved, Ok(Ok(()))) && cgroup.set_frozen(true).is_ok();
        if !is_frozen {
            drop(cgroup.kill());
        }
        let done = if is_frozen { "frozen" } else { "killed" };
        let message = format!(
            "The daemon could not take the session over, so its processes are {done}: {why}."
        );
        services.feed.metrics.set_problem(
            ProblemKind::Session,
            id,
            Some(format!("session {id} is {done}: {why}")),
        );
        let advice = format!(
            "`systemctl restart agentwatch` tries again, and `agentwatch stop {id}` ends it."
        );
        session.record(services, gap, Some((message, advice)));
        let ((ended, end), frozen) = (watch::channel(()), self.clone());
        lock(&self.all).insert(id.clone(), (session.clone(), end));
        tokio::spawn(async move {
            let Self { services, all } = frozen;
            let _ = session.cgroup.emptied().await;
            session.thaw(&services.saved);
            session.end(&services).await;
            services.feed.metrics.set_problem(ProblemKind::Session, &session.id, None);
            lock(&all).remove(&session.id);
            drop(ended);
        });
    }

    pub(crate) fn owner_of(&self, id: &SessionId) -> Option<u32> {
        lock(&self.all).get(id).map(|(session, _)| session.start.uid)
    }

    pub(crate) fn has(&self, cgroup: &Cgroup) -> bool {
        lock(&self.all).values().any(|(session, _)| session.cgroup == *cgroup)
    }

    /// Kills its processes, and waits for its end. Returns how many there were.
    pub(crate) async fn kill(&self, id: &SessionId) -> Result<usize> {
        let (session, mut end) =
            lock(&self.all).get(id).cloned().context("the session has ended")?;
        let count = session.cgroup.processes().len();
        session.cgroup.kill()?;
        let _ = end.changed().await;
        Ok(count)
    }
}
