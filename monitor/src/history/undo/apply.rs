//! Carries out a plan.
//!
//! Every file is first made whole in a staging directory, so a damaged copy or a full disk stops it
//! before anything has changed. Each path then gets its new version by one rename. While the staging
//! directory is there, the next run knows that this one did not finish, and goes on from there.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use rustix::fs::{Mode, OFlags};

use super::disk::Disk;
use super::plan::{Plan, Present as _, Step};
use crate::files::{Copies, FileKind, FileState, NewFile, remove_in};
use crate::history::change::Version;
use crate::sys::BytePath;

/// In the root. History and the baselines leave out every name that starts like this.
const STAGING_DIR: &str = ".agentwatch-aside-undo";

/// The staging directory, locked.
struct Staging<'a> {
    disk: &'a Disk,
    path: PathBuf,
    _lock: File,
}

impl Disk {
    /// Whether an undo or a redo was cut short here.
    pub(crate) fn has_unfinished(&self) -> bool {
        self.read(STAGING_DIR.as_ref()).is_ok_and(|it| it.is_some_and(|it| it.is_dir()))
    }

    /// `begin` is called once nothing but an error of the disk can stop it, before the first change.
    pub(crate) fn apply(
        &self,
        plan: &Plan,
        copies: &dyn Copies,
        begin: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (root, was_unfinished) = (Path::new(""), self.has_unfinished());
        if plan.steps.is_empty() && !was_unfinished {
            return Ok(());
        }
        let new_root = plan.steps.get(root).filter(|step| !step.from.version.is_dir());
        if let Some(step) = new_root {
            ensure!(
                step.from.version.is_absent(),
                "something else is in the root's place: remove it"
            );
            self.make_dir(root, step, copies).context("cannot make the root again")?;
        }
        let staging = Staging::open(self)?;
        let prepared = staging
            .fill(plan, copies)
            .and_then(|()| self.check(plan))
            .and_then(|seen| begin().map(|()| seen));
        let seen = prepared.inspect_err(|_| {
            let _ = if was_unfinished { staging.empty() } else { staging.remove() };
            new_root.map(|_| self.files.remove(&self.absolute(root)));
        });
        let seen = seen.context("nothing was changed")?;
        self.change(plan, &seen, &staging, copies).inspect_err(|_| drop(staging.empty())).context(
            "it stopped halfway: run it again to finish, or run the opposite command to go back",
        )?;
        staging.remove().with_context(|| format!("cannot remove {STAGING_DIR}"))
    }

    /// Makes sure that each path is still as the plan found it, and returns its state.
    fn check(&self, plan: &Plan) -> Result<Vec<Option<FileState>>> {
        let check = |(path, step): (&PathBuf, &Step)| {
            let state = self.read(path)?;
            let is_same = path.parent().is_none()
                || self.version(path, &[&step.from.version])?.0 == step.from.version;
            ensure!(is_same, "{} has changed meanwhile", BytePath::from(&**path));
            Ok(state)
        };
        plan.steps.iter().map(check).collect()
    }

    fn change(
        &self,
        plan: &Plan,
        seen: &[Option<FileState>],
        staging: &Staging,
        copies: &dyn Copies,
    ) -> Result<()> {
        let steps = || {
            plan.steps
                .iter()
                .zip(seen)
                .enumerate()
                .map(|(number, ((path, step), seen))| (number, &**path, step, seen))
        };
        let context = |path: &Path| format!("cannot change {}", BytePath::from(path));
        let remove = |path: &Path| self.files.remove(&self.absolute(path));

        for (_, path, step, seen) in
            steps().filter(|(_, path, step, _)| step.to.version.is_dir() && path.parent().is_some())
        {
            let make = || {
                if !step.from.version.is_dir() {
                    self.unless_changed(path, seen)?;
                    seen.as_ref().map(|_| remove(path)).transpose()?;
                    self.make_dir(path, step, copies)?;
                }
                self.set_attributes(path, step)
            };
            make().with_context(|| context(path))?;
        }
        if let Some(root) = plan.steps.get(Path::new("")) {
            self.set_attributes("".as_ref(), root).context("cannot change the root")?;
        }
        for (_, path, step, seen) in steps() {
            let Some(source) = &step.source else { continue };
            let move_back = || {
                self.unless_changed(path, seen)?;
                seen.as_ref().map(|_| remove(path)).transpose()?;
                self.files.rename(&self.absolute(source), &self.absolute(path))
            };
            move_back().with_context(|| context(path))?;
        }
        // What lies in a directory comes before that directory goes.
        for (number, path, step, seen) in
            steps().rev().filter(|(.., step, _)| !step.to.version.is_dir() && step.source.is_none())
        {
            let seen = if step.is_source { &None } else { seen };
            let finish = || {
                self.unless_changed(path, seen)?;
                let clear = || seen.as_ref().map_or(Ok(()), |_| remove(path));
                match new_file(step, copies) {
                    _ if step.is_in_place() => self.set_attributes(path, step),
                    None => clear(),
                    // The agent may be running, and could write to the staged file.
                    Some(new) if step.is_guarded => {
                        self.files.remove(&staging.file(number))?;
                        self.files.in_parent(&self.absolute(path), |dir, name| {
                            new.create_unnamed(dir, name, || {
                                seen.as_ref().map_or(Ok(()), |_| remove_in(dir, name))
                            })
                        })
                    }
                    Some(_) => {
                        step.from.version.is_dir().then(clear).transpose()?;
                        self.files.rename(&staging.file(number), &self.absolute(path))
                    }
                }
            };
            finish().with_context(|| context(path))?;
        }
        Ok(())
    }

