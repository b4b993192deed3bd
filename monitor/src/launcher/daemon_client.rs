//! The launcher's connection to the daemon, which it starts if it must and finds again after a
//! restart.

use std::io::Read as _;
use std::os::fd::AsFd as _;
use std::os::unix::process::CommandExt as _;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::geteuid;

use super::signals::{self, Signals};
use super::summary::say;
use crate::history::{Answer, Ask};
use crate::policies::Scope;
use crate::protocol::{
    Connection, ConnectionError, Finished, Launch, Prepared, Reply, Request, Started,
};
use crate::records::SessionId;
use crate::sys::pidfd::Pidfd;
use crate::sys::{HOME_VARIABLE, Instance};

/// How long a daemon that has gone gets to come back, before the user is told.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a daemon that has gone is looked for.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
/// How long the daemon may take over one request. Its own limits are shorter.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// How many daemons may exit just as they are reached, before that is no longer chance.
const MAX_CONNECT_ATTEMPTS: usize = 20;

/// How often the daemon may say that the first copy goes on, before the user is told.
const QUIET_TRIES: usize = 4;

/// A connection to whichever daemon serves the instance.
pub(crate) struct DaemonClient {
    instance: Instance,
    connection: Option<Connection>,
    /// No service manager looks after the daemon, so root starts a new one when it has gone.
    until_idle: bool,
    /// The last daemon that this process started.
    started: Option<process::Child>,
    /// Since when there has been no daemon, until the user is told.
    missing: Option<Instant>,
}

impl DaemonClient {
    /// Sends `prepare` to the daemon. `None` if there is none and this user cannot start one.
    pub(crate) fn open(instance: &Instance, prepare: &Request) -> Result<Option<(Self, Prepared)>> {
        let instance = instance.clone();
        let mut client =
            Self { instance, connection: None, until_idle: true, started: None, missing: None };
        for _ in 0..MAX_CONNECT_ATTEMPTS {
            if !client.connect()? && !geteuid().is_root() {
                return Ok(None);
            }
            // A daemon that refuses is waited for only if it was started for this.
            let answer = client
                .try_ask(prepare)
                .inspect_err(|_| client.until_idle = client.started.is_some());
            match answer? {
                Some(Reply::Prepared(prepared)) => {
                    client.until_idle = prepared.until_idle;
                    return Ok(Some((client, *prepared)));
                }
                Some(_) => return Err(unexpected_reply()),
                None => {}
            }
        }
        bail!("the daemon keeps closing the connection: see its log")
    }

    /// Starts the prepared session.
    pub(crate) fn start(&mut self, launch: Option<Launch>) -> Result<Started> {
        match self.try_ask(&Request::Start { launch })? {
            Some(Reply::Started(started)) => Ok(started),
            Some(_) => Err(unexpected_reply()),
            None => bail!("the daemon stopped before the session had started: try again"),
        }
    }

    /// Fails if the copy cannot be stored, or if the user asks to stop.
    pub(crate) fn wait_for_first_copy(
        &mut self,
        session: &SessionId,
        signals: &Signals,
    ) -> Result<()> {
        let request =
            Request::History { uid: None, ask: Ask::FirstCopy { session: session.clone() } };
        for tries in 0.. {
            match self.ask(&request).context("the command is not started")? {
                Reply::History { answer: Answer::NotYet } => {}
                _ => break,
            }
            if tries == QUIET_TRIES {
                say("copying the project's files before the command starts…");
            }
            ensure!(!signals.has_interrupt(), "interrupted before the command was started");
        }
        Ok(())
    }

    /// Sleeps until a signal is waiting or `timeout` has passed, and keeps connected meanwhile.
    pub(crate) fn sleep(&mut self, signals: &Signals, timeout: Option<Duration>) {
        let timeout = if self.connection.is_none() { Some(RECONNECT_INTERVAL) } else { timeout };
        let mut fds = vec![PollFd::new(signals, PollFlags::IN)];
        fds.extend(self.connection.as_ref().map(|daemon| PollFd::new(daemon, PollFlags::IN)));
        let _ = poll(&mut fds, timeout.and_then(|t| Timespec::try_from(t).ok()).as_ref());
        if fds.get(1).is_some_and(|daemon| !daemon.revents().is_empty()) {
            (self.connection, self.missing) = (None, Some(Instant::now()));
        }
        if self.connection.is_some() || self.reconnect() {
            self.missing = None;
        } else if self.missing.take_if(|since| since.elapsed() > RECONNECT_TIMEOUT).is_some() {
            say("the daemon has gone: nothing is recorded or put back until it is started again");
        }
    }

    /// Whether the daemon says that the session has ended. With no daemon it has not.
    pub(crate) fn has_ended(&mut self, session: &SessionId) -> bool {
        let request = Request::Grants { scope: Scope::Session(session.clone()) };
        matches!(self.try_ask(&request), Ok(Some(Reply::Grants { sessions: 0, .. })))
    }

