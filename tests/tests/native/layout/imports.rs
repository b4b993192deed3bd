//! Finds which files of a crate use which others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The path of a module or an item, from the root of its crate.
type ItemPath = Vec<String>;

/// The paths that each file of a crate names, outside its tests.
#[derive(Default)]
pub struct Imports {
    /// By the module that the file is.
    used: BTreeMap<ItemPath, BTreeSet<ItemPath>>,
    /// What each `pub use` stands for.
    re_exports: BTreeMap<ItemPath, ItemPath>,
}

impl Imports {
    /// `files` are texts, by their paths from `src`.
    pub fn of(files: &BTreeMap<PathBuf, String>) -> Self {
        let sources = files.iter().filter(|(path, _)| path.extension() == Some("rs".as_ref()));
        let sources: Vec<_> = sources.map(|(path, text)| (module_of(path), text)).collect();
        let mut imports = Self::default();
        imports.used.extend(sources.iter().map(|(module, _)| (module.clone(), BTreeSet::new())));
        for (module, text) in &sources {
            imports.scan(module, module, text.parse().unwrap());
        }
        imports
    }

    /// The crate's top-level modules.
    pub fn top_modules(&self) -> BTreeSet<&str> {
        self.used.keys().filter_map(|module| Some(module.first()?.as_str())).collect()
    }

    /// Each file with each top-level module that it names or re-exports from.
    pub fn top_level_uses(&self) -> impl Iterator<Item = (&[String], &str)> {
        let used = self.used.iter().flat_map(|(file, all)| all.iter().map(|it| (&file[..], it)));
        let exported = self.re_exports.iter().map(|(name, it)| (&name[..name.len() - 1], it));
        let all = used.chain(exported).filter(|(file, path)| !file.is_empty() && !path.is_empty());
        all.map(|(file, path)| (file, path[0].as_str()))
    }

    /// Every set of files that use one another in a circle.
    pub fn cycles(&self) -> BTreeSet<Vec<String>> {
        let reach: BTreeMap<_, _> = self.used.keys().map(|it| (it, self.reach(it))).collect();
        let circles = reach.iter().map(|(file, reached)| {
            let circle = reached.iter().filter(|other| reach[*other].contains(file));
            circle.map(|module| module.join("::")).collect::<Vec<_>>()
        });
        circles.filter(|circle| circle.len() > 1).collect()
    }

    fn reach<'a>(&'a self, start: &'a ItemPath) -> BTreeSet<&'a ItemPath> {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(file) = pending.pop() {
            if reached.insert(file) {
                pending.extend(self.used[file].iter().map(|path| self.defining_file(path)));
            }
        }
        reached
    }

    fn defining_file(&self, path: &[String]) -> &ItemPath {
        let mut prefixes = (0..=path.len()).rev().map(|length| &path[..length]);
        let file = prefixes.find_map(|prefix| self.used.get_key_value(prefix)).unwrap().0;
        match path.get(..=file.len()).and_then(|item| self.re_exports.get(item)) {
            Some(original) => self.defining_file(original),
            None => file,
        }
    }

    /// `module` differs from `file` inside `mod NAME { … }`.
    fn scan(&mut self, file: &ItemPath, module: &ItemPath, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let text = |at: usize| match tokens.get(at) {
            Some(TokenTree::Group(_)) | None => String::new(),
            Some(token) => token.to_string(),
        };
        let before = |at: usize, steps| text(at.wrapping_sub(steps));
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            match token {
                TokenTree::Group(it)
                    if before(at, 1) == "#" && it.to_string() == "[cfg (test)]" =>
                {
                    at += tokens[at..].iter().position(ends_item).unwrap();
                }
                TokenTree::Group(body) if before(at, 2) == "mod" => {
                    self.scan(file, &[&module[..], &[before(at, 1)]].concat(), body.stream());
                }
                TokenTree::Group(group) => self.scan(file, module, group.stream()),
                TokenTree::Ident(_) if text(at + 1) == ":" && text(at + 2) == ":" => {
                    let is_public = before(at, 2) == "pub" || before(at, 3) == "pub";
                    let is_re_export = before(at, 1) == "use" && is_public;
                    let (paths, length) = paths(&tokens[at..]);
                    for path in paths {
                        let Some(path) = self.absolute(module, &path) else { continue };
                        if is_re_export {
                            let name = [&module[..], &path[path.len() - 1..]].concat();
                            self.re_exports.insert(name, path);
                        } else {
                            self.used.get_mut(file).unwrap().insert(path);
                        }
                    }
                    at += length - 1;
                }
                _ => {}
            }
            at += 1;
        }
    }

    /// `None` for a path into another crate, or one that starts at an imported name.
    fn absolute(&self, module: &[String], path: &[String]) -> Option<ItemPath> {
        let is_child = self.used.contains_key(&[module, &path[..1]].concat());
        if !is_child && !matches!(&*path[0], "crate" | "self" | "super") {
            return None;
        }
        let mut absolute = module.to_vec();
        for name in path {
            match name.as_str() {
                "crate" => absolute.clear(),
                "super" => drop(absolute.pop()),
                "self" => {}
                _ => absolute.push(name.clone()),
            }
        }
        Some(absolute)
    }
}

fn module_of(file: &Path) -> ItemPath {
    let stem = file.with_extension("");
    let names = stem.iter().map(|name| name.to_str().unwrap().to_owned());
    names.filter(|name| !matches!(&**name, "lib" | "main" | "mod")).collect()
}

fn ends_item(token: &TokenTree) -> bool {
    match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        other => other.to_string() == ";",
    }
}

/// The paths that `a::b` or `a::{b, c::d}` at the start of `tokens` stands for, and its length.
fn paths(tokens: &[TokenTree]) -> (Vec<ItemPath>, usize) {
    let (mut path, mut at) = (Vec::new(), 0);
    loop {
        match &tokens[at] {
            TokenTree::Ident(name) => path.push(name.to_string()),
            TokenTree::Group(list) if list.delimiter() == Delimiter::Brace => {
                let list: Vec<_> = list.stream().into_iter().collect();
                let items = list.split(|it| it.to_string() == ",").filter(|it| !it.is_empty());
                let tails = items.flat_map(|item| paths(item).0);
                return (tails.map(|tail| [&path[..], &tail].concat()).collect(), at + 1);
            }
            _ => return (vec![path], at + 1),
        }
        let is_colon = |at: usize| tokens.get(at).is_some_and(|it| it.to_string() == ":");
        if !is_colon(at + 1) || !is_colon(at + 2) {
            return (vec![path], at + 1);
        }
        at += 3;
    }
}
