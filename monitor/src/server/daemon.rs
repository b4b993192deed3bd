//! The daemon as a whole: its start, its main loop, and what its tasks share.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::{runtime, task, time};
use tracing::Level;

use super::engine::{self, Engine};
use super::home::Claim;
use super::ledger::Ledger;
use super::live::Live;
use super::metrics::Metrics;
use super::peer::Peer;
use super::quota::Quotas;
use super::recorder::Recorder;
use super::unlocks::Unlocks;
use super::{lock, requests, restart, service};
use crate::export::Exporters;
use crate::instance::Instance;
use crate::kernel::{self, Kernel};
use crate::policy::Host;
use crate::record::Name;
use crate::session::saved::{Saved, SavedSessions};
use crate::store::{Cursor, Reader, Store};

/// How long a daemon that runs until idle waits for its first session.
const FIRST_CALL: Duration = Duration::from_secs(5);
/// How long the last records may take to be stored when the daemon stops.
const FAREWELL: Duration = Duration::from_secs(20);
/// The least time between two log lines about one user's connections.
const COMPLAINT_GAP: Duration = Duration::from_secs(1);

/// What a follower of the store, such as an exporter, needs of the daemon.
#[derive(Clone)]
pub struct Feed {
    /// Where the store is.
    pub instance: Instance,
    /// Changes after each commit, to the last cursor stored. It is 0 until the first.
    pub commits: watch::Receiver<Cursor>,
    /// The host policy. It changes with each reload.
    pub host: watch::Receiver<Arc<Host>>,
    /// The daemon's counters.
    pub metrics: Arc<Metrics>,
}

/// What the daemon's tasks share.
pub(super) struct Daemon {
    pub feed: Feed,
    pub engine: engine::Handle,
    pub recorder: Recorder,
    pub saved_sessions: SavedSessions,
    pub quotas: Quotas,
    pub unlocks: Unlocks,
    /// The running sessions.
    pub live: watch::Sender<Vec<Arc<Live>>>,
    /// Idle connections to the store.
    pub readers: Mutex<Vec<Reader>>,
    /// Where the cgroup v2 hierarchy is mounted.
    pub cgroups: PathBuf,
    /// Whether BPF LSM programs can refuse.
    pub lsm: bool,
    /// If they cannot, why.
    pub no_lsm: Option<String>,
    /// Whether it runs only until idle.
    pub embedded: bool,
    host: watch::Sender<Arc<Host>>,
    demand: watch::Sender<Demand>,
    complaints: Mutex<HashMap<u32, Instant>>,
}

/// What keeps the daemon running.
#[derive(Clone, Copy, Default)]
struct Demand {
    holds: usize,
    exiting: bool,
}

/// Keeps a daemon that runs until idle from exiting.
pub(super) struct Hold {
    demand: watch::Sender<Demand>,
    embedded: bool,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.demand.send_modify(|demand| {
            demand.holds -= 1;
            demand.exiting |= self.embedded && demand.holds == 0;
        });
    }
}

/// Runs the daemon until it is told to stop or, with `until_idle`, has no session left.
pub fn serve(instance: &Instance, until_idle: bool) -> Result<()> {
    service::start_log(if until_idle { Level::WARN } else { Level::INFO });
    service::set_up_process();
    let Some(claim) = Claim::take(instance)? else {
        if until_idle {
            return Ok(());
        }
        bail!("a daemon is already running on {}", Name::from(instance.socket()));
    };
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(run(instance, &claim, until_idle));
    // A worker may hang on a user's files for ever.
    runtime.shutdown_background();
    served
}

async fn run(instance: &Instance, claim: &Claim, until_idle: bool) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // A limit on file size must make writes fail, as a full disk does, and not kill the daemon.
    let _file_too_big = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    let saved_sessions =
        SavedSessions::open(instance).context("cannot make the directory for sessions")?;
    let sessions = restart::left_behind(&saved_sessions)?;
    let daemon = Arc::new(Daemon::start(instance, saved_sessions, until_idle)?);
    let listener = UnixListener::from_std(claim.listen(instance)?)?;
    let exporters = Exporters::start(daemon.feed.clone());
    let first_call = daemon.hold().await;
    restart::inherit(&daemon, sessions).await?;
    tracing::info!("ready on {}", Name::from(instance.socket()));
    if until_idle {
        service::log_to_file(instance)?;
    } else {
        service::notify("READY=1");
    }
    let accepting = tokio::spawn(accept(daemon.clone(), listener, first_call));
    tokio::spawn(feed_watchdog(daemon.engine.clone()));
    let mut demand = daemon.demand.subscribe();
    loop {
        tokio::select! {
            _ = hangup.recv() => reload_on_signal(&daemon).await,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            () = async { drop(demand.wait_for(|demand| demand.exiting).await) } => break,
        }
    }
    service::notify("STOPPING=1");
    let _ = fs::remove_file(instance.socket());
    accepting.abort();
    let stored = time::timeout(FAREWELL, daemon.stop()).await;
    exporters.stop().await;
    stored.context("the last records were not stored in time")
}

