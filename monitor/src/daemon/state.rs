//! What the main loop and the socket's connections share.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task;

use super::idle::Idle;
use super::saved::SavedSessions;
use super::services::Services;
use super::sessions::Sessions;
use super::unlocks::Unlocks;
use crate::config::HostConfig;
use crate::sys::Instance;
use crate::sys::budget::Budget;

pub(crate) struct Daemon {
    pub services: Arc<Services>,
    pub sessions: Sessions,
    pub unlocks: Unlocks,
    config: watch::Sender<Arc<HostConfig>>,
}

impl Daemon {
    pub(crate) fn start(
        instance: &Instance,
        saved: SavedSessions,
        until_idle: bool,
    ) -> Result<Self> {
        let config = Arc::new(HostConfig::load(instance)?);
        let services = Arc::new(Services::start(instance, saved, &config, Idle::new(until_idle))?);
        Ok(Self {
            sessions: Sessions::new(services.clone()),
            services,
            unlocks: Unlocks::default(),
            config: watch::Sender::new(config),
        })
    }

    /// The host policy file, as it was last read.
    pub(crate) fn config(&self) -> Arc<HostConfig> {
        self.config.borrow().clone()
    }

    /// The same, changing with each reload.
    pub(crate) fn follow_config(&self) -> watch::Receiver<Arc<HostConfig>> {
        self.config.subscribe()
    }

    /// Reads the host policy again. Running sessions keep the rules that they started with.
    pub(crate) async fn reload(&self) -> Result<()> {
        let instance = self.services.feed.instance.clone();
        let config = task::spawn_blocking(move || HostConfig::load(&instance)).await??;
        if config.layers != self.config().layers {
            tracing::warn!("[layers] has changed, and applies once the daemon has been restarted");
        }
        let retention = config.retention.clone();
        self.services
            .recorder
            .after(&Budget::of(0), |writer| writer.store.set_retention(retention));
        self.services.keepers.stores.set_limits(config.history);
        self.config.send_replace(Arc::new(config));
        Ok(())
    }
}
