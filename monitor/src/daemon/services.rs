//! The threads, files and budgets that all sessions share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use tokio::sync::watch;

use super::engine::EngineHandle;
use super::idle::Idle;
use super::marks::Marks;
use super::quota::Quotas;
use super::recorder::Recorder;
use super::saved::SavedSessions;
use crate::records::Layer;

use crate::bpf::{Kernel, Mechanisms, MovedProcesses};
use crate::config::HostConfig;
use crate::exporters::{Feed, Metrics};
use crate::history::{Keepers, Stores};
use crate::protocol::ErrorCode;
use crate::storage::Store;
use crate::sys::{Account, Instance, MAX_SUBORDINATES, cgroup};

pub(crate) struct Services {
    pub feed: Feed,
    pub engine: EngineHandle,
    pub recorder: Recorder,
    pub saved: SavedSessions,
    pub keepers: Keepers,
    pub quotas: Quotas,
    pub idle: Idle,
    /// Where the cgroup v2 hierarchy is mounted.
    pub cgroups: PathBuf,
    /// What can refuse a change in the kernel.
    pub mechanisms: Mechanisms,
    pub moved: MovedProcesses,
    /// The processes that earlier daemons' programs know, until those are detached.
    pub earlier: Mutex<Vec<MovedProcesses>>,
}

impl Services {
    /// Loads the kernel programs, opens the store, and starts the engine and the recorder.
    pub(crate) fn start(
        instance: &Instance,
        saved: SavedSessions,
        config: &HostConfig,
        idle: Idle,
    ) -> Result<Self> {
        let cgroups = cgroup::mount()?;
        let kernel = Kernel::load(instance, &config.layers)?;
        let earlier = Mutex::new(kernel.earlier_processes());
        let (mechanisms, moved) = (kernel.mechanisms().clone(), kernel.moved_processes());
        if let Err(why) = &mechanisms.lsm {
            tracing::info!("no BPF LSM: {why}");
            let _ = mechanisms
                .overrides
                .as_ref()
                .inspect_err(|why| tracing::info!("no bpf-override: {why}"));
        }
        let store = Store::open(&instance.state_dir(), config.retention.clone())?;
        let (commits, metrics) = (watch::Sender::new(0), Arc::<Metrics>::default());
        let feed = Feed { instance: instance.clone(), commits: commits.subscribe(), metrics };
        feed.metrics.update(|counters| counters.can_refuse = mechanisms.can_refuse());
        let recorder = Recorder::start(store, feed.metrics.clone(), commits)?;
        let engine = EngineHandle::start(
            kernel,
            recorder.clone(),
            feed.metrics.clone(),
            Marks::of(instance),
        )?;
        let keepers = Keepers::new(Stores::new(instance, config.history));
        let quotas = Quotas::default();
        Ok(Self {
            feed,
            engine,
            recorder,
            saved,
            keepers,
            quotas,
            idle,
            cgroups,
            mechanisms,
            moved,
            earlier,
        })
    }

    /// The layer by which the kernel refuses, if it has one.
    pub(crate) fn refusing_layer(&self) -> Option<Layer> {
        let Mechanisms { lsm, overrides } = &self.mechanisms;
        lsm.is_ok().then_some(Layer::BpfLsm).or(overrides.is_ok().then_some(Layer::BpfOverride))
    }

    /// Fails if `uid` may have no files in the state directory.
    pub(crate) fn admit(&self, uid: u32) -> Result<()> {
        ensure!(
        Account::of(uid).admit(&self.feed.instance.state_dir(), uid),
        ErrorCode::OverQuota.with(format!("{MAX_SUBORDINATES} of your subordinate uids have used the daemon: use one of those, or your own"))
    );
        Ok(())
    }

    /// Stores the last records, and saves each session's counters for the next daemon.
    pub(crate) async fn stop(&self) {
        self.idle.set_exiting();
        self.engine.stop().await;
        self.recorder.finish().await;
    }
}
