use serde::Deserialize;

use super::server::Feed;
use crate::exporters::{self, ExportSettings};

#[derive(Clone, Default, Deserialize)]
#[serde(default, transparent)]
pub struct Settings {
    pub(super) inner: ExportSettings,
}
debug_as!(Settings.inner);

pub struct Exporters {
    inner: exporters::Exporters,
}

impl Exporters {
    pub fn start(feed: Feed) -> Self {
        let Feed { instance, commits, host, metrics } = feed;
        let feed =
            exporters::Feed { instance: instance.inner, commits, metrics: metrics.0.clone() };
        Self { inner: exporters::Exporters::start(feed, host) }
    }

    pub async fn stop(self) {
        self.inner.stop().await;
    }
}
