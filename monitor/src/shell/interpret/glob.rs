//! Pathname expansion.

use super::Shell;
use crate::shell::tree::Kind;
use crate::shell::{UNKNOWN, is_known, pattern};

impl Shell<'_> {
    /// The names that `glob` matches, or `None` if it is not a glob.
    pub(super) fn glob(&self, glob: &str) -> Option<Vec<String>> {
        if self.scope.noglob || !glob.contains(['*', '?', '[']) || !is_known(glob) {
            return None;
        }
        if glob.len() >= libc::PATH_MAX as usize || pattern::literal(glob).is_some() {
            return None;
        }
        Some(self.matching(glob).unwrap_or_else(|| vec![UNKNOWN.into()]))
    }

    fn matching(&self, glob: &str) -> Option<Vec<String>> {
        let mut names = vec![String::new()];
        let mut parts = glob.split('/').peekable();
        while let Some(part) = parts.next() {
            let slash = if parts.peek().is_some() { "/" } else { "" };
            if let Some(literal) = pattern::literal(part) {
                names.iter_mut().for_each(|name| name.extend([&literal, slash]));
                continue;
            }
            let descends = part == "**" && self.scope.globstar;
            let mut waiting = names.split_off(0);
            while let Some(directory) = waiting.pop() {
                let path = self.locate(&format!("{directory}."), true)?;
                if descends && !slash.is_empty() {
                    names.push(directory.clone());
                }
                for name in self.tree.list(&path)? {
                    let hidden = name.starts_with('.') && !part.starts_with('.');
                    if hidden && !self.scope.dotglob {
                        continue;
                    }
                    if descends && self.tree.kind(&path.join(&name)) == Kind::Directory {
                        waiting.push(format!("{directory}{name}/"));
                    }
                    let matches = pattern::matches(part, &name.replace(UNKNOWN, "?"));
                    if matches && (!descends || slash.is_empty()) {
                        names.push(format!("{directory}{name}{slash}"));
                    }
                }
            }
        }
        names.retain(|name| match self.locate(name, false).map(|path| self.tree.kind(&path)) {
            Some(kind) if name.ends_with('/') => kind == Kind::Directory,
            kind => kind != Some(Kind::Missing),
        });
        names.sort();
        Some(names)
    }
}
