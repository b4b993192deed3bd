//! A running session's history: starting it late, holding a call back for it, and ending it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::RunningSession;
use crate::daemon::quota::Purpose;
use crate::daemon::saved::HistoryStart;
use crate::daemon::sessions::{history, parts};
use crate::history::{Needs, SessionHistory, Summary};
use crate::sys::lock;

/// How long a session's end waits for its last changes to be stored.
const END_TIMEOUT: Duration = Duration::from_secs(45);
const NOT_COPIED_YET: &str = "a tool call ran before the project's files had all been copied, so \
                              some of what it changed may have no copy";

impl RunningSession {
    pub(crate) fn history(&self) -> Option<&Arc<SessionHistory>> {
        self.history.get()?.as_ref()
    }

    /// A hook has been heard, though perhaps none that the session knew of.
    pub(crate) async fn start_history(&self) {
        let start = async || {
            let (services, info) = (&self.services, &self.info);
            let table = parts::compile(services, info.owner.uid, &info.rules, &[], Purpose::Add)
                .table()
                .await?;
            let history =
                history::start(services, info, table, parts::find_root_pid(&services.moved, info))
                    .await?;
            let (id, told) = (info.id.clone(), history.clone());
            self.engine.call(move |engine| engine.keep_history(&id, told)).await?;
            anyhow::Ok(history)
        };
        let try_once = async || {
            start().await.inspect_err(|it| lock(&self.notes).push(history::failure_note(it))).ok()
        };
        if self.info.history == HistoryStart::AtFirstHook {
            self.history.get_or_init(try_once).await;
        }
    }

    /// Waits, until `deadline` at most, for its changes so far to be stored, and for a first copy of
    /// what a call `needs`.
    pub(crate) async fn wait_for_history(&self, needs: Needs, deadline: Instant) {
        let Some(history) = self.history() else { return };
        let is_before_call = !matches!(needs, Needs::Nothing);
        match history.settle(needs).within(deadline.saturating_duration_since(Instant::now())).await
        {
            Ok(false) if is_before_call => history.note(NOT_COPIED_YET),
            Ok(_) => {}
            Err(error) => {
                history.note(&format!("changes could not be copied for a while: {error:#}"))
            }
        }
    }

    /// What its user should know and has not been told, a sentence each.
    pub(crate) fn take_notes(&self) -> Vec<String> {
        let mut notes = std::mem::take(&mut *lock(&self.notes));
        notes.extend(self.history().into_iter().flat_map(|history| history.take_untold()));
        notes
    }

    /// Stores its last changes, and says what its history has.
    pub(super) async fn conclude_history(&self, has_ended: bool) -> Option<Summary> {
        let history = self.history()?.clone();
        let settling = if has_ended { history.end() } else { history.settle(Needs::Nothing) };
        let summary = async {
            anyhow::ensure!(
                settling.within(END_TIMEOUT).await?,
                "the daemon is still copying them"
            );
            self.quota.work(move || history.summary()).await
        };
        Some(summary.await.unwrap_or_else(|error| Summary {
            has_changes: false,
            notes: vec![format!("the last changes are not in the history: {error:#}")],
        }))
    }
}
