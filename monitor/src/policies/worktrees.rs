//! The worktrees that a client makes of the project, and runs its hooks from.

use std::collections::BTreeSet;
use std::path::Path;

use super::{UserDirs, glob};
use crate::clients::{self, Worktrees};
use crate::records::{
    Allowance, AncestorProtection, Area, AreaKind, Extent, Glob, Guard, Helper, Rules,
};
use crate::sys::path::resolve;

/// Guards each worktree's copy of what is guarded in the root. Only the client and its git make and
/// remove worktrees. Those that it keeps outside the root join the allowed set.
pub(super) fn add(rules: &mut Rules, user_dirs: &UserDirs) {
    let root = rules.root.clone();
    let (mut tops, mut outside) = (Vec::new(), Vec::new());
    for adapter in clients::all() {
        let Some(worktrees) = adapter.files.worktrees else { continue };
        match worktrees {
            Worktrees::InProject(dir) => tops.push(glob::join(&root.join(dir), "*")),
            Worktrees::ForUser(dir) => {
                let dirs = user_dirs.client_dir(&adapter.paths).zip(root.file_name());
                let Some((user_dir, name)) = dirs else { continue };
                let any = glob::join(&resolve(&user_dir).join(dir), "*");
                outside.push(beneath(&any, glob::escape(name.as_ref()).as_bytes()));
            }
        }
    }
    tops.extend_from_slice(&outside);
    let whole = |tops: &[Glob]| tops.iter().map(|top| beneath(top, b"**")).collect();
    rules.areas.push(Area { kind: AreaKind::Bookkeeping, globs: whole(&outside) });
    rules.allowances.push(Allowance {
        helpers: vec![Helper::Git],
        ..Allowance::of_client("its worktree", Extent::Whole, whole(&tops))
    });
    let fixed = rules.guards.iter().filter(|guard| guard.ancestors == AncestorProtection::Fixed);
    let copies: Vec<_> = fixed.filter_map(|guard| copy(guard, &root, &tops)).collect();
    rules.guards.extend(copies);
}

/// A guard for the same paths beneath each of `tops` as `guard` has beneath `root`.
fn copy(guard: &Guard, root: &Path, tops: &[Glob]) -> Option<Guard> {
    let start = glob::join(root, "*");
    let start = start.as_bytes().split_last().map_or(&[][..], |(_, start)| start);
    let relative = |globs: &[Glob]| -> Vec<Glob> {
        globs
            .iter()
            .filter_map(|glob| glob.as_bytes().strip_prefix(start))
            .map(Glob::from)
            .collect()
    };
    let copies = |globs: &[Glob]| -> Vec<Glob> {
        let pairs = globs.iter().flat_map(|glob| tops.iter().map(move |top| (top, glob)));
        pairs.map(|(top, glob)| beneath(top, glob.as_bytes())).collect()
    };
    let (globs, except) = (relative(&guard.globs), relative(&guard.except));
    if globs.is_empty() {
        return None;
    }
    let mut dirs = BTreeSet::new();
    for one in globs.iter().flat_map(glob::expand) {
        let (path, rest) = glob::split(one.as_bytes());
        let above = path.ancestors().skip(usize::from(rest.is_empty()));
        dirs.extend(above.filter(|dir| dir.file_name().is_some()).map(glob::escape));
    }
    Some(Guard {
        except: copies(&except),
        fixed: [tops.to_vec(), copies(&Vec::from_iter(dirs))].concat(),
        windows: guard.windows.clone(),
        ..Guard::new(guard.class, format!("{}, in a worktree", guard.source), copies(&globs))
    })
}

fn beneath(dir: &Glob, rest: &[u8]) -> Glob {
    [dir.as_bytes(), b"/", rest].concat()[..].into()
}
