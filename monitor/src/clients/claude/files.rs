//! Claude Code's own files.

use std::path::Path;

use super::super::files::{ClientFiles, Worktrees, hyphenated};
use crate::sys::EnvDir;

pub(super) const USER_DIR: EnvDir = EnvDir::at("CLAUDE_CONFIG_DIR", ".claude");
/// The directory that holds `.claude.json`.
pub(super) const CONFIG_HOME: EnvDir = EnvDir::at(USER_DIR.variable, "");

/// The directory of a project with a longer name has this much of it, and then a hash.
const MAX_PROJECT_NAME: usize = 200;

pub(super) const FILES: ClientFiles = ClientFiles {
    invited: &[
        (USER_DIR, "{plans,agent-memory,{plugins,skills}/**/__pycache__}/**"),
        (EnvDir::CACHE, "{claude-cli-nodejs,dconf}/**"),
        (EnvDir::RUNTIME, "dconf/**"),
    ],
    invited_elsewhere: &[
        "/tmp/{claude-*,cc-socks*,cc-daemon-*}/**",
        ".claude/{scheduled_tasks.*,.cc-writes}",
    ],
    invited_for: memory,
    state: &[
        (CONFIG_HOME, ".claude.json.*/**"),
        (EnvDir::HOME, ".claude.lock"),
        (USER_DIR, "*/**"),
        (
            USER_DIR,
            "{projects,sessions,session-env,shell-snapshots,backups,plugins,debug,rm-guard,\
             file-history,todos,tasks,teams,statsig,telemetry,ide,cache,paste-cache,image-cache,\
             logs,downloads,usage-data,state,jobs,daemon}/**",
        ),
        (USER_DIR, "{history.jsonl,.last-cleanup,.credentials.json,stats-cache.json}"),
        (EnvDir::CACHE, "claude/**"),
        (EnvDir::STATE, "claude/**"),
        (EnvDir::CONFIG, "{git/ignore,anthropic/**,mimeapps.list*}"),
        (EnvDir::DATA, "applications/{claude-code-url-handler.desktop,*mime*}"),
        (EnvDir::RUNTIME, "cc-socks/**"),
    ],
    private: &[(USER_DIR, "{projects,.credentials.json}"), (CONFIG_HOME, ".claude.json.*")],
    code: &[(CONFIG_HOME, ".claude.json"), (USER_DIR, ".config.json")],
    installed: &[
        (USER_DIR, "{plugins,shell-snapshots,session-env,local}"),
        (EnvDir::DATA, "claude"),
        (EnvDir::HOME, ".local/bin/claude{,.*}"),
    ],
    for_hooks: &[(USER_DIR, "{session-env,plugins/data}")],
    hook_state: &[".claude/hooks/{state,logs}"],
    npm_scope: Some("@anthropic-ai"),
    mount_points: &[
        ".claude/{settings.json,settings.local.json,hooks,skills,commands,agents,launch.json,\
         workflows,routines,output-styles,scheduled_tasks.json,loop.md}",
        ".{mcp.json,gitconfig,gitmodules,bashrc,bash_profile,zshrc,zprofile,profile,ripgreprc,\
         vscode,idea,git/hooks}",
    ],
    placeholders: &[".cc-writes"],
    worktrees: Some(Worktrees::InProject(".claude/worktrees")),
};

fn memory(project: &Path) -> Option<String> {
    let mut name = hyphenated(project.to_str()?);
    if name.len() > MAX_PROJECT_NAME {
        name.replace_range(MAX_PROJECT_NAME.., "-*");
    }
    Some(format!("projects/{name}/memory/**"))
}
