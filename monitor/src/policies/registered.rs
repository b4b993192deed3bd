//! Finds the gate in a client's settings: the registered command and any scripts in front of it.

use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use super::UserDirs;
use crate::clients::Adapter;
use crate::clients::companion::Companion;
use crate::clients::settings::{self, HookCommand};
use crate::shell::split_unquoted;
use crate::sys::file;

/// How many scripts may stand between the client and the gate.
const MAX_DEPTH: usize = 3;
/// The most files that are looked into, since every hook call pays for them.
const MAX_FILES: usize = 64;
/// The size of the largest file that can be such a script.
const MAX_SCRIPT_BYTES: u64 = 64 << 10;

/// A search through the hook commands of one project.
pub(crate) struct GateSearch<'a> {
    project: &'a Path,
    user_dirs: &'a UserDirs,
    visited: Vec<VisitedScript>,
    /// The files that lead to the gate, the gate included.
    pub found: Vec<PathBuf>,
}

struct VisitedScript {
    path: PathBuf,
    leads_to_gate: bool,
}

impl<'a> GateSearch<'a> {
    pub(crate) fn new(project: &'a Path, user_dirs: &'a UserDirs) -> Self {
        Self { project, user_dirs, visited: Vec::new(), found: Vec::new() }
    }

    /// Whether the settings file at `path` registers the gate. Broken settings register nothing.
    pub(crate) fn settings(&mut self, path: &Path, adapter: &Adapter) -> bool {
        let Ok(Some(bytes)) = file::read(path) else { return false };
        let Some(settings) = settings::parse(&bytes) else { return false };
        let mut registers = false;
        for hook in settings::commands_before_calls(&settings, adapter) {
            registers |= self.hook(hook);
        }
        registers
    }

    /// Whether a registered command leads to the gate. Another project's companion does not.
    pub(crate) fn hook(&mut self, HookCommand { mut command, args }: HookCommand<'_>) -> bool {
        if let Some(companion) = Companion::parse(command) {
            let cwd = self.user_dirs.cwd.as_deref().filter(|cwd| cwd.starts_with(self.project));
            if !companion.covers(cwd.unwrap_or(self.project)) {
                return false;
            }
            command = companion.command;
        }
        let words = match args {
            Some(args) => [command].into_iter().chain(args).map(str::to_owned).collect(),
            None => words_but_outputs(command),
        };
        self.command(&words, self.project, 0)
    }

    /// Whether the words of a command or script lead to the gate. `dir` holds the script.
    pub(super) fn command(&mut self, words: &[String], dir: &Path, depth: usize) -> bool {
        let own_name = self.user_dirs.program.as_deref().and_then(Path::file_name);
        let is_program = |word: &String| {
            let name = Path::new(word).file_name();
            name.is_some_and(|name| name == "agentwatch" || Some(name) == own_name)
        };
        let runs_hook = words.iter().any(|word| word == "hook" || word == "guard-check");
        let program = words.iter().rposition(is_program).filter(|_| runs_hook);
        let mut leads_to_gate = program.is_some();
        for (index, word) in words.iter().enumerate() {
            let Some(path) = self.file(word, dir) else { continue };
            let is_wrapper = depth == 0 && program.is_some_and(|program| index < program);
            if is_wrapper || runs_hook && is_program(word) || self.script(&path, depth) {
                self.found.push(path);
                leads_to_gate = true;
            }
        }
        leads_to_gate
    }

    /// Whether the file at `path` is a script that leads to the gate.
    fn script(&mut self, path: &Path, depth: usize) -> bool {
        if let Some(script) = self.visited.iter().find(|script| script.path == path) {
            return script.leads_to_gate;
        }
        if depth >= MAX_DEPTH || self.visited.len() >= MAX_FILES {
            return false;
        }
        let index = self.visited.len();
        // Noted before it is read, so that scripts which call each other end the search.
        self.visited.push(VisitedScript { path: path.to_owned(), leads_to_gate: false });
        self.visited[index].leads_to_gate =
            self.command(&script_words(path), path.parent().unwrap_or(path), depth + 1);
        self.visited[index].leads_to_gate
    }

    /// The regular file that a word names. An unknown variable stands for the project or for `dir`.
    fn file(&self, word: &str, dir: &Path) -> Option<PathBuf> {
        let candidates = match word.split_once('/') {
            Some(("~" | "$HOME" | "${HOME}", rest)) => {
                vec![self.user_dirs.home.as_ref()?.join(rest)]
            }
            Some(("", rest)) => vec![word.into(), dir.join(rest), self.project.join(rest)],
            Some((first, rest)) if first.contains('$') => {
                vec![dir.join(rest), self.project.join(rest)]
            }
            _ if word.contains(['/', '.']) => vec![self.project.join(word)],
            _ => return None,
        };
        candidates.into_iter().find(|path| path.is_file())
    }
}

/// The words of the script at `path`, less its comments. Any other file has none.
pub(super) fn script_words(path: &Path) -> Vec<String> {
    let opened = file::open(path).ok().flatten().filter(|(_, size)| *size <= MAX_SCRIPT_BYTES);
    let text = opened.and_then(|(file, size)| io::read_to_string(file.take(size)).ok());
    let lines = text.iter().flat_map(|text| text.lines());
    lines.filter(|line| !line.trim_start().starts_with('#')).flat_map(words).collect()
}

/// The words of a line in any scripting language, near enough: with their quotes heeded, for names
/// with spaces, and then with quotes ignored, for commands inside strings.
pub(super) fn words(line: &str) -> Vec<String> {
    let ends_word = |c: char| c.is_whitespace() || ";&|()<>=,`[]".contains(c);
    let mut words = Vec::new();
    for word in split_unquoted(line, ends_word).map(|word| word.replace(['"', '\''], "")) {
        if word.contains(ends_word) {
            words.extend(word.split(ends_word).map(str::to_owned));
        }
        words.push(word);
    }
    words
}

/// The words of a shell command, less the logs and other files that it writes to.
fn words_but_outputs(command: &str) -> Vec<String> {
    let target = |rest: &str| words(rest).into_iter().find(|word| !word.is_empty());
    let outputs: Vec<_> = command.split('>').skip(1).filter_map(target).collect();
    let is_log = |word: &str| word.ends_with(".log") || word.ends_with(".jsonl");
    words(command).into_iter().filter(|word| !outputs.contains(word) && !is_log(word)).collect()
}
