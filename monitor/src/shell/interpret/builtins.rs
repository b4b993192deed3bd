//! The builtins that change the shell's own state.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::scope::{Jump, is_name};
use super::{Shell, Status, Stdin};
use crate::shell::options::ToolOptions;
use crate::shell::text::{UNKNOWN, is_known};
use crate::shell::tree::PathKind;
use crate::sys::path::tidy;

impl Shell<'_> {
    /// Follows `name` if it is such a builtin, and otherwise returns `None`.
    pub(super) fn builtin(&mut self, name: &str, arguments: &[String]) -> Option<Status> {
        if self.is_zsh()
            && let Some(status) = self.zsh_builtin(name, arguments)
        {
            return Some(status);
        }
        match name {
            ":" | "true" => {}
            "false" => return Some(Some(false)),
            "test" | "[" | "[[" => return Some(self.test(name, arguments)),
            "cd" => return Some(self.cd(arguments)),
            "pushd" => return Some(self.pushd(arguments)),
            "popd" => match Rc::make_mut(&mut self.scope.directories).pop() {
                Some(saved) => self.move_to(saved.filter(|_| arguments.is_empty())),
                None => return Some(Some(false)),
            },
            "eval" => return Some(self.nested(|shell| shell.script(&arguments.join(" ")))),
            "source" | "." => return Some(self.source(arguments)),
            "trap" => self.trap(arguments),
            "read" => return Some(self.read_line(arguments)),
            "mapfile" | "readarray" => {
                let options = ToolOptions::parse(arguments, "d n O s u C c");
                let text = if options.has("n O s u") { UNKNOWN.into() } else { self.take_input() };
                let name = options.operands.first().map_or("MAPFILE", String::as_str);
                self.set_values(name, text.lines().map(str::to_owned).collect(), false);
            }
            "export" | "local" | "declare" | "typeset" | "readonly" => {
                self.declare(name, arguments)
            }
            "unset" => {
                for name in ToolOptions::parse(arguments, "").operands {
                    self.set_values(&name, Vec::new(), false);
                }
            }
            "let" | "getopts" => {
                self.forget_counters(&format!("{}=", arguments.join(" ")));
                return Some(None);
            }
            "set" => self.set_options(arguments),
            "shopt" => self.shopt(arguments),
            "shift" => {
                let count = arguments.first().and_then(|count| count.parse().ok()).unwrap_or(1);
                let (zero, rest) = self.scope.arguments.split_first()?;
                let kept = rest.iter().enumerate().filter(|(at, it)| *at >= count || !is_known(it));
                self.scope.arguments =
                    [zero].into_iter().chain(kept.map(|it| it.1)).cloned().collect();
            }
            "break" => self.scope.jump = Some(Jump::Break),
            "continue" => self.scope.jump = Some(Jump::Continue),
            "return" if !self.scope.calls.is_empty() => self.scope.jump = Some(Jump::Return),
            "return" => return Some(None),
            "exit" => {
                self.scope.jump = Some(Jump::Exit);
                return Some(None);
            }
            _ => return None,
        }
        Some(Some(true))
    }

    fn cd(&mut self, arguments: &[String]) -> Status {
        let options = ToolOptions::leading(arguments, "");
        let name = match options.operands.first().map(String::as_str) {
            None => self.variable("HOME"),
            Some("-") => self.variable("OLDPWD"),
            Some("") => return Some(true),
            Some(name) => Some(name.to_owned()),
        };
        let name = name.unwrap_or_else(|| UNKNOWN.into());
        let from =
            if name.starts_with('/') { Some(Path::new("/")) } else { self.scope.cwd.as_deref() };
        // Bash takes `..` off the path as it is written, and only then tries it as the kernel
        // would.
        let logical = from.filter(|_| is_known(&name) && !options.has("P"));
        let logical = logical.map(|from| tidy(&from.join(&name)));
        let is_directory = |path: &PathBuf| {
            path.to_str().is_some_and(|path| self.kind(path) == Some(PathKind::Directory))
        };
        let target = logical.filter(is_directory).or_else(|| self.locate(&name, true));
        let arrives =
            target.as_ref().map(|it| self.tree.kind(it) == PathKind::Directory || is_directory(it));
        if arrives == Some(false) && self.is_tree_certain() {
            return Some(false);
        }
        self.move_to(target.map(PathBuf::into));
        arrives.filter(|arrives| *arrives)
    }

    fn move_to(&mut self, directory: Option<Rc<Path>>) {
        self.set("OLDPWD", &self.cwd_text());
        self.scope.restore("PWD", None);
        self.scope.cwd = directory;
    }

    fn pushd(&mut self, arguments: &[String]) -> Status {
        let before = self.scope.cwd.clone();
        let status = match arguments {
            [name] if !name.starts_with(['+', '-']) => self.cd(arguments),
            _ => self.cd(&[UNKNOWN.into()]),
        };
        if status != Some(false) {
            Rc::make_mut(&mut self.scope.directories).push(before);
        }
        status
    }

    fn source(&mut self, arguments: &[String]) -> Status {
        match self.script_in(arguments.first()?) {
            Some(text) => self.nested(|shell| shell.script(&text)),
            None => self.mark_opaque(),
        }
    }

    fn trap(&mut self, arguments: &[String]) {
        if let [action, _, ..] = &ToolOptions::leading(arguments, "").operands[..]
            && action != "-"
        {
            self.subshell(|shell| shell.nested(|shell| shell.script(action)));
            // The tree now shows the trap's changes, although they happen later.
            self.tree_uncertain = true;
        }
    }

    fn read_line(&mut self, arguments: &[String]) -> Status {
        let options = ToolOptions::parse(arguments, "a d i n N p t u");
        let plain = !options.has("a n N u A k q") && options.value("d").is_none_or(str::is_empty);
        let text = if plain { self.take_input() } else { UNKNOWN.into() };
        let (line, rest) = text.split_once('\n').unwrap_or((&text, ""));
        let separators = self.variable("IFS").unwrap_or_else(|| " \t\n".into());
        let is_separator = |c| c != '\0' && separators.contains(c);
        let mut names = options.operands.clone();
        names.extend(options.value("a").or(names.is_empty().then_some("REPLY")).map(str::to_owned));
        let mut left = line;
        for (at, name) in names.iter().enumerate() {
            left = left.trim_matches(|c: char| c.is_whitespace() && is_separator(c));
            let split = left.split_once(is_separator).filter(|_| at + 1 < names.len());
            let value;
            (value, left) = split.unwrap_or((left, ""));
            self.set(name, if is_known(line) { value } else { UNKNOWN });
        }
        if !is_known(line) {
            return None;
        }
        self.input = Stdin::Text(rest.to_owned());
        Some(text.contains('\n'))
    }

    /// Follows the operands of `export`, `local` and the like that did not parse as assignments.
    fn declare(&mut self, builtin: &str, arguments: &[String]) {
        for operand in ToolOptions::parse(arguments, "").operands {
            let (name, value) = operand.split_once('=').unzip();
            let name = name.unwrap_or(&operand);
            if !is_name(name) {
                continue;
            }
            let values = match value {
                Some(value) => vec![value.to_owned()],
                None if builtin == "local" => Vec::new(),
                None => self.values(name).map_or_else(|| vec![UNKNOWN.into()], |it| it.to_vec()),
            };
            if builtin != "export" {
                self.make_local(name);
            }
            self.set_values(name, values, builtin == "export");
        }
    }

    /// Arranges for `name` to get its present value back when the running function returns.
    pub(super) fn make_local(&mut self, name: &str) {
        if let Some((_, shadowed)) = self.scope.calls.last_mut()
            && shadowed.iter().all(|(other, _)| other != name)
        {
            shadowed.push((name.to_owned(), self.scope.variables.get(name).cloned()));
        }
    }

    fn set_options(&mut self, arguments: &[String]) {
        if arguments.first().is_some_and(|first| first.starts_with('+')) {
            self.scope.noglob &= !arguments.iter().any(|it| it == "+f" || it == "noglob");
            return;
        }
        let options = ToolOptions::leading(arguments, "o");
        // In zsh, `-f` only skips the startup files.
        self.scope.noglob |=
            options.has("f") && !self.is_zsh() || options.values("o").any(|it| it == "noglob");
        if options.before_dashes.is_some() || !options.operands.is_empty() {
            let zero = self.scope.arguments.iter().take(1).cloned();
            self.scope.arguments = zero.chain(options.operands).collect();
        }
    }

    fn shopt(&mut self, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, "");
        for name in options.operands.iter().filter(|_| options.has("s u")) {
            let setting = match name.as_str() {
                "dotglob" => &mut self.scope.dotglob,
                "globstar" => &mut self.scope.globstar,
                "nullglob" => &mut self.scope.nullglob,
                _ => continue,
            };
            *setting = options.has("s");
        }
    }
}
