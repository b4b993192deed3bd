//! Copilot CLI's own files.

use super::super::files::ClientFiles;
use crate::sys::EnvDir;

pub(super) const USER_DIR: EnvDir = EnvDir::at("COPILOT_HOME", ".copilot");
const CACHE: EnvDir = EnvDir::only("COPILOT_CACHE_HOME");

pub(super) const FILES: ClientFiles = ClientFiles {
    invited: &[(USER_DIR, "session-state/*/{plan.md,{files,research,detached-shells}/**}")],
    // Its sandbox has a network of its own.
    invited_elsewhere: &["/tmp/copilot-*/**", "/dev/net/tun"],
    invited_for: |_| None,
    state: &[
        (USER_DIR, "{*,session-state}/**"),
        (EnvDir::CACHE, "{copilot,Microsoft/DeveloperTools}/**"),
        (CACHE, "**"),
    ],
    private: &[(USER_DIR, "{session-state,session-store.db*,mcp-oauth-config}")],
    code: &[(USER_DIR, "{hooks,{mcp,lsp,permissions}-config.json}")],
    // It unpacks most of its own code into `pkg`.
    installed: &[
        (USER_DIR, "{installed-plugins,extensions,pkg}"),
        (EnvDir::CACHE, "copilot/pkg"),
        (CACHE, "pkg"),
    ],
    for_hooks: &[(USER_DIR, "plugin-data")],
    hook_state: &[],
    npm_scope: Some("@github"),
    mount_points: &[],
    placeholders: &[],
    // They lie beside the project, where people keep their own too.
    worktrees: None,
};