async fn accept(daemon: Arc<Daemon>, listener: UnixListener, first_call: Hold) {
    let mut demand = daemon.demand.subscribe();
    let embedded = daemon.embedded;
    tokio::spawn(async move {
        if embedded {
            let _ = time::timeout(FIRST_CALL, demand.changed()).await;
        }
        drop(first_call);
    });
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(requests::serve(daemon.clone(), stream))),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// Each sign of life passes through the engine, so a stuck engine gets the daemon restarted.
async fn feed_watchdog(engine: engine::Handle) {
    let Some(period) = service::watchdog_period() else { return };
    while engine.call(|_| ()).await.is_ok() {
        service::notify("WATCHDOG=1");
        time::sleep(period).await;
    }
}

async fn reload_on_signal(daemon: &Daemon) {
    service::notify_reloading();
    match daemon.reload().await {
        Ok(()) => tracing::info!("reloaded the host policy"),
        Err(error) => tracing::error!("cannot reload, so the old policy stays in force: {error:#}"),
    }
    service::notify("READY=1");
}

impl Daemon {
    fn start(instance: &Instance, saved_sessions: SavedSessions, embedded: bool) -> Result<Self> {
        let host = watch::Sender::new(Arc::new(Host::load(instance)?));
        let cgroups = kernel::cgroup::mount()?;
        let kernel = Kernel::load(instance)?;
        let no_lsm = kernel.lsm().inspect_err(|why| tracing::info!("no BPF LSM: {why}")).err();
        let no_lsm = no_lsm.map(String::from);
        let store = Store::open(&instance.state_dir(), host.borrow().retention.clone())?;
        let (commits, metrics) = (watch::Sender::new(0), Arc::<Metrics>::default());
        let feed = Feed {
            instance: instance.clone(),
            commits: commits.subscribe(),
            host: host.subscribe(),
            metrics: metrics.clone(),
        };
        let recorder = Recorder::start(store, metrics, commits)?;
        Ok(Self {
            feed,
            engine: Engine::start(kernel, recorder.clone())?,
            recorder,
            saved_sessions,
            quotas: Quotas::default(),
            unlocks: Unlocks::default(),
            live: watch::Sender::default(),
            readers: Mutex::default(),
            cgroups,
            lsm: no_lsm.is_none(),
            no_lsm,
            embedded,
            host,
            demand: watch::Sender::default(),
            complaints: Mutex::default(),
        })
    }

    async fn stop(&self) {
        self.demand.send_modify(|demand| demand.exiting = true);
        self.engine.stop().await;
        lock(&self.readers).clear();
        let _ =
            self.recorder.after(|writer| writer.ledgers.values_mut().for_each(Ledger::save)).await;
        match self.sessions().len() {
            0 => tracing::info!("stopped"),
            count => tracing::info!("stopped; {count} sessions wait for the next daemon"),
        }
    }

    /// The host policy now.
    pub fn host(&self) -> Arc<Host> {
        self.host.borrow().clone()
    }

    /// Reads the host policy again. Running sessions keep the rules that they started with.
    pub async fn reload(&self) -> Result<()> {
        let instance = self.feed.instance.clone();
        let host = task::spawn_blocking(move || Host::load(&instance)).await??;
        let retention = host.retention.clone();
        self.recorder.after(|writer| writer.store.set_retention(retention));
        self.host.send_replace(Arc::new(host));
        Ok(())
    }

    /// Keeps the daemon running. One that is exiting never answers, and its peer starts another.
    pub async fn hold(&self) -> Hold {
        if self.is_exiting() {
            std::future::pending::<()>().await;
        }
        self.demand.send_modify(|demand| demand.holds += 1);
        Hold { demand: self.demand.clone(), embedded: self.embedded }
    }

    /// Whether it has decided to exit.
    pub fn is_exiting(&self) -> bool {
        self.demand.borrow().exiting
    }

    /// The running sessions.
    pub fn sessions(&self) -> Vec<Arc<Live>> {
        self.live.borrow().clone()
    }

    /// The sessions whose subtrees hold `cgroup`, innermost first.
    pub fn sessions_holding(&self, cgroup: &Path) -> Vec<Arc<Live>> {
        let all = self.live.borrow();
        let mut holding: Vec<_> =
            all.iter().filter(|s| cgroup.starts_with(&s.cgroup)).cloned().collect();
        holding.sort_by_key(|session| std::cmp::Reverse(session.cgroup.as_bytes().len()));
        holding
    }

    /// The sessions that `peer` runs in, innermost first.
    pub fn sessions_around(&self, peer: &Peer) -> Result<Vec<Arc<Live>>> {
        Ok(self.sessions_holding(&peer.cgroup(&self.cgroups)?))
    }

    /// Saves a session for the next daemon. It is guarded by this one even if that fails.
    pub async fn save(&self, saved: Arc<Saved>) {
        let saved_sessions = self.saved_sessions.clone();
        let save = move || {
            if let Err(error) = saved_sessions.save(&saved) {
                tracing::error!("session {} would not survive a restart: {error}", saved.id);
            }
        };
        let _ = task::spawn_blocking(save).await;
    }

    /// Whether the log has room for another line about `uid`, who must not be able to flood it.
    pub fn may_complain(&self, uid: u32) -> bool {
        let mut complaints = lock(&self.complaints);
        complaints.retain(|_, last| last.elapsed() < COMPLAINT_GAP);
        let quiet = !complaints.contains_key(&uid);
        complaints.entry(uid).or_insert_with(Instant::now);
        quiet
    }
}
