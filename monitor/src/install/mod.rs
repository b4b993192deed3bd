//! What `init` and `uninit` change, worked out in full before anything is written.

mod attach;
mod companion;
mod edit;
mod launcher;
mod originals;
mod switch;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
pub(crate) use companion::Companions;
pub(crate) use edit::Edit;
pub(crate) use launcher::Launcher;
pub(crate) use originals::Originals;

use crate::clients::registration::{self, Entries};
use crate::clients::{self, Adapter, Pin, SCRIPT_PATH};
use crate::policies::MANIFEST;

const SKILL: &str = include_str!("skill.md");
const STARTER_MANIFEST: &str = include_str!("manifest.toml");
const TABLE_MARK: &str = "\n# Added by `agentwatch init --managed`.\n";
const ATTACH_NOTE: &str = "A client that you start without `agentwatch run` now becomes a session \
    at its first hook call, if the daemon is running. Such a session cannot use Landlock: without \
    BPF LSM or bpf-override, writes outside the project are detected, not refused. `agentwatch init --no-attach` \
    turns attaching off.";

/// Where the hook is registered.
pub(crate) enum Site {
    /// In the project with this root.
    Project(PathBuf),
    /// For every user of the system whose root directory this is.
    Host(PathBuf),
}

/// The edits that a command would make, and what the user should know beside them.
#[derive(Default)]
pub(crate) struct Plan {
    /// Each of them changes something.
    pub edits: Vec<Edit>,
    /// For the user, a sentence each.
    pub notes: Vec<String>,
}

