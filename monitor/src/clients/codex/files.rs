//! Codex's own files.

use super::super::files::{ClientFiles, Worktrees};
use crate::sys::EnvDir;

pub(super) const USER_DIR: EnvDir = EnvDir::at("CODEX_HOME", ".codex");

pub(super) const FILES: ClientFiles = ClientFiles {
    // Its executable writes in `tmp` whenever it starts, also as a tool call's sandbox.
    invited: &[(USER_DIR, "{tmp,memories,{plugins,skills}/**/__pycache__}/**")],
    invited_elsewhere: &[],
    invited_for: |_| None,
    state: &[(USER_DIR, "**")],
    private: &[(USER_DIR, "{sessions,archived_sessions,auth.json}")],
    code: &[(USER_DIR, "{rules,*.config.toml}")],
    installed: &[
        (USER_DIR, "{packages,plugins,shell_snapshots}"),
        (EnvDir::HOME, ".local/bin/codex{,.*}"),
    ],
    for_hooks: &[(USER_DIR, "plugins/data")],
    hook_state: &[".codex/hooks/{state,logs}"],
    npm_scope: Some("@openai"),
    // Its sandbox makes only empty directories, which any process may.
    mount_points: &[],
    placeholders: &[],
    worktrees: Some(Worktrees::ForUser("worktrees")),
};
