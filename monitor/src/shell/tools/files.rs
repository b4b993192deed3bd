//! Programs that make, remove or mark the files that they are given.

use monitor_common::Effect;

use crate::shell::interpret::Shell;
use crate::shell::limits::MAX_COMMAND;
use crate::shell::options::ToolOptions;
use crate::shell::pattern;
use crate::shell::text::UNKNOWN;
use crate::shell::tree::{PathContent, PathKind};

impl Shell<'_> {
    pub(super) fn rm(&mut self, tool: &str, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, "");
        let recursive = options.has("r R recursive") || tool.starts_with("trash");
        for operand in &options.operands {
            if matches!(operand.trim_end_matches('/').rsplit('/').next(), Some("." | "..")) {
                continue;
            }
            let Some(path) = self.locate_target(operand, false) else { continue };
            let unmatched = pattern::literal(operand).is_none();
            match self.tree.kind(&path) {
                PathKind::Missing
                    if unmatched || (options.has("f force") && self.is_tree_certain()) => {}
                PathKind::Directory if !recursive && options.has("d dir") => {
                    self.remove_if_empty(operand)
                }
                PathKind::Directory if !recursive => {}
                _ => self.remove_at(&path, recursive),
            }
        }
    }

    pub(super) fn rmdir(&mut self, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, "");
        for operand in &options.operands {
            let levels = if options.has("p parents") { usize::MAX } else { 1 };
            for operand in std::path::Path::new(operand).ancestors().take(levels) {
                self.remove_if_empty(&operand.to_string_lossy());
            }
        }
    }

    pub(super) fn remove_if_empty(&mut self, operand: &str) {
        if let Some(path) = self.locate_target(operand, false)
            && self.tree.kind(&path) == PathKind::Directory
            && self.tree.list(&path).is_some_and(|names| names.is_empty())
        {
            self.record(&path, Effect::EmptyDirectory, false);
            self.tree.set(&path, PathContent::Gone);
        }
    }

    pub(super) fn mkdir(&mut self, arguments: &[String]) {
        for operand in ToolOptions::parse(arguments, "m mode").operands {
            if let Some(path) = self.locate_target(&operand, true) {
                self.make_directories(&path);
            }
        }
    }

    pub(super) fn touch(&mut self, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, "d r t date reference time");
        let follow = !options.has("h no-dereference");
        for operand in &options.operands {
            let Some(path) = self.locate_target(operand, follow) else { continue };
            if self.tree.kind(&path) != PathKind::Missing {
                self.record(&path, Effect::Metadata, false);
            } else if follow && !options.has("c no-create") {
                self.record(&path, Effect::Content, false);
                self.tree.set(&path, PathContent::File(String::new()));
            }
        }
    }

    /// Also `chown`, `chgrp` and `chattr`.
    pub(super) fn chmod(&mut self, tool: &str, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, "reference from");
        // A mode such as `-x` looks like an option.
        let mode_is_option = match tool {
            "chmod" => options.has("r w x X s t u g o a"),
            "chattr" => options.has("a i A c d e s u"),
            _ => false,
        };
        let recursive = options.has("R recursive");
        for operand in options.after(usize::from(!mode_is_option && !options.has("reference"))) {
            self.change_metadata(operand, !options.has("h no-dereference"), recursive);
        }
    }

    pub(super) fn change_metadata(&mut self, operand: &str, follow: bool, recursive: bool) {
        let Some(path) = self.locate_target(operand, follow) else { return };
        let kind = self.tree.kind(&path);
        if kind != PathKind::Missing || pattern::literal(operand).is_some() {
            self.record(&path, Effect::Metadata, recursive && kind == PathKind::Directory);
        }
    }

    pub(super) fn tee(&mut self, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, "");
        let text = self.take_input();
        for operand in &options.operands {
            let kept =
                if options.has("a append") { self.text_to_extend(operand) } else { String::new() };
            if let Some(path) = self.write(operand)
                && kept.len() + text.len() <= MAX_COMMAND
                && self.spend_work(text.len() / 64)
            {
                self.tree.set(&path, PathContent::File(kept + &text));
            }
        }
        self.print(&text);
    }

    pub(super) fn dd(&mut self, arguments: &[String]) {
        match arguments.iter().rev().find_map(|argument| argument.strip_prefix("of=")) {
            // Bash expands a tilde in an argument that looks like an assignment.
            Some(operand) => match (operand.strip_prefix("~/"), self.variable("HOME")) {
                (Some(rest), Some(home)) => drop(self.write(&format!("{home}/{rest}"))),
                _ => drop(self.write(operand)),
            },
            None => self.print(UNKNOWN),
        }
    }
}
