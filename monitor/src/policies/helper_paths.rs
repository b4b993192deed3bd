//! Where the user's own hooks and MCP servers may keep their logs and state.
//!
//! That is any hidden place in the home directory that does not run later or hold keys. Landlock has
//! no such wildcard, so the places that their commands and scripts mention are listed as well.

use std::path::{Path, PathBuf};

use super::client_files::entries;
use super::default_paths::{HELPER_STATE, WITHHELD};
use super::defaults::user_globs;
use super::links::Links;
use super::registered::{script_words, words};
use super::{UserDirs, glob};
use crate::clients;
use crate::clients::commands::RegisteredCommand;
use crate::records::{Allowance, Extent, Glob, Helper};
use crate::sys::path::{resolve, tidy};

/// The extensions of files that are logs or state, wherever in the home directory they lie.
const DATA_EXTENSIONS: [&str; 7] = ["log", "jsonl", "json", "txt", "csv", "db", "sqlite"];
/// The names of such directories.
const DATA_DIRECTORIES: [&str; 3] = ["log", "logs", "state"];
/// What comes before a server's name in the directory that it may keep for itself.
const SERVER_DIRECTORIES: [&str; 4] = [".", ".config/", ".local/share/", ".local/state/"];
/// The most mentioned places that are listed.
const MAX_MENTIONS: usize = 64;

/// The allowances of the user's own `commands`, in the project at `root`.
pub(super) fn allowances(
    commands: &[RegisteredCommand],
    root: &Path,
    user_dirs: &UserDirs,
) -> Vec<Allowance> {
    let Some(given_home) = user_dirs.home.as_deref() else { return Vec::new() };
    let home = resolve(given_home);
    let mut closed = user_globs(user_dirs, &entries(|files| files.private), &Links::default());
    closed.push(glob::join(&home, WITHHELD));
    let start = |glob: Glob| match glob::split(glob.as_bytes()) {
        (path, b"" | b"**") => Some(path.to_path_buf()),
        _ => None,
    };
    let starts = closed.iter().flat_map(glob::expand).filter_map(start).collect();
    let places = Places { given_home, home: &home, closed: starts };
    let mut mentioned: Vec<_> = commands.iter().flat_map(|it| places.mentioned_by(it)).collect();
    mentioned.sort();
    mentioned.dedup();
    mentioned.truncate(MAX_MENTIONS);
    let in_project = clients::all().flat_map(|adapter| adapter.files.hook_state);

    let allowance = |extent, globs| Allowance {
        client: false,
        helpers: vec![Helper::User],
        except: closed.clone(),
        ..Allowance::of_client("the state of the user's hooks and servers", extent, globs)
    };
    let hidden = allowance(Extent::Unguarded, vec![glob::join(&home, HELPER_STATE)]);
    let in_project = allowance(Extent::Whole, in_project.map(|it| glob::join(root, it)).collect());
    vec![
        // A client runs the user's start-up files to take a snapshot of the shell.
        Allowance { helpers: vec![Helper::User, Helper::Program], ..hidden },
        Allowance { create: true, ..allowance(Extent::Unguarded, mentioned) },
        Allowance { except: Vec::new(), ..in_project },
    ]
}

struct Places<'a> {
    /// As `$HOME` has it.
    given_home: &'a Path,
    home: &'a Path,
    /// The paths that no helper may change.
    closed: Vec<PathBuf>,
}

impl Places<'_> {
    /// The globs for the places that `command`, or a script that it runs, names.
    fn mentioned_by(&self, command: &RegisteredCommand) -> Vec<Glob> {
        let mut all: Vec<_> = command.words.iter().flat_map(|it| words(it)).collect();
        let scripts: Vec<_> =
            all.iter().filter_map(|word| self.path(word)).filter(|it| !is_data(it)).collect();
        all.extend(scripts.iter().flat_map(|script| script_words(script)));
        all.extend_from_slice(&command.environment);
        let spelled = all.iter().filter_map(|word| self.path(word));
        let mut globs: Vec<_> = spelled
            .filter(|it| !it.is_file() || !scripts.contains(it))
            .filter_map(|it| self.glob(&it))
            .collect();

        // Other languages join a name to the home directory, so that only the name shows.
        let names = all.iter().filter(|word| word.starts_with('.')).cloned();
        let of_server = command
            .server
            .iter()
            .flat_map(|name| SERVER_DIRECTORIES.map(|it| format!("{it}{name}")));
        let guesses = names.chain(of_server).map(|name| tidy(&self.home.join(name)));
        globs.extend(
            guesses.filter(|it| it.is_dir() && self.is_open(it)).map(|dir| glob::join(&dir, "**")),
        );
        globs
    }

    /// The path in the home directory that `word` names, up to its first variable.
    fn path(&self, word: &str) -> Option<PathBuf> {
        let rest = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| word.strip_prefix(home));
        let rest =
            rest.map(Path::new).or_else(|| Path::new(word).strip_prefix(self.given_home).ok())?;
        let known =
            rest.iter().take_while(|name| !name.to_string_lossy().contains(['$', '*', '{', '%']));
        Some(tidy(&self.home.join(PathBuf::from_iter(known))))
    }

    /// What to open for a mention of `path`: a hidden directory whole, and elsewhere only the file.
    fn glob(&self, path: &Path) -> Option<Glob> {
        let inside = path.strip_prefix(self.home).ok()?;
        let is_own = inside.to_string_lossy().starts_with('.')
            || inside.iter().any(|name| DATA_DIRECTORIES.iter().any(|it| name == *it));
        let is_file = path.is_file() || path.extension().is_some() && !path.is_dir();
        let dir = if is_file { path.parent()? } else { path };
        if is_own && self.is_open(dir) {
            return Some(glob::join(dir, "**"));
        }
        (is_file && is_data(path) && self.is_open(path)).then(|| glob::escape(path))
    }

    /// Whether `path` is in the home directory, and neither holds nor lies in a closed path.
    fn is_open(&self, path: &Path) -> bool {
        let overlaps = |closed: &PathBuf| closed.starts_with(path) || path.starts_with(closed);
        path.starts_with(self.home) && !self.closed.iter().any(overlaps)
    }
}

fn is_data(path: &Path) -> bool {
    path.extension().is_some_and(|extension| DATA_EXTENSIONS.iter().any(|it| extension == *it))
}
