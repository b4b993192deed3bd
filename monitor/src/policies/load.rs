//! Gathers a project's rules from the manifests, the built-in locks, the defaults and the policy
//! files.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context as _, ensure};

use super::builtin_locks::BuiltinLocks;
use super::git::GitLayout;
use super::requests::{Requests, SessionSpec};
use super::roots::manifest_dirs;
use super::tools::Tools;
use super::walk::{GuardExpander, SearchBudget};
use super::{
    HostPolicy, MANIFEST, UserDirs, client_files, defaults, git_locks, given, glob, helpers,
    manifest, worktrees,
};
use crate::records::{Area, AreaKind, Mode, Rules};
use crate::sys::path::{remembering_missing, resolve};
use crate::sys::{BytePath, Instance};

/// The most bytes that the guards' globs may stand for.
const MAX_GUARD_BYTES: usize = 2 << 20;
/// The same for the allowed paths.
const MAX_ALLOWED_BYTES: usize = 1 << 20;

impl Rules {
    /// A session's rules. Reads the user policy, the manifests and the git layout. The daemon has
    /// a helper process call it. Fails if the host policy forbids what is asked.
    pub(crate) fn load(
        instance: &Instance,
        host: &HostPolicy,
        spec: &SessionSpec,
    ) -> anyhow::Result<Self> {
        remembering_missing(|| Self::of_session(instance, host, spec))
    }

    fn of_session(
        instance: &Instance,
        host: &HostPolicy,
        spec: &SessionSpec,
    ) -> anyhow::Result<Self> {
        let SessionSpec { root, places: user_dirs, .. } = spec;
        let is_wide = root.parent().is_none()
            || user_dirs.home.as_deref().is_some_and(|home| resolve(home).starts_with(root));
        check_spec(spec, is_wide, host).with_context(|| {
            format!("the host policy {} forbids this", BytePath::from(instance.host_policy()))
        })?;
        let too_many = "too many paths are allowed";
        glob::check_expanded_size(&spec.allow, MAX_ALLOWED_BYTES).context(too_many)?;
        let repository = GitLayout::find(root);
        let mut rules = Self::gather(instance, host, user_dirs, root, repository.as_ref(), true)?;
        if is_wide {
            rules.notes.push(format!(
                "the root is {root}, so nearly all of your files can be changed: start in a \
                 project's directory, or pass --root"
            ));
        }

        let whole = |dir: &Path| vec![glob::join(dir, "**")];
        rules.areas.push(Area { kind: AreaKind::Root, globs: whole(root) });
        let common =
            repository.iter().map(|found| &found.common).filter(|dir| !dir.starts_with(root));
        rules.areas.extend(common.map(|dir| Area { kind: AreaKind::Git, globs: whole(dir) }));
        // A client knows a project by the directory that it starts in, or by its main checkout.
        let mut projects = vec![&**root];
        projects.extend(user_dirs.cwd.as_deref().filter(|cwd| cwd.starts_with(root)));
        projects.extend(repository.as_ref().map(|it| it.main_checkout().unwrap_or(&it.top)));
        projects.sort();
        projects.dedup();
        let usual = user_dirs.without_overrides();
        let moved = if host.users.flags { user_dirs } else { &usual };
        let tools = Tools::find(moved);
        let requests = Requests::read(host, spec, &mut rules.notes)?;
        let (links, followed) =
            defaults::links(root, user_dirs, &requests.all()?, &tools.changed());
        let asked = requests.areas(&links)?;
        rules.timed = requests.timed(&links)?;
        rules.areas.extend(defaults::areas(root, &projects, [user_dirs, moved], &links));
        tools.add_to(&mut rules, &links);
        rules.managed_hooks = git_locks::managed_hooks(repository.as_ref(), user_dirs);
        rules.allowances = client_files::allowances(user_dirs, &links);
        rules.guards.push(links.guard(&followed));
        rules.git_configs = git_locks::configs(root, repository.as_ref(), user_dirs);
        helpers::add(&mut rules, &projects, user_dirs);
        worktrees::add(&mut rules, user_dirs);
        rules.withheld = defaults::withheld(root, user_dirs, &rules.areas);
        if !is_wide && !rules.withheld.is_empty() {
            rules.notes.push(
                "the home directory lies in a temp directory, so only its start-up files and keys \
                 count as outside"
                    .into(),
            );
        }

        let given = given::allow(&mut rules, host, &spec.given, user_dirs);
        if !given.is_empty() {
            rules.withheld = defaults::withheld(root, user_dirs, &rules.areas);
        }
        let worked_in = given.iter().map(|dir| &**dir).chain([&**root]);
        rules.allowances.push(client_files::mount_points(worked_in));

        rules.areas.extend(asked);
        let outputs = spec.outputs.iter().filter(|path| path.is_absolute() && !path.is_dir());
        let globs = outputs.map(|path| glob::escape(path)).collect();
        rules.areas.push(Area { kind: AreaKind::Output, globs });
        rules.areas.retain(|area| !area.globs.is_empty());
        let timed = rules.timed.iter().flat_map(|area| &area.globs);
        let allowed = rules.areas.iter().flat_map(|area| &area.globs).chain(timed);
        glob::check_expanded_size(allowed, MAX_ALLOWED_BYTES).context(too_many)?;
        let notes = links.notes(&rules);
        rules.notes.extend(notes);
        Ok(rules)
    }

