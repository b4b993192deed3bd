use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;

use super::plan::{Direction, Obstacle, Options, Plan, Present};
use crate::files::{Contents, FileKind};
use crate::history::change::{Change, Doubt, Side, Transition, Version};

const UNDO: Options = Options {
    direction: Direction::Undo,
    force: false,
    is_resumed: false,
    started: Timestamp::UNIX_EPOCH,
};

/// `-` is nothing, `/` a directory, `git` one that is left out, and anything else a file's text.
/// A file in capitals has no copy.
fn side(text: &str) -> Side {
    let attributes = serde_json::from_str(r#"{"mode":420,"uid":1,"gid":1,"xattrs":[]}"#).unwrap();
    let version = match text {
        "-" => Version::Absent,
        "/" => Version::Known(FileKind::Directory, attributes),
        "git" => Version::LeftOut(serde_json::from_str("[1,null]").unwrap()),
        _ => Version::Known(FileKind::File(Contents::of(text.as_bytes())), attributes),
    };
    Side {
        version,
        is_forbidden: text == "evil",
        lacks_copy: text.chars().all(|it| it.is_ascii_uppercase()),
    }
}

/// Each is a path, what it was, and what it became.
fn changes(lines: &[&str]) -> Vec<Change> {
    let change = |(id, line): (_, &&str)| {
        let [path, before, after] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let did =
            Transition { before: side(before), after: side(after), is_guarded: false, doubt: None };
        Change { id, call: None, path: path.into(), did }
    };
    (1..).zip(lines).map(change).collect()
}

struct Files(BTreeMap<PathBuf, Version>);

fn files(lines: &[&str]) -> Files {
    let pairs = lines.iter().map(|line| line.split_once(' ').unwrap()).chain([("", "/")]);
    Files(pairs.map(|(path, text)| (path.into(), side(text).version)).collect())
}

impl Present for Files {
    fn version(&self, path: &Path, _: &[&Version]) -> io::Result<(Version, Option<SystemTime>)> {
        Ok((self.0.get(path).cloned().unwrap_or(Version::Absent), Some(SystemTime::UNIX_EPOCH)))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.0.keys().filter(|path| path.parent() == Some(dir)).cloned().collect())
    }
}

fn undo(lines: &[&str], present: &[&str]) -> Plan {
    Plan::new(&changes(lines), &files(present), UNDO)
}

fn only_obstacle(plan: &Plan) -> &Obstacle {
    assert_eq!(plan.obstacles.len(), 1, "{plan:?}");
    plan.obstacles.values().next().unwrap()
}

#[test]
fn it_goes_on_from_any_version_of_the_session() {
    for (now, taken_back) in [("f two", vec![2, 1]), ("f one", vec![1])] {
        let plan = undo(&["f zero one", "f one two"], &[now]);
        let step = &plan.steps[Path::new("f")];
        assert_eq!((&step.to.version, &step.changes), (&side("zero").version, &taken_back));
    }
    let done = undo(&["f zero one", "f one two"], &["f zero"]);
    assert!(done.steps.is_empty() && done.obstacles.is_empty());
}

#[test]
fn an_edit_after_or_between_the_changes_is_a_conflict() {
    assert_eq!(only_obstacle(&undo(&["f zero one"], &["f mine"])), &Obstacle::ChangedSince);
    assert_eq!(only_obstacle(&undo(&["f zero one"], &[])), &Obstacle::ChangedSince);
    assert_eq!(
        only_obstacle(&undo(&["f zero one", "f mine two"], &["f two"])),
        &Obstacle::ChangedSince
    );
}

#[test]
fn a_missing_copy_is_not_an_absence() {
    assert_eq!(only_obstacle(&undo(&["f BIG small"], &["f small"])), &Obstacle::NoCopy);
}

#[test]
fn what_has_no_copy_is_moved_back() {
    for text in ["BIG", "git"] {
        let plan = undo(&[&format!("a {text} -"), &format!("b - {text}")], &[&format!("b {text}")]);
        assert_eq!(plan.steps[Path::new("a")].source.as_deref(), Some(Path::new("b")));
        assert!(!plan.steps[Path::new("b")].destroys_uncopied());
    }
}

#[test]
fn the_only_copy_of_an_older_file_is_not_destroyed() {
    let later = Options { started: Timestamp::MAX, ..UNDO };
    let plan = |options| Plan::new(&changes(&["b - BIG"]), &files(&["b BIG"]), options);
    assert_eq!(only_obstacle(&plan(later)), &Obstacle::OnlyCopy);
    assert!(plan(UNDO).steps[Path::new("b")].destroys_uncopied());
}

#[test]
fn a_directory_stays_while_it_holds_what_is_not_undone() {
    let plan =
        undo(&["d - /", "d/e - /", "d/e/f - new"], &["d /", "d/e /", "d/e/f new", "d/e/mine x"]);
    assert_eq!(Vec::from_iter(plan.steps.keys()), [Path::new("d/e/f")]);
    assert_eq!((plan.left.len(), plan.obstacles.len()), (2, 0));
    assert_eq!(only_obstacle(&undo(&["d old /"], &["d /", "d/mine x"])), &Obstacle::NotEmpty);
}

#[test]
fn nothing_is_made_where_no_directory_is() {
    assert_eq!(only_obstacle(&undo(&["d/f old -"], &["d a-link"])), &Obstacle::NoParent);
    assert!(matches!(only_obstacle(&undo(&["../f old -"], &[])), Obstacle::Unreadable(_)));
}

#[test]
fn a_forbidden_version_never_comes_back() {
    let redo = Options { direction: Direction::Redo, force: true, ..UNDO };
    let redone = Plan::new(&changes(&["f good evil"]), &files(&["f good"]), redo);
    for plan in [redone, undo(&["f evil worse"], &["f worse"])] {
        assert_eq!((plan.steps.len(), plan.left.len()), (0, 1));
    }
}

#[test]
fn a_doubt_takes_force() {
    let mut changes = changes(&["f zero one"]);
    changes[0].did.doubt = Some(Doubt::OtherWriter);
    let plan = |force| Plan::new(&changes, &files(&["f one"]), Options { force, ..UNDO });
    assert_eq!(only_obstacle(&plan(false)), &Obstacle::Doubt(Doubt::OtherWriter));
    assert_eq!(plan(true).steps.len(), 1);
}
