//! The daemon's end of a connection: lines in, lines out, each of bounded size and time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::ioctl::{Getter, Opcode, ioctl};
use rustix::net::sockopt::set_socket_send_buffer_size;
use serde::Deserialize;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::UnixStream;
use tokio::time;
use tokio_util::codec::{AnyDelimiterCodec, Decoder as _};

use crate::daemon::quota::Quota;
use crate::protocol::{ErrorCode, Line, Reply, Request, VERSION, encode};
use crate::sys::budget::{Charge, Resource, weigh_json};

/// The longest request, with its newline.
const MAX_LINE_BYTES: usize = 2 << 20;
/// The most that is read at once.
const READ_BYTES: usize = 4 << 10;
/// So much of a request or a reply is not charged to its user. A longer request is parsed on a worker.
const FREE_BYTES: usize = 16 << 10;
/// What a stalled peer can make the kernel hold for the daemon is twice this.
const SEND_BUFFER_BYTES: usize = 32 << 10;
/// Parsing keeps this many copies of a request for a moment.
const PARSED_COPIES: usize = 3;
/// How long a peer may leave an answer unread.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Wire {
    stream: UnixStream,
    quota: Arc<Quota>,
    /// That of the request that is being read or answered.
    memory: Charge,
    codec: AnyDelimiterCodec,
    /// What is read and not decoded yet. Between requests it holds at most `READ_BYTES`.
    buffer: BytesMut,
}

impl Wire {
    pub(crate) fn new(stream: UnixStream, quota: Arc<Quota>) -> Self {
        let _ = set_socket_send_buffer_size(&stream, SEND_BUFFER_BYTES);
        let codec =
            AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES - 1);
        Self {
            stream,
            memory: quota.budget.open(Resource::Messages),
            quota,
            codec,
            buffer: BytesMut::new(),
        }
    }

    /// The next request, or `None` once the peer has hung up.
    pub(crate) async fn request(&mut self) -> Result<Option<Request>> {
        let too_long = |_| {
            ErrorCode::TooLarge
                .with(format!("a request may be {} MiB at most", MAX_LINE_BYTES >> 20))
        };
        self.memory.force(0);
        loop {
            if !self.buffer.is_empty() {
                self.quota.turn().await;
            }
            if let Some(line) = self.codec.decode(&mut self.buffer).map_err(too_long)? {
                // The rest would keep the long line's memory, which is no longer charged.
                if line.len() > READ_BYTES {
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return self.parse(line).await.map(Some);
            }
            self.memory.set(self.buffer.capacity().saturating_sub(FREE_BYTES))?;
            if self.read().await == 0 {
                let torn = ErrorCode::BadRequest.with("not a request: the line has no end");
                ensure!(self.buffer.is_empty(), torn);
                return Ok(None);
            }
        }
    }

    async fn parse(&mut self, line: Bytes) -> Result<Request> {
        let bytes = parsed_bytes(&line)?;
        self.memory.set(bytes.saturating_sub(FREE_BYTES))?;
        if line.len() <= FREE_BYTES {
            parse(&line)
        } else {
            self.quota.read(move || parse(&line)).await
        }
    }

    /// Hangs up, and waits until the peer has read or dropped what the kernel still holds for it.
    pub(crate) async fn close(self) {
        // SAFETY: the request writes one integer.
        let unread =
            || unsafe { ioctl(&self.stream, Getter::<{ libc::TIOCOUTQ as Opcode }, i32>::new()) };
        let _ = rustix::net::shutdown(&self.stream, rustix::net::Shutdown::Both);
        let mut pause = Duration::from_millis(1);
        while unread().is_ok_and(|bytes| bytes as usize > FREE_BYTES / 4) {
            time::sleep(pause).await;
            pause = (2 * pause).min(Duration::from_secs(1));
        }
    }

    /// Fails if there is no room for `reply` while the peer reads it.
    pub(crate) fn charge(&mut self, reply: Bytes) -> Result<Bytes> {
        self.memory.set(reply.len().saturating_sub(FREE_BYTES))?;
        Ok(reply)
    }

    /// Whether the peer can no longer read a reply.
    pub(crate) fn is_closed(&self) -> bool {
        let mut socket = [PollFd::new(&self.stream, PollFlags::empty())];
        poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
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
    fn write_past_limit(&mut self, bytes: &[u8]) {
        if self.memory.add(bytes.len()).is_ok() {
            let _ = set_socket_send_buffer_size(&self.stream, 1 << 20);
            let _ = rustix::io::write(&self.stream, bytes);
        }
    }
}

/// The most memory that parsing `line` takes.
pub(crate) fn parsed_bytes(line: &[u8]) -> Result<usize> {
    let bytes = PARSED_COPIES * weigh_json(line);
    let most = Resource::Messages.limit();
    ensure!(
        bytes < most,
        ErrorCode::TooLarge.with("the request has too many items: send fewer at once")
    );
    Ok(bytes)
}

pub(crate) fn parse(line: &[u8]) -> Result<Request> {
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
