//! A hook's input, in the fields that the clients share.

use std::hash::Hasher as _;
use std::path::{self, PathBuf};
use std::{env, io};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Map, Value};

use crate::records::CallId;
use crate::sys::text;

/// The most input that the hook reads.
pub(crate) const MAX_PAYLOAD_BYTES: usize = 64 << 20;
const MAX_TIME_BYTES: usize = 64;
/// How far into broken input its event and tool are looked for.
const SALVAGED_BYTES: usize = 64 << 10;

/// One hook event. A field that is absent, or of another type than expected, reads as missing.
#[derive(Debug, Default)]
pub(crate) struct Payload(Map<String, Value>);

impl Payload {
    /// Reads the JSON object in `bytes`.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(
            bytes.len() <= MAX_PAYLOAD_BYTES,
            "it is larger than {} MiB",
            MAX_PAYLOAD_BYTES >> 20
        );
        let fields = serde_json::from_slice(bytes)
            .or_else(|_| serde_json::from_str(&well_formed(bytes)))
            .context("it is not a JSON object")?;
        Ok(Self(fields))
    }

    /// The event and tool that broken input still names. Clients send both before the tool's
    /// input, so the first mention is theirs.
    pub(crate) fn salvage(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SALVAGED_BYTES)]);
        let field = |key: &str| {
            let (_, rest) = text.split_once(&format!("\"{key}\""))?;
            let rest = rest.trim_start().strip_prefix(':')?.trim_start().strip_prefix('"')?;
            Some((key.to_owned(), rest.split_once('"')?.0.into()))
        };
        Self(["hook_event_name", "tool_name"].into_iter().filter_map(field).collect())
    }

    /// A top-level field.
    pub(crate) fn get(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    /// Moves each field that there is from the first name to the second.
    pub(super) fn rename(&mut self, names: &[(&str, &str)]) {
        for (from, to) in names {
            if let Some(value) = self.0.remove(*from) {
                self.set(to, value);
            }
        }
    }

    /// Reads a tool's input that has come as the text of a JSON object.
    pub(super) fn unpack_input(&mut self) {
        if let Some(Ok(input @ Value::Object(_))) = self.text("tool_input").map(str::parse) {
            self.set("tool_input", input);
        }
    }

    /// The names of its fields.
    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// A top-level string.
    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.get(key).as_str()
    }

    /// The client's name for the event. A tool with no event is taken to be about to run.
    pub(crate) fn event(&self) -> &str {
        let assumed = self.text("tool_name").map(|_| "PreToolUse");
        self.text("hook_event_name").or(assumed).unwrap_or_default()
    }

    /// The client's name for the tool.
    pub(crate) fn tool(&self) -> &str {
        self.text("tool_name").unwrap_or_default()
    }

    /// A string among the tool's arguments.
    pub(crate) fn argument(&self, key: &str) -> Option<&str> {
        self.get("tool_input")[key].as_str()
    }

    /// The directory in which the tool runs.
    pub(crate) fn cwd(&self) -> io::Result<PathBuf> {
        let given = self.text("cwd").filter(|cwd| !cwd.is_empty());
        given.map_or_else(env::current_dir, path::absolute)
    }

    /// The client's id for the call, or else one that both of the call's events lead to.
    pub(crate) fn call_id(&self) -> CallId {
        if let Some(id) = self.text("tool_use_id") {
            return id.into();
        }
        let mut hasher = rustc_hash::FxHasher::default();
        hasher.write(self.get("tool_input").to_string().as_bytes());
        format!("{}-{:016x}", self.tool(), hasher.finish()).into()
    }

    /// The client's time for a call that has no id. Each hook that it runs gets the same.
    pub(crate) fn time(&self) -> Option<&str> {
        let time = self.text("timestamp").filter(|time| time.len() <= MAX_TIME_BYTES);
        time.filter(|_| self.text("tool_use_id").is_none())
    }

    /// The call that this one runs inside.
    pub(crate) fn parent_call(&self) -> Option<&str> {
        self.text("parent_tool_use_id")
    }

    /// The subagent that makes the call.
    pub(crate) fn agent(&self) -> Option<&str> {
        self.text("agent_id")
    }

    /// The client's own id for the conversation.
    pub(crate) fn conversation(&self) -> Option<&str> {
        self.text("session_id")
    }

    /// Whether a conversation starts in a client that was running already.
    pub(crate) fn is_restart(&self) -> bool {
        matches!(self.text("source"), Some("clear" | "compact"))
    }
}

/// `bytes` without what a JavaScript client can send and Rust cannot hold: half a surrogate pair,
/// as left by cutting a long text, becomes U+FFFD just as it does on its way to a file.
fn well_formed(bytes: &[u8]) -> String {
    let text = text::decode_lossy(bytes);
    let unit = |at: &str| u16::from_str_radix(at.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut rest = &*text;
    let mut mended = String::with_capacity(rest.len());
    while let Some(at) = rest.find('\\') {
        let (before, escape) = rest.split_at(at);
        mended += before;
        let (keep, length) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (true, 12),
            (Some(0xd800..0xe000), _) => (false, 6),
            _ => (true, if escape.starts_with("\\\\") { 2 } else { 1 }),
        };
        mended += if keep { &escape[..length] } else { "\u{fffd}" };
        rest = &escape[length..];
    }
    mended + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_is_not_broken_input() {
        let json = br#"{"tool_name":"a\ud83d \ude00 \ud83d\ude00 \\ud83d \ud83d"}"#;
        assert_eq!(Payload::parse(json).unwrap().tool(), "a\u{fffd} \u{fffd} 😀 \\ud83d \u{fffd}");
    }

    #[test]
    fn torn_input_still_names_its_event_and_tool() {
        let torn = br#"{"hook_event_name" : "BeforeTool","tool_name":"replace","tool_input":{"tool_name":"glob"#;
        assert!(Payload::parse(torn).is_err());
        let payload = Payload::salvage(torn);
        assert_eq!((payload.event(), payload.tool()), ("BeforeTool", "replace"));
    }
}
