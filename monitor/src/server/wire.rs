//! The daemon's end of a connection: lines in, lines out, each of bounded size and time.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::UnixStream;
use tokio::time;

use super::protocol::{Line, Reply, Request, VERSION};
use super::quota::Quota;

const LINE_BYTES: usize = 2 << 20;
/// A line up to this long is not charged to its user's quota.
const FREE_BYTES: usize = 8 << 10;
/// How long a peer may leave an answer unread.
pub const STALL: Duration = Duration::from_secs(10);

/// One connection.
pub struct Wire(BufReader<UnixStream>);

impl Wire {
    /// Takes over `stream`.
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::with_capacity(4096, stream))
    }

    /// The next request, or `None` once the peer has hung up.
    pub async fn request(&mut self, quota: &Quota) -> Result<Option<Request>> {
        let mut line = Vec::new();
        let mut shares = Vec::new();
        while !line.ends_with(b"\n") {
            let buffered = self.0.fill_buf().await.unwrap_or_default();
            if buffered.is_empty() {
                ensure!(line.is_empty(), "not a request: the line has no end");
                return Ok(None);
            }
            let length =
                buffered.iter().position(|&b| b == b'\n').map_or(buffered.len(), |n| n + 1);
            line.extend_from_slice(&buffered[..length]);
            self.0.consume(length);
            ensure!(line.len() <= LINE_BYTES, "a request may be {} MiB at most", LINE_BYTES >> 20);
            if line.len() > FREE_BYTES * (shares.len() + 1) {
                shares.push(quota.bytes(FREE_BYTES)?);
            }
        }
        parse(&line).map(Some)
    }

    /// Waits until the peer hangs up or speaks out of turn.
    pub async fn interrupted(&mut self) {
        let _ = self.0.fill_buf().await;
    }

    /// Sends a line that [`encode`] made.
    pub async fn send(&mut self, line: &[u8]) -> Result<()> {
        self.send_within(line, STALL).await
    }

    /// The same, to a peer that may pause for `stall`. After that it is told, if there is a way.
    pub async fn send_within(&mut self, mut line: &[u8], stall: Duration) -> Result<()> {
        while !line.is_empty() {
            let Ok(written) = time::timeout(stall, self.0.write(line)).await else {
                let seconds = stall.as_secs();
                let message =
                    format!("dropped a stalled subscriber: it read nothing for {seconds} s");
                self.squeeze_in(
                    &[line, &encode(&Reply::Error { message: message.clone() })?].concat(),
                );
                bail!(message);
            };
            line = &line[written?..];
        }
        Ok(())
    }

    /// Leaves `bytes` in a full socket for the peer to find, if the system's limit allows.
    fn squeeze_in(&self, bytes: &[u8]) {
        let socket = self.0.get_ref();
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(socket, 1 << 20);
        let _ = rustix::io::write(socket, bytes);
    }
}

/// `reply` as a line.
pub fn encode(reply: &Reply) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Line { v: VERSION, message: reply })?;
    line.push(b'\n');
    Ok(line)
}

fn parse(line: &[u8]) -> Result<Request> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    let parsed = serde_json::from_slice::<Line<Request>>(line);
    let version = match &parsed {
        Ok(line) => line.v,
        Err(_) => serde_json::from_slice(line).map_or(VERSION, |line: Versioned| line.v),
    };
    ensure!(
        version == VERSION,
        "the daemon speaks version {VERSION} of the protocol, not {version}: restart it after an upgrade"
    );
    // The parser's own message may quote the whole line.
    let brief = |error: serde_json::Error| anyhow::anyhow!("{:.200}", error.to_string());
    Ok(parsed.map_err(brief).context("not a request (one JSON object a line)")?.message)
}
