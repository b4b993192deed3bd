//! The blocking end of the socket that commands and the gate use.

use std::io::{self, BufRead as _, BufReader, Write as _};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};

use super::protocol::{Line, Reply, Request, VERSION};
use crate::instance::Instance;

/// A connection to the daemon.
pub struct Connection(BufReader<UnixStream>);

impl Connection {
    /// Connects, or returns `None` if no daemon is running.
    pub fn open(instance: &Instance) -> Result<Option<Self>> {
        let socket = instance.socket();
        match UnixStream::connect(&socket) {
            Ok(stream) => Ok(Some(Self(BufReader::new(stream)))),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                Ok(None)
            }
            Err(error) => {
                Err(error).with_context(|| format!("cannot connect to {}", socket.display()))
            }
        }
    }

    /// Makes later requests fail if the daemon is silent for this long.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.0.get_ref().set_read_timeout(timeout)?;
        self.0.get_ref().set_write_timeout(timeout)
    }

    /// Sends a request and returns its first reply.
    pub fn ask(&mut self, request: &Request) -> Result<Reply> {
        let mut line = serde_json::to_vec(&Line { v: VERSION, message: request })?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line).context("cannot write to the daemon")?;
        self.receive()
    }

    /// Returns the next reply. The daemon's refusal comes back as an error.
    pub fn receive(&mut self) -> Result<Reply> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).context("the daemon did not answer")?;
        if !line.ends_with(b"\n") {
            bail!("the daemon closed the connection");
        }
        match serde_json::from_slice(&line).context("cannot read the daemon's answer")? {
            Reply::Error { message } => bail!(message),
            reply => Ok(reply),
        }
    }
}