impl Site {
    /// The clients to register when the user names none: on a host all, and in a project those that
    /// have files there, or else the most common one.
    pub(crate) fn likely_clients(&self) -> Vec<&'static Adapter> {
        let used = |adapter: &&Adapter| match self {
            Self::Project(root) => adapter.paths.is_used_in(root),
            Self::Host(_) => true,
        };
        let found: Vec<_> = clients::all().filter(used).collect();
        if found.is_empty() { vec![clients::DEFAULT] } else { found }
    }

    /// Registers the hook. In a project, also writes the manifest and the skill where there is none.
    /// With no `attach`, each registration goes on attaching or not, as it did.
    pub(crate) fn init(
        &self,
        clients: &[&Adapter],
        launcher: &Launcher,
        mut attach: Option<bool>,
    ) -> Result<Plan> {
        let mut plan = Plan::default();
        if let Self::Project(root) = self {
            plan.add_project_files(root, clients)?;
            if matches!(launcher, Launcher::Script) {
                // All clients share the script.
                let did = || {
                    launcher::script_attaches(root) || clients.iter().any(|it| self.attaches(it))
                };
                plan.add_script(root, *attach.get_or_insert_with(did))?;
            }
        }
        let attaches = |adapter: &Adapter| attach.unwrap_or_else(|| self.attaches(adapter));
        if clients.iter().any(|adapter| attaches(adapter)) {
            plan.notes.push(ATTACH_NOTE.into());
        }
        let ours = Entries::Plain { own_script: self.has_own_script()? };
        // The registration comes last: it is live at once, and needs the rest to be there.
        for adapter in clients {
            let edit = Edit::of(self.settings(adapter))?;
            let (before, path) = (edit.before.as_deref().unwrap_or_default(), &edit.path);
            let command = launcher.command(adapter, attaches(adapter))?;
            self.switch_server(&mut plan, adapter, attaches(adapter))?;
            let mut after = registration::register(before, adapter, &command, ours)
                .with_context(|| nothing_changed_message(path))?;
            let mut listing = None;
            match self.pin(adapter) {
                Some((_, pin @ (Pin::Setting(..) | Pin::False(_)))) => {
                    after = registration::pin(&after, adapter, pin)
                        .with_context(|| nothing_changed_message(path))?;
                }
                Some((dir, Pin::Table(file, table))) => plan.add_table(dir.join(file), table)?,
                Some((dir, Pin::Listed(file, key))) => listing = Some((dir.join(file), key)),
                None => {}
            }
            plan.note_if_hooks_disabled(path, adapter);
            plan.note_if_hooks_disabled(&path.with_extension("local.json"), adapter);
            plan.add(edit.registering(after));
            if let Some((path, key)) = listing {
                plan.list(path, adapter, key, true)?;
            }
        }
        Ok(plan)
    }

    /// Takes out the registration, and the skill and script if they are as `init` wrote them.
    pub(crate) fn uninit(&self, clients: &[&Adapter]) -> Result<Plan> {
        let mut plan = Plan::default();
        let ours = Entries::Plain { own_script: self.has_own_script()? };
        let mut script_in_use = false;
        for adapter in clients {
            self.switch_server(&mut plan, adapter, false)?;
        }
        for adapter in clients::all() {
            let edit = Edit::of(self.settings(adapter))?;
            let Some(before) = &edit.before else { continue };
            if !clients.iter().any(|chosen| chosen.client == adapter.client) {
                script_in_use |= before.contains(SCRIPT_PATH);
                continue;
            }
            // Skip a file that does not mention the hook: it need not even parse.
            if !before.contains("agentwatch") && !before.contains(SCRIPT_PATH) {
                continue;
            }
            let mut after = registration::unregister(before, adapter, ours)
                .with_context(|| nothing_changed_message(&edit.path))?;
            match self.pin(adapter) {
                Some((_, pin @ (Pin::Setting(..) | Pin::False(_)))) => {
                    after = registration::unpin(&after, adapter, pin)?;
                }
                Some((dir, Pin::Table(file, table))) => plan.remove_table(dir.join(file), table)?,
                Some((dir, Pin::Listed(file, key))) => {
                    plan.list(dir.join(file), adapter, key, false)?
                }
                None => {}
            }
            if after.contains(SCRIPT_PATH) {
                let path = edit.path.display();
                plan.notes
                    .push(format!("{path} still registers {SCRIPT_PATH}, which is your own."));
                script_in_use = true;
            }
            plan.add(edit.unregistering(after));
        }
        if let Self::Project(root) = self {
            for adapter in clients {
                // An older `init` wrote it with fewer blank lines.
                let edit = Edit::of(skill_path(root, adapter))?;
                if edit.text().split_whitespace().eq(SKILL.split_whitespace()) {
                    plan.add(Edit { after: None, ..edit });
                }
            }
            if !script_in_use {
                for attach in [false, true] {
                    plan.remove(root.join(SCRIPT_PATH), &launcher::script(attach))?;
                }
            }
        }
        Ok(plan)
    }

    /// Whether the project's script is missing, or as `init` writes it.
    fn has_own_script(&self) -> Result<bool> {
        let Self::Project(root) = self else { return Ok(false) };
        Ok(Edit::of(root.join(SCRIPT_PATH))?
            .before
            .is_none_or(|text| launcher::is_own_script(&text)))
    }

    fn settings(&self, adapter: &Adapter) -> PathBuf {
        match self {
            Self::Project(root) => root.join(adapter.paths.dir).join(adapter.registration.file),
            Self::Host(root) => managed_dir(root, adapter).join(adapter.registration.managed),
        }
    }

    /// The managed setting that stops users from turning hooks off, and its directory.
    fn pin(&self, adapter: &Adapter) -> Option<(PathBuf, Pin)> {
        let Self::Host(root) = self else { return None };
        Some((managed_dir(root, adapter), adapter.registration.pin?))
    }
}

impl Plan {
    /// Makes the edits in order. Returns how many were made, and the error that stopped the next.
    pub(crate) fn apply(&self) -> (usize, Result<()>) {
        for (made, edit) in self.edits.iter().enumerate() {
            if let Err(error) = edit.apply() {
                return (made, Err(error));
            }
        }
        (self.edits.len(), Ok(()))
    }

    fn add(&mut self, edit: Edit) {
        if edit.before != edit.after {
            self.edits.push(edit);
        }
    }

    /// Adds the script, or brings the one that `init` wrote up to date.
    fn add_script(&mut self, root: &Path, attach: bool) -> Result<()> {
        let edit = Edit::of(root.join(SCRIPT_PATH))?;
        let Some(theirs) = edit.before.as_deref().filter(|it| !launcher::is_own_script(it)) else {
            self.add(Edit { after: Some(launcher::script(attach)), ..edit });
            return Ok(());
        };
        let mut code = theirs.lines().filter(|line| !line.trim_start().starts_with('#'));
        ensure!(
            code.any(|line| line.contains("agentwatch")),
            "{SCRIPT_PATH} is there, and does not run agentwatch: have it run `agentwatch hook`, \
             or leave out --script to register the gate beside it"
        );
        ensure!(
            launcher::script_attaches(root) == attach,
            "{SCRIPT_PATH} is your own, so it stays as it is: have it run `agentwatch hook{}`, \
             and try again",
            if attach { registration::ATTACH } else { "" }
        );
        Ok(())
    }

