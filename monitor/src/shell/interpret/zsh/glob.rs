//! zsh's pathname expansion: glob qualifiers, and `=command`.

use crate::shell::interpret::Shell;
use crate::shell::pattern::{self, unquoted};
use crate::shell::text::UNKNOWN;
use crate::shell::tree::PathKind;
use crate::shell::zsh_pattern;

impl Shell<'_> {
    /// The words that `glob` becomes, or `None` if it stays as it is.
    ///
    /// zsh does not run a command whose glob has no match. Here the glob stays, as in bash, since
    /// an earlier command may make a file that is not foreseen.
    pub(in crate::shell::interpret) fn zsh_glob(&self, glob: &str) -> Option<Vec<String>> {
        let is_extended = self.scope.extendedglob && has_extended_operator(glob);
        if !is_extended && !zsh_pattern::is_special(glob) && pattern::literal(glob).is_some() {
            return None;
        }
        let (pattern, qualifiers) = zsh_pattern::split_qualifiers(glob);
        let names = if is_extended { None } else { self.qualified(pattern, qualifiers) };
        let names = names.unwrap_or_else(|| vec![fixed_directory(pattern) + UNKNOWN]);
        (!names.is_empty() || self.scope.nullglob || !qualifiers.is_empty()).then_some(names)
    }

    /// The matches of `pattern` that pass `qualifiers`. `None` for a qualifier that is not known.
    fn qualified(&self, pattern: &str, qualifiers: &str) -> Option<Vec<String>> {
        let (tests, modifiers) =
            qualifiers.split_at(qualifiers.find(':').unwrap_or(qualifiers.len()));
        let (mut kinds, mut wanted, mut follow) = (Vec::new(), true, false);
        let mut dots = self.scope.dotglob;
        for letter in tests.chars() {
            match letter {
                '.' => kinds.push((PathKind::File, wanted, follow)),
                '/' => kinds.push((PathKind::Directory, wanted, follow)),
                '@' => kinds.push((PathKind::Link, wanted, follow)),
                '^' => wanted = !wanted,
                '-' => follow = !follow,
                'D' => dots = wanted,
                'N' | 'n' => {}
                _ => return None,
            }
        }
        let mut names = self.matching(pattern, dots)?;
        names.retain(|name| {
            kinds.iter().all(|&(kind, wanted, follow)| {
                self.locate(name, follow).is_none_or(|it| (self.tree.kind(&it) == kind) == wanted)
            })
        });
        names.iter().map(|name| self.modified(name, modifiers)).collect()
    }

    /// The path that `word` stands for, if it has the form `=command`.
    pub(in crate::shell::interpret) fn zsh_command_path(&self, word: &str) -> Option<String> {
        let is_plain = |name: &&str| {
            !name.is_empty()
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
        };
        let name = word.strip_prefix('=').filter(|name| self.is_zsh() && is_plain(name))?;
        let directories = self.variable("PATH").unwrap_or_default();
        let mut paths = directories.split(':').map(|directory| format!("{directory}/{name}"));
        let found = paths.find(|path| self.kind(path) == Some(PathKind::File));
        Some(found.unwrap_or_else(|| format!("{UNKNOWN}/bin/{name}")))
    }
}

/// Whether `glob` has a character that is an operator under `extendedglob`.
pub(super) fn has_extended_operator(glob: &str) -> bool {
    unquoted(glob).any(|(_, c)| matches!(c, '^' | '#' | '~'))
}

/// The directories at the start of `glob` that have no wildcard, with the last slash.
fn fixed_directory(glob: &str) -> String {
    let wildcard = unquoted(glob).find(|(_, c)| "*?[(<^#~".contains(*c));
    let fixed = &glob[..wildcard.map_or(glob.len(), |(at, _)| at)];
    pattern::literal(&fixed[..fixed.rfind('/').map_or(0, |slash| slash + 1)]).unwrap_or_default()
}
