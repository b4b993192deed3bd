//! The builtins that only zsh has, and its function `zmv`.

use super::glob::has_extended_operator;
use crate::shell::escapes::unescape;
use crate::shell::interpret::{Shell, Status};
use crate::shell::options::ToolOptions;
use crate::shell::syntax::Substitution;
use crate::shell::text::{UNKNOWN, is_known};

impl Shell<'_> {
    /// Follows `name` if it is such a builtin, and otherwise returns `None`.
    pub(in crate::shell::interpret) fn zsh_builtin(
        &mut self,
        name: &str,
        arguments: &[String],
    ) -> Option<Status> {
        match name {
            "autoload" | "zmodload" | "rehash" => {}
            "whence" | "where" => {
                self.print(UNKNOWN);
                return Some(None);
            }
            "setopt" | "unsetopt" => {
                arguments.iter().for_each(|it| self.setopt(it, name == "setopt"))
            }
            "set" if arguments.len() == 2 && matches!(&*arguments[0], "-o" | "+o") => {
                self.setopt(&arguments[1], arguments[0] == "-o");
            }
            "print" => self.zsh_print(arguments),
            "zmv" => {
                return Some(self.zmv(arguments).map_or_else(|| self.mark_opaque(), |()| None));
            }
            _ => return None,
        }
        Some(Some(true))
    }

    fn setopt(&mut self, name: &str, on: bool) {
        let name = name.to_lowercase().replace('_', "");
        let (name, on) = name.strip_prefix("no").map_or((&*name, on), |name| (name, !on));
        match name {
            "glob" => self.scope.noglob = !on,
            "globdots" | "dotglob" => self.scope.dotglob = on,
            "nullglob" => self.scope.nullglob = on,
            "extendedglob" => self.scope.extendedglob = on,
            "shwordsplit" => self.scope.shwordsplit = on,
            "globsubst" | "ksharrays" | "kshglob" | "globstarshort" | "rcexpandparam" if on => {
                self.mark_opaque();
            }
            _ => {}
        }
    }

    fn zsh_print(&mut self, arguments: &[String]) {
        let options = ToolOptions::leading(arguments, "C f u v x X");
        if let Some(variable) = options.value("v") {
            return self.set(variable, UNKNOWN);
        }
        if options.has("a b c C D f i m o O p P s S u x X z") {
            return self.print(UNKNOWN);
        }
        let text = options.operands.join(if options.has("l N") { "\n" } else { " " });
        self.print(&if options.has("r R") { text } else { unescape(&text) });
        self.print(if options.has("n") { "" } else { "\n" });
    }

    /// `zmv PATTERN TARGET`. `None` if what it does cannot be told.
    fn zmv(&mut self, arguments: &[String]) -> Option<()> {
        let options = ToolOptions::leading(arguments, "o p P");
        if options.has("n") {
            return Some(());
        }
        let [pattern, target] = &options.operands[..] else { return None };
        let is_plain = |text: &str| is_known(text) && text.len() < libc::PATH_MAX as usize;
        if options.has("o p P Q")
            || has_extended_operator(pattern)
            || !is_plain(pattern)
            || !is_plain(target)
        {
            return None;
        }
        let (mut pattern, mut target) = (pattern.clone(), target.clone());
        if options.has("w W") {
            pattern = replace_wildcards(&pattern, |wildcard, _| format!("({wildcard})"));
        }
        if options.has("W") {
            target = replace_wildcards(&target, |_, number| format!("${{{number}}}"));
        }
        let program: &[&str] = match (options.has("C"), options.has("L")) {
            (true, _) => &["cp", "--"],
            (_, true) if options.has("s") => &["ln", "-s", "--"],
            (_, true) => &["ln", "--"],
            _ => &["mv", "--"],
        };
        // zmv expands the target as a here-document would.
        let word = format!("$({})", self.substitutions.len());
        self.substitutions.push(Substitution::Heredoc { body: target.into(), expands: true });
        let whole_path = pattern.replace("(**/)", "(*/|)").replace("**/", "*");
        for name in self.matching(&pattern.replace("(**/)", "**/"), self.scope.dotglob)? {
            self.spend_work(1).then_some(())?;
            let groups = self.matcher.groups(&whole_path, &name).ok()??;
            let outer = self.scope.clone();
            self.scope.arguments = ["zmv"].into_iter().chain(groups).map(str::to_owned).collect();
            self.set("f", &name);
            let target = self.text(&word);
            self.scope = outer;
            if target != name {
                let words = program.iter().map(ToString::to_string).chain([name, target]);
                self.run(&words.collect::<Vec<_>>());
            }
        }
        Some(())
    }
}

/// `text` with `new(wildcard, its number)` in place of each `**/`, `*` and `?`.
fn replace_wildcards(mut text: &str, new: impl Fn(&str, usize) -> String) -> String {
    let (mut done, mut count) = (String::new(), 0);
    while let Some(at) = text.find(['*', '?']) {
        let end = at + if text[at..].starts_with("**/") { 3 } else { 1 };
        count += 1;
        done.extend([&text[..at], &new(&text[at..end], count)]);
        text = &text[end..];
    }
    done + text
}
