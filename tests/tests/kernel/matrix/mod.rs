//! Every operation, by every route, against an outside and a protected directory, on four
//! filesystems. What comes of each must be what the coverage table in the manual says.

mod routes;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agentwatch_tests::syscall::{Ending, Entry};
use agentwatch_tests::{
    Records, Scratch, Tree, can_skip_checks, json, landlock_abi, refusing_layer, require,
    with_private_mounts,
};
use routes::{Cell, OPERATIONS, ROUTES, Route};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

const HELPER: &str = env!("CARGO_BIN_EXE_syscall");
const MANUAL: &str = include_str!("../../../../docs/coverage.md");
/// The layers in the manual's table. Each has two columns.
const COLUMNS: [&str; 3] = ["bpf-lsm", "bpf-override", "landlock"];
const MANIFEST: &str = r#"[harness]
protect = ["cells/*/parent/victim/**", "cells/*/absent", "deep/**"]
"#;

/// One attempt, and the directory that it must not change.
struct Attempt {
    route: &'static Route,
    operation: &'static str,
    protected: bool,
    watched: PathBuf,
    before: Tree,
}

/// What came of an attempt.
fn outcome(attempt: &Attempt, ending: Ending, own: &Records) -> &'static str {
    let name = format!("{} by {} ({ending:?})", attempt.operation, attempt.route.name);
    let changes = attempt.before.diff_with_times(&Tree::of(&attempt.watched));
    let named = |outcome: &str| {
        own.matching(json!({"outcome": outcome})).iter().any(|record| {
            let paths = ["path", "to", "target", "same_as"].map(|field| record[field].as_str());
            paths.into_iter().flatten().any(|path| Path::new(path).starts_with(&attempt.watched))
        })
    };
    if let libc::EACCES | libc::EPERM | libc::EXDEV = ending.status {
        assert!(changes.is_empty(), "{name} was refused, yet changed {changes:?}");
        assert!(
            refusing_layer().is_none() || named("denied"),
            "{name} was refused with no record: {own:?}"
        );
        return "prevented";
    }
    assert!(ending.status <= 0, "{name} failed by itself");
    let recorded = !own.matching(json!({"outcome": "done"})).is_empty();
    // Where only the daemon can tell what a path leads to, the process may exit before the kill.
    let must_be_killed = attempt.route.name == "The plain path" && !attempt.protected;
    assert!(!must_be_killed || ending.status == -libc::SIGKILL, "{name} was not killed");
    match (named("done"), !changes.is_empty()) {
        (true, false) if attempt.protected && ending.status == 0 => "restored",
        (true, true) => "detected",
        (false, true) if recorded && attempt.route.has_name_in_project => "in the project",
        (false, true) => "blind",
        _ => panic!("the manual has no word for {name}, which changed {changes:?}: {own:?}"),
    }
}

/// Whether the filesystem of `dir` has `O_TMPFILE`, which overlayfs lacks before Linux 6.10.
fn has_tmpfile(dir: &Path) -> bool {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    rustix::fs::open(dir, flags, Mode::empty()).err() != Some(Errno::OPNOTSUPP)
}

/// The operations that this kernel's Landlock does not control, which the manual calls metadata.
fn metadata() -> &'static [&'static str] {
    let all = &["truncate", "chmod", "chown", "xattr", "utime"];
    if landlock_abi() < 3 { all } else { &all[1..] }
}

/// The outcome of most operations, then the exceptions.
fn summary(outcomes: &BTreeMap<&str, Vec<&str>>) -> String {
    let mut groups: Vec<_> = outcomes.iter().collect();
    groups.sort_by_key(|(_, operations)| std::cmp::Reverse(operations.len()));
    let exceptions = groups[1..].iter().map(|(outcome, operations)| match &operations[..] {
        all if all == metadata() => format!("; metadata {outcome}"),
        some => format!("; {} {outcome}", some.join(", ")),
    });
    format!("{}{}", groups[0].0, exceptions.collect::<String>())
}

