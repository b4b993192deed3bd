//! Finds the gate in a client's settings: the registered command and any scripts in front of it.

use std::io::Read as _;
use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::CstRootNode;
use serde_json::Value;

use super::{Places, file};

/// How many scripts may stand between the client and the gate.
const MAX_DEPTH: usize = 3;
/// The most files that are looked into, since every hook call pays for them.
const MAX_FILES: usize = 64;
/// The size of the largest file that can be such a script.
const MAX_SCRIPT_BYTES: u64 = 64 << 10;

/// A search through the hook commands of one project.
pub struct Search<'a> {
    project: &'a Path,
    places: &'a Places,
    looked_at: Vec<(PathBuf, bool)>,
    /// The files that lead to the gate, the gate included.
    pub found: Vec<PathBuf>,
}

impl<'a> Search<'a> {
    pub fn new(project: &'a Path, places: &'a Places) -> Self {
        Self { project, places, looked_at: Vec::new(), found: Vec::new() }
    }

    /// Whether the settings file at `path` registers the gate. Broken settings register nothing.
    pub fn settings(&mut self, path: &Path) -> bool {
        let Ok(Some(bytes)) = file::read(path) else { return false };
        let Some(settings) = parse_settings(&bytes) else { return false };
        let groups = ["PreToolUse", "BeforeTool"].map(|event| &settings["hooks"][event]);
        let hooks = groups.into_iter().flat_map(items).flat_map(|group| items(&group["hooks"]));
        let mut registers = false;
        for hook in hooks {
            let command = hook["command"].as_str().unwrap_or_default();
            // With `args` there is no shell, and so no splitting into words.
            let words = match hook["args"].as_array() {
                Some(args) => {
                    let args = args.iter().filter_map(Value::as_str);
                    [command].into_iter().chain(args).map(str::to_owned).collect()
                }
                None => words(command),
            };
            registers |= self.command(&words, self.project, 0);
        }
        registers
    }

    /// Whether the words of a command or script lead to the gate. `dir` holds the script.
    fn command(&mut self, words: &[String], dir: &Path, depth: usize) -> bool {
        let own_name = self.places.program.as_deref().and_then(Path::file_name);
        let is_program = |word: &String| {
            let name = Path::new(word).file_name();
            name.is_some_and(|name| name == "agentwatch" || Some(name) == own_name)
        };
        let runs_hook = words.iter().any(|word| word == "hook" || word == "guard-check");
        let program = words.iter().rposition(is_program).filter(|_| runs_hook);
        let mut leads = program.is_some();
        for (index, word) in words.iter().enumerate() {
            let Some(path) = self.file(word, dir) else { continue };
            let is_wrapper = depth == 0 && program.is_some_and(|program| index < program);
            if is_wrapper || runs_hook && is_program(word) || self.script(&path, depth) {
                self.found.push(path);
                leads = true;
            }
        }
        leads
    }

    /// Whether the file at `path` is a script that leads to the gate.
    fn script(&mut self, path: &Path, depth: usize) -> bool {
        if let Some(&(_, leads)) = self.looked_at.iter().find(|(seen, _)| seen == path) {
            return leads;
        }
        if depth >= MAX_DEPTH || self.looked_at.len() >= MAX_FILES {
            return false;
        }
        let index = self.looked_at.len();
        self.looked_at.push((path.to_owned(), false));
        let mut text = String::new();
        let read = file::open(path).ok().flatten().filter(|(_, size)| *size <= MAX_SCRIPT_BYTES);
        if read.is_some_and(|(file, size)| file.take(size).read_to_string(&mut text).is_ok()) {
            let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
            let words: Vec<_> = code.flat_map(words).collect();
            self.looked_at[index].1 =
                self.command(&words, path.parent().unwrap_or(path), depth + 1);
        }
        self.looked_at[index].1
    }

    /// The regular file that a word names. An unknown variable stands for the project or for `dir`.
    fn file(&self, word: &str, dir: &Path) -> Option<PathBuf> {
        let candidates = match word.split_once('/') {
            Some(("~" | "$HOME" | "${HOME}", rest)) => vec![self.places.home.as_ref()?.join(rest)],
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

/// A client's settings: JSON, Codex's TOML, or Gemini CLI's JSON with comments.
pub fn parse_settings(bytes: &[u8]) -> Option<Value> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}');
    serde_json::from_str(text)
        .or_else(|_| toml::from_str(text))
        .ok()
        .or_else(|| CstRootNode::parse(text, &ParseOptions::default()).ok()?.to_serde_value())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The words of a line in any scripting language, near enough: with their quotes heeded, for names
/// with spaces, and then with quotes ignored, for commands inside strings.
fn words(line: &str) -> Vec<String> {
    let ends_word = |c: char| c.is_whitespace() || ";&|()<>=,`[]".contains(c);
    let mut quote = None;
    let quoted = line.split(|c| {
        if matches!(c, '"' | '\'') && quote.is_none_or(|open| open == c) {
            quote = quote.xor(Some(c));
        }
        quote.is_none() && ends_word(c)
    });
    let mut words = Vec::new();
    for word in quoted.map(|word| word.replace(['"', '\''], "")) {
        if word.contains(ends_word) {
            words.extend(word.split(ends_word).map(str::to_owned));
        }
        words.push(word);
    }
    words
}
