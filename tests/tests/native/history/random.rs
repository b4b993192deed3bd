//! Random changes in several calls, mixed with edits from outside. `AGENTWATCH_SEEDS=FROM..TO` runs
//! other seeds.

use std::collections::BTreeSet;
use std::path::PathBuf;

use agentwatch_tests::Tree;
use fastrand::Rng;

use super::project::Project;

const CALLS: usize = 5;

/// So few names that the changes meet. One that cannot be made fails, and does no harm.
fn command(rng: &mut Rng) -> String {
    let mut path = || {
        let names =
            (0..[1, 1, 2, 2, 3][rng.usize(..5)]).map(|_| ["a", "b", "c", "d"][rng.usize(..4)]);
        Vec::from_iter(names).join("/")
    };
    let (a, b, text) = (path(), path(), rng.u32(..));
    let line = match rng.u8(..14) {
        0..3 => format!("echo {text} > {a}"),
        3 => format!("echo {text} >> {a}"),
        4 => format!("sed -i s/^/{text}/ {a}"),
        5 => format!("rm -r {a}"),
        6 | 7 => format!("mkdir -p {a}"),
        8 | 9 => format!("mv -T {a} {b}"),
        10 => format!("cp -rT {a} {b}"),
        11 => format!("ln -sT link-{text} {a}"),
        12 => format!("chmod 7{:02o} {a}", text % 64),
        _ => format!("truncate -s {} {a}", text % 20),
    };
    format!("{{ {line}; }} 2> /dev/null || true")
}

fn commands(rng: &mut Rng, most: usize) -> String {
    Vec::from_iter((0..rng.usize(1..=most)).map(|_| command(rng))).join("\n")
}

/// `now`, with the paths that differ between `from` and `to` as they are in `to`.
fn with_change(now: &Tree, from: &Tree, to: &Tree) -> Tree {
    let mut tree = now.clone();
    for path in from.diff(to) {
        tree.0.remove(&path);
        tree.0.extend(to.0.get(&path).map(|entry| (path, entry.clone())));
    }
    tree
}

fn is_dir(tree: &Tree, path: &std::path::Path) -> bool {
    tree.0.get(path).is_some_and(|entry| entry.mode & libc::S_IFMT == libc::S_IFDIR)
}

/// What undoing the change from `before` to `after` makes of `now`. `None` for a real conflict.
fn undone(now: &Tree, before: &Tree, after: &Tree) -> Option<Tree> {
    let [touched, not_old, not_new] =
        [(before, after), (before, now), (after, now)].map(|(a, b)| BTreeSet::from_iter(a.diff(b)));
    if touched.iter().any(|path| not_old.contains(path) && not_new.contains(path)) {
        return None;
    }
    let mut tree = with_change(now, after, before);
    let top = now.0.keys().next().unwrap();
    // A new directory stays while it holds somebody else's files.
    let lacks_parent =
        |tree: &Tree, path: &PathBuf| path != top && !is_dir(tree, path.parent().unwrap());
    while let Some(orphan) = tree.0.keys().find(|path| lacks_parent(&tree, path)) {
        let parent = orphan.parent().unwrap().to_owned();
        if tree.0.contains_key(&parent) || !is_dir(now, &parent) {
            return None;
        }
        tree.0.insert(parent.clone(), now.0[&parent].clone());
    }
    Some(tree)
}

/// Returns how many calls were undone, and how many met a conflict.
fn play(p: &Project, seed: u64) -> [usize; 2] {
    let rng = &mut Rng::with_seed(seed);
    p.sh(&format!("find . -mindepth 1 -delete\n{}", commands(rng, 30)));
    let (mut agent, mut calls, mut story) = (p.agent(), Vec::new(), String::new());
    for number in 0..CALLS {
        let (before, work) = (p.tree(), commands(rng, 6));
        agent.call(&format!("c{number}"), &work);
        calls.push((number, before, p.tree()));
        let outside = if rng.bool() { commands(rng, 2) } else { String::new() };
        p.sh(&outside);
        story += &format!("# c{number}\n{work}\n# outside\n{outside}\n");
    }
    let _running = rng.bool().then_some(agent);
    let (mut trees, mut conflicts) = (Vec::new(), 0);
    for (number, before, after) in calls.iter().rev() {
        let now = p.tree();
        let wanted = undone(&now, before, after);
        let output = p.cli(&format!("undo --yes --call c{number}"));
        let wrong = wanted.as_ref().unwrap_or(&now).diff(&p.tree());
        assert!(
            wrong.is_empty() && output.status == i32::from(wanted.is_none()),
            "seed {seed}: {wrong:?} after {output:?}\n{story}"
        );
        conflicts += usize::from(wanted.is_none());
        trees.extend(wanted.is_some_and(|it| !it.diff(&now).is_empty()).then_some(now));
    }
    for wanted in trees.iter().rev() {
        let output = p.cli("redo --yes");
        let wrong = wanted.diff(&p.tree());
        assert!(
            wrong.is_empty() && output.status == 0,
            "seed {seed}: {wrong:?} after {output:?}\n{story}"
        );
    }
    [trees.len(), conflicts]
}

#[test]
fn undoing_the_calls_in_reverse_gives_each_earlier_tree_or_a_real_conflict() {
    let seeds = std::env::var("AGENTWATCH_SEEDS").unwrap_or("0..12".into());
    let (from, to) = seeds.split_once("..").unwrap();
    let p = Project::new("true");
    let counts = (from.parse().unwrap()..to.parse().unwrap()).map(|seed| play(&p, seed));
    let [undone, conflicts] = counts.fold([0, 0], |a, b| [a[0] + b[0], a[1] + b[1]]);
    assert!(
        undone > conflicts && conflicts > 0,
        "{undone} calls were undone, and {conflicts} had conflicts"
    );
}
