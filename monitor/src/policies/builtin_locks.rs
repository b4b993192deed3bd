//! The paths that agentwatch itself depends on, which are locked whether or not there is a manifest.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::client_files::entries;
use super::defaults::spelled_globs;
use super::git::GitLayout;
use super::manifest::ManifestPaths;
use super::registered::GateSearch;
use super::roots::MANIFEST;
use super::{UserDirs, glob};
use crate::clients::{self, Adapter, ClientPaths, DEFAULT_SENTINEL, SCRIPT_PATH};
use crate::records::{AncestorProtection, Class, Glob, Guard, Rules};
use crate::sys::path::{exists, is_shared, resolve, tidy};
use crate::sys::{Instance, tree_order};

/// What an instance keeps in its directory.
const INSTANCE_FILES: &str = "{policy.toml,last-policy.*,subordinates-v1,agentwatch.*,daemon.{lock,log},store.d*,running,baselines,quarantine,history,made,seen,export,bpf,gate}";

/// Appended to a settings file's glob: that file, and the names beside it that clients use to save
/// it.
static SAVE_SUFFIXES: LazyLock<String> = LazyLock::new(|| {
    let clients = clients::all().rev().map(|adapter| &adapter.paths);
    let suffixes = clients.flat_map(|it| [it.temporary_suffixes, it.settings_suffixes]).flatten();
    let mut once = Vec::new();
    suffixes.for_each(|&suffix| once.extend((!once.contains(&suffix)).then_some(suffix)));
    format!("{{,{}}}", once.join(","))
});

/// Adds the built-in locks of one project to its rules.
pub(crate) struct BuiltinLocks<'a> {
    pub rules: &'a mut Rules,
    pub user_dirs: &'a UserDirs,
}

/// One client's settings files.
struct ClientFiles {
    /// Those that it saves, whether or not they exist.
    saved: Vec<PathBuf>,
    /// The existing ones in which it looks for hooks, and those of them that are a project's.
    read: Vec<PathBuf>,
    in_projects: Vec<PathBuf>,
}

/// All the clients' settings, by how they are locked.
#[derive(Default)]
struct Settings {
    saved: Vec<PathBuf>,
    /// What a client reads in a project, and never saves.
    unsaved: Vec<Glob>,
    /// What it would read in a shared directory of a project that does not use it.
    unused: Vec<Glob>,
    /// The directories that hold a project's existing settings.
    dirs: Vec<PathBuf>,
}

impl Settings {
    fn add(&mut self, paths: &ClientPaths, tops: &[&Path], files: ClientFiles, is_hooked: bool) {
        let ClientFiles { mut saved, in_projects, .. } = files;
        for top in tops {
            let dir = top.join(paths.dir);
            let unsaved = paths.locked.iter().map(|rest| glob::join(&dir, rest));
            if paths.shares_dir() && !paths.is_used_in(top) && !is_hooked {
                let settings = saved.extract_if(.., |path| path.starts_with(&dir)).collect();
                self.unused.extend(unsaved.chain(literals(settings)));
                continue;
            }
            self.unsaved.extend(unsaved);
            let above = in_projects.iter().flat_map(|it| it.ancestors().skip(1));
            self.dirs.extend(above.filter(|it| it.starts_with(&dir)).map(Path::to_owned));
        }
        self.saved.extend(saved.into_iter().chain([paths.managed_dir.into()]));
    }
}

