//! What a registration runs: the program itself, or a script in the project.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use crate::clients::registration::{self, ATTACH};
use crate::clients::{Adapter, SCRIPT_PATH};
use crate::shell::quote;
use crate::sys::text;

const SCRIPT: &str = "#!/bin/sh
# Hands each hook event to the agentwatch on PATH. `agentwatch uninit` removes this file.
exec agentwatch hook";

/// What the registration runs.
pub(crate) enum Launcher {
    /// The program at this path.
    Program(PathBuf),
    /// A script in the project, which finds the program on each developer's own PATH.
    Script,
}

impl Launcher {
    /// The shell command that a client runs.
    pub(super) fn command(&self, adapter: &Adapter, attach: bool) -> Result<String> {
        let Self::Program(path) = self else {
            return Ok(format!("{}/{SCRIPT_PATH}", adapter.registration.root));
        };
        let path = path.to_str().context("this program's path is not UTF-8: move it")?;
        // Root may uninstall the package, and cannot find every project that registers it. So the
        // command succeeds if the program is gone.
        let packaged = ["/usr/bin/agentwatch", "/usr/local/bin/agentwatch"].contains(&path);
        let if_there = if packaged { format!("[ ! -e {path} ] || ") } else { String::new() };
        Ok(format!("{if_there}{} hook{}", quote(path), if attach { ATTACH } else { "" }))
    }
}

/// The text of the project's script.
pub(super) fn script(attach: bool) -> String {
    format!("{SCRIPT}{}\n", if attach { ATTACH } else { "" })
}

/// Whether `text` is a script as `init` writes it.
pub(super) fn is_own_script(text: &str) -> bool {
    text == script(false) || text == script(true)
}

/// Whether the project's script, which may be the team's own, attaches.
pub(super) fn script_attaches(root: &Path) -> bool {
    text::read(&root.join(SCRIPT_PATH)).is_some_and(|text| registration::attaches(&text))
}
