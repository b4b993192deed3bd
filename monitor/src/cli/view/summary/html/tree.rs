//! The changed files as a tree.

use std::ffi::OsStr;
use std::fmt::{self, Formatter};
use std::path::{Path, PathBuf};

use super::markup::{Badges, Escaped, open_if};
use crate::cli::view::summary::{NetChange, SessionSummary, count_by_effect};
use crate::cli::view::{noise, words};
use crate::sys::BytePath;

/// A directory with more entries is cut into parts of this size, so that opening one is quick.
const MAX_PART_ENTRIES: usize = 200;
/// A directory with more files beneath it starts closed.
const MAX_OPEN_FILES: usize = 12;
/// Beyond this many lines a browser is slow, so further directories show only their counts.
const MAX_LINES: usize = 150_000;
/// Browsers flatten deeper nesting, so from here on files are listed with their paths.
const MAX_DEPTH: usize = 64;

/// A change, with the part of its path that the tree has not printed yet.
struct TreeItem<'a> {
    rest: &'a Path,
    change: &'a NetChange,
}

/// `files` must be sorted by path, component by component.
pub(crate) fn write(
    f: &mut Formatter<'_>,
    summary: &SessionSummary,
    files: &[&NetChange],
) -> fmt::Result {
    if files.is_empty() {
        return f.write_str("<p class=quiet>None.</p>");
    }
    let root = &summary.session.root;
    let (mut inside, mut outside) = (Vec::new(), Vec::new());
    for &change in files {
        match words::beneath(&change.path, root) {
            Some(rest) => inside.push(TreeItem { rest, change }),
            None => {
                let rest = change.path.strip_prefix("/").unwrap_or(&change.path);
                outside.push(TreeItem { rest, change });
            }
        }
    }
    let mut tree = TreeWriter { f, summary, lines: 0 };
    for (title, items) in
        [(words::home_relative(root), &mut inside), ("outside the root".into(), &mut outside)]
    {
        if !items.is_empty() {
            let open = tree.lines == 0;
            tree.directory(&title, items, open, 0)?;
        }
    }
    Ok(())
}

struct TreeWriter<'a, 'f> {
    f: &'a mut Formatter<'f>,
    summary: &'a SessionSummary,
    lines: usize,
}

fn first_component<'a>(item: &TreeItem<'a>) -> Option<&'a OsStr> {
    item.rest.iter().next()
}

/// That a directory was made or removed needs no line above its contents.
fn is_implied(item: &TreeItem) -> bool {
    item.change.directory && item.rest == "" && item.change.from.is_none()
}

impl TreeWriter<'_, '_> {
    fn directory(
        &mut self,
        title: &str,
        items: &mut [TreeItem],
        open: bool,
        depth: usize,
    ) -> fmt::Result {
        let badges = Badges(count_by_effect(items.iter().map(|item| item.change)));
        write!(
            self.f,
            "<details{}><summary><code>{}</code>{badges}</summary><ul>",
            open_if(open),
            Escaped(title)
        )?;
        self.lines += 1;
        let entries = items.chunk_by(|a, b| first_component(a) == first_component(b)).count();
        if self.lines > MAX_LINES && depth > 0 {
            self.f.write_str("<li class=quiet>too many to list; see agentwatch report --all")?;
        } else if entries > MAX_PART_ENTRIES {
            self.parts(items, entries, depth)?;
        } else {
            items
                .chunk_by_mut(|a, b| first_component(a) == first_component(b))
                .try_for_each(|entry| self.entry(entry, depth))?;
        }
        self.f.write_str("</ul></details>\n")
    }

    fn parts(&mut self, mut items: &mut [TreeItem], entries: usize, depth: usize) -> fmt::Result {
        let size = MAX_PART_ENTRIES.max(entries.div_ceil(MAX_PART_ENTRIES));
        while !items.is_empty() {
            let length = items
                .chunk_by(|a, b| first_component(a) == first_component(b))
                .take(size)
                .map(<[_]>::len)
                .sum();
            let part;
            (part, items) = items.split_at_mut(length);
            let [from, to] = [0, length - 1]
                .map(|end| BytePath::from(first_component(&part[end]).unwrap_or_default()));
            self.f.write_str("<li>")?;
            self.directory(&format!("{from} … {to}"), part, false, depth + 1)?;
        }
        Ok(())
    }

    /// One name in a directory, with all that is beneath it.
    fn entry(&mut self, items: &mut [TreeItem], depth: usize) -> fmt::Result {
        let is_leaf = |item: &TreeItem| item.rest.iter().nth(1).is_none();
        if items.len() == 1 || items.iter().all(is_leaf) || depth >= MAX_DEPTH {
            return items.iter().try_for_each(|item| self.file(item));
        }
        // Directories that hold only one directory share its line.
        let mut title = PathBuf::new();
        loop {
            let mut names = items.iter().filter(|item| first_component(item).is_some());
            let name = names.clone().find_map(first_component).unwrap_or_default();
            let own_line =
                items.iter().any(|item| first_component(item).is_none() && !is_implied(item));
            if own_line
                || names.clone().all(is_leaf)
                || names.any(|item| first_component(item) != Some(name))
            {
                break;
            }
            title.push(name);
            for item in items.iter_mut() {
                item.rest = item.rest.strip_prefix(name).unwrap_or(item.rest);
            }
        }
        let noisy = noise::directory(&items[0].change.path, &self.summary.session.root).is_some();
        self.f.write_str("<li>")?;
        self.directory(
            &format!("{}/", BytePath::from(title)),
            items,
            items.len() <= MAX_OPEN_FILES && !noisy,
            depth + 1,
        )
    }

    fn file(&mut self, item: &TreeItem) -> fmt::Result {
        let TreeItem { rest, change } = item;
        if is_implied(item) {
            return Ok(());
        }
        self.lines += 1;
        let name = if *rest == "" { ".".into() } else { BytePath::from(*rest) };
        let slash = if change.directory { "/" } else { "" };
        let (effect, author) = (change.effect.name(), change.author);
        write!(self.f, "<li class={effect}><a href=#call{author}>{}{slash}</a>", Escaped(name))?;
        change.from.iter().try_for_each(|from| {
            let from = Escaped(words::path(from, &self.summary.session.root));
            write!(self.f, " <span class=quiet>was {from}</span>")
        })
    }
}
