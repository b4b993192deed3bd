//! Reduces a process's arguments to the little that attribution needs.

use std::borrow::Cow;
use std::fmt;

use serde_json::json;

use crate::clients::identity::Claim;
use crate::clients::processes::{starts_sandbox, unwrap_command};
use crate::records::{Client, Process, mask};
use crate::shell::SHELLS;
use crate::sys::BytePath;

/// How much of a command its digest covers. The kernel always copies more than this.
const MAX_DIGESTED_BYTES: usize = 1024;

/// Programs that only start another one.
const WRAPPERS: [&str; 15] = [
    "env", "timeout", "nice", "ionice", "nohup", "setsid", "stdbuf", "sudo", "setpriv", "runuser",
    "unshare", "bwrap", "flock", "time", "xargs",
];

/// What an `exec` started. Its text form is the `command` of a process record.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Started {
    /// A client, or the launcher of one.
    Client(Client),
    /// A shell in a client's format for tool calls, with the masked command that it wraps.
    Tool(String),
    /// A shell that starts a client's sandbox, inside which the tool's own shell will run.
    Sandbox,
    /// Any other `sh -c`. Its script may hold expanded secrets, so only a digest is kept.
    Script {
        digest: u64,
        /// The script is one simple command, so the shell is only a wrapper.
        simple: bool,
    },
}

impl Started {
    /// What `process` has become with `args`. `wrapped` finds the awaited command that a script of unknown format quotes.
    pub(crate) fn of(
        process: &Process,
        args: &[BytePath],
        wrapped: impl Fn(&str) -> Option<String>,
    ) -> Option<Self> {
        let claim = process.exe.as_ref().and_then(|exe| Claim::of(exe, args));
        if let Some(claim) = claim.filter(|_| !process.impostor) {
            return Some(Self::Client(claim.adapter.client));
        }
        let script = script(args)?;
        if starts_sandbox(&script) {
            return Some(Self::Sandbox);
        }
        if let Some(command) = unwrap_command(&script) {
            return Some(Self::Tool(mask(&command).trim().to_owned()));
        }
        let masked = mask(&script);
        Some(wrapped(&masked).map_or_else(
            || Self::Script {
                digest: digest(&masked),
                simple: !script.trim().contains([';', '&', '|', '\n']),
            },
            Self::Tool,
        ))
    }

    /// The [`digest`] of the command that a shell runs.
    pub(crate) fn digest(&self) -> Option<u64> {
        match self {
            Self::Tool(command) => Some(digest(command)),
            Self::Script { digest, .. } => Some(*digest),
            Self::Client(_) | Self::Sandbox => None,
        }
    }

    /// The inverse of `to_string`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once(": ")?;
        match kind {
            "client" => serde_json::from_value(rest.into()).ok().map(Self::Client),
            "sandbox" => Some(Self::Sandbox),
            "tool" => Some(Self::Tool(rest.to_owned())),
            "script" | "simple" => {
                let digest = u64::from_str_radix(rest, 16).ok()?;
                Some(Self::Script { digest, simple: kind == "simple" })
            }
            _ => None,
        }
    }
}

impl fmt::Display for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Client(client) => {
                write!(f, "client: {}", json!(client).as_str().unwrap_or_default())
            }
            Self::Sandbox => write!(f, "sandbox: shell"),
            Self::Tool(command) => write!(f, "tool: {command}"),
            Self::Script { digest, simple: true } => write!(f, "simple: {digest:016x}"),
            Self::Script { digest, simple: false } => write!(f, "script: {digest:016x}"),
        }
    }
}

/// FNV-1a of the start of a masked command. It is stored, so it must never change.
pub(crate) fn digest(command: &str) -> u64 {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for byte in command.trim().bytes().take(MAX_DIGESTED_BYTES) {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    }
    hash
}

/// Whether `script` holds `command` as one quoted word, or on lines of its own among others.
pub(crate) fn wraps(script: &str, command: &str) -> bool {
    let quoted = |quote| script.contains(&format!(" '{}'", command.replace('\'', quote)));
    quoted(r#"'"'"'"#) || quoted(r"'\''") || script.contains(&format!("\n{command}\n"))
}

/// Whether this executable only ever starts another.
pub(crate) fn is_wrapper(exe: &BytePath) -> bool {
    WRAPPERS.contains(&exe.base_name())
}

/// The script of `sh -c SCRIPT`, with any other options before or after the `-c`.
fn script(args: &[BytePath]) -> Option<Cow<'_, str>> {
    let (shell, rest) = args.split_first()?;
    if !SHELLS.contains(&shell.base_name().trim_start_matches('-')) {
        return None;
    }
    let mut inline = false;
    let mut rest = rest.iter().map(BytePath::as_bytes);
    while let Some(arg) = rest.next() {
        match arg {
            [b'-', b'-', ..] => {}
            [b'-' | b'+', letters @ ..] => {
                inline |= letters.contains(&b'c');
                if matches!(letters.last(), Some(b'o' | b'O')) {
                    rest.next();
                }
            }
            _ => return inline.then(|| String::from_utf8_lossy(arg)),
        }
    }
    None
}
