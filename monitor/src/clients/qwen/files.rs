//! Qwen Code's own files.

use super::super::files::{ClientFiles, Worktrees, hyphenated};
use crate::sys::EnvDir;

pub(super) const USER_DIR: EnvDir = EnvDir::at("QWEN_HOME", ".qwen");

pub(super) const FILES: ClientFiles = ClientFiles {
    // The program that starts its sandbox is a child of its own, and reports through files.
    invited: &[(USER_DIR, "{plans,memories}/**"), (USER_DIR, "sandbox/sandbox-control-*/*.json")],
    invited_elsewhere: &[".qwen/{.gitignore,review-leases,tmp/**,worktrees/*/.qwen-session}"],
    invited_for: |project| Some(format!("projects/{}/memory/**", hyphenated(project.to_str()?))),
    state: &[(USER_DIR, "{*,projects}/**"), (EnvDir::only("QWEN_RUNTIME_DIR"), "**")],
    private: &[(USER_DIR, "{projects,tmp,{oauth_creds,mcp-oauth-tokens}.json}")],
    code: &[(USER_DIR, "{.env,trusted_hooks.json}")],
    installed: &[(USER_DIR, "{extensions,extension-store,updates}")],
    for_hooks: &[],
    hook_state: &[".qwen/hooks/{state,logs}"],
    npm_scope: Some("@qwen-code"),
    mount_points: &[],
    placeholders: &[],
    worktrees: Some(Worktrees::InProject(".qwen/worktrees")),
};
