//! Reads which files a patch changes: the format of `apply_patch`, and unified diffs.

use super::escapes::unescape;
use super::interpret::Shell;
use super::text::{UNKNOWN, is_known};
use super::tree::PathKind;

impl Shell<'_> {
    /// Follows a patch between `*** Begin Patch` and `*** End Patch`.
    pub(super) fn apply_patch_text(&mut self, patch: &str) {
        self.set_tool("apply_patch");
        let mut updated = None;
        for line in patch.lines() {
            // `apply_patch` trims its headers, but in an update an indented line is context.
            let line = if updated.is_some() { line.trim_end() } else { line.trim() };
            let header = line.strip_prefix("*** ").and_then(|header| header.split_once(": "));
            let Some((action, file)) = header else { continue };
            let (removed, written) = match action {
                "Add File" | "Update File" => (None, Some(file)),
                "Delete File" => (Some(file), None),
                "Move to" => (updated, Some(file)),
                _ => continue,
            };
            if action != "Move to" {
                updated = (action == "Update File").then_some(file);
            }
            written.and_then(|file| self.write(file));
            if let Some(path) = removed.and_then(|file| self.locate_target(file, false)) {
                self.remove_at(&path, false);
            }
        }
        if !is_known(patch) {
            self.mark_opaque();
        }
    }

    /// Follows a unified diff. Its paths lose `strip` leading directories, or all of them for
    /// `None`, and are then taken relative to `directory`.
    pub(super) fn apply_diff(&mut self, diff: &str, strip: Option<usize>, directory: &str) {
        let strip_path = |file: &str, prefixed: bool| {
            let count = strip.map(|count| count.saturating_sub(usize::from(!prefixed)));
            let file = match count {
                _ if file == "/dev/null" => None,
                Some(count) => file.splitn(count.saturating_add(1), '/').nth(count),
                None => file.rsplit('/').next(),
            };
            file.map(|file| [directory, file].concat())
        };
        for header in diff_headers(diff) {
            let files = header.files.iter().filter_map(|file| strip_path(file, header.prefixed));
            let mut files: Vec<_> = files.collect();
            // Of `--- a.orig` and `+++ a`, only one is patched.
            if let [old, new] = &files[..]
                && header.prefixed
            {
                let exists = |file| self.kind(file) != Some(PathKind::Missing);
                files.remove(usize::from(exists(old) && !exists(new)));
            }
            for file in files {
                self.locate_target(&file, false).map(|path| self.write_at(&path));
            }
        }
        if !is_known(diff) {
            self.mark_opaque();
        }
    }
}

/// The paths in one header of a diff.
struct DiffHeader {
    files: Vec<String>,
    /// They start with `a/` or `b/`, unlike those of a rename.
    prefixed: bool,
}

fn diff_headers(diff: &str) -> Vec<DiffHeader> {
    let mut headers = Vec::new();
    let mut lines = diff.lines().peekable();
    while let Some(line) = lines.next() {
        let moved = ["rename from ", "rename to ", "copy to "];
        if let Some(old) = line.strip_prefix("--- ")
            && let Some(new) = lines.peek().and_then(|next| next.strip_prefix("+++ "))
        {
            headers.push(DiffHeader { files: vec![unquote(old), unquote(new)], prefixed: true });
        } else if let Some(file) = moved.iter().find_map(|start| line.strip_prefix(start)) {
            headers.push(DiffHeader { files: vec![unquote(file)], prefixed: false });
        } else if let Some(both) = line.strip_prefix("diff --git ") {
            // A change of mode or of a binary file has no other header. Its two names are alike.
            if let Some((old, new)) = both.split_at_checked(both.len() / 2)
                && old.split_once('/').map(|it| it.1) == new.split_once('/').map(|it| it.1)
                && let Some(new) = new.strip_prefix(' ')
            {
                headers.push(DiffHeader { files: vec![unquote(new)], prefixed: true });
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

/// A path as git or diff prints it, without its quotes or time stamp.
pub(crate) fn unquote(text: &str) -> String {
    let file = text.split('\t').next().unwrap_or(UNKNOWN);
    match file.strip_prefix('"').and_then(|file| file.strip_suffix('"')) {
        Some(quoted) => unescape(quoted),
        None => file.to_owned(),
    }
}
