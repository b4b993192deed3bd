//! The threads, files and budgets that all sessions share.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;

use super::engine::{Engine, EngineHandle};
use super::idle::Idle;
use super::quota::Quotas;
use super::recorder::Recorder;
use super::saved::SavedSessions;
use super::stats::SessionStats;
use crate::bpf::Kernel;
use crate::exporters::{Feed, Metrics};
use crate::storage::{Retention, Store};
use crate::sys::{Instance, cgroup};

pub(crate) struct Services {
    pub feed: Feed,
    pub engine: EngineHandle,
    pub recorder: Recorder,
    pub saved: SavedSessions,
    pub quotas: Quotas,
    pub idle: Idle,
    /// Where the cgroup v2 hierarchy is mounted.
    pub cgroups: PathBuf,
    /// `Ok` if BPF LSM programs can refuse, or else why they cannot.
    pub lsm: Result<(), String>,
}

impl Services {
    /// Loads the kernel programs, opens the store, and starts the engine and the recorder.
    pub(crate) fn start(
        instance: &Instance,
        saved: SavedSessions,
        retention: Retention,
        idle: Idle,
    ) -> Result<Self> {
        let cgroups = cgroup::mount()?;
        let kernel = Kernel::load(instance)?;
        let lsm = kernel.lsm().inspect_err(|why| tracing::info!("no BPF LSM: {why}"));
        let lsm = lsm.map_err(String::from);
        let store = Store::open(&instance.state_dir(), retention)?;
        let (commits, metrics) = (watch::Sender::new(0), Arc::<Metrics>::default());
        let feed = Feed { instance: instance.clone(), commits: commits.subscribe(), metrics };
        let recorder = Recorder::start(store, feed.metrics.clone(), commits)?;
        let engine = Engine::start(kernel, recorder.clone())?;
        Ok(Self { feed, engine, recorder, saved, quotas: Quotas::default(), idle, cgroups, lsm })
    }

    /// Stores the last records, and saves each session's counters for the next daemon.
    pub(crate) async fn stop(&self) {
        self.idle.set_exiting();
        self.engine.stop().await;
        let _ = self.recorder.after(|it| it.stats.values_mut().for_each(SessionStats::save)).await;
    }
}
