//! What read-only programs print, where another command may act on it.

use super::copy::base_name;
use crate::shell::escapes::unescape;
use crate::shell::interpret::{Shell, Status};
use crate::shell::limits::MAX_COMMAND;
use crate::shell::options::ToolOptions;
use crate::shell::pattern;
use crate::shell::text::{UNKNOWN, is_known};
use crate::shell::tree::PathKind;

impl Shell<'_> {
    pub(super) fn printer(&mut self, name: &str, arguments: &[String]) -> Status {
        if let ("printf", [option, variable, rest @ ..]) = (name, arguments)
            && option == "-v"
        {
            self.set(variable, printf(rest).as_deref().unwrap_or(UNKNOWN));
        } else if name == "grep" && arguments.first().is_some_and(|it| it == "-q" || it == "-qF") {
            return self.quiet_grep(arguments);
        } else if self.is_output_used() {
            let text = self.printed(name, arguments);
            self.spend_work(text.as_ref().map_or(0, |text| text.len() / 64));
            self.print(text.as_deref().unwrap_or(UNKNOWN));
        }
        matches!(name, "echo" | "printf" | "pwd").then_some(true)
    }

    fn printed(&mut self, name: &str, arguments: &[String]) -> Option<String> {
        let options = ToolOptions::parse(arguments, "");
        let operands = &options.operands[..];
        let has_options = operands.len() < arguments.len();
        let lines: Vec<String> = match (name, operands) {
            ("echo", _) => return Some(echo(arguments, self.is_zsh())),
            ("printf", _) => return printf(arguments),
            ("cat", []) if !has_options => return Some(self.take_input()),
            ("cat", _) if !has_options => {
                return Some(operands.iter().map(|it| self.read(it)).collect());
            }
            ("pwd", _) if !options.has("P") => vec![self.cwd_text()],
            ("pwd", _) => vec![self.locate(".", true)?.to_str()?.to_owned()],
            ("realpath", [name]) if !has_options || options.has("m e") => {
                vec![self.locate(name, true)?.to_str()?.to_owned()]
            }
            ("readlink", [name]) if options.has("f e m") => {
                vec![self.locate(name, true)?.to_str()?.to_owned()]
            }
            ("basename", [name, suffix @ ..]) if !has_options && is_known(name) => {
                let base = base_name(name);
                vec![suffix.first().and_then(|it| base.strip_suffix(it)).unwrap_or(base).to_owned()]
            }
            ("dirname", [name]) if is_known(name) => {
                let parent = name.trim_end_matches('/').rsplit_once('/').map_or(".", |it| it.0);
                vec![if parent.is_empty() { "/" } else { parent }.to_owned()]
            }
            ("seq", [.., last]) if !has_options && operands.len() <= 2 => {
                let first = if let [first, _] = operands { first.parse().ok()? } else { 1_u16 };
                (first..=last.parse().ok()?).map(|number| number.to_string()).collect()
            }
            ("ls", _) => self.ls(&options, arguments)?,
            ("grep" | "egrep" | "fgrep", _) => self.grep(arguments)?,
            _ => return None,
        };
        Some(lines.iter().flat_map(|line| [line, "\n"]).collect())
    }

    fn ls(&self, options: &ToolOptions, arguments: &[String]) -> Option<Vec<String>> {
        let is_plain = |it: &String| !it.starts_with('-') || it.chars().all(|c| "-1dA".contains(c));
        arguments.iter().all(is_plain).then_some(())?;
        let lists = |name: &str| !options.has("d") && self.kind(name) != Some(PathKind::File);
        let directory = match &options.operands[..] {
            [] => ".",
            names if !names.iter().any(|name| lists(name)) => return Some(names.to_vec()),
            [name] => name,
            _ => return None,
        };
        let mut names = self.tree.list(&self.locate(directory, true)?)?;
        names.retain(|name| options.has("A") || !name.starts_with('.'));
        Some(names)
    }

    /// Whether `grep -q TEXT FILE` finds anything. Its words may not have been split.
    fn quiet_grep(&mut self, arguments: &[String]) -> Status {
        let [option, text, name] = arguments else { return None };
        let is_plain = !text.contains(char::is_whitespace) && !text.starts_with('-');
        (is_plain && self.is_tree_certain() && self.kind(name)? == PathKind::File).then_some(())?;
        let contents = self.tree.read(&self.locate(name, true)?).filter(|it| is_known(it))?;
        self.spend_work(contents.len() / 1024);
        (is_literal(text) || option == "-qF" && is_known(text)).then(|| contents.contains(text))
    }

    /// The lines of its input, or with `-l` the files, that hold a plain text.
    fn grep(&mut self, arguments: &[String]) -> Option<Vec<String>> {
        let is_plain = |it: &String| {
            let filters = ["--include=", "--exclude=", "--exclude-dir="];
            !it.starts_with('-')
                || it[1..].chars().all(|c| "rRlvFEIsZ".contains(c))
                || filters.iter().any(|filter| it.starts_with(filter))
        };
        arguments.iter().all(is_plain).then_some(())?;
        let options = ToolOptions::parse(arguments, "");
        let (text, names) = options.operands.split_first()?;
        (is_literal(text) || options.has("F") && is_known(text)).then_some(())?;
        if names.is_empty() && !options.has("r R l") {
            let input = self.take_input();
            let kept = |line: &&str| !is_known(line) || line.contains(text) != options.has("v");
            return Some(input.lines().filter(kept).map(str::to_owned).collect());
        }
        (options.has("l") && !options.has("v")).then_some(())?;
        let any = |filter, name: &str| {
            options.values(filter).any(|it| pattern::matches(it, base_name(name)))
        };
        let mut waiting = if names.is_empty() { vec![".".to_owned()] } else { names.to_vec() };
        let mut found = Vec::new();
        while let Some(name) = waiting.pop() {
            self.spend_work(4).then_some(())?;
            let path = self.locate(&name, names.contains(&name))?;
            match self.tree.kind(&path) {
                PathKind::Directory if options.has("r R") && !any("exclude-dir", &name) => {
                    waiting.extend(self.tree.list(&path)?.iter().map(|it| format!("{name}/{it}")));
                }
                PathKind::File if any("exclude", &name) => {}
                PathKind::File if options.has("include") && !any("include", &name) => {}
                PathKind::File if self.tree.read(&path)?.contains(text) => found.push(name),
                _ => {}
            }
        }
        Some(found)
    }
}

