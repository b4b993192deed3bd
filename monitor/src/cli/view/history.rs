//! Where history comes from: the daemon, or for root with none running, the store itself.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use rustix::process::geteuid;

use super::words::text;
use crate::config::HostConfig;
use crate::files::{Contents, Copies};
use crate::history::{Answer, Ask, Change, ChangeId, Overview, Selection, Store, Stores, unpack};
use crate::hook::caller;
use crate::launcher::daemon_client::unexpected_reply;
use crate::protocol::{Connection, ConnectionError, Reply, Request};
use crate::records::SessionId;
use crate::sys::Instance;

/// How long the daemon may take. A purge of gigabytes is the slowest.
const REPLY_TIMEOUT: Duration = Duration::from_secs(600);
/// The most changes that fit in one request.
const MAX_MARKS: usize = 100_000;

/// One user's history.
pub(crate) enum HistorySource {
    Daemon(RefCell<Connection>, u32),
    Direct(Arc<Store>),
}

impl HistorySource {
    pub(crate) fn open(uid: u32) -> Result<Self> {
        let instance = Instance::from_env();
        if let Some(daemon) = Connection::open_within(&instance, Some(REPLY_TIMEOUT))? {
            return Ok(Self::Daemon(daemon.into(), uid));
        }
        ensure!(
            geteuid().is_root(),
            "no daemon is running, and without one only root can read history: use sudo, or start one \
             with `sudo systemctl start agentwatch`"
        );
        Ok(Self::Direct(Stores::new(&instance, HostConfig::load(&instance)?.history).of(uid)))
    }

    pub(crate) fn ask(&self, ask: Ask) -> Result<Answer> {
        match self {
            Self::Direct(store) => {
                match ask {
                    Ask::Overview { to_change: true, .. } => {
                        drop(caller::require_user(&Instance::from_env(), "undo")?)
                    }
                    Ask::Purge => {
                        drop(caller::require_user(&Instance::from_env(), "history --purge")?)
                    }
                    _ => {}
                }
                store.answer(ask, false)
            }
            Self::Daemon(daemon, uid) => {
                match daemon.borrow_mut().ask(&Request::History { uid: Some(*uid), ask }) {
                    Ok(Reply::History { answer }) => Ok(answer),
                    Ok(_) => Err(unexpected_reply()),
                    Err(ConnectionError::Refused(refusal))
                        if refusal.message.contains("unknown variant") =>
                    {
                        bail!(
                            "the running daemon is too old to keep history: restart it with `sudo systemctl restart agentwatch`"
                        )
                    }
                    Err(error) => Err(error.into()),
                }
            }
        }
    }

    /// A part of a session, with its changes, oldest first.
    pub(crate) fn read(
        &self,
        session: &SessionId,
        selection: &Selection,
        to_change: bool,
    ) -> Result<(Overview, Vec<Change>)> {
        let asked = || (session.clone(), selection.clone());
        let (session, selection) = asked();
        let Answer::Overview(overview) =
            self.ask(Ask::Overview { session, selection, to_change })?
        else {
            return Err(unexpected_reply());
        };
        let mut changes: Vec<Change> = Vec::new();
        loop {
            let ((session, selection), after) = (asked(), changes.last().map_or(0, |last| last.id));
            match self.ask(Ask::Changes { session, selection, after })? {
                Answer::Changes(page) if page.is_empty() => return Ok((*overview, changes)),
                Answer::Changes(page) => changes.extend(page),
                _ => return Err(unexpected_reply()),
            }
        }
    }

    /// The same for a command that can do without. `None` if the session has no history, or after
    /// saying why that cannot be read.
    pub(crate) fn read_if_any(
        uid: u32,
        session: &SessionId,
        selection: &Selection,
    ) -> Option<(Self, Overview, Vec<Change>)> {
        let read = || {
            let source = Self::open(uid)?;
            let Answer::Has(true) = source.ask(Ask::Has { session: session.clone() })? else {
                return Ok(None);
            };
            let (overview, changes) = source.read(session, selection, false)?;
            anyhow::Ok(Some((source, overview, changes)))
        };
        read().unwrap_or_else(|error| {
            eprintln!("agentwatch: no patch is shown: {}", text(&format!("{error:#}")));
            None
        })
    }

    pub(crate) fn mark(
        &self,
        session: &SessionId,
        changes: &[ChangeId],
        is_undone: bool,
    ) -> Result<()> {
        for part in changes.chunks(MAX_MARKS) {
            // A change that they have in common makes the parts one undo.
            let changes = [&changes[..1], part].concat();
            self.ask(Ask::Mark { session: session.clone(), changes, is_undone })?;
        }
        Ok(())
    }
}

impl Copies for HistorySource {
    fn write_to(&self, contents: &Contents, out: &mut dyn Write) -> io::Result<()> {
        let hash = contents.hash;
        let part = |number| match self.ask(Ask::Part { hash, number }) {
            Ok(Answer::Part(part)) => {
                part.map(|it| BASE64_STANDARD.decode(it).map_err(io::Error::other)).transpose()
            }
            Ok(_) => Err(io::Error::other(unexpected_reply())),
            Err(error) => Err(io::Error::other(format!("{error:#}"))),
        };
        unpack(contents, part, out).inspect_err(|error| {
            if error.kind() == io::ErrorKind::InvalidData {
                let _ = self.ask(Ask::Damaged { hash });
            }
        })
    }
}