    /// Tells the daemon that the session's command has exited, and waits for its record.
    pub(crate) fn finish(&mut self, session: &SessionId, status: Option<i32>) -> Result<Finished> {
        match self.ask(&Request::Finish { session: session.clone(), status })? {
            Reply::Finished(finished) => Ok(*finished),
            _ => Err(unexpected_reply()),
        }
    }

    /// Sends a request, to the next daemon if this one goes before it has answered.
    pub(crate) fn ask(&mut self, request: &Request) -> Result<Reply> {
        let mut deadline = None;
        loop {
            if let Some(reply) = self.try_ask(request)? {
                return Ok(reply);
            }
            if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + RECONNECT_TIMEOUT)
            {
                bail!("the daemon has gone, and none has come back");
            }
            if !self.reconnect() {
                thread::sleep(RECONNECT_INTERVAL);
            }
        }
    }

    /// The next reply to the last request; `None` if the daemon has gone.
    pub(crate) fn receive(&mut self) -> Result<Option<Reply>> {
        self.exchange(Connection::receive)
    }

    fn try_ask(&mut self, request: &Request) -> Result<Option<Reply>> {
        self.exchange(|connection| connection.ask(request))
    }

    fn exchange(
        &mut self,
        exchange: impl FnOnce(&mut Connection) -> Result<Reply, ConnectionError>,
    ) -> Result<Option<Reply>> {
        let Some(connection) = &mut self.connection else { return Ok(None) };
        match exchange(connection) {
            Err(ConnectionError::TimedOut { .. }) => {
                self.connection = None;
                bail!("the daemon has not answered in {} s: restart it", REPLY_TIMEOUT.as_secs())
            }
            Err(ConnectionError::Broken { .. } | ConnectionError::Closed) => {
                self.connection = None;
                Ok(None)
            }
            answered => Ok(Some(answered?)),
        }
    }

    fn reconnect(&mut self) -> bool {
        self.connect().unwrap_or_else(|error| {
            if std::mem::take(&mut self.until_idle) {
                say(format_args!("{error:#}"));
            }
            false
        })
    }

    fn connect(&mut self) -> Result<bool> {
        self.connection = Connection::open(&self.instance)?;
        if self.connection.is_none() && self.until_idle && geteuid().is_root() {
            self.start_daemon()?;
            self.connection = Connection::open(&self.instance)?;
        }
        self.connection
            .as_ref()
            .map(|daemon| daemon.set_timeout(Some(REPLY_TIMEOUT)))
            .transpose()?;
        Ok(self.connection.is_some())
    }

    /// Returns once a daemon is ready: this one, or one that another `run` started first.
    fn start_daemon(&mut self) -> Result<()> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["daemon", "--until-idle"]).current_dir("/").env_remove("NOTIFY_SOCKET");
        command.envs(self.instance.home().map(|home| (HOME_VARIABLE, home)));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let detach = || {
            signals::unblock_all();
            // SAFETY: this only marks descriptors, so that the daemon keeps none of the caller's.
            unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
            Ok(rustix::process::setsid().map(drop)?)
        };
        // SAFETY: the closure makes only system calls that are safe between fork and exec.
        unsafe { command.pre_exec(detach) };
        self.started.as_mut().map(process::Child::try_wait);
        let daemon = self.started.insert(command.spawn().context("cannot start a daemon")?);
        let mut said = Vec::new();
        daemon.stderr.take().map(|mut stderr| stderr.read_to_end(&mut said)).transpose()?;
        let said = String::from_utf8_lossy(&said);
        if Connection::open(&self.instance)?.is_none() && daemon.wait().is_ok_and(|s| !s.success())
        {
            let cause = said.rsplit_once("agentwatch: ").map_or(&*said, |(_, cause)| cause).trim();
            bail!("cannot start a daemon: {cause}");
        }
        said.lines().for_each(say);
        Ok(())
    }
}

impl Drop for DaemonClient {
    /// A daemon that was there only for this process is gone when it returns.
    fn drop(&mut self) {
        let daemon = self.connection.as_ref().filter(|_| self.until_idle).and_then(|connection| {
            let pid = rustix::net::sockopt::socket_peercred(connection).ok()?.pid;
            Pidfd::of_peer(connection.as_fd(), pid.as_raw_pid().cast_unsigned()).ok()
        });
        if let Some(daemon) = daemon
            && !matches!(self.try_ask(&Request::Leave), Ok(Some(Reply::Left { exiting: false })))
        {
            daemon.exits_within(REPLY_TIMEOUT.as_secs().cast_signed());
        }
        self.started.as_mut().map(process::Child::try_wait);
    }
}

/// The error for a reply that does not answer its request.
pub(crate) fn unexpected_reply() -> anyhow::Error {
    anyhow!("the daemon answered out of turn: restart it after an upgrade")
}
