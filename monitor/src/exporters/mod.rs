//! Feeds a fleet's tools: the journal, a webhook, OTLP logs and Prometheus.
//!
//! Each exporter has a thread of its own, and takes nothing from the daemon but stored records and
//! counters, so no receiver can hold up the sensor. To add one, write a file whose settings type
//! implements `Sink`, and give [`ExportSettings`] a field of that type. The compiler then points to
//! `ExportSettings::apply`, where one line starts it.

mod cursor_file;
mod feed;
mod follow;
mod health;
mod host;
mod http;
mod journal;
mod metrics;
mod origin;
mod otlp;
mod prometheus;
mod settings;
mod webhook;
mod worker;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time;

pub(crate) use feed::Feed;
pub(crate) use health::{Problem, ProblemKind};
pub(crate) use metrics::{Counters, Metrics};
pub(crate) use settings::ExportSettings;
use workers::ExportWorkers;

/// How long exporters get to deliver the last records when the daemon stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// The running exporters, kept in step with the host policy.
pub(crate) struct Exporters {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Exporters {
    /// Starts the exporters that `settings` configure, and restarts them at each change. A new one
    /// gets whatever is stored from now on.
    pub(crate) fn start<T: AsRef<ExportSettings> + Send + Sync + 'static>(
        feed: Feed,
        mut settings: watch::Receiver<Arc<T>>,
    ) -> Self {
        let mut workers = ExportWorkers::default();
        T::as_ref(&settings.borrow_and_update()).apply(&feed, &mut workers);
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            loop {
                tokio::select! {
                    Ok(()) = settings.changed() => {
                        T::as_ref(&settings.borrow_and_update()).apply(&feed, &mut workers);
                    }
                    _ = &mut stopped => return workers.finish().await,
                }
            }
        });
        Self { stop, task }
    }

    /// Gives them [`SHUTDOWN_TIMEOUT`] to catch up. The next daemon sends whatever is left.
    pub(crate) async fn stop(self) {
        let _ = self.stop.send(());
        let _ = time::timeout(SHUTDOWN_TIMEOUT, self.task).await;
    }
}
