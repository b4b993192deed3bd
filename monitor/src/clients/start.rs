//! One start of a client: its command line, its surroundings, and what follows from them.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::settings_file;
use crate::shell::{Environment, ToolOptions};
use crate::sys::{BytePath, printable, text};

/// How a client is started.
pub(crate) struct Startup {
    /// Whether this program, script or package is the client. A package comes without its version.
    pub is_program: fn(&str) -> bool,
    /// Its options that take one value, and those that take every word up to the next option. Each
    /// is a blank-separated list, without dashes.
    pub valued: &'static str,
    pub lists: &'static str,
    /// Its options that name the directory to work in.
    pub directory: &'static str,
    /// The variables that `run` sets, to turn off what no session can hold, such as a shared server.
    /// An empty value leaves the user's own in place.
    pub variables: &'static [(&'static str, &'static str)],
    /// A JSON pointer to the setting that lists more directories to work in.
    pub given_key: Option<&'static str>,
    pub outlook: fn(&Start) -> Outlook,
    /// Each registration of the gate that it finds, with what keeps that one from running.
    pub registrations: fn(&Start, IsGate<'_>) -> Vec<Obstacles>,
}

/// Whether an entry in a list of hooks runs the gate for this start.
pub(crate) type IsGate<'a> = &'a dyn Fn(&Value) -> bool;

/// Flags, variables and settings that keep a hook from running, each with its fix.
pub(crate) type Obstacles = Vec<String>;

/// A client that is about to start.
pub(crate) struct Start {
    pub options: ToolOptions,
    /// Where it works. Canonical.
    pub cwd: PathBuf,
    pub environment: Environment,
    /// The top of the git worktree around `cwd`, and of that repository's main checkout.
    pub checkout: Option<PathBuf>,
    pub main_checkout: Option<PathBuf>,
    /// Its directories for the user and for the host.
    pub user_dir: Option<PathBuf>,
    pub managed_dir: PathBuf,
}

/// What a start is going to do.
#[derive(Debug, Default)]
pub(crate) struct Outlook {
    /// It calls no tools, as when it prints its version.
    pub no_tools: bool,
    /// It works only through a server that others share: the cause, and the fix.
    pub shared: Option<(String, &'static str)>,
    /// What makes it move to a directory that the session does not allow.
    pub moves_out: Option<String>,
    /// What makes its tools run outside this machine's session.
    pub elsewhere: Option<String>,
    /// Its own sandbox will be on, which needs mounts.
    pub sandbox: bool,
    /// It moves to a new worktree beneath the root.
    pub worktree: bool,
    /// The directories that its arguments give it, as written.
    pub given: Vec<String>,
    /// The settings files that its arguments name, which may give it more.
    pub given_in: Vec<PathBuf>,
}

impl Start {
    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A variable's value and where that comes from: the environment, or else the nearest `.env` file,
    /// which may be in a directory `dir`.
    pub(super) fn variable_or_env_file(&self, name: &str, dir: &str) -> Option<(String, String)> {
        if let Some(value) = self.variable(name) {
            return Some((value.into(), name.into()));
        }
        let dirs = self.cwd.ancestors().chain(self.user_dir.as_deref().and_then(Path::parent));
        let mut files = dirs.flat_map(|it| [it.join(dir).join(".env"), it.join(".env")]);
        let file = files.find(|file| file.is_file())?;
        let text = text::read(&file)?;
        let assigned =
            text.lines().filter_map(|line| line.trim_start_matches("export ").split_once('='));
        let (_, value) = assigned.rev().find(|(key, _)| key.trim() == name)?;
        let origin = format!("{name} in {}", BytePath::from(file));
        Some((value.trim().trim_matches(['"', '\'']).into(), origin))
    }

    /// Its subcommand, or the first word of its prompt.
    pub(super) fn operand(&self, index: usize) -> &str {
        self.options.operands.get(index).map_or("", String::as_str)
    }

    /// Whether its subcommand is one of the blank-separated `names`.
    pub(super) fn runs(&self, names: &str) -> bool {
        names.split_whitespace().any(|name| name == self.operand(0))
    }

    /// The first of the blank-separated long options that it was given, as a message shows it.
    pub(super) fn flag(&self, names: &str) -> Option<String> {
        names.split_whitespace().find(|it| self.options.has(it)).map(|it| format!("`--{it}`"))
    }
}

/// `words` as options and operands. An option in `lists` is first repeated for each of its values.
pub(crate) fn options(words: &[String], Startup { valued, lists, .. }: &Startup) -> ToolOptions {
    let is_among = |word: &str, names: &str| {
        word.starts_with('-')
            && names.split_whitespace().any(|it| it == word.trim_start_matches('-'))
    };
    let (mut spread, mut list, mut words) = (Vec::new(), None, words.iter());
    while let Some(word) = words.next() {
        if word.starts_with('-') {
            list = is_among(word, lists).then(|| word.trim_start_matches('-'));
            spread.push(word.clone());
            let taken = if word == "--" { usize::MAX } else { is_among(word, valued).into() };
            spread.extend(words.by_ref().take(taken).cloned());
        } else {
            spread.push(list.map_or_else(|| word.clone(), |name| format!("--{name}={word}")));
        }
    }
    ToolOptions::parse(&spread, valued)
}

/// The same for the arguments of a process, which start with its program.
pub(super) fn own_options(args: &[BytePath], startup: &Startup) -> ToolOptions {
    options(
        &Vec::from_iter(args.iter().skip(1).map(|it| it.to_string_lossy().into_owned())),
        startup,
    )
}

/// Settings from one file or option.
pub(super) struct Layer {
    /// Where they come from, as a message shows it.
    pub origin: String,
    pub settings: Value,
}

impl Layer {
    pub(super) fn new(origin: impl Display, settings: Value) -> Self {
        Self { origin: printable(origin.to_string().as_bytes()), settings }
    }

    pub(super) fn at(path: &Path, settings: Value) -> Self {
        Self { origin: BytePath::from(path).to_string(), settings }
    }

    pub(super) fn read(path: &Path) -> Self {
        Self::at(path, settings_file::read(path))
    }
}

/// The value at a JSON pointer in the last of `layers` that has one, and where it comes from.
pub(super) fn setting<'a>(
    layers: impl IntoIterator<Item = &'a Layer>,
    pointer: &str,
) -> Option<(&'a Value, &'a str)> {
    let found = |layer: &'a Layer| Some((layer.settings.pointer(pointer)?, &*layer.origin));
    layers.into_iter().filter_map(found).last()
}

/// Whether a variable's value turns something on.
pub(super) fn is_on(value: &str) -> bool {
    matches!(value.trim().to_lowercase().as_str(), "1" | "true" | "yes" | "on")
}

/// The strings in the list at a JSON pointer.
pub(crate) fn strings(settings: &Value, pointer: &str) -> Vec<String> {
    let items = settings.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    items.filter_map(Value::as_str).map(Into::into).collect()
}
