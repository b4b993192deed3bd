//! Asking for a grant.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use jiff::{SignedDuration, Timestamp};

use super::glob;
use super::pattern::{self, Reach};
use crate::records::{Class, Glob, Grant, GrantKind, Rules};
use crate::sys::BytePath;

/// The most globs in one grant, each of which the kernel's table must hold.
const MAX_PATHS: usize = 256;
/// The most bytes that they may stand for.
const MAX_BYTES: usize = 256 << 10;

impl Rules {
    /// Checks a requested grant against the caps and `activate = "user"`, and builds it.
    pub(crate) fn grant(
        &self,
        kind: GrantKind,
        paths: &[Glob],
        lifetime: Duration,
        by_user: bool,
        now: Timestamp,
    ) -> anyhow::Result<Grant> {
        let (what, longest, user_only) = match kind {
            GrantKind::Sentinel => ("a sentinel", self.max_sentinel, self.user_activates),
            GrantKind::Unlock => ("an unlock", self.max_unlock, true),
            _ => bail!("only a sentinel or an unlock can be asked for"),
        };
        ensure!(
            by_user || !user_only,
            "only the user can open {what} here: ask them to run this in their own terminal"
        );
        ensure!(!paths.is_empty(), "{what} must name the paths that it opens");
        ensure!(paths.len() <= MAX_PATHS, "{what} can name {MAX_PATHS} paths at most: use a glob");
        ensure!(!lifetime.is_zero(), "{what} must last longer than no time");
        ensure!(
            lifetime <= longest,
            "{what} can last {:#} at most here: ask for less",
            SignedDuration::try_from(longest).unwrap_or(SignedDuration::MAX)
        );
        glob::check_expanded_size(paths, MAX_BYTES)
            .with_context(|| format!("{what} is too large"))?;
        for path in paths {
            let globs = glob::checked_alternatives(path.as_bytes())
                .with_context(|| format!("`{path}` is not a glob"))?;
            ensure!(path.is_absolute(), "`{path}` is not absolute");
            if kind == GrantKind::Sentinel {
                let scoped = globs.iter().try_for_each(|glob| self.check_scope(glob));
                scoped.with_context(|| format!("a sentinel cannot open `{path}`"))?;
            }
        }
        Ok(Grant { kind, paths: paths.to_vec(), until: now.checked_add(lifetime)? })
    }

    /// Fails if a sentinel for `glob` would open the whole project, or something outside it that is
    /// not protected.
    fn check_scope(&self, glob: &[u8]) -> anyhow::Result<()> {
        // Only a glob that matches every name matches this one.
        let anything = BytePath::from(self.root.join("\u{1}"));
        ensure!(
            !pattern::matches(glob, Reach::Covered, anything.as_bytes()),
            "that is the whole project; name the files or directories that will change"
        );
        let start = glob::split(glob).0;
        let protected = self.guards.iter().filter(|guard| guard.class == Class::Protected);
        let mut starts =
            protected.flat_map(|guard| &guard.globs).map(|g| glob::split(g.as_bytes()).0);
        ensure!(
            start.starts_with(&self.root) || starts.any(|guarded| start.starts_with(guarded)),
            "it is outside the project {}",
            self.root
        );
        Ok(())
    }
}