    /// Adds the manifest and the skills that go with the registration.
    fn add_project_files(&mut self, root: &Path, clients: &[&Adapter]) -> Result<()> {
        self.create(root.join(MANIFEST), &starter_manifest(clients))?;
        for adapter in clients {
            let skills = root.join(adapter.registration.skills);
            if !skills.with_file_name("commands").join("improve-tooling.md").exists() {
                self.create(skill_path(root, adapter), SKILL)?;
            }
            self.notes.extend(adapter.registration.next_step.map(str::to_owned));
        }
        Ok(())
    }

    /// A file that is there already is the user's, and stays as it is.
    fn create(&mut self, path: PathBuf, text: &str) -> Result<()> {
        if !path.exists() {
            self.add(Edit { after: Some(text.to_owned()), ..Edit::of(path)? });
        }
        Ok(())
    }

    /// A file that no longer holds `text` is the user's, and stays as it is.
    fn remove(&mut self, path: PathBuf, text: &str) -> Result<()> {
        let edit = Edit::of(path)?;
        if edit.before.as_deref() == Some(text) {
            self.add(Edit { after: None, ..edit });
        }
        Ok(())
    }

    /// A TOML file that has a table of that name is left to its author.
    fn add_table(&mut self, path: PathBuf, table: &str) -> Result<()> {
        let edit = Edit::of(path)?;
        let before = edit.before.as_deref().unwrap_or_default();
        let after = format!("{before}{TABLE_MARK}{table}");
        if after.parse::<toml::Table>().is_ok() {
            self.add(Edit { after: Some(after), ..edit });
        } else if !before.contains(table) {
            let (path, table) = (edit.path.display(), table.trim().replace('\n', " "));
            self.notes.push(format!("Users can turn hooks off unless {path} says {table}."));
        }
        Ok(())
    }

    fn remove_table(&mut self, path: PathBuf, table: &str) -> Result<()> {
        let edit = Edit::of(path)?;
        // Lines after it would be in the table, and so rely on its heading.
        let rest =
            edit.before.as_deref().and_then(|it| it.strip_suffix(table)?.strip_suffix(TABLE_MARK));
        if let Some(rest) = rest {
            self.add(Edit { after: (!rest.is_empty()).then(|| rest.to_owned()), ..edit });
        }
        Ok(())
    }

    /// Has the list `key` of the settings at `path` name the host's registration, or not.
    fn list(&mut self, path: PathBuf, adapter: &Adapter, key: &str, wanted: bool) -> Result<()> {
        let (edit, item) = (Edit::of(path)?, format!("./{}", adapter.registration.managed));
        let after = registration::list(edit.text(), adapter, key, &item, wanted)
            .with_context(|| nothing_changed_message(&edit.path))?;
        self.add(if wanted { edit.registering(after) } else { edit.unregistering(after) });
        Ok(())
    }

    fn note_if_hooks_disabled(&mut self, path: &Path, adapter: &Adapter) {
        let text = Edit::of(path.to_owned()).ok().and_then(|file| file.before);
        if text.is_some_and(|text| registration::disables_hooks(&text, adapter)) {
            let path = path.display();
            self.notes.push(format!(
                "{path} turns hooks off: the gate does not run until you change that."
            ));
        }
    }
}

/// The manifest of a new project. It protects every client's harness, but one in a directory that
/// others use too only for a `registered` client, since that directory could no longer be removed.
fn starter_manifest(registered: &[&Adapter]) -> String {
    let wanted = |adapter: &&Adapter| {
        !adapter.paths.shares_dir() || registered.iter().any(|it| it.client == adapter.client)
    };
    let globs = clients::all().rev().filter(wanted).flat_map(|adapter| adapter.paths.harness);
    let lines: String = globs.map(|glob| format!("  \"{glob}\",\n")).collect();
    STARTER_MANIFEST.replace("protect = [\n", &format!("protect = [\n{lines}"))
}

fn managed_dir(root: &Path, adapter: &Adapter) -> PathBuf {
    root.join(adapter.paths.managed_dir.trim_start_matches('/'))
}

fn skill_path(root: &Path, adapter: &Adapter) -> PathBuf {
    root.join(adapter.registration.skills).join("improve-tooling/SKILL.md")
}

fn nothing_changed_message(path: &Path) -> String {
    format!("nothing was changed; mend {} and try again", path.display())
}
