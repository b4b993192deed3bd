//! The clients, and what a test can choose about how one starts.

use std::path::PathBuf;

/// A real agent client, at the version in `package.json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Claude,
    Codex,
    Gemini,
    Copilot,
    Opencode,
    Qwen,
}

impl Client {
    pub const ALL: [Self; 6] =
        [Self::Claude, Self::Codex, Self::Gemini, Self::Copilot, Self::Opencode, Self::Qwen];

    /// Whether its records have the ids that the model gave its calls.
    pub fn keeps_call_ids(self) -> bool {
        matches!(self, Self::Claude | Self::Codex | Self::Opencode)
    }

    /// Its command, and its name for `init --client`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Copilot => "copilot",
            Self::Opencode => "opencode",
            Self::Qwen => "qwen",
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Form {
    /// It takes the prompt as an argument, and exits after the last turn.
    #[default]
    Headless,
    /// Its TUI, in a terminal.
    Interactive,
    /// `claude --bg`, which hands the prompt to a server and exits.
    Detached,
}

#[derive(Default)]
pub(super) struct Options {
    pub form: Form,
    /// Its working directory.
    pub dir: PathBuf,
    /// The directories that it trusts beside its own project.
    pub trusted_dirs: Vec<PathBuf>,
    pub sandboxed: bool,
    pub asks: bool,
    pub login_shell: bool,
    pub trusts_hooks: bool,
}
