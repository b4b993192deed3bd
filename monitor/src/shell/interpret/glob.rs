//! Pathname expansion.

use super::Shell;
use crate::shell::pattern;
use crate::shell::text::{UNKNOWN, is_known};
use crate::shell::tree::PathKind;

impl Shell<'_> {
    /// The paths that `glob` matches, or `None` if it is not a glob.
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
        let mut paths = vec![String::new()];
        let mut parts = glob.split('/').peekable();
        while let Some(part) = parts.next() {
            let slash = if parts.peek().is_some() { "/" } else { "" };
            if let Some(literal) = pattern::literal(part) {
                paths.iter_mut().for_each(|name| name.extend([&literal, slash]));
                continue;
            }
            let descends = part == "**" && self.scope.globstar;
            let mut waiting = paths.split_off(0);
            while let Some(directory) = waiting.pop() {
                let path = self.locate(&format!("{directory}."), true)?;
                if descends && !slash.is_empty() {
                    paths.push(directory.clone());
                }
                for name in self.tree.list(&path)? {
                    let hidden = name.starts_with('.') && !part.starts_with('.');
                    if hidden && !self.scope.dotglob {
                        continue;
                    }
                    if descends && self.tree.kind(&path.join(&name)) == PathKind::Directory {
                        waiting.push(format!("{directory}{name}/"));
                    }
                    let matches = pattern::matches(part, &name.replace(UNKNOWN, "?"));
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
