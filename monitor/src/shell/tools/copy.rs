//! Programs that take sources and a destination: `cp`, `mv`, `ln`, `install` and `rsync`.

use std::path::{Path, PathBuf};

use crate::shell::interpret::Shell;
use crate::shell::options::Options;
use crate::shell::tree::{Kind, Node};
use crate::shell::{Effect, UNKNOWN, is_known, pattern};

const VALUED: &str = "t S target-directory suffix";

/// How many entries of a new copy of a directory are listed. A larger one counts as one change.
const MAX_LISTED: usize = 256;

/// How a copy treats what is already at its destination.
#[derive(Clone, Copy, Default)]
struct Manner<'a> {
    keeps_existing: bool,
    /// It replaces a link rather than writing through it.
    replaces_links: bool,
    /// It removes what the source lacks.
    mirrors: bool,
    /// Patterns of names that it leaves out.
    excluded: &'a [&'a str],
}

impl Shell<'_> {
    /// Each source with the name that it gets.
    fn destinations(&mut self, options: &Options, into_links: bool) -> Vec<(String, String)> {
        let (sources, target, into) =
            match (options.value("t target-directory"), &options.operands[..]) {
                (Some(directory), sources) => (sources, directory, true),
                (None, [sources @ .., last]) => {
                    let kind = self.locate(last, into_links).map(|path| self.tree.kind(&path));
                    let is_directory = kind == Some(Kind::Directory) || sources.len() > 1;
                    let renames_directory =
                        || sources.iter().all(|it| self.kind(it) == Some(Kind::Directory));
                    let into = is_directory || (last.ends_with('/') && !renames_directory());
                    (sources, last.as_str(), into && !options.has("T no-target-directory"))
                }
                (None, []) => return Vec::new(),
            };
        let is_unmatched =
            |it: &str| pattern::literal(it).is_none() && self.kind(it) == Some(Kind::Missing);
        let pair = |source: &String| {
            let name = if options.has("parents") { source } else { base_name(source) };
            (source.clone(), if into { format!("{target}/{name}") } else { target.to_owned() })
        };
        sources.iter().filter(|source| !is_unmatched(source)).map(pair).collect()
    }

    pub(super) fn cp(&mut self, arguments: &[String]) {
        let options = Options::parse(arguments, VALUED);
        let recursive = options.has("r R a recursive archive");
        let manner = Manner {
            keeps_existing: options.has("n no-clobber") || options.value("update") == Some("none"),
            replaces_links: options.has("remove-destination"),
            ..Manner::default()
        };
        let follow =
            options.has("L H dereference") || !(recursive || options.has("P d no-dereference"));
        for (source, name) in self.destinations(&options, true) {
            let from = self.locate(&source, follow);
            if !recursive && from.as_ref().is_some_and(|it| self.tree.kind(it) == Kind::Directory) {
                continue;
            }
            let Some(to) = self.aim(&name, false) else { continue };
            if options.has("s symbolic-link") {
                self.symlink(&source, &to);
                continue;
            }
            if let Some(from) = from.as_ref().filter(|_| options.has("l link")) {
                self.record(from, Effect::Content, self.tree.kind(from) == Kind::Directory);
            }
            self.copy(from.as_deref(), &to, manner);
        }
    }

    /// Copies onto `to`, merging directories.
    fn copy(&mut self, from: Option<&Path>, to: &Path, manner: Manner) {
        let Some(from) = from.filter(|from| self.tree.kind(from) != Kind::Missing) else {
            if self.tree.kind(to) == Kind::Directory {
                self.opaque();
            }
            return self.copy_file(None, to, manner);
        };
        let mut waiting = vec![(from.to_owned(), to.to_owned())];
        let mut listed = 0;
        while let Some((from, into)) = waiting.pop() {
            if from == to {
                continue;
            } else if self.tree.kind(&from) != Kind::Directory {
                self.copy_file(Some(&from), &into, manner);
                continue;
            }
            let into = self.tree.resolve(&into, true).unwrap_or(into);
            let is_new = self.tree.kind(&into) == Kind::Missing;
            let names = if is_new && listed > MAX_LISTED { None } else { self.tree.list(&from) };
            let Some(mut names) = names.filter(|names| self.spend(names.len())) else {
                self.opaque();
                if is_new {
                    self.record(&into, Effect::Entry, true);
                    self.tree.duplicate(&from, &into);
                }
                continue;
            };
            self.make_directories(&into);
            let is_included = |name: &String| {
                is_known(name) && !manner.excluded.iter().any(|it| pattern::matches(it, name))
            };
            if manner.mirrors {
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

    fn copy_file(&mut self, from: Option<&Path>, to: &Path, manner: Manner) {
        if manner.keeps_existing && self.tree.kind(to) != Kind::Missing {
            return;
        }
        let is_link = from.is_some_and(|from| self.tree.kind(from) == Kind::Link);
        let Some(to) = self.tree.resolve(to, !manner.replaces_links && !is_link) else { return };
        if from != Some(&to)
            && self.tree.kind(&to) != Kind::Special
            && self.write_at(&to)
            && let Some(from) = from
        {
            self.tree.duplicate(from, &to);
        }
    }

    pub(crate) fn mv(&mut self, arguments: &[String]) {
        let options = Options::parse(arguments, VALUED);
        for (source, name) in self.destinations(&options, true) {
            let from = self.aim(source.trim_end_matches('/'), false);
            let to = self.aim(&name, false);
            let occupied = to.as_ref().is_some_and(|to| self.tree.kind(to) != Kind::Missing);
            if from == to || (occupied && options.has("n no-clobber")) {
                continue;
            }
            if let Some(to) = &to {
                let is_tree = from.as_ref().is_some_and(|it| self.tree.kind(it) == Kind::Directory);
                self.record(to, Effect::Entry, is_tree);
                match from.as_ref().filter(|from| self.tree.kind(from) != Kind::Missing) {
                    Some(from) => self.tree.duplicate(from, to),
                    None => self.tree.set(to, Node::File(UNKNOWN.into())),
                }
            }
            if let Some(from) = from {
                self.remove_at(&from, self.tree.kind(&from) == Kind::Directory);
            }
        }
    }

    pub(super) fn ln(&mut self, arguments: &[String]) {
        let mut options = Options::parse(arguments, VALUED);
        if options.operands.len() == 1 && !options.has("t target-directory") {
            options.operands.push(".".into());
        }
        for (source, name) in self.destinations(&options, !options.has("n no-dereference")) {
            let Some(to) = self.aim(&name, false) else { continue };
            if !options.has("s symbolic") {
                if let Some(from) = self.aim(&source, options.has("L logical")) {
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
        if self.tree.kind(path) == Kind::Directory {
            return;
        }
        self.record(path, Effect::Entry, false);
        // A link to itself can never be resolved, just as one to an unknown place.
        self.tree.set(path, Node::Link(if is_known(target) { target.into() } else { path.into() }));
    }

    pub(super) fn install(&mut self, arguments: &[String]) {
        let options = Options::parse(arguments, &format!("{VALUED} m o g mode owner group"));
        if options.has("d directory") {
            return self.mkdir(&[&["--".to_owned()], &options.operands[..]].concat());
        }
        for (source, name) in self.destinations(&options, true) {
            let Some(to) = self.aim(&name, false) else { continue };
            if let Some(parent) = to.parent().filter(|_| options.has("D")) {
                self.make_directories(parent);
            }
            let from = self.locate(&source, true).filter(|it| self.tree.kind(it) == Kind::File);
            self.copy_file(
                from.as_deref(),
                &to,
                Manner { replaces_links: true, ..Manner::default() },
            );
        }
    }

    pub(super) fn rsync(&mut self, arguments: &[String]) {
        let valued =
            "e f B T M rsh filter exclude include exclude-from include-from files-from chmod";
        let options = Options::parse(arguments, valued);
        let [sources @ .., target] = &options.operands[..] else { return };
        let is_remote = |name: &str| name.split('/').next().is_some_and(|it| it.contains(':'));
        if options.has("n dry-run list-only") || is_remote(target) {
            return;
        }
        let excluded: Vec<_> = options.values("exclude").map(|it| it.trim_matches('/')).collect();
        let selects =
            options.has("f F R filter include exclude-from include-from files-from relative");
        if selects || excluded.iter().any(|pattern| pattern.contains('/')) {
            self.opaque();
            return;
        }
        let manner = Manner {
            keeps_existing: options.has("ignore-existing"),
            replaces_links: true,
            mirrors: options.has("del delete delete-before delete-during delete-after"),
            excluded: &excluded,
        };
        for source in sources {
            let from = self.locate(source, false).filter(|_| !is_remote(source));
            let is_tree = from.as_ref().is_some_and(|from| self.tree.kind(from) == Kind::Directory);
            if is_tree && !options.has("r a recursive archive") {
                continue;
            }
            let into =
                is_tree || target.ends_with('/') || self.kind(target) == Some(Kind::Directory);
            let name = match into && !source.ends_with('/') {
                true => format!("{target}/{}", base_name(source)),
                false => target.clone(),
            };
            if let Some(to) = self.aim(&name, false) {
                self.copy(from.as_deref(), &to, manner);
            }
            if let Some(from) = from.filter(|_| options.has("remove-source-files")) {
                self.remove_at(&from, true);
            }
        }
    }
}

/// The last name in `path`, even if that is `.`.
pub(crate) fn base_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}
