//! Pathname expansion.

use super::Shell;
use crate::shell::text::{UNKNOWN, is_known};
use crate::shell::tree::PathKind;
use crate::shell::{pattern, zsh_pattern};

impl Shell<'_> {
    /// The words that `glob` becomes, or `None` if it stays as it is.
    pub(super) fn glob(&self, glob: &str) -> Option<Vec<String>> {
        if self.scope.noglob || !is_known(glob) || glob.len() >= libc::PATH_MAX as usize {
            return None;
        }
        if self.is_zsh() {
            return self.zsh_glob(glob);
        }
        if !glob.contains(['*', '?', '[']) || pattern::literal(glob).is_some() {
            return None;
        }
        let names = self.matching(glob, self.scope.dotglob).unwrap_or_else(|| vec![UNKNOWN.into()]);
        (!names.is_empty() || self.scope.nullglob).then_some(names)
    }

    /// The paths that `glob` matches, if they can be known. With `dots`, a wildcard matches a
    /// leading dot.
    pub(super) fn matching(&self, glob: &str, dots: bool) -> Option<Vec<String>> {
        let mut paths = vec![String::new()];
        let mut parts = glob.split('/').peekable();
        while let Some(part) = parts.next() {
            let slash = if parts.peek().is_some() { "/" } else { "" };
            let is_special = self.is_zsh() && zsh_pattern::is_special(part);
            if let Some(literal) = pattern::literal(part).filter(|_| !is_special) {
                paths.iter_mut().for_each(|name| name.extend([&literal, slash]));
                continue;
            }
            let descends = if self.is_zsh() {
                matches!(part, "**" | "***") && !slash.is_empty()
            } else {
                part == "**" && self.scope.globstar
            };
            let names_dot = part.starts_with('.') || is_special && zsh_pattern::offers_dot(part);
            let mut waiting = paths.split_off(0);
            while let Some(directory) = waiting.pop() {
                let path = self.locate(&format!("{directory}."), true)?;
                if descends && !slash.is_empty() {
                    paths.push(directory.clone());
                }
                for name in self.tree.list(&path)? {
                    if name.starts_with('.') && !names_dot && !dots {
                        continue;
                    }
                    let is_directory = || match part {
                        "***" => {
                            self.kind(&format!("{directory}{name}")) == Some(PathKind::Directory)
                        }
                        _ => self.tree.kind(&path.join(&name)) == PathKind::Directory,
                    };
                    if descends && is_directory() {
                        waiting.push(format!("{directory}{name}/"));
                    }
                    let text = name.replace(UNKNOWN, "?");
                    let matches = if is_special {
                        self.matcher.groups(part, &text).ok()?.is_some()
                    } else {
                        pattern::matches(part, &text)
                    };
                    if matches && (!descends || slash.is_empty()) {
                        paths.push(format!("{directory}{name}{slash}"));
                    }
                }
            }
        }
        paths.retain(|name| match self.locate(name, false).map(|path| self.tree.kind(&path)) {
            Some(kind) if name.ends_with('/') => kind == PathKind::Directory,
            kind => kind != Some(PathKind::Missing),
        });
        paths.sort();
        Some(paths)
    }
}
