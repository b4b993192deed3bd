//! The blocking end of the socket that commands and the gate use.

use std::io::{self, BufRead as _, BufReader, Write as _};
use std::os::fd::{AsFd, AsRawFd as _, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};
use serde::Deserialize;

use super::error_code::RequestError;
use super::messages::{Context, Reply, Request, encode};
use crate::sys::Instance;

const USUAL_CONTEXT_BYTES: usize = 64 << 10;

/// Why a request got no reply but an error.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectionError {
    /// A daemon is there, and was silent for longer than the timeout.
    #[error("{doing}")]
    TimedOut { doing: String, source: io::Error },
    /// The socket failed, as when the daemon has been killed.
    #[error("{doing}")]
    Broken { doing: String, source: io::Error },
    #[error("the daemon closed the connection")]
    Closed,
    /// A message is not as this version of the protocol has it.
    #[error("{doing}")]
    Json { doing: &'static str, source: serde_json::Error },
    #[error(transparent)]
    Refused(RequestError),
}

fn failed(doing: impl Into<String>, source: io::Error) -> ConnectionError {
    let doing = doing.into();
    match source.kind() {
        io::ErrorKind::WouldBlock => ConnectionError::TimedOut { doing, source },
        _ => ConnectionError::Broken { doing, source },
    }
}

/// A connection to the daemon.
pub(crate) struct Connection(BufReader<UnixStream>);

impl Connection {
    /// Connects, or returns `None` if no daemon is running.
    pub(crate) fn open(instance: &Instance) -> Result<Option<Self>, ConnectionError> {
        Self::open_within(instance, None)
    }

    /// The same with a timeout, which also ends the wait in a stopped daemon's full backlog.
    pub(crate) fn open_within(
        instance: &Instance,
        timeout: Option<Duration>,
    ) -> Result<Option<Self>, ConnectionError> {
        let connect = |path: &Path| {
            let socket =
                socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
            let stream = UnixStream::from(socket);
            stream.set_write_timeout(timeout)?;
            rustix::net::connect(&stream, &SocketAddrUnix::new(path)?)?;
            stream.set_read_timeout(timeout)?;
            Ok(stream)
        };
        let socket = instance.socket();
        match with_short_path(&socket, connect) {
            Ok(stream) => Ok(Some(Self(BufReader::new(stream)))),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(failed(format!("cannot connect to {}", socket.display()), error)),
        }
    }

    /// Makes later requests fail if the daemon is silent for this long.
    pub(crate) fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.0.get_ref().set_read_timeout(timeout)?;
        self.0.get_ref().set_write_timeout(timeout)
    }

    /// Sends a request and returns its first reply.
    pub(crate) fn ask(&mut self, request: &Request) -> Result<Reply, ConnectionError> {
        self.send(request)?;
        self.receive()
    }

    /// Asks for the sessions that this process is in, as every hook call does. Their rules are long, and
    /// reading a [`Reply`] would copy them once more, to look for its tag.
    pub(crate) fn context(&mut self) -> Result<Vec<Context>, ConnectionError> {
        #[derive(Deserialize)]
        struct Sessions {
            sessions: Vec<Context>,
        }
        self.send(&Request::Context)?;
        let line = self.line(USUAL_CONTEXT_BYTES)?;
        match str::from_utf8(&line).map(serde_json::from_str) {
            Ok(Ok(Sessions { sessions })) => Ok(sessions),
            _ => parse(&line).map(|_| Vec::new()),
        }
    }

    fn send(&mut self, request: &Request) -> Result<(), ConnectionError> {
        let line = encode(request).map_err(|source| ConnectionError::Json {
            doing: "cannot encode the request",
            source,
        })?;
        // A daemon that turns a peer away says why and closes, perhaps before the request is out.
        match self.0.get_mut().write_all(&line) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(failed("cannot write to the daemon", error))
            }
            _ => Ok(()),
        }
    }

    /// Returns the next reply. The daemon's refusal comes back as an error.
    pub(crate) fn receive(&mut self) -> Result<Reply, ConnectionError> {
        parse(&self.line(0)?)
    }

    fn line(&mut self, expected_bytes: usize) -> Result<Vec<u8>, ConnectionError> {
        let mut line = Vec::with_capacity(expected_bytes);
        self.0
            .read_until(b'\n', &mut line)
            .map_err(|it| failed("the daemon did not answer", it))?;
        if !line.ends_with(b"\n") {
            return Err(ConnectionError::Closed);
        }
        Ok(line)
    }
}

fn parse(line: &[u8]) -> Result<Reply, ConnectionError> {
    let doing = "cannot read the daemon's answer";
    match serde_json::from_slice(line).map_err(|source| ConnectionError::Json { doing, source })? {
        Reply::Error(refusal) => Err(ConnectionError::Refused(refusal)),
        reply => Ok(reply),
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

/// Calls `work` with a name for `socket` that fits in a socket address, however deep it lies.
pub(crate) fn with_short_path<T>(
    socket: &Path,
    work: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    const ADDRESS_BYTES: usize = 108;
    match (socket.parent(), socket.file_name()) {
        (Some(dir), Some(name)) if socket.as_os_str().len() >= ADDRESS_BYTES => {
            let dir = rustix::fs::open(dir, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            work(&Path::new("/proc/self/fd").join(dir.as_raw_fd().to_string()).join(name))
        }
        _ => work(socket),
    }
}
