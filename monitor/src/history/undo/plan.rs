//! Decides what an undo or a redo does to each path. It only looks at the files.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;

use crate::history::change::{Change, ChangeId, Doubt, Side, Version};
use crate::sys::path::beneath;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Undo,
    Redo,
}

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub direction: Direction,
    /// Go on despite a doubt.
    pub force: bool,
    /// An earlier run was cut short, and may have left a path between its two versions.
    pub is_resumed: bool,
    /// When the session began.
    pub started: Timestamp,
}

/// The project as it is. Paths are relative to its root.
pub(crate) trait Present {
    /// What is at `path`, and when it was last written. It is told apart only from `known`.
    fn version(&self, path: &Path, known: &[&Version])
    -> io::Result<(Version, Option<SystemTime>)>;
    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>>;
}

/// One path that changes.
#[derive(Debug)]
pub(crate) struct Step {
    pub from: Side,
    pub to: Side,
    /// What it takes back, or makes again.
    pub changes: Vec<ChangeId>,
    pub is_guarded: bool,
    /// There is no copy of `to`, but it is at this other path now.
    pub source: Option<PathBuf>,
    /// What is here now goes to another path.
    pub is_source: bool,
    /// What is here now was written before the session.
    is_old: bool,
}

/// Why a path cannot be changed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    ChangedSince,
    NoCopy,
    Doubt(Doubt),
    /// It would destroy something that the session only moved, and of which there is no copy.
    OnlyCopy,
    NoParent,
    NotEmpty,
    Unreadable(String),
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// A directory comes just before everything beneath it.
    pub steps: BTreeMap<PathBuf, Step>,
    pub obstacles: BTreeMap<PathBuf, Obstacle>,
    /// The paths that stay as they are on purpose, with the reason.
    pub left: BTreeMap<PathBuf, &'static str>,
}

const FORBIDDEN: &str = "it is protected, and that version was written without a grant";
const NOT_BROUGHT_BACK: &str = "history leaves it out, so it does not come back";
const NOT_REMOVED: &str = "history leaves it out, so it stays";
const HOLDS_OTHERS: &str = "it stays, since it holds files that are not being removed";

impl Plan {
    /// `changes` are oldest first.
    pub(crate) fn new(changes: &[Change], present: &impl Present, options: Options) -> Self {
        let mut by_path = BTreeMap::<&Path, Vec<&Change>>::new();
        for change in changes {
            by_path.entry(&change.path).or_default().push(change);
        }
        let mut plan = Self::default();
        for (path, mut changes) in by_path {
            if options.direction == Direction::Undo {
                changes.reverse();
            }
            if let Err(obstacle) = plan.add(path, &changes, present, options) {
                plan.obstacles.insert(path.into(), obstacle);
            }
        }
        plan.find_sources();
        plan.check_parents(present);
        plan.check_losses(options);
        plan.check_emptied(present);
        plan
    }

    /// Follows `changes`, in the order in which they are gone through, from what is there now.
    fn add(
        &mut self,
        path: &Path,
        changes: &[&Change],
        present: &impl Present,
        options: Options,
    ) -> Result<(), Obstacle> {
        if !path.components().all(|it| matches!(it, Component::Normal(_))) {
            return Err(Obstacle::Unreadable("it does not lie beneath the root".into()));
        }
        let moves = changes.iter().map(|&change| match options.direction {
            Direction::Undo => (&change.did.after, &change.did.before, change),
            Direction::Redo => (&change.did.before, &change.did.after, change),
        });
        let moves: Vec<_> = moves.collect();
        let known: Vec<_> =
            moves.iter().flat_map(|(from, to, _)| [&from.version, &to.version]).collect();
        let (now, modified) =
            present.version(path, &known).map_err(|it| Obstacle::Unreadable(it.to_string()))?;
        let Some(&(_, goal, _)) = moves.last().filter(|(_, goal, _)| goal.version != now) else {
            return Ok(());
        };

        // A change whose end is not there has been taken back already, or else the goal is missed.
        let is_halfway = options.is_resumed
            && (now.is_absent() || now.is_dir() && known.iter().any(|it| it.is_dir()));
        let mut reached = if is_halfway { &moves[0].0.version } else { &now };
        let mut passed = Vec::new();
        for &(from, to, change) in &moves {
            if from.version == *reached {
                reached = &to.version;
                passed.push((from, change));
            }
        }
        let is_only_left_out = known.iter().all(|it| it.is_absent() || it.is_left_out());
        if *reached != goal.version && is_only_left_out {
            self.left
                .insert(path.into(), if now.is_absent() { NOT_BROUGHT_BACK } else { NOT_REMOVED });
            return Ok(());
        } else if *reached != goal.version || passed.is_empty() {
            return Err(Obstacle::ChangedSince);
        } else if goal.is_forbidden {
            self.left.insert(path.into(), FORBIDDEN);
            return Ok(());
        }
        let doubt = passed.iter().find_map(|(_, change)| change.did.doubt);
        if let Some(doubt) = doubt
            .filter(|_| options.direction == Direction::Undo && !options.force && !is_only_left_out)
        {
            return Err(Obstacle::Doubt(doubt));
        }
        let step = Step {
            from: Side {
                lacks_copy: passed[0].0.lacks_copy && !is_halfway,
                ..Side::new(now, false)
            },
            to: goal.clone(),
            changes: passed.iter().map(|(_, change)| change.id).collect(),
            is_guarded: changes.iter().any(|change| change.did.is_guarded),
            source: None,
            is_source: false,
            is_old: modified
                .is_some_and(|time| Timestamp::try_from(time).is_ok_and(|it| it < options.started)),
        };
        self.steps.insert(path.into(), step);
        Ok(())
    }