    /// A last look, for an edit since the check. The time of a change would not do: it moves when
    /// another hard link goes.
    fn unless_changed(&self, path: &Path, seen: &Option<FileState>) -> io::Result<()> {
        let facts = |it: &FileState| (it.inode, it.size(), it.modified.filter(|_| !it.is_dir()));
        match self.read(path)?.as_ref().map(facts) == seen.as_ref().map(facts) {
            true => Ok(()),
            false => Err(io::Error::other("someone else has just changed it")),
        }
    }

    fn make_dir(&self, path: &Path, step: &Step, copies: &dyn Copies) -> io::Result<()> {
        let new = new_file(step, copies).ok_or(ErrorKind::InvalidInput)?;
        self.files.in_parent(&self.absolute(path), |dir, name| new.create(dir, name))
    }

    fn set_attributes(&self, path: &Path, step: &Step) -> io::Result<()> {
        let attributes = step.to.version.attributes().ok_or(ErrorKind::InvalidInput)?;
        self.files.with(&self.absolute(path), |handle| match FileState::read(handle)? {
            FileState { kind: FileKind::Link(_), .. } => {
                Err(io::Error::other("it has become a link"))
            }
            state if !state.is_dir() && state.links > 1 => {
                Err(io::Error::other("it has another hard link, which may lie outside the root"))
            }
            _ => attributes.apply(handle),
        })
    }

    fn read(&self, path: &Path) -> io::Result<Option<FileState>> {
        self.files.read(&self.absolute(path))
    }
}

/// A file gets the present time, so that builds notice it.
fn new_file<'a>(step: &'a Step, copies: &'a dyn Copies) -> Option<NewFile<'a>> {
    let Version::Known(kind, attributes) = &step.to.version else { return None };
    Some(NewFile { kind, attributes, modified: None, is_synced: false, copies })
}

impl<'a> Staging<'a> {
    fn open(disk: &'a Disk) -> Result<Self> {
        let path = disk.absolute(STAGING_DIR.as_ref());
        let open = |dir: &File, name: &_| {
            match rustix::fs::mkdirat(dir, name, Mode::RWXU) {
                Ok(()) | Err(rustix::io::Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            Ok(File::from(rustix::fs::openat(dir, name, flags, Mode::empty())?))
        };
        let shown = BytePath::from(&*path);
        let lock = disk
            .files
            .in_parent(&path, open)
            .with_context(|| format!("nothing was changed: cannot make the directory {shown}"))?;
        if lock.try_lock().is_err_and(|error| matches!(error, std::fs::TryLockError::WouldBlock)) {
            bail!("nothing was changed: another undo or redo is running in this project");
        }
        let staging = Self { disk, path, _lock: lock };
        staging.empty().with_context(|| format!("nothing was changed: move {shown} away"))?;
        Ok(staging)
    }

    fn file(&self, number: usize) -> PathBuf {
        self.path.join(number.to_string())
    }

    fn fill(&self, plan: &Plan, copies: &dyn Copies) -> Result<()> {
        let steps = plan.steps.iter().enumerate();
        for (number, (path, step)) in
            steps.filter(|(_, (_, step))| !step.to.version.is_dir() && step.to.has_copy())
        {
            let Some(new) = new_file(step, copies) else { continue };
            let staged =
                self.disk.files.in_parent(&self.file(number), |dir, name| new.create(dir, name));
            staged.with_context(|| format!("cannot bring back {}", BytePath::from(&**path)))?;
        }
        Ok(())
    }

    /// Removes what [`Self::fill`] makes, and nothing else.
    fn empty(&self) -> io::Result<()> {
        for path in self.disk.files.list(&self.path)? {
            let is_staged = path
                .file_name()
                .and_then(|it| it.to_str())
                .is_some_and(|it| it.parse::<usize>().is_ok());
            is_staged
                .then(|| self.disk.files.remove(&path))
                .ok_or(ErrorKind::DirectoryNotEmpty)??;
        }
        Ok(())
    }

    fn remove(&self) -> io::Result<()> {
        self.empty().and_then(|()| self.disk.files.remove(&self.path))
    }
}
