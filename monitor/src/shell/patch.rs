//! Reads which files a patch changes: the format of `apply_patch`, and unified diffs.

use super::interpret::{Shell, unescape};
use super::tree::Kind;
use super::{UNKNOWN, is_known};

impl Shell<'_> {
    /// Follows a patch between `*** Begin Patch` and `*** End Patch`.
    pub(super) fn apply_patch_text(&mut self, patch: &str) {
        self.blame("apply_patch");
        let mut updated = None;
        for line in patch.lines() {
            // `apply_patch` trims its headers, but in an update an indented line is context.
            let line = if updated.is_some() { line.trim_end() } else { line.trim() };
            let header = line.strip_prefix("*** ").and_then(|header| header.split_once(": "));
            let Some((action, name)) = header else { continue };
            let (removed, written) = match action {
                "Add File" | "Update File" => (None, Some(name)),
                "Delete File" => (Some(name), None),
                "Move to" => (updated, Some(name)),
                _ => continue,
            };
            if action != "Move to" {
                updated = (action == "Update File").then_some(name);
            }
            written.and_then(|name| self.write(name));
            if let Some(path) = removed.and_then(|name| self.aim(name, false)) {
                self.remove_at(&path, false);
            }
        }
        if !is_known(patch) {
            self.opaque();
        }
    }

    /// Follows a unified diff whose names lose `strip` leading directories, or all of them, and are
    /// then taken beneath `directory`. Only `git apply` changes both names of a file's header.
    pub(super) fn apply_diff(&mut self, diff: &str, strip: Option<usize>, directory: &str) {
        let place = |name: &str, prefixed: bool| {
            let count = strip.map(|count| count.saturating_sub(usize::from(!prefixed)));
            let name = match count {
                _ if name == "/dev/null" => None,
                Some(count) => name.splitn(count.saturating_add(1), '/').nth(count),
                None => name.rsplit('/').next(),
            };
            name.map(|name| [directory, name].concat())
        };
        for file in diff_files(diff) {
            let names = file.names.iter().filter_map(|name| place(name, file.prefixed));
            let mut names: Vec<_> = names.collect();
            // Of `--- a.orig` and `+++ a`, only one is patched.
            if let [old, new] = &names[..]
                && file.prefixed
            {
                let exists = |name| self.kind(name) != Some(Kind::Missing);
                names.remove(usize::from(exists(old) && !exists(new)));
            }
            for name in names {
                self.aim(&name, false).map(|path| self.write_at(&path));
            }
        }
        if !is_known(diff) {
            self.opaque();
        }
    }
}

/// The names in one header of a diff.
struct Header {
    names: Vec<String>,
    /// They start with `a/` or `b/`, unlike those of a rename.
    prefixed: bool,
}

fn diff_files(diff: &str) -> Vec<Header> {
    let mut headers = Vec::new();
    let mut lines = diff.lines().peekable();
    while let Some(line) = lines.next() {
        let moved = ["rename from ", "rename to ", "copy to "];
        if let Some(old) = line.strip_prefix("--- ")
            && let Some(new) = lines.peek().and_then(|next| next.strip_prefix("+++ "))
        {
            headers.push(Header { names: vec![unquote(old), unquote(new)], prefixed: true });
        } else if let Some(name) = moved.iter().find_map(|start| line.strip_prefix(start)) {
            headers.push(Header { names: vec![unquote(name)], prefixed: false });
        } else if let Some(both) = line.strip_prefix("diff --git ") {
            // A change of mode or of a binary file has no other header. Its two names are alike.
            if let Some((old, new)) = both.split_at_checked(both.len() / 2)
                && old.split_once('/').map(|it| it.1) == new.split_once('/').map(|it| it.1)
                && let Some(new) = new.strip_prefix(' ')
            {
                headers.push(Header { names: vec![unquote(new)], prefixed: true });
            }
        } else if let Some(ranges) = line.strip_prefix("@@ ") {
            // A hunk may quote another diff, so its lines are counted off.
            let mut sizes = ranges.split(' ').map(|range| match range.split_once(',') {
                Some((_, size)) => size.parse().unwrap_or(0),
                None => 1_i64,
            });
            let (mut old, mut new) = (sizes.next().unwrap_or(0), sizes.next().unwrap_or(0));
            while (old > 0 || new > 0)
                && let Some(line) = lines.next_if(|line| !line.starts_with("diff "))
            {
                old = old.saturating_sub(i64::from(!line.starts_with(['+', '\\'])));
                new = new.saturating_sub(i64::from(!line.starts_with(['-', '\\'])));
            }
        }
    }
    headers
}

/// A name as git or diff prints it, without its quotes or time stamp.
pub(crate) fn unquote(text: &str) -> String {
    let name = text.split('\t').next().unwrap_or(UNKNOWN);
    match name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
        Some(quoted) => unescape(quoted),
        None => name.to_owned(),
    }
}
