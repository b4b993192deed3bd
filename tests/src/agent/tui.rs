//! What a person reads and types in each client's TUI.

use super::Client;
use super::api::FINAL_REPLY;
use crate::Terminal;

/// Codex's question about a project's new hooks.
const REVIEW_HOOKS: &str = "Hooks need review";

/// What the clients show while a turn runs.
const BUSY: [&str; 5] =
    ["esc to interrupt", "esc interrupt", "esc cancel", "esc to cancel", "Executing Hook"];

/// Waits until the client takes a prompt. On the way, it has Codex trust the project's hooks.
#[track_caller]
pub(super) fn wait_until_ready(terminal: &mut Terminal, client: Client) {
    let ready = match client {
        Client::Claude => "❯",
        // Its status line. The input box is there long before the server is.
        Client::Codex => " default · ",
        Client::Gemini | Client::Qwen => "Type your message",
        Client::Copilot => "/ commands",
        Client::Opencode => "Ask anything",
    };
    terminal.wait_until(ready, |screen| screen.contains(ready) || screen.contains(REVIEW_HOOKS));
    if terminal.screen().contains(REVIEW_HOOKS) {
        terminal.answer("› 1. Review hooks", "2");
        terminal.answer("› 2. Trust all", "\r");
        terminal.wait_for_screen(ready);
    }
}

/// Types a line, and presses Enter until `is_taken` or the client exits.
#[track_caller]
pub(super) fn enter(terminal: &mut Terminal, line: &str, is_taken: impl Fn() -> bool) {
    // Marked as pasted, or else the client would guess so, and take Enter for more of the text.
    terminal.press(&format!("\x1b[200~{line}\x1b[201~"));
    terminal.wait_for_screen(line);
    terminal.press_until("\r", |_| is_taken());
}

#[track_caller]
pub(super) fn wait_until_idle(terminal: &mut Terminal) {
    terminal.wait_until("the end of the turn", |screen| {
        let is_busy = BUSY.iter().any(|words| screen.contains(words));
        screen.contains(FINAL_REPLY)
            && (!is_busy || screen.contains("Waiting for background shells"))
    });
}

/// Asks the client to exit, and waits until it has.
#[track_caller]
pub(super) fn leave(terminal: &mut Terminal, client: Client) {
    // Ctrl-U empties the input box, where the repeat of a key that closed a dialog may have landed.
    terminal.press("\x15");
    match client {
        Client::Claude | Client::Copilot | Client::Opencode => enter(terminal, "/exit", || false),
        Client::Codex | Client::Qwen => enter(terminal, "/quit", || false),
        // Ctrl-D twice. On a busy machine it can take `/quit` and stay.
        Client::Gemini => terminal.press_until("\x04\x04", |_| false),
    }
}
