//! Gemini CLI's own files.

use std::path::Path;

use super::super::files::{ClientFiles, Worktrees, hyphenated};
use crate::sys::EnvDir;

/// The directory that holds the user's `.gemini`.
pub(super) const HOME: EnvDir = EnvDir::at("GEMINI_CLI_HOME", "");

pub(super) const FILES: ClientFiles = ClientFiles {
    invited: &[(HOME, ".gemini/{extensions,skills}/**/__pycache__/**")],
    invited_elsewhere: &["/tmp/gemini-*/**"],
    invited_for: plans_and_memory,
    state: &[(HOME, ".gemini/{*,tmp,history}/**")],
    private: &[(
        HOME,
        ".gemini/{tmp,history,{oauth_creds,gemini-credentials,mcp-oauth-tokens}.json}",
    )],
    code: &[(HOME, ".gemini/{policies,trusted_hooks.json}")],
    installed: &[(HOME, ".gemini/{extensions,tmp/bin}")],
    for_hooks: &[],
    hook_state: &[".gemini/hooks/{state,logs}"],
    npm_scope: Some("@google"),
    mount_points: &[],
    placeholders: &[".git", ".gitignore", ".geminiignore"],
    worktrees: Some(Worktrees::InProject(".gemini/worktrees")),
};

/// A project's directory has its name, and a number if another project had that first.
fn plans_and_memory(project: &Path) -> Option<String> {
    let name = hyphenated(&project.file_name()?.to_str()?.to_lowercase());
    let words: Vec<_> = name.split('-').filter(|word| !word.is_empty()).collect();
    let name = if words.is_empty() { "project".into() } else { words.join("-") };
    Some(format!("tmp/{name}{{,-[1-9],-[1-9][0-9]}}/{{memory,plans,*/plans}}/**"))
}
