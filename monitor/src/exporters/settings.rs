//! The list of exporters.

use serde::Deserialize;

use super::feed::Feed;
use super::workers::ExportWorkers;
use super::{journal, otlp, prometheus, webhook};

/// The `[export]` table of the host policy.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [export] table")]
pub(crate) struct ExportSettings {
    journal: Option<journal::Journal>,
    webhook: Option<webhook::Webhook>,
    otlp: Option<otlp::Otlp>,
    prometheus: Option<prometheus::Prometheus>,
}

impl ExportSettings {
    /// Fails if a file that holds an address cannot be used. Only root can tell.
    pub(crate) fn check_files(&self) -> anyhow::Result<()> {
        self.webhook.iter().try_for_each(|webhook| webhook.url().map(drop))
    }

    /// Restarts every exporter, so that a reload also ends a back-off and reads its files again.
    pub(super) fn apply(&self, feed: &Feed, workers: &mut ExportWorkers) {
        // No `..` here: a new exporter must not go unstarted.
        let Self { journal, webhook, otlp, prometheus } = self.clone();
        workers.restart_sink(feed, journal);
        workers.restart_sink(feed, webhook);
        workers.restart_sink(feed, otlp);
        workers.restart_prometheus(feed, prometheus);
    }
}