/// Runs the matrix on what `mount` puts at `$S/fs`.
fn matrix(mount: &str) {
    require!(!can_skip_checks(), "a kernel that cannot skip a check");
    // The routes make dozens of bind mounts, which the sessions of other tests must not inherit.
    with_private_mounts(|| run_matrix(mount));
}

fn run_matrix(mount: &str) {
    let s = Scratch::new();
    // The controls are made first, so that on overlayfs they must be copied up.
    let controls = OPERATIONS.iter().map(|operation| {
        routes::create_files(&s.dir.join("lower/project/control").join(operation));
        let dir = s.dir.join("fs/project/control").join(operation);
        vec![routes::operation(operation, Entry::Native, &|name| dir.join(name).into()).unwrap()]
    });
    let mut lists: Vec<_> = controls.collect();
    s.sh(&format!("cd $S; mkdir fs; {mount}; [ -e fs/project ] || cp -a lower/project fs"));
    let (root, outside) = (s.dir.join("fs/project"), s.dir.join("fs/outside"));
    s.write(root.join("agentwatch.toml"), MANIFEST);

    let tmpfile = has_tmpfile(&root);
    assert!(tmpfile || mount.contains("overlay"), "only overlayfs may lack O_TMPFILE");
    let routes = || ROUTES.iter().filter(|route| tmpfile || !route.name.contains("O_TMPFILE"));

    let mut attempts = Vec::new();
    for (route, protected) in routes().flat_map(|route| [(route, false), (route, true)]) {
        for &operation in OPERATIONS {
            let cell = Cell::new(if protected { &root } else { &outside }, &root, lists.len());
            if let Some((steps, watched)) = route.plan(cell, operation) {
                lists.push(steps);
                attempts.push(Attempt {
                    route,
                    operation,
                    protected,
                    before: Tree::of(&watched),
                    watched,
                });
            }
        }
    }
    let (run, endings) = s.syscalls(HELPER, &["--root", root.to_str().unwrap()], &lists);
    let (controls, endings) = endings.split_at(OPERATIONS.len());
    for (operation, ending) in OPERATIONS.iter().zip(controls) {
        assert_eq!(ending.status, 0, "an allowed {operation} failed");
    }

    let layer = refusing_layer().unwrap_or("landlock");
    assert!(run.has_layer(layer), "{run:?}");
    let column = 2 * COLUMNS.iter().position(|it| *it == layer).unwrap();
    let mut writes = BTreeMap::<_, Records>::new();
    for record in run.events.0.into_iter().filter(|record| record["type"] == "write") {
        writes.entry(record["pid"].as_u64()).or_default().0.push(record);
    }
    let mut results = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (attempt, &ending) in attempts.iter().zip(endings) {
        let own = writes.remove(&Some(ending.pid.into())).unwrap_or_default();
        let outcomes = results.entry((attempt.route.name, attempt.protected)).or_default();
        outcomes.entry(outcome(attempt, ending, &own)).or_default().push(attempt.operation);
    }
    let rows = routes().filter_map(|route| {
        let seen = [false, true].map(|protected| summary(&results[&(route.name, protected)]));
        let row = MANUAL.lines().find_map(|line| line.strip_prefix(&format!("| {} |", route.name)));
        let stated: Vec<_> = row.unwrap_or_default().split('|').map(str::trim).collect();
        let stated = stated.get(column..column + 2);
        (stated.is_none_or(|stated| stated != seen))
            .then(|| format!("| {} | {} |\n", route.name, seen.join(" | ")))
    });
    let differing: String = rows.collect();
    assert!(differing.is_empty(), "docs/coverage.md does not say what happened:\n{differing}");
}

#[test]
fn on_ext4() {
    matrix("truncate -s 200M disk; mkfs.ext4 -q disk; mount -o loop disk fs");
}

#[test]
fn on_tmpfs() {
    matrix("mount -t tmpfs x fs");
}

#[test]
fn on_overlayfs() {
    matrix("mkdir upper work; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work x fs");
}

#[test]
fn on_btrfs() {
    matrix("truncate -s 200M disk; mkfs.btrfs -q disk; mount -o loop disk fs");
}
