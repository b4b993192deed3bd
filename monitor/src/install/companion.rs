//! Where a client's companion registration goes, so that the hook runs in subdirectories too.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use rustix::fs::{Access, access};

use super::{Edit, Launcher, Plan, Site};
use crate::clients::companion::Companion;
use crate::clients::registration::{self, Entries};
use crate::clients::{Adapter, Lookup, SCRIPT_PATH};
use crate::policies::{UserDirs, main_checkout};
use crate::sys::path::resolve;
use crate::sys::text;

const EXCLUDE: &str = ".git/info/exclude";
const EXCLUDE_MARK: &str = "# Added by `agentwatch init`.\n";

/// The companions of one project.
pub(crate) struct Companions<'a> {
    pub root: &'a Path,
    pub user_dirs: &'a UserDirs,
}

impl Companions<'_> {
    /// Adds the client's companion to `plan`, if the root registers the hook once `plan` is applied.
    pub(crate) fn add(&self, plan: &mut Plan, adapter: &Adapter, program: &Path) -> Result<()> {
        let planned = |path: PathBuf| match plan.edits.iter().find(|edit| edit.path == path) {
            Some(edit) => edit.after.clone().unwrap_or_default(),
            None => text::read(&path).unwrap_or_default(),
        };
        let script = planned(self.root.join(SCRIPT_PATH));
        let settings = planned(Site::Project(self.root.into()).settings(adapter));
        let in_root = registration::commands(&settings, adapter, script.contains("agentwatch"));
        let Some(in_root) = in_root.first() else { return Ok(()) };
        if !needs_one(adapter) || self.in_main_checkout(adapter).is_some() {
            return Ok(());
        }
        // The project's own command is never copied: a clone could choose what it runs.
        let runs = if in_root.contains(SCRIPT_PATH) { &script } else { in_root };
        let attach = registration::attaches(runs);
        let direct = Launcher::Program(program.into()).command(adapter, attach)?;
        let local = self.local(adapter);
        let beneath = local.is_none().then(|| self.root.to_owned());
        ensure!(local.is_some() || self.root.to_str().is_some(), "the project's path is not UTF-8");
        let command = match local.is_some() && *in_root == direct {
            // The client runs identical commands once.
            true => direct,
            false => Companion { beneath, command: &direct }.text(
                adapter.registration.root,
                &format!("{}/{}", adapter.paths.dir, adapter.registration.file),
            ),
        };
        let (path, entries) = match &local {
            Some(name) => (self.root.join(name), Entries::Plain { own_script: false }),
            None => (self.users(adapter).context("HOME is not set")?, Entries::Beneath(self.root)),
        };
        if path == Site::Project(self.root.into()).settings(adapter) {
            // The root is the home directory, so its settings are read everywhere.
            return Ok(());
        }
        let real = resolve(&path);
        let is_inside = local.is_none() || real.starts_with(self.root);
        ensure!(is_inside, "{} is a link that leads out of the project", path.display());
        let edit = Edit::of(path)?;
        let after = registration::register(edit.text(), adapter, &command, entries)
            .with_context(|| format!("cannot read {}", edit.path.display()))?;
        let dir = real.ancestors().skip(1).find(|dir| dir.exists()).unwrap_or(&real);
        let can_save = after == edit.text() || access(dir, Access::WRITE_OK).is_ok();
        ensure!(can_save, "cannot write {}", edit.path.display());
        if let Some(name) = local {
            self.keep_out_of_git(plan, &name)?;
        }
        plan.add(edit.registering(after));
        Ok(())
    }

    /// Adds the removal of the client's companions to `plan`.
    pub(crate) fn remove(&self, plan: &mut Plan, adapter: &Adapter) -> Result<()> {
        let local = self.local(adapter);
        let in_root =
            local.iter().map(|it| (self.root.join(it), Entries::Plain { own_script: false }));
        let users = self.users(adapter).map(|path| (path, Entries::Beneath(self.root)));
        for (path, entries) in in_root.chain(users).filter(|_| needs_one(adapter)) {
            let is_there = text::read(&path).is_some_and(|text| text.contains("agentwatch"));
            if is_there && !plan.edits.iter().any(|edit| edit.path == path) {
                let edit = Edit::of(path)?;
                let after = registration::unregister(edit.text(), adapter, entries)
                    .with_context(|| super::nothing_changed_message(&edit.path))?;
                plan.add(edit.unregistering(after));
            }
        }
        if let Some(name) = local {
            let (edit, lines) = (Edit::of(self.root.join(EXCLUDE))?, exclusion(&name));
            let after = edit.before.as_ref().filter(|text| **text != lines);
            let after = after.map(|text| text.replacen(&format!("\n{lines}"), "", 1));
            plan.add(Edit { after, ..edit });
        }
        plan.notes.extend(self.in_main_checkout(adapter).map(|path| {
            let path = path.display();
            format!("{path} registers the hook for every worktree: run `uninit` there as well.")
        }));
        Ok(())
    }

    /// The project's own file that the client reads from every subdirectory, from the root. It
    /// looks for one only at the top of a repository's main checkout.
    fn local(&self, adapter: &Adapter) -> Option<String> {
        let name = adapter.paths.shared_settings.first()?;
        self.root.join(".git").is_dir().then(|| format!("{}/{name}", adapter.paths.dir))
    }

    /// That file of the main checkout, if this is a linked worktree and the file has a companion.
    fn in_main_checkout(&self, adapter: &Adapter) -> Option<PathBuf> {
        let name = adapter.paths.shared_settings.first()?;
        let path = main_checkout(self.root)?.join(adapter.paths.dir).join(name);
        (!registration::commands(&text::read(&path)?, adapter, false).is_empty()).then_some(path)
    }

    /// The user's own settings.
    fn users(&self, adapter: &Adapter) -> Option<PathBuf> {
        Some(self.user_dirs.client_dir(&adapter.paths)?.join(adapter.registration.file))
    }

    /// Lists the file in the repository's `info/exclude`, since it names a path of this machine.
    fn keep_out_of_git(&self, plan: &mut Plan, name: &str) -> Result<()> {
        let (edit, lines) = (Edit::of(self.root.join(EXCLUDE))?, exclusion(name));
        if !edit.text().contains(name) {
            let after = edit.before.as_ref().map(|text| format!("{text}\n{lines}"));
            plan.add(Edit { after: after.or(Some(lines)), ..edit });
        }
        Ok(())
    }
}

fn needs_one(adapter: &Adapter) -> bool {
    adapter.registration.lookup == Lookup::StartDir
}

fn exclusion(name: &str) -> String {
    format!("{EXCLUDE_MARK}/{name}\n")
}
