//! Programs that make, remove or mark the files that they are given.

use crate::shell::interpret::Shell;
use crate::shell::options::Options;
use crate::shell::tree::{Kind, Node};
use crate::shell::{Effect, MAX_COMMAND, UNKNOWN, pattern};

impl Shell<'_> {
    pub(super) fn rm(&mut self, tool: &str, arguments: &[String]) {
        let options = Options::parse(arguments, "");
        let recursive = options.has("r R recursive") || tool.starts_with("trash");
        for name in &options.operands {
            if matches!(name.trim_end_matches('/').rsplit('/').next(), Some("." | "..")) {
                continue;
            }
            let Some(path) = self.aim(name, false) else { continue };
            let unmatched = pattern::literal(name).is_none();
            match self.tree.kind(&path) {
                Kind::Missing if unmatched || (options.has("f force") && self.is_sure()) => {}
                Kind::Directory if !recursive && options.has("d dir") => self.remove_if_empty(name),
                Kind::Directory if !recursive => {}
                _ => self.remove_at(&path, recursive),
            }
        }
    }

    pub(super) fn rmdir(&mut self, arguments: &[String]) {
        let options = Options::parse(arguments, "");
        for name in &options.operands {
            let levels = if options.has("p parents") { usize::MAX } else { 1 };
            for name in std::path::Path::new(name).ancestors().take(levels) {
                self.remove_if_empty(&name.to_string_lossy());
            }
        }
    }

    pub(super) fn remove_if_empty(&mut self, name: &str) {
        if let Some(path) = self.aim(name, false)
            && self.tree.kind(&path) == Kind::Directory
            && self.tree.list(&path).is_some_and(|names| names.is_empty())
        {
            self.record(&path, Effect::EmptyDirectory, false);
            self.tree.set(&path, Node::Gone);
        }
    }

    pub(super) fn mkdir(&mut self, arguments: &[String]) {
        for name in Options::parse(arguments, "m mode").operands {
            if let Some(path) = self.aim(&name, true) {
                self.make_directories(&path);
            }
        }
    }

    pub(super) fn touch(&mut self, arguments: &[String]) {
        let options = Options::parse(arguments, "d r t date reference time");
        let follow = !options.has("h no-dereference");
        for name in &options.operands {
            let Some(path) = self.aim(name, follow) else { continue };
            if self.tree.kind(&path) != Kind::Missing {
                self.record(&path, Effect::Metadata, false);
            } else if follow && !options.has("c no-create") {
                self.record(&path, Effect::Content, false);
                self.tree.set(&path, Node::File(String::new()));
            }
        }
    }

    /// Also `chown`, `chgrp` and `chattr`.
    pub(super) fn chmod(&mut self, tool: &str, arguments: &[String]) {
        let options = Options::parse(arguments, "reference from");
        // A mode such as `-x` looks like an option.
        let mode_is_option = match tool {
            "chmod" => options.has("r w x X s t u g o a"),
            "chattr" => options.has("a i A c d e s u"),
            _ => false,
        };
        let recursive = options.has("R recursive");
        for name in options.after(usize::from(!mode_is_option && !options.has("reference"))) {
            self.change_metadata(name, !options.has("h no-dereference"), recursive);
        }
    }

    pub(super) fn change_metadata(&mut self, name: &str, follow: bool, recursive: bool) {
        let Some(path) = self.aim(name, follow) else { return };
        let kind = self.tree.kind(&path);
        if kind != Kind::Missing || pattern::literal(name).is_some() {
            self.record(&path, Effect::Metadata, recursive && kind == Kind::Directory);
        }
    }

    pub(super) fn tee(&mut self, arguments: &[String]) {
        let options = Options::parse(arguments, "");
        let text = self.take_input();
        for name in &options.operands {
            let kept =
                if options.has("a append") { self.text_to_extend(name) } else { String::new() };
            if let Some(path) = self.write(name)
                && kept.len() + text.len() <= MAX_COMMAND
                && self.spend(text.len() / 64)
            {
                self.tree.set(&path, Node::File(kept + &text));
            }
        }
        self.print(&text);
    }

    pub(super) fn dd(&mut self, arguments: &[String]) {
        match arguments.iter().rev().find_map(|argument| argument.strip_prefix("of=")) {
            // Bash expands a tilde in an argument that looks like an assignment.
            Some(name) => match (name.strip_prefix("~/"), self.variable("HOME")) {
                (Some(rest), Some(home)) => drop(self.write(&format!("{home}/{rest}"))),
                _ => drop(self.write(name)),
            },
            None => self.print(UNKNOWN),
        }
    }
}