    /// Only the allowed paths that someone has asked for, as [`Self::load`] would have them now.
    pub(crate) fn requested(host: &HostPolicy, spec: &SessionSpec) -> anyhow::Result<Self> {
        let requests = Requests::read(host, spec, &mut Vec::new())?;
        let of_tools = Tools::find(&spec.places).changed();
        let (links, _) = defaults::links(&spec.root, &spec.places, &requests.all()?, &of_tools);
        Ok(Self {
            areas: requests.areas(&links)?.into(),
            timed: requests.timed(&links)?,
            ..Self::default()
        })
    }

    /// Those that this process's user would get from a plain `run` in the canonical `root`.
    pub(crate) fn of_plain_run(
        instance: &Instance,
        host: &HostPolicy,
        root: BytePath,
    ) -> anyhow::Result<Self> {
        let spec = SessionSpec { root, places: UserDirs::from_env(), ..SessionSpec::default() };
        Self::load(instance, host, &spec)
    }

    /// The rules of the gate alone for the project at the canonical `root`: the same guards, and
    /// everything else allowed. Cheap enough for every hook call.
    pub(crate) fn guarding(
        instance: &Instance,
        host: &HostPolicy,
        user_dirs: &UserDirs,
        root: &Path,
    ) -> anyhow::Result<Self> {
        let repository = GitLayout::find(root);
        let mut rules = remembering_missing(|| {
            Self::gather(instance, host, user_dirs, root, repository.as_ref(), false)
        })?;
        // With no manifest, the root may be just a build directory or a clone that the agent is in.
        if !root.join(MANIFEST).exists() {
            rules.movable.push(glob::join(root, "*"));
        }
        rules.areas.push(Area { kind: AreaKind::Anywhere, globs: vec!["/**".into()] });
        Ok(rules)
    }

    /// All but the allowed set.
    fn gather(
        instance: &Instance,
        host: &HostPolicy,
        user_dirs: &UserDirs,
        root: &Path,
        repository: Option<&GitLayout>,
        for_session: bool,
    ) -> anyhow::Result<Self> {
        let shown = BytePath::from(root);
        ensure!(root.is_absolute(), "the root {shown} is not an absolute path");
        let mut rules = Self {
            root: shown,
            home: user_dirs.home.as_deref().map(|home| resolve(home).into()),
            max_sentinel: host.grants.max_ttl.0,
            max_unlock: host.grants.max_unlock.0,
            ..Self::default()
        };
        let (mut projects, mut files) = (manifest_dirs(root), manifest::ManifestPaths::default());
        for project in &projects {
            manifest::load(project, host, &mut rules, &mut files)?;
        }
        let guarded = rules.guards.iter().flat_map(|it| it.globs.iter().chain(&it.except));
        let in_windows = rules.bootstrap.iter().flat_map(|window| &window.paths);
        glob::check_expanded_size(guarded.chain(in_windows), MAX_GUARD_BYTES)
            .with_context(|| format!("the {MANIFEST} of {} is too large", rules.root))?;
        if projects.first() != Some(&root) {
            projects.insert(0, root);
        }
        let mut locks = BuiltinLocks { rules: &mut rules, user_dirs };
        locks.manifests(files);
        locks.clients(&projects, repository, for_session);
        locks.client_code();
        git_locks::add(locks.rules, repository, user_dirs);
        locks.state(instance);

        let budget = if for_session { SearchBudget::THOROUGH } else { SearchBudget::QUICK };
        let mut expander =
            GuardExpander { root, home: user_dirs.home.as_deref().map(resolve), budget };
        // Backwards: the built-in locks are few and last in the list, so a large harness cannot use
        // up the budget before they are searched.
        rules.guards.iter_mut().rev().for_each(|guard| expander.expand(guard));
        for window in &mut rules.bootstrap {
            expander.add_canonical(&mut window.paths, &mut BTreeSet::new());
            if window.too_long {
                rules.notes.push(format!(
                    "the bootstrap window in {} ends later than the host policy permits, so it is closed",
                    window.manifest
                ));
            }
        }
        Ok(rules)
    }
}

/// Fails with the part of `spec` that the host forbids.
fn check_spec(spec: &SessionSpec, is_wide: bool, host: &HostPolicy) -> anyhow::Result<()> {
    ensure!(spec.mode == Mode::Enforce || host.permits_audit(), "leave out `--mode audit`");
    ensure!(host.users.flags || spec.allow.is_empty(), "leave out `--allow`");
    ensure!(host.users.flags || !is_wide, "the root must be a project, not {}", spec.root);
    Ok(())
}