    /// Finds what has no copy but was only moved, so that it can be moved back.
    fn find_sources(&mut self) {
        let uncopied = self
            .steps
            .iter()
            .filter(|(_, step)| !step.from.has_copy() && !step.to.version.is_dir());
        let mut sources: Vec<_> =
            uncopied.map(|(path, step)| (path.clone(), step.from.version.clone())).collect();
        let wanted =
            self.steps.iter().filter(|(_, step)| !step.to.has_copy() && !step.is_in_place());
        for path in wanted.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            let Step { from, to, is_guarded, .. } = &self.steps[&path];
            // Unlike a copy, the file itself may be open to the agent, so it goes to no guarded path.
            let has_room = from.has_copy() && !from.version.is_dir() && !is_guarded;
            let found = sources.iter().position(|(_, version)| has_room && *version == to.version);
            let source = found.map(|index| sources.swap_remove(index).0);
            self.steps.entry(path).and_modify(|step| step.source = source);
        }
        let unfound = self.steps.extract_if(.., |_, step| {
            !step.to.has_copy() && !step.is_in_place() && step.source.is_none()
        });
        for (path, step) in unfound.collect::<Vec<_>>() {
            if !step.to.version.is_left_out() {
                self.obstacles.insert(path, Obstacle::NoCopy);
                continue;
            }
            self.left.insert(path.clone(), NOT_BROUGHT_BACK);
            if step.from.has_copy() && !step.from.version.is_absent() {
                self.steps.insert(path, Step { to: Side::new(Version::Absent, false), ..step });
            }
        }
    }

    /// Whatever is made needs a directory, which is there or is made too.
    fn check_parents(&mut self, present: &impl Present) {
        let made = self.steps.iter().filter(|(_, step)| !step.to.version.is_absent());
        for path in made.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            let Some(parent) = path.parent() else { continue };
            let is_dir = match self.steps.get(parent) {
                Some(step) => {
                    step.to.version.is_dir()
                        || step.from.version.is_dir() && step.to.version.is_absent()
                }
                None => present.version(parent, &[]).is_ok_and(|(it, _)| it.is_dir()),
            };
            if !is_dir {
                self.block(path, Obstacle::NoParent);
            }
        }
    }

    /// Keeps what has no copy from being destroyed, unless the session itself wrote it.
    fn check_losses(&mut self, options: Options) {
        for source in self.steps.values().filter_map(|step| step.source.clone()).collect::<Vec<_>>()
        {
            self.steps.entry(source).and_modify(|step| step.is_source = true);
        }
        let is_at_risk = |step: &Step| {
            step.destroys_uncopied()
                && (step.from.version.is_left_out() || step.is_old && !options.force)
        };
        for (path, step) in self.steps.extract_if(.., |_, step| is_at_risk(step)) {
            match step.from.version.is_left_out() && step.to.version.is_absent() {
                true => drop(self.left.insert(path, NOT_REMOVED)),
                false => drop(self.obstacles.insert(path, Obstacle::OnlyCopy)),
            }
        }
    }

    /// A directory goes only if all that it holds goes too. The root always stays.
    fn check_emptied(&mut self, present: &impl Present) {
        let removed = self
            .steps
            .iter()
            .rev()
            .filter(|(_, step)| step.from.version.is_dir() && !step.to.version.is_dir());
        for dir in removed.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            let goes =
                |path: &PathBuf| self.steps.get(path).is_some_and(|it| it.to.version.is_absent());
            let is_filled =
                || beneath(&self.steps, &dir).skip(1).any(|(_, it)| !it.to.version.is_absent());
            let is_root = dir.parent().is_none();
            if !is_root
                && present.list(&dir).is_ok_and(|held| held.iter().all(goes))
                && !is_filled()
            {
                continue;
            }
            if self.steps[&dir].to.version.is_absent() {
                self.steps.remove(&dir);
                self.left.extend((!is_root).then_some((dir, HOLDS_OTHERS)));
            } else {
                self.block(dir, Obstacle::NotEmpty);
            }
        }
    }

    fn block(&mut self, path: PathBuf, obstacle: Obstacle) {
        self.steps.remove(&path);
        self.obstacles.insert(path, obstacle);
    }
}

impl Step {
    /// Whether only the attributes of what is there change.
    pub(super) fn is_in_place(&self) -> bool {
        self.from.version.holds_the_same(&self.to.version)
            && (self.to.version.is_dir() || !self.to.has_copy())
    }

    /// Whether it replaces or removes something that could not be brought back.
    pub(crate) fn destroys_uncopied(&self) -> bool {
        !self.from.has_copy() && !self.is_source && !self.is_in_place()
    }
}