/// Whether grep takes `text` as it stands.
fn is_literal(text: &str) -> bool {
    is_known(text) && !text.contains(|c| "\\.*[]^$+?(){}|\n".contains(c))
}

/// `escapes` says whether backslashes count with no `-e`.
fn echo(arguments: &[String], escapes: bool) -> String {
    let is_option = |it: &&String| {
        it.len() > 1 && it.starts_with('-') && it[1..].chars().all(|c| "neE".contains(c))
    };
    let (options, words) = arguments.split_at(arguments.iter().take_while(is_option).count());
    let has = |letter| options.iter().any(|option| option.contains(letter));
    let text =
        if has('e') || escapes && !has('E') { unescape(&words.join(" ")) } else { words.join(" ") };
    if has('n') { text } else { text + "\n" }
}

fn printf(arguments: &[String]) -> Option<String> {
    let (format, values) =
        arguments.strip_prefix(&["--".to_owned()]).unwrap_or(arguments).split_first()?;
    let format = unescape(format);
    let mut values = values.iter().peekable();
    let mut text = String::new();
    while text.len() < MAX_COMMAND {
        let left = values.len();
        let mut rest = format.as_str();
        while let Some((plain, conversion)) = rest.split_once('%') {
            text.push_str(plain);
            match conversion.bytes().next()? {
                b'%' => text.push('%'),
                b's' | b'd' => text.push_str(values.next().map_or("", String::as_str)),
                b'b' => text.push_str(&unescape(values.next().map_or("", String::as_str))),
                _ => return None,
            }
            rest = &conversion[1..];
        }
        text.push_str(rest);
        if values.peek().is_none() || values.len() == left {
            return Some(text);
        }
    }
    None
}
