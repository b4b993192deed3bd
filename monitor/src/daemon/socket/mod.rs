//! The daemon's end of the socket: who is asking, what they may ask, and the answers.

mod attach;
mod elsewhere;
mod grants;
mod history;
mod hook;
mod host;
mod peer;
mod person;
mod read;
mod requests;
mod start;
mod stop;
mod wire;

use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::net::{UnixListener, UnixStream};
use tokio::time;

pub(crate) use self::attach::CheckProject;
use self::peer::Peer;
use self::read::Readers;
use self::requests::Conversation;
pub(crate) use self::requests::refusal;
use self::stop::StoppedSessions;
use self::wire::Wire;
#[cfg(any(test, fuzzing))]
pub(crate) use self::wire::{parse, parsed_bytes};
use super::quota::{Quota, Share};
use super::state::Daemon;
use crate::sys::pace;
use crate::sys::{Account, lock};

/// The least time between two log lines about one user's connections.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    daemon: Arc<Daemon>,
    readers: Arc<Readers>,
    stopped: StoppedSessions,
    /// When each user last caused a line in the log.
    logged: Mutex<HashMap<Account, Instant>>,
}

impl Server {
    pub(crate) fn new(daemon: Arc<Daemon>) -> Self {
        let readers = Arc::new(Readers::new(daemon.services.clone()));
        Self { daemon, readers, stopped: StoppedSessions::default(), logged: Mutex::default() }
    }

    /// Serves each connection in a task of its own, for ever.
    pub(crate) async fn accept(self: Arc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => self.admit(stream),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    /// Closes the idle connections to the store.
    pub(crate) fn close_readers(&self) {
        self.readers.close_idle();
    }

    /// A user who has too many connections costs no more than this.
    fn admit(self: &Arc<Self>, stream: UnixStream) {
        let Ok(credentials) = stream.peer_cred() else { return };
        let quota = self.daemon.services.quotas.of(credentials.uid());
        match quota.connection() {
            Ok(share) => drop(tokio::spawn(self.clone().serve(stream, quota, share))),
            Err(error) => {
                let _ = rustix::io::write(&stream, &refusal(&error).unwrap_or_default());
                self.log(credentials.uid(), credentials.pid().unwrap_or(0).cast_unsigned(), &error);
            }
        }
    }

    async fn serve(self: Arc<Self>, stream: UnixStream, quota: Arc<Quota>, _share: Share) {
        let Ok(peer) = Peer::of(&stream) else { return };
        let (uid, pid, mut wire) = (peer.owner.uid, peer.pid, Wire::new(stream, quota.clone()));
        let conversation = Conversation::new(
            self.daemon.clone(),
            self.readers.clone(),
            self.stopped.clone(),
            peer,
        );
        if let Err(error) = pace::for_connection(&quota.budget, conversation.run(&mut wire)).await
            && !error.is::<io::Error>()
        {
            self.log(uid, pid, &error);
        }
        wire.close().await;
    }

    /// No user must be able to flood the log.
    fn log(&self, uid: u32, pid: u32, error: &anyhow::Error) {
        let mut logged = lock(&self.logged);
        logged.retain(|_, last| last.elapsed() < LOG_INTERVAL);
        if let Entry::Vacant(entry) = logged.entry(Account::of(uid)) {
            entry.insert(Instant::now());
            tracing::warn!("process {pid} of uid {uid}: {error:#}");
        }
    }
}
