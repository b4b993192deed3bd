//! All that is known of each coding agent. No other module names one.
//!
//! To add a client, add its name to [`Client`] and a folder here with its [`Adapter`]. The compiler
//! then asks for the line in [`adapter`], and for each field that the adapter lacks.

mod adapter;
mod any_agent;
mod claude;
mod codex;
pub(crate) mod commands;
pub(crate) mod companion;
mod copilot;
mod cursor;
mod entries;
mod files;
mod gemini;
mod gemini_family;
mod hooks;
pub(crate) mod identity;
mod input;
mod intent;
mod opencode;
pub(crate) mod output;
mod payload;
pub(crate) mod processes;
mod qwen;
pub(crate) mod registration;
pub(crate) mod servers;
pub(crate) mod settings;
pub(crate) mod settings_file;
pub(crate) mod start;
#[cfg(test)]
mod tests;
mod unlisted;

pub(crate) use adapter::{Adapter, ClientPaths, HomeFile, Lookup, OpenUserDir, Pin, Switch};
use clap::ValueEnum as _;
pub(crate) use claude::{DEFAULT_SENTINEL, SCRIPT_PATH, WRITE_TOOL, sample_shell_call};
pub(crate) use files::{ClientFiles, UserPaths, Worktrees};
pub(crate) use hooks::{Ending, Event, Hooks, Tools};
pub(crate) use input::Input;
pub(crate) use intent::{Intent, IntentError, change};
pub(crate) use payload::{MAX_PAYLOAD_BYTES, Payload};

use crate::records::{Call, Client, ToolKind};

/// The client that `init` registers in a project that shows none, and whose hooks others imitate.
pub(crate) const DEFAULT: &Adapter = &claude::ADAPTER;

pub(crate) const fn adapter(client: Client) -> &'static Adapter {
    match client {
        Client::Claude => &claude::ADAPTER,
        Client::Codex => &codex::ADAPTER,
        Client::Gemini => &gemini::ADAPTER,
        Client::Copilot => &copilot::ADAPTER,
        Client::Opencode => &opencode::ADAPTER,
        Client::Qwen => &qwen::ADAPTER,
        Client::Cursor => &cursor::ADAPTER,
    }
}

/// Every adapter, the last one added first: a newer client may imitate an older one, so it has to
/// be recognised before that.
pub(crate) fn all() -> impl DoubleEndedIterator<Item = &'static Adapter> + Clone {
    Client::value_variants().iter().rev().copied().map(adapter)
}

/// Whether `call` can be told from a later one with the same input.
pub(crate) fn has_identity(call: &Call) -> bool {
    call.client_time.is_some() || call.client.is_some_and(|it| adapter(it).tools.has_call_ids)
}

/// The client that a program and its arguments start, and the arguments that are its own.
pub(crate) fn started_by(words: &[String]) -> Option<(&'static Adapter, &[String])> {
    let runtime = words.first()?.rsplit('/').next();
    let is_script = matches!(runtime, Some("node" | "nodejs" | "bun"));
    let at =
        if is_script { 1 + words[1..].iter().position(|it| !it.starts_with('-'))? } else { 0 };
    // A package may come with a version, as in `@scope/name@latest`.
    let versioned = words[at].rsplit_once('@').filter(|(_, version)| !version.contains('/'));
    let program = versioned.map_or(&*words[at], |(name, _)| name);
    Some((all().find(|adapter| (adapter.startup.is_program)(program))?, &words[at + 1..]))
}

// Records of another team's hook name no client, so these three go by the name alone.

/// The kind of a tool of this name, in whichever client has one.
pub(crate) fn tool_kind(tool: &str) -> ToolKind {
    all()
        .find_map(|adapter| adapter.tools.listed_kind(tool))
        .unwrap_or_else(|| unlisted::kind(tool))
}

/// Whether a tool of this name only starts a subagent.
pub(crate) fn starts_subagent(tool: &str) -> bool {
    all().any(|adapter| adapter.tools.subagents.contains(&tool))
}

/// Whether no call of the main agent is waiting to run after an event of this name.
pub(crate) fn ends_turn(event: &str) -> bool {
    all().any(|adapter| adapter.hooks.turn_ends.contains(&event))
}