impl BuiltinLocks<'_> {
    /// The manifests that were read, the one that the root could be given, and the sentinel.
    pub(crate) fn manifests(&mut self, mut files: ManifestPaths) {
        let nearest = files.manifests.first().and_then(|path| path.parent());
        let usual = nearest.unwrap_or(&self.rules.root).join(DEFAULT_SENTINEL);
        files.sentinels.push(usual);
        self.rules.sentinel = files.sentinels[0].as_path().into();
        files.manifests.push(self.rules.root.join(MANIFEST));
        self.lock("a manifest", literals(files.manifests));
        self.lock("the sentinel's file", literals(files.sentinels));
    }

    /// The clients' settings, and the gate as they register it.
    pub(crate) fn clients(
        &mut self,
        projects: &[&Path],
        repository: Option<&GitLayout>,
        for_session: bool,
    ) {
        let (root, user_dirs) = (self.rules.root.clone(), self.user_dirs);
        let (mut search, mut settings) = (GateSearch::new(&root, user_dirs), Settings::default());
        for adapter @ Adapter { client, paths, .. } in clients::all() {
            // A client reads the settings of the directory that it starts in. The gate alone does
            // not know that directory, and must let an agent remove one that it has only entered.
            let below = user_dirs.cwd.as_deref().filter(|cwd| cwd.starts_with(&root));
            let below = below.filter(|cwd| for_session || cwd.join(paths.dir).is_dir());
            let mut tops = Vec::from_iter(projects.iter().copied().chain(below));
            tops.dedup();
            let files =
                self.find_settings(paths, &tops, repository.and_then(GitLayout::main_checkout));
            // Not `any`: every file must be searched, to find all the scripts that lead to the
            // gate.
            let is_hooked =
                files.read.iter().filter(|path| search.settings(path, adapter)).count() > 0;
            self.rules.hooked.extend(is_hooked.then_some(*client));
            settings.add(paths, &tops, files, is_hooked);
        }
        self.rules.hooked.sort();
        let Settings { saved, unsaved, unused, dirs } = settings;
        self.lock("a client's settings", [literals(saved), unsaved].concat());

        // A project that has such a directory for other reasons must be able to remove it.
        self.lock("a client's settings", unused).ancestors = AncestorProtection::Free;

        // With its directory unreadable, a client would drop the project's hooks.
        self.lock("the directory of a client's settings", literals(dirs)).ancestors =
            AncestorProtection::Metadata;

        let mut gate = search.found;
        gate.extend(Some(root.join(SCRIPT_PATH)).filter(|script| script.exists()));
        gate.extend(std::env::current_exe().ok().filter(|path| path.exists()));
        gate.extend(user_dirs.program.as_deref().map(Path::to_owned));
        self.lock("the gate's command", literals(gate));
    }

    /// Finds one client's settings for the projects at `tops`, and lets it save those that it does.
    fn find_settings(
        &mut self,
        paths: &ClientPaths,
        tops: &[&Path],
        main_checkout: Option<&Path>,
    ) -> ClientFiles {
        let (root, user_dirs) = (self.rules.root.clone(), self.user_dirs);
        let mut in_home: Vec<_> = [user_dirs, &user_dirs.without_overrides()]
            .iter()
            .filter_map(|p| p.client_dir(paths))
            .collect();
        in_home.dedup();

        let (mut saved, mut read) = (Vec::new(), Vec::new());
        if exists(paths.managed_dir.as_ref()) {
            read = paths.host_files();
        }
        for dir in &in_home {
            self.may_save(&resolve(dir), paths.user_settings, Path::new("/"));
            saved.extend(paths.user_settings.iter().map(|file| dir.join(file)));
            read.extend(paths.user_files(dir));
        }
        let shared = main_checkout.map(|main| (main.join(paths.dir), paths.shared_settings, main));
        let own = tops.iter().flat_map(|&top| {
            [(top.join(paths.dir), paths.settings), (top.into(), paths.root_settings)]
                .map(|(dir, files)| (dir, files, &*root))
        });
        for (dir, files, bounds) in own.chain(shared).filter(|it| !it.1.is_empty()) {
            self.may_save(&dir, files, bounds);
            saved.extend(files.iter().map(|file| dir.join(file)));
        }
        let mut in_projects = Vec::from_iter(tops.iter().flat_map(|top| paths.project_files(top)));
        read.extend(saved.iter().chain(&in_projects).cloned());
        read.retain(|path| exists(path));
        read.sort();
        read.dedup();
        in_projects.retain(|path| read.contains(path));
        ClientFiles { saved, read, in_projects }
    }

    /// What the clients run later, which a tool call could use to turn the hook off.
    pub(crate) fn client_code(&mut self) {
        let user_dirs = self.user_dirs;
        let globs = |kind| spelled_globs(user_dirs, &entries(kind), resolve);
        self.lock("what a client runs later", globs(|files| files.code));
        let guard = self.lock("what a client has installed", globs(|files| files.installed));
        guard.except = globs(|files| files.invited);
        guard.ancestors = AncestorProtection::State;
    }

    /// Lets the client save `files` in `dir`. A link is followed only to a path beneath `bounds`,
    /// since a cloned project chooses its own links.
    fn may_save(&mut self, dir: &Path, files: &[&str], bounds: &Path) {
        let mut globs = vec![glob::join(dir, format!("{{{}}}", files.join(",")))];
        let present = if exists(dir) { files } else { &[] };
        for path in present.iter().map(|file| dir.join(file)).filter(|path| exists(path)) {
            let real = resolve(&path);
            if real != path && real.starts_with(bounds) && real.is_file() {
                globs.push(glob::escape(&real));
                let names = clients::all().flat_map(|adapter| adapter.paths.temporary_names);
                let beside = names.map(|name| glob::join(real.parent().unwrap_or(&real), name));
                self.rules.settings.extend(beside);
            }
        }
        for glob in globs {
            let glob = [glob.as_bytes(), SAVE_SUFFIXES.as_bytes()].concat().as_slice().into();
            if !self.rules.settings.contains(&glob) {
                self.rules.settings.push(glob);
            }
        }
    }

    /// agentwatch's own policy and state.
    pub(crate) fn state(&mut self, instance: &Instance) {
        let (mut policy, mut state) =
            (vec![instance.host_policy(), instance.host_policy_dir()], Vec::new());
        let mut dirs = vec![instance.run_dir(), instance.state_dir()];
        for user_dirs in [self.user_dirs, &self.user_dirs.without_overrides()] {
            policy.extend(user_dirs.user_policy());
            dirs.extend(user_dirs.user_state_dir());
        }
        dirs.sort();
        dirs.dedup_by(|dir, kept| dir.starts_with(kept));
        let home = self.user_dirs.home.as_deref().map(resolve);
        for dir in dirs.iter().map(|dir| resolve(dir)) {
            // Locking all of such a directory would stop all work: lock only the instance's files.
            let is_too_wide = self.rules.root.starts_with(&dir)
                || home.as_ref().is_some_and(|home| home.starts_with(&dir))
                || is_shared(&dir);
            state.push(glob::join(&dir, if is_too_wide { INSTANCE_FILES } else { "" }));
        }
        self.lock("agentwatch's policy", literals(policy));
        self.lock("agentwatch's state", state).ancestors = AncestorProtection::State;
    }

    fn lock(&mut self, what: &str, globs: Vec<Glob>) -> &mut Guard {
        // Records and `check --json` hold this text, so its first word stays.
        self.rules.guards.push_mut(Guard::new(Class::Locked, format!("wiring: {what}"), globs))
    }
}

fn literals(mut paths: Vec<PathBuf>) -> Vec<Glob> {
    paths.sort_by(|a, b| tree_order(a, b));
    paths.dedup_by(|a, b| a.as_os_str() == b.as_os_str());
    paths.iter().map(|path| glob::escape(&tidy(path))).collect()
}
