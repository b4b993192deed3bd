//! What a client's settings say about attaching: whether they opt in, and how they start the gate.

use std::path::{Path, PathBuf};

use super::UserDirs;
use super::git::GitLayout;
use super::registered::{GateSearch, words};
use crate::clients::Adapter;
use crate::clients::settings::{self, HookCommand};
use crate::sys::path::resolve;
use crate::sys::{BytePath, file};

/// The argument of `agentwatch hook` that makes it attach its client.
pub(crate) const ATTACH_FLAG: &str = "--attach";

/// The commands by which one client's settings start the gate, at the events that can attach.
#[derive(Default)]
pub(crate) struct GateCommands {
    /// The project's or the host's settings register `hook --attach`. The user's do not count.
    pub opted_in: bool,
    /// Each command without its quotes, as written and with the project's directory filled in.
    lines: Vec<String>,
    /// The canonical paths of the gate and of the scripts that lead to it.
    files: Vec<PathBuf>,
}

impl GateCommands {
    /// Reads the settings that apply to `adapter`'s client in the project at `root`.
    pub(crate) fn read(adapter: &Adapter, root: &Path, user_dirs: &UserDirs) -> Self {
        let paths = &adapter.paths;
        let repository = GitLayout::find(root);
        let main = repository.as_ref().and_then(GitLayout::main_checkout);
        let start = user_dirs.cwd.as_deref().unwrap_or(root);
        let in_project = |dir: &Path| {
            let borrowed = paths.borrowed.iter().map(|file| dir.join(file));
            Vec::from_iter(paths.project_files(dir).into_iter().chain(borrowed))
        };
        let projects = [root, start].into_iter().chain(main).flat_map(in_project);

        let mut found = Self::default();
        for file in projects.chain(paths.host_files()) {
            found.opted_in |= found.add(&file, adapter, [root, start], user_dirs);
        }
        for file in user_dirs.client_dir(paths).iter().flat_map(|dir| paths.user_files(dir)) {
            found.add(&file, adapter, [root, start], user_dirs);
        }
        found
    }

    /// Adds the commands of one settings file. Returns whether one of them attaches.
    fn add(&mut self, file: &Path, adapter: &Adapter, dirs: [&Path; 2], user: &UserDirs) -> bool {
        let bytes = file::read(file).ok().flatten().unwrap_or_default();
        let settings = settings::parse(&bytes).unwrap_or_default();
        let mut attaches = false;
        for HookCommand { command, args } in settings::commands_that_can_attach(&settings, adapter)
        {
            let line = [vec![command], args.unwrap_or_default()].concat().join(" ");
            let mut search = GateSearch::new(dirs[0], user);
            if !search.command(&words(&line), dirs[0], 0) {
                continue;
            }
            // The gate's own executable has the flag in it too, but is not text.
            let files = search.found.iter().filter_map(|path| file::read(path).ok()?);
            let mut scripts = files.filter_map(|bytes| String::from_utf8(bytes).ok());
            attaches |= has_flag(&line) || scripts.any(|script| has_flag(&script));
            self.files.extend(search.found.iter().map(|path| resolve(path)));
            // A client may fill in its variable itself, and not leave that to the shell.
            let (line, variable) = (unquoted(&line), unquoted(adapter.registration.root));
            let filled = dirs.map(|dir| line.replace(&variable, &unquoted(&dir.to_string_lossy())));
            self.lines.extend(filled.into_iter().chain([line]));
        }
        attaches
    }

    /// Whether one of them is `line`, which a shell was given or a program started with.
    pub(crate) fn has_line(&self, line: &str) -> bool {
        self.lines.contains(&unquoted(line))
    }

    /// Whether `path`, from `cwd`, is the gate or a script in front of it.
    pub(crate) fn has_file(&self, path: &BytePath, cwd: &Path) -> bool {
        self.files.contains(&resolve(&cwd.join(path)))
    }
}

fn has_flag(script: &str) -> bool {
    let code = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    code.flat_map(words).any(|word| word == ATTACH_FLAG)
}

fn unquoted(line: &str) -> String {
    line.trim().replace(['"', '\'', '\\'], "")
}
