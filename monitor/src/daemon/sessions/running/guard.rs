//! What keeps a running session guarded: its launcher, its saved state, and files that were read late.

use std::sync::Arc;
use std::time::Duration;

use tokio::time;

use super::RunningSession;
use crate::daemon::saved::{SavedSession, SessionInfo};
use crate::daemon::sessions::parts::Parts;
use crate::records::{Alert, AlertRule};
use crate::sys::ProcessId;
use crate::sys::pidfd::Pidfd;

/// How often to look whether a watched cgroup is still there.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl RunningSession {
    pub(crate) fn launcher(&self) -> ProcessId {
        *self.launcher.borrow()
    }

    /// Whether it is the session of a `watch` command that has gone.
    pub(crate) fn is_orphan(&self) -> bool {
        let has_gone = || Pidfd::of(self.launcher()).is_none_or(|it| it.exits_within(0));
        self.info.in_place() && self.info.start.watch.is_none() && has_gone()
    }

    pub(crate) async fn set_launcher(&self, launcher: ProcessId) {
        self.launcher.send_replace(launcher);
        let _lock = self.change_lock.lock().await;
        self.save().await;
    }

    /// Call it with the change lock.
    pub(super) async fn save(&self) {
        let info = SessionInfo { launcher: self.launcher(), ..SessionInfo::clone(&self.info) };
        self.services.saved.save_on_worker(SavedSession::new(Arc::new(info), self.grants())).await;
    }

    /// Raises a `not-guarded` alert.
    pub(crate) fn alert(&self, message: String, advice: &str) {
        tracing::warn!("session {}: {message}", self.info.id);
        let (id, alert) =
            (self.info.id.clone(), Alert::new(AlertRule::NotGuarded, message, advice.into()));
        self.engine.call(move |engine| engine.alert(&id, alert));
    }

    /// Waits until its launcher has exited. A watch outlasts that, and is over with its cgroup.
    pub(super) async fn is_over(&self) {
        let SessionInfo { id, cgroup, .. } = &*self.info;
        loop {
            let launcher = self.launcher();
            if let Some(process) = Pidfd::of(launcher) {
                let _ = process.exited().await;
            }
            if !self.info.in_place() || !cgroup.exists() {
                return;
            }
            if launcher != ProcessId::default() {
                let message = format!(
                    "The `watch` of {} was killed, or crashed. The daemon goes on guarding that cgroup.",
                    cgroup.dir
                );
                self.alert(message, &format!("Start `watch` again with the same options, or end the session with `agentwatch stop {id}`."));
            }
            if launcher != ProcessId::default() && self.launcher() == launcher {
                self.set_launcher(ProcessId::default()).await;
            }
            let mut launchers = self.launcher.subscribe();
            let _ =
                time::timeout(POLL_INTERVAL, launchers.wait_for(|it| *it != ProcessId::default()))
                    .await;
        }
    }

    /// Takes the parts that it had to begin without.
    pub(in crate::daemon::sessions) async fn add_files(
        &self,
        Parts { responder, history, .. }: Parts,
    ) {
        let (id, history) =
            (self.info.id.clone(), history.filter(|it| self.history.set(Some(it.clone())).is_ok()));
        self.engine.call(move |engine| {
            responder.into_iter().for_each(|it| engine.add_responder(&id, it));
            history.into_iter().for_each(|it| engine.keep_history(&id, it));
        });
        let _lock = self.change_lock.lock().await;
        self.relink().await;
    }
}
