//! What the main loop and the socket's connections share.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use tokio::sync::watch;
use tokio::task;

use super::engine::Engine;
use super::idle::Idle;
use super::process;
use super::saved::SavedSessions;
use super::scratch::ScratchDirs;
use super::services::Services;
use super::sessions::{Frozen, Sessions, TakeOver};
use super::unlocks::Unlocks;
use crate::config::{HostConfig, PolicyFiles};
use crate::exporters::ProblemKind;
use crate::policies::Protection;
use crate::records::Layer;
use crate::sys::Instance;
use crate::sys::budget::Budget;

pub(crate) struct Daemon {
    pub services: Arc<Services>,
    pub sessions: Sessions,
    pub take_over: TakeOver,
    pub frozen: Frozen,
    pub unlocks: Unlocks,
    pub scratch_dirs: ScratchDirs,
    config: watch::Sender<Arc<HostConfig>>,
}

impl Daemon {
    /// A service that cannot read the host policy goes on with the last one that it could, since it guards nothing
    /// while it fails.
    pub(crate) fn start(
        instance: &Instance,
        saved: SavedSessions,
        until_idle: bool,
    ) -> Result<Self> {
        let (config, broken) = match load(instance) {
            Ok(config) => (config, None),
            Err(error) => match PolicyFiles::last_kept(instance)
                .and_then(|kept| HostConfig::parse(&kept))
            {
                Ok(config) if process::is_service() => (config, Some(error.context(OLD_POLICY))),
                _ => return Err(error),
            },
        };
        let services = Arc::new(Services::start(instance, saved, &config, Idle::new(until_idle))?);
        let daemon = Self {
            sessions: Sessions::new(services.clone()),
            take_over: TakeOver::default(),
            frozen: Frozen::new(services.clone()),
            services,
            unlocks: Unlocks::default(),
            scratch_dirs: ScratchDirs::default(),
            config: watch::Sender::new(config.into()),
        };
        broken.iter().for_each(|error| tracing::error!("{error:#}"));
        daemon.note_policy(broken.as_ref());
        Ok(daemon)
    }

    /// The host policy, as it was last read.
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
        let config = task::spawn_blocking(move || load(&instance)).await??;
        if config.layers != self.config().layers {
            tracing::warn!("[layers] has changed, and applies once the daemon has been restarted");
        }
        self.apply(&config).await?;
        let retention = config.retention.clone();
        self.services
            .recorder
            .after(&Budget::of(0), |writer| writer.store.set_retention(retention));
        self.services.keepers.stores.set_limits(config.history);
        self.config.send_replace(Arc::new(config));
        Ok(())
    }

    /// The same at root's request, with the outcome in the log and in the daemon's health.
    pub(crate) async fn reload_on_request(&self) -> Result<()> {
        let reloaded = self.reload().await.context(OLD_POLICY);
        match &reloaded {
            Ok(()) => tracing::info!("reloaded the host policy"),
            Err(error) => tracing::error!("{error:#}"),
        }
        self.note_policy(reloaded.as_ref().err());
        reloaded
    }

    /// Tells the kernel of the watches in `config`, and checks its `require` against the machine.
    pub(crate) async fn apply(&self, config: &HostConfig) -> Result<()> {
        let Services { engine, cgroups, mechanisms, feed, .. } = &*self.services;
        let (mount, patterns) = (cgroups.clone(), config.patterns(cgroups));
        engine.call(move |engine| engine.set_patterns(&mount, &patterns)).await??;
        let is_skippable = engine.call(Engine::why_skippable).await?.is_some();
        // Only `run` can tell whether there is Landlock.
        let layers = [Layer::Gate, Layer::Tracepoints, Layer::Landlock]
            .into_iter()
            .chain(self.services.refusing_layer());
        let refuses_all = mechanisms.can_refuse() && !is_skippable;
        let unmet = config.policy.unmet(&Protection {
            has_daemon: true,
            layers: layers.collect(),
            refuses_all,
        });
        feed.metrics.set_problem(ProblemKind::Require, "", unmet);
        Ok(())
    }

    fn note_policy(&self, error: Option<&anyhow::Error>) {
        self.services.feed.metrics.set_problem(
            ProblemKind::Policy,
            "",
            error.map(|it| format!("{it:#}")),
        );
    }
}

const OLD_POLICY: &str = "the host policy does not load, so the old policy stays in force";

fn load(instance: &Instance) -> Result<HostConfig> {
    let files = PolicyFiles::read(instance)?;
    let config = HostConfig::parse(&files)?;
    if process::is_service()
        && let Err(error) = files.keep(instance)
    {
        tracing::warn!("cannot keep a copy of the host policy: {error:#}");
    }
    Ok(config)
}
