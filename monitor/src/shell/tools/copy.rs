//! Programs that take sources and a destination: `cp`, `mv`, `ln`, `install` and `rsync`.

use std::path::{Path, PathBuf};

use monitor_common::Effect;

use crate::shell::interpret::Shell;
use crate::shell::options::ToolOptions;
use crate::shell::pattern;
use crate::shell::text::{UNKNOWN, is_known};
use crate::shell::tree::{PathContent, PathKind};

const VALUED: &str = "t S target-directory suffix";

/// How many entries of a new copy of a directory are listed. A larger one counts as one change.
const MAX_LISTED: usize = 256;

/// How a copy treats what is already at its destination.
#[derive(Clone, Copy, Default)]
struct CopyBehaviour<'a> {
    keeps_existing: bool,
    /// It replaces a link rather than writing through it.
    replaces_links: bool,
    /// It removes what the source lacks.
    mirrors: bool,
    /// Patterns of names that it leaves out.
    excluded: &'a [&'a str],
}

impl Shell<'_> {
    /// Each source with its destination path.
    fn destinations(&mut self, options: &ToolOptions, into_links: bool) -> Vec<(String, String)> {
        let (sources, target, into) =
            match (options.value("t target-directory"), &options.operands[..]) {
                (Some(directory), sources) => (sources, directory, true),
                (None, [sources @ .., last]) => {
                    let kind = self.locate(last, into_links).map(|path| self.tree.kind(&path));
                    let is_directory = kind == Some(PathKind::Directory) || sources.len() > 1;
                    let renames_directory =
                        || sources.iter().all(|it| self.kind(it) == Some(PathKind::Directory));
                    let into = is_directory || (last.ends_with('/') && !renames_directory());
                    (sources, last.as_str(), into && !options.has("T no-target-directory"))
                }
                (None, []) => return Vec::new(),
            };
        let is_unmatched =
            |it: &str| pattern::literal(it).is_none() && self.kind(it) == Some(PathKind::Missing);
        let pair = |source: &String| {
            let name = if options.has("parents") { source } else { base_name(source) };
            (source.clone(), if into { format!("{target}/{name}") } else { target.to_owned() })
        };
        sources.iter().filter(|source| !is_unmatched(source)).map(pair).collect()
    }

    pub(super) fn cp(&mut self, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, VALUED);
        let recursive = options.has("r R a recursive archive");
        let behaviour = CopyBehaviour {
            keeps_existing: options.has("n no-clobber") || options.value("update") == Some("none"),
            replaces_links: options.has("remove-destination"),
            ..CopyBehaviour::default()
        };
        let follow =
            options.has("L H dereference") || !(recursive || options.has("P d no-dereference"));
        for (source, destination) in self.destinations(&options, true) {
            let from = self.locate(&source, follow);
            if !recursive
                && from.as_ref().is_some_and(|it| self.tree.kind(it) == PathKind::Directory)
            {
                continue;
            }
            let Some(to) = self.locate_target(&destination, false) else { continue };
            if options.has("s symbolic-link") {
                self.symlink(&source, &to);
                continue;
            }
            if let Some(from) = from.as_ref().filter(|_| options.has("l link")) {
                self.record(from, Effect::Content, self.tree.kind(from) == PathKind::Directory);
            }
            self.copy(from.as_deref(), &to, behaviour);
        }
    }

    /// Copies onto `to`, merging directories.
    fn copy(&mut self, from: Option<&Path>, to: &Path, behaviour: CopyBehaviour) {
        let Some(from) = from.filter(|from| self.tree.kind(from) != PathKind::Missing) else {
            if self.tree.kind(to) == PathKind::Directory {
                self.mark_opaque();
            }
            return self.copy_file(None, to, behaviour);
        };
        let mut waiting = vec![(from.to_owned(), to.to_owned())];
        let mut listed = 0;
        while let Some((from, into)) = waiting.pop() {
            if from == to {
                continue;
            } else if self.tree.kind(&from) != PathKind::Directory {
                self.copy_file(Some(&from), &into, behaviour);
                continue;
            }
            let into = self.tree.resolve(&into, true).unwrap_or(into);
            let is_new = self.tree.kind(&into) == PathKind::Missing;
            let names = if is_new && listed > MAX_LISTED { None } else { self.tree.list(&from) };
            let Some(mut names) = names.filter(|names| self.spend_work(names.len())) else {
                self.mark_opaque();
                if is_new {
                    self.record(&into, Effect::Entry, true);
                    self.tree.duplicate(&from, &into);
                }
                continue;
            };
            self.make_directories(&into);
            let is_included = |name: &String| {
                is_known(name) && !behaviour.excluded.iter().any(|it| pattern::matches(it, name))
            };
            if behaviour.mirrors {
                let present = self.tree.list(&into).unwrap_or_default();
                for name in
                    present.iter().filter(|it| is_included(it) && names.binary_search(it).is_err())
                {
                    self.remove_at(&into.join(name), true);
                }
            }
            names.retain(is_included);
            listed += if is_new { names.len() } else { 0 };
            waiting.extend(names.iter().rev().map(|name| (from.join(name), into.join(name))));
        }
    }

    fn copy_file(&mut self, from: Option<&Path>, to: &Path, behaviour: CopyBehaviour) {
        if behaviour.keeps_existing && self.tree.kind(to) != PathKind::Missing {
            return;
        }
        let is_link = from.is_some_and(|from| self.tree.kind(from) == PathKind::Link);
        let Some(to) = self.tree.resolve(to, !behaviour.replaces_links && !is_link) else { return };
        if from != Some(&to)
            && self.tree.kind(&to) != PathKind::Special
            && self.write_at(&to)
            && let Some(from) = from
        {
            self.tree.duplicate(from, &to);
        }
    }

    pub(crate) fn mv(&mut self, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, VALUED);
        for (source, destination) in self.destinations(&options, true) {
            let from = self.locate_target(source.trim_end_matches('/'), false);
            let to = self.locate_target(&destination, false);
            let occupied = to.as_ref().is_some_and(|to| self.tree.kind(to) != PathKind::Missing);
            if from == to || (occupied && options.has("n no-clobber")) {
                continue;
            }
            if let Some(to) = &to {
                let is_tree =
                    from.as_ref().is_some_and(|it| self.tree.kind(it) == PathKind::Directory);
                self.record(to, Effect::Entry, is_tree);
                match from.as_ref().filter(|from| self.tree.kind(from) != PathKind::Missing) {
                    Some(from) => self.tree.duplicate(from, to),
                    None => self.tree.set(to, PathContent::File(UNKNOWN.into())),
                }
            }
            if let Some(from) = from {
                self.remove_at(&from, self.tree.kind(&from) == PathKind::Directory);
            }
        }
    }

    pub(super) fn ln(&mut self, arguments: &[String]) {
        let mut options = ToolOptions::parse(arguments, VALUED);
        if options.operands.len() == 1 && !options.has("t target-directory") {
            options.operands.push(".".into());
        }
        for (source, destination) in self.destinations(&options, !options.has("n no-dereference")) {
            let Some(to) = self.locate_target(&destination, false) else { continue };
            if !options.has("s symbolic") {
                if let Some(from) = self.locate_target(&source, options.has("L logical")) {
                    self.record(&from, Effect::Content, false);
                    self.tree.duplicate(&from, &to);
                }
                self.record(&to, Effect::Entry, false);
            } else if options.has("r relative") {
                let source = self.locate(&source, true).map(PathBuf::into_os_string);
                self.symlink(source.as_ref().and_then(|it| it.to_str()).unwrap_or(UNKNOWN), &to);
            } else {
                self.symlink(&source, &to);
            }
        }
    }

    fn symlink(&mut self, target: &str, path: &Path) {
        if self.tree.kind(path) == PathKind::Directory {
            return;
        }
        self.record(path, Effect::Entry, false);
        // An unknown target is modelled as a link to itself, since neither can be resolved.
        self.tree.set(
            path,
            PathContent::Link(if is_known(target) { target.into() } else { path.into() }),
        );
    }

    pub(super) fn install(&mut self, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, &format!("{VALUED} m o g mode owner group"));
        if options.has("d directory") {
            return self.mkdir(&[&["--".to_owned()], &options.operands[..]].concat());
        }
        for (source, destination) in self.destinations(&options, true) {
            let Some(to) = self.locate_target(&destination, false) else { continue };
            if let Some(parent) = to.parent().filter(|_| options.has("D")) {
                self.make_directories(parent);
            }
            let from = self.locate(&source, true).filter(|it| self.tree.kind(it) == PathKind::File);
            self.copy_file(
                from.as_deref(),
                &to,
                CopyBehaviour { replaces_links: true, ..CopyBehaviour::default() },
            );
        }
    }

    pub(super) fn rsync(&mut self, arguments: &[String]) {
        let valued =
            "e f B T M rsh filter exclude include exclude-from include-from files-from chmod";
        let options = ToolOptions::parse(arguments, valued);
        let [sources @ .., target] = &options.operands[..] else { return };
        let is_remote = |name: &str| name.split('/').next().is_some_and(|it| it.contains(':'));
        if options.has("n dry-run list-only") || is_remote(target) {
            return;
        }
        let excluded: Vec<_> = options.values("exclude").map(|it| it.trim_matches('/')).collect();
        let selects =
            options.has("f F R filter include exclude-from include-from files-from relative");
        if selects || excluded.iter().any(|pattern| pattern.contains('/')) {
            self.mark_opaque();
            return;
        }
        let behaviour = CopyBehaviour {
            keeps_existing: options.has("ignore-existing"),
            replaces_links: true,
            mirrors: options.has("del delete delete-before delete-during delete-after"),
            excluded: &excluded,
        };
        for source in sources {
            let from = self.locate(source, false).filter(|_| !is_remote(source));
            let is_tree =
                from.as_ref().is_some_and(|from| self.tree.kind(from) == PathKind::Directory);
            if is_tree && !options.has("r a recursive archive") {
                continue;
            }
            let into =
                is_tree || target.ends_with('/') || self.kind(target) == Some(PathKind::Directory);
            let destination = match into && !source.ends_with('/') {
                true => format!("{target}/{}", base_name(source)),
                false => target.clone(),
            };
            if let Some(to) = self.locate_target(&destination, false) {
                self.copy(from.as_deref(), &to, behaviour);
            }
            if let Some(from) = from.filter(|_| options.has("remove-source-files")) {
                self.remove_at(&from, true);
            }
        }
    }
}

/// The last component of `path`, even if that is `.`.
pub(crate) fn base_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}
