//! OpenCode's own files.

use super::super::files::ClientFiles;
use crate::sys::EnvDir;

pub(super) const FILES: ClientFiles = ClientFiles {
    invited: &[(EnvDir::DATA, "opencode/{plans,tool-output}/**")],
    // It installs its plugins' library into each `.opencode` that it finds.
    invited_elsewhere: &[
        "/tmp/opencode/**",
        ".opencode/{node_modules/**,.gitignore,package.json,package-lock.json}",
    ],
    invited_for: |_| None,
    state: &[
        (EnvDir::CONFIG, "opencode/**"),
        (EnvDir::DATA, "{opencode,opentui}/**"),
        (EnvDir::STATE, "opencode/**"),
        (EnvDir::CACHE, "opencode/**"),
    ],
    private: &[(EnvDir::DATA, "opencode")],
    code: &[(EnvDir::CONFIG, "opencode/{plugin,plugins,tool,tools}")],
    installed: &[
        (EnvDir::CONFIG, "opencode/{node_modules,package.json}"),
        (EnvDir::CACHE, "opencode/{bin,packages}"),
        (EnvDir::HOME, ".opencode"),
    ],
    for_hooks: &[],
    hook_state: &[],
    npm_scope: Some("opencode-ai"),
    mount_points: &[],
    placeholders: &[],
    worktrees: None,
};
