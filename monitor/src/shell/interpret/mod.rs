//! Follows a script as bash would run it, as far as that can be known beforehand.
//!
//! Where a condition cannot be decided both ways are followed, and whatever they disagree on becomes
//! unknown afterwards.

mod builtins;
mod changes;
mod command;
mod condition;
mod expand;
mod flow;
mod glob;
mod parameter;
mod scope;

use std::mem;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

pub(crate) use expand::unescape;
use scope::Scope;

use super::git::History;
use super::syntax::{self, Lifted};
use super::tree::Tree;
use super::{Analysis, Effect, MAX_COMMAND, MAX_NESTING, TooComplex, UNKNOWN};

/// Whether a command succeeds, if that is known.
pub(crate) type Status = Option<bool>;

/// After this much work, loops stop repeating and calls are not followed. The rest is still read.
const MAX_WORK: usize = 100_000;
/// Handling this many bytes of text counts as one unit of work.
const BYTES_PER_WORK: usize = 32;

/// A command's standard input.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Input {
    Text(String),
    /// Read only if the command needs it.
    File(PathBuf),
}

/// One analysis in progress.
pub(crate) struct Shell<'a> {
    environment: &'a dyn Fn(&str) -> Option<String>,
    scope: Scope,
    lifted: Vec<Lifted>,
    pub tree: Tree,
    pub history: History,
    pub input: Input,
    /// What has been printed, or `None` if nothing will use it.
    output: Option<String>,
    /// The tool to which changes are put down.
    by: String,
    pub found: Analysis,
    seen: FxHashSet<(PathBuf, Effect, bool, bool)>,
    /// The tree may differ from what `tree` shows.
    unsure: bool,
    depth: usize,
    work: usize,
    too_complex: Option<TooComplex>,
}

impl<'a> Shell<'a> {
    pub(crate) fn new(cwd: &Path, environment: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self {
            environment,
            scope: Scope::new(cwd),
            lifted: Vec::new(),
            tree: Tree::default(),
            history: History::default(),
            input: Input::Text(UNKNOWN.into()),
            output: None,
            by: String::new(),
            found: Analysis::default(),
            seen: FxHashSet::default(),
            unsure: false,
            depth: 0,
            work: 0,
            too_complex: None,
        }
    }

    pub(crate) fn finish(self) -> Result<Analysis, TooComplex> {
        self.too_complex.map_or(Ok(self.found), Err)
    }

    /// Follows `text` in the current shell.
    pub(crate) fn script(&mut self, text: &str) -> Status {
        if self.depth > 0 && (text.len() > MAX_COMMAND || !self.spend(text.len() / BYTES_PER_WORK))
        {
            return self.opaque();
        }
        let mut status = Some(true);
        match syntax::parse(text, &mut self.lifted) {
            Ok(lines) => {
                for line in lines {
                    let Some(program) = line else {
                        status = self.opaque();
                        continue;
                    };
                    for list in &program.complete_commands {
                        status = self.list(list);
                    }
                }
            }
            Err(error) => self.too_complex = Some(error),
        }
        status
    }

    /// Notes that something here cannot be seen into, and may change or print anything.
    pub(crate) fn opaque(&mut self) -> Status {
        self.found.opaque = true;
        self.unsure = true;
        self.print(UNKNOWN);
        None
    }

    /// Counts work, and says whether any more may be done.
    pub(crate) fn spend(&mut self, work: usize) -> bool {
        self.work += work;
        self.work < MAX_WORK && self.too_complex.is_none()
    }

    /// Runs `follow` one level deeper, unless that is too deep.
    pub(crate) fn nested(&mut self, follow: impl FnOnce(&mut Self) -> Status) -> Status {
        if self.depth >= MAX_NESTING {
            self.too_complex = Some(TooComplex::nesting());
            return None;
        }
        self.depth += 1;
        let status = follow(self);
        self.depth -= 1;
        status
    }

    /// Runs `follow`, then forgets what it did to variables and the working directory.
    pub(crate) fn subshell(&mut self, follow: impl FnOnce(&mut Self) -> Status) -> Status {
        let outer = self.scope.clone();
        let status = follow(self);
        self.scope = outer;
        status
    }

    /// Runs `follow`, and keeps what it prints if that is `wanted`.
    fn capture(
        &mut self,
        wanted: bool,
        follow: impl FnOnce(&mut Self) -> Status,
    ) -> (Status, String) {
        let outer = mem::replace(&mut self.output, wanted.then(String::new));
        let status = follow(self);
        (status, mem::replace(&mut self.output, outer).unwrap_or_else(|| UNKNOWN.into()))
    }

    /// Whether anything will use what the current command prints.
    pub(crate) fn is_heard(&self) -> bool {
        self.output.is_some()
    }

    pub(crate) fn print(&mut self, text: &str) {
        match &mut self.output {
            Some(output) if output.len() + text.len() <= MAX_COMMAND => output.push_str(text),
            Some(output) if !output.ends_with(UNKNOWN) => output.push_str(UNKNOWN),
            _ => {}
        }
    }

    /// Consumes the standard input.
    pub(crate) fn take_input(&mut self) -> String {
        let text = match mem::replace(&mut self.input, Input::Text(UNKNOWN.into())) {
            Input::Text(text) => text,
            Input::File(path) => self.tree.read(&path).unwrap_or_else(|| UNKNOWN.into()),
        };
        self.spend(text.len() / BYTES_PER_WORK / BYTES_PER_WORK);
        text
    }

    /// The text of the file `name`, or of the standard input for `-`.
    pub(crate) fn read(&mut self, name: &str) -> String {
        if matches!(name, "-" | "/dev/stdin") {
            return self.take_input();
        }
        let text = self.locate(name, true).and_then(|path| self.tree.read(&path));
        text.unwrap_or_else(|| UNKNOWN.into())
    }
}
