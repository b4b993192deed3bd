//! Feeds a fleet's tools: the journal, a webhook, OTLP logs and Prometheus.
//!
//! Each output has a thread of its own, and takes nothing from the daemon but what is already in
//! the store, so no receiver can hold up the sensor. A new output is a file with a `Sink` and its
//! settings, a field in [`ExportSettings`] and a line in `Outputs::apply`.

mod bookmark;
mod feed;
mod follow;
mod http;
mod journal;
mod metrics;
mod otlp;
mod prometheus;
mod webhook;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time;

pub(crate) use feed::Feed;
use follow::{Follower, ProgressTable, Sink};
pub(crate) use metrics::{Counters, Metrics};
use worker::Worker;

/// How long outputs get to deliver the last records when the daemon stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// The `[export]` table of the host policy.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ExportSettings {
    journal: Option<journal::Journal>,
    webhook: Option<webhook::Webhook>,
    otlp: Option<otlp::Otlp>,
    prometheus: Option<prometheus::Prometheus>,
}

/// The running outputs, kept in step with the host policy.
pub(crate) struct Exporters {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Exporters {
    /// Starts those that `settings` configure, and again at each change. A new one gets whatever is
    /// stored from now on.
    pub(crate) fn start<T: AsRef<ExportSettings> + Send + Sync + 'static>(
        feed: Feed,
        mut settings: watch::Receiver<Arc<T>>,
    ) -> Self {
        let mut outputs = Outputs::default();
        outputs.apply(&feed, T::as_ref(&settings.borrow_and_update()));
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            loop {
                tokio::select! {
                    Ok(()) = settings.changed() => outputs.apply(&feed, T::as_ref(&settings.borrow_and_update())),
                    _ = &mut stopped => return outputs.finish().await,
                }
            }
        });
        Self { stop, task }
    }

    /// Gives them a moment to catch up. The next daemon sends whatever is left.
    pub(crate) async fn stop(self) {
        let _ = self.stop.send(());
        let _ = time::timeout(SHUTDOWN_TIMEOUT, self.task).await;
    }
}

#[derive(Default)]
struct Outputs {
    progress_table: ProgressTable,
    workers: [Worker; 4],
}

impl Outputs {
    /// Starts each output afresh, so that a reload also ends a back-off and reads its files again.
    fn apply(&mut self, feed: &Feed, settings: &ExportSettings) {
        let [journal, webhook, otlp, prometheus] = &mut self.workers;
        follow(journal, feed, &self.progress_table, settings.journal.clone());
        follow(webhook, feed, &self.progress_table, settings.webhook.clone());
        follow(otlp, feed, &self.progress_table, settings.otlp.clone());
        prometheus.dismiss();
        if let Some(settings) = settings.prometheus.clone() {
            let (metrics, progress_table) = (feed.metrics.clone(), self.progress_table.clone());
            prometheus
                .start("prometheus", |control| settings.serve(metrics, progress_table, control));
        }
    }

    async fn finish(self) {
        self.workers.iter().for_each(Worker::finish);
        for worker in self.workers {
            worker.ended().await;
        }
    }
}

fn follow<S: Sink>(
    worker: &mut Worker,
    feed: &Feed,
    progress_table: &ProgressTable,
    sink: Option<S>,
) {
    worker.dismiss();
    let Some(sink) = sink else { return progress_table.remove(S::NAME) };
    match Follower::new(sink, feed, progress_table) {
        Ok(follower) => worker.start(S::NAME, |control| follower.run(control)),
        Err(error) => tracing::error!("cannot start the {} export: {error:#}", S::NAME),
    }
}

/// This machine's name, by which a fleet tells its records apart.
fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
