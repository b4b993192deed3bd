//! The threads of all configured exporters.

use std::collections::BTreeMap;

use super::feed::Feed;
use super::follow::{Follower, ProgressTable, Sink};
use super::prometheus::Prometheus;
use super::worker::ExportWorker;

#[derive(Default)]
pub(super) struct ExportWorkers {
    progress_table: ProgressTable,
    /// By exporter name. A stopped worker stays, so that its successor can wait for its thread.
    workers: BTreeMap<&'static str, ExportWorker>,
}

impl ExportWorkers {
    /// Stops the exporter `S`, and starts it again if it is configured.
    pub(super) fn restart_sink<S: Sink>(&mut self, feed: &Feed, sink: Option<S>) {
        let worker = self.workers.entry(S::NAME).or_default();
        worker.stop();
        let Some(sink) = sink else { return self.progress_table.remove(S::NAME) };
        match Follower::new(sink, feed, &self.progress_table) {
            Ok(follower) => worker.start(S::NAME, |control| follower.run(control)),
            Err(error) => tracing::error!("cannot start the {} export: {error:#}", S::NAME),
        }
    }

    /// The same for the metrics server, which reads counters and not records.
    pub(super) fn restart_prometheus(&mut self, feed: &Feed, server: Option<Prometheus>) {
        const NAME: &str = "prometheus";
        let worker = self.workers.entry(NAME).or_default();
        worker.stop();
        if let Some(server) = server {
            let (metrics, progress_table) = (feed.metrics.clone(), self.progress_table.clone());
            worker.start(NAME, |control| server.serve(metrics, progress_table, control));
        }
    }

    /// Lets every exporter deliver what is stored, and waits until all have ended.
    pub(super) async fn finish(self) {
        self.workers.values().for_each(ExportWorker::finish);
        for worker in self.workers.into_values() {
            worker.ended().await;
        }
    }
}
