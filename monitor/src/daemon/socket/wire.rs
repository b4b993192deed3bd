//! The daemon's end of a connection: lines in, lines out, each of bounded size and time.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::BytesMut;
use serde::Deserialize;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::UnixStream;
use tokio::time;
use tokio_util::codec::{AnyDelimiterCodec, Decoder as _};

use crate::daemon::quota::{Quota, Share};
use crate::protocol::{ErrorCode, Line, Reply, Request, VERSION, encode};

/// The longest request, with its newline.
const MAX_LINE_BYTES: usize = 2 << 20;
/// The most that is read at once.
const READ_BYTES: usize = 4 << 10;
/// A line is charged to its user's quota in pieces of this size. The first is free.
const CHARGE_BYTES: usize = 8 << 10;
/// How long a peer may leave an answer unread.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Wire {
    stream: UnixStream,
    codec: AnyDelimiterCodec,
    /// What is read and not decoded yet. Between requests it holds at most `READ_BYTES`.
    buffer: BytesMut,
}

impl Wire {
    pub(crate) fn new(stream: UnixStream) -> Self {
        let codec =
            AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES - 1);
        Self { stream, codec, buffer: BytesMut::new() }
    }

    /// The next request, or `None` once the peer has hung up.
    pub(crate) async fn request(&mut self, quota: &Quota) -> Result<Option<Request>> {
        let too_long = |_| {
            ErrorCode::TooLarge
                .with(format!("a request may be {} MiB at most", MAX_LINE_BYTES >> 20))
        };
        let mut charged: Vec<Share> = Vec::new();
        loop {
            if let Some(line) = self.codec.decode(&mut self.buffer).map_err(too_long)? {
                // The rest would keep the long line's memory, which is no longer charged.
                if line.len() > READ_BYTES {
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return parse(&line).map(Some);
            }
            if self.buffer.len() > CHARGE_BYTES * (charged.len() + 1) {
                charged.push(quota.bytes(CHARGE_BYTES)?);
            }
            if self.read().await == 0 {
                let torn = ErrorCode::BadRequest.with("not a request: the line has no end");
                ensure!(self.buffer.is_empty(), torn);
                return Ok(None);
            }
        }
    }

    /// Waits until the peer hangs up, or sends something before it is its turn.
    pub(crate) async fn interrupted(&mut self) {
        if self.buffer.is_empty() {
            self.read().await;
        }
    }

    /// Returns how many bytes it read: none once the peer has gone.
    async fn read(&mut self) -> usize {
        self.buffer.reserve(READ_BYTES);
        (&mut self.stream).take(READ_BYTES as u64).read_buf(&mut self.buffer).await.unwrap_or(0)
    }

    /// Sends a line that [`encode`] made.
    pub(crate) async fn send(&mut self, line: &[u8]) -> Result<()> {
        self.send_within(line, STALL_TIMEOUT).await
    }

    /// The same, to a peer that may pause for `stall`. After that it is told, if there is a way.
    pub(crate) async fn send_within(&mut self, mut line: &[u8], stall: Duration) -> Result<()> {
        while !line.is_empty() {
            let Ok(written) = time::timeout(stall, self.stream.write(line)).await else {
                let seconds = stall.as_secs();
                let message =
                    format!("dropped a stalled subscriber: it read nothing for {seconds} s");
                let last = encode(&Reply::Error(ErrorCode::Stalled.with(&message)))?;
                self.write_past_limit(&[line, &last].concat());
                bail!(message);
            };
            line = &line[written?..];
        }
        Ok(())
    }

    /// Leaves `bytes` in a full socket for the peer to find, if the system's limit allows.
    fn write_past_limit(&self, bytes: &[u8]) {
        let socket = &self.stream;
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(socket, 1 << 20);
        let _ = rustix::io::write(socket, bytes);
    }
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
        ErrorCode::UnsupportedVersion.with(format!(
            "the daemon speaks version {VERSION} of the protocol, not {version}: restart it after an upgrade"
        ))
    );
    // The parser's own message may quote the whole line.
    let brief = |error: serde_json::Error| {
        let cause = error.to_string();
        ErrorCode::BadRequest.with(format!("not a request (one JSON object a line): {cause:.200}"))
    };
    Ok(parsed.map_err(brief)?.message)
}
