//! The daemon's start, its main loop and its end.

use std::fs;
use std::io::Write as _;
use std::os::unix::net::UnixListener as Listener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::{runtime, task, time};
use tracing::Level;

use super::claim::Claim;
use super::engine::{Engine, EngineHandle};
use super::process;
use super::saved::SavedSessions;
use super::sessions::restart;
use super::socket::{Server, refusal};
use super::state::Daemon;
use super::watches::Watches;
use crate::exporters::Exporters;
use crate::history::{Needs, Stores};
use crate::sys::priority::Priority;
use crate::sys::{BytePath, Instance, lock};

/// How long a daemon that runs until idle waits for its first session.
const FIRST_SESSION_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the last records may take to be stored when the daemon stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the last changes may take to be copied. The next daemon finds the rest, in doubt.
const HISTORY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the daemon puts off saying that it is ready, for sessions that are slow to take over. It serves the
/// others meanwhile.
const READY_TIMEOUT: Duration = Duration::from_secs(15);
const EXPIRY_INTERVAL: Duration = Duration::from_hours(1);

/// Runs the daemon until it is told to stop or, with `until_idle`, has no session left.
pub(crate) fn serve(instance: &Instance, until_idle: bool) -> Result<()> {
    process::start_log(if until_idle { Level::WARN } else { Level::INFO });
    process::set_up_process();
    let inherited =
        process::inherited_socket().context("cannot use the service manager's socket")?;
    let served = serve_on(instance, inherited.as_ref(), until_idle);
    if let (Err(error), Some(listener)) = (&served, &inherited) {
        // They would wait for as long as each new daemon fails in the same way.
        let line = refusal(&anyhow!("the daemon cannot start: {error:#}"))?;
        listener
            .incoming()
            .map_while(Result::ok)
            .take(4096)
            .for_each(|mut peer| drop(peer.write_all(&line)));
    }
    served
}

fn serve_on(instance: &Instance, inherited: Option<&Listener>, until_idle: bool) -> Result<()> {
    let Some(claim) = Claim::take(instance)? else {
        if until_idle {
            return Ok(());
        }
        bail!("a daemon is already running on {}", BytePath::from(instance.socket()));
    };
    Priority::First.take();
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(run(instance, &claim, inherited, until_idle));
    // A worker may hang on a user's files for ever.
    runtime.shutdown_background();
    served
}

async fn run(
    instance: &Instance,
    claim: &Claim,
    inherited: Option<&Listener>,
    until_idle: bool,
) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // A limit on file size must make writes fail, as a full disk does, and not kill the daemon.
    let _file_too_big = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    let saved = SavedSessions::open(instance).context("cannot make the directory for sessions")?;
    let left_behind = restart::left_behind(&saved)?;
    let daemon = Arc::new(Daemon::start(instance, saved, until_idle)?);
    let services = &daemon.services;
    let listener = match inherited {
        Some(listener) => listener.try_clone()?,
        None => claim.listen(instance)?,
    };
    let exporters = Exporters::start(services.feed.clone(), daemon.follow_config());
    let starting = services.idle.keep_alive().await;
    daemon.take_over.start(services, &daemon.sessions, &daemon.frozen, left_behind).await;
    let watches = Watches::start(daemon.clone()).await?;
    let server = Arc::new(Server::new(daemon.clone()));
    let accepting = tokio::spawn(server.clone().accept(UnixListener::from_std(listener)?));
    tokio::spawn(feed_watchdog(services.engine.clone()));
    let taken_over = tokio::spawn(detach_earlier(daemon.clone(), watches.clone()));
    if let Ok(done) = time::timeout(READY_TIMEOUT, taken_over).await {
        done??;
    }
    tracing::info!("ready on {}", BytePath::from(instance.socket()));
    if until_idle {
        process::log_to_file(instance)?;
    } else {
        process::notify("READY=1");
    }
    let first_session = time::timeout(FIRST_SESSION_TIMEOUT, services.idle.changed());
    tokio::spawn(async move {
        if until_idle {
            let _ = first_session.await;
        }
        drop(starting);
    });

    tokio::spawn(expire_history(services.keepers.stores.clone()));
    loop {
        tokio::select! {
            _ = hangup.recv() => reload_on_signal(&daemon).await,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            () = services.idle.exiting() => break,
        }
    }
    process::notify("STOPPING=1");
    if inherited.is_none() {
        let _ = fs::remove_file(instance.socket());
    }
    accepting.abort();
    if until_idle {
        watches.give_up().await;
    }
    let settling = daemon
        .sessions
        .all()
        .into_iter()
        .filter_map(|it| Some(it.history()?.settle(Needs::Nothing)));
    let deadline = time::Instant::now() + HISTORY_TIMEOUT;
    for settling in settling.collect::<Vec<_>>() {
        let _ = settling.within(deadline.saturating_duration_since(time::Instant::now())).await;
    }
    let stored = time::timeout(SHUTDOWN_TIMEOUT, services.stop()).await;
    server.close_readers();
    match daemon.sessions.all().len() {
        _ if stored.is_err() => {}
        0 => tracing::info!("stopped"),
        count => tracing::info!("stopped; {count} sessions wait for the next daemon"),
    }
    exporters.stop().await;
    stored.context("the last records were not stored in time")
}

/// Detaches an earlier daemon's programs, once each of its sessions is in force, frozen or ended.
async fn detach_earlier(daemon: Arc<Daemon>, watches: Arc<Watches>) -> Result<()> {
    daemon.take_over.wait_for(|_| true).await;
    watches.adopt_held().await;
    lock(&daemon.services.earlier).clear();
    daemon.services.engine.call(Engine::take_over).await?
}

/// Each sign of life passes through the engine, so a stuck engine gets the daemon restarted.
async fn feed_watchdog(engine: EngineHandle) {
    let Some(period) = process::watchdog_period() else { return };
    while engine.call(|_| ()).await.is_ok() {
        process::notify("WATCHDOG=1");
        time::sleep(period).await;
    }
}

/// A project's keeper does the same as it starts.
async fn expire_history(stores: Stores) {
    loop {
        time::sleep(EXPIRY_INTERVAL).await;
        let stores = stores.clone();
        let _ = task::spawn_blocking(move || stores.expire()).await;
    }
}

async fn reload_on_signal(daemon: &Daemon) {
    process::notify_reloading();
    let _ = daemon.reload_on_request().await;
    process::notify("READY=1");
}
