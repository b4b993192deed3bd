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
use crate::sys::Instance;
use crate::sys::path::{is_shared, resolve, tidy};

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
        let root = self.rules.root.clone();
        let user_dirs = self.user_dirs;
        let mut search = GateSearch::new(&root, user_dirs);
        let (mut locked, mut unsaved, mut project_dirs) = (Vec::new(), Vec::new(), Vec::new());
        let mut unused = Vec::new();
        for adapter @ Adapter { client, paths, .. } in clients::all() {
            let ClientPaths { dir, shared_settings, managed_dir, .. } = *paths;
            // A client reads the settings of the directory that it starts in. The gate alone does
            // not know that directory, and must let an agent remove one that it has only entered.
            let below = user_dirs.cwd.as_deref().filter(|cwd| cwd.starts_with(&root));
            let below = below.filter(|cwd| for_session || cwd.join(dir).is_dir());
            let mut tops = Vec::from_iter(projects.iter().copied().chain(below));
            tops.dedup();
            let mut in_home: Vec<_> = [user_dirs, &user_dirs.without_overrides()]
                .iter()
                .filter_map(|p| p.client_dir(paths))
                .collect();
            in_home.dedup();

            let (mut saved, mut read) = (Vec::new(), paths.host_files());
            for dir in &in_home {
                self.may_save(&resolve(dir), paths.user_settings, Path::new("/"));
                saved.extend(paths.user_settings.iter().map(|file| dir.join(file)));
                read.extend(paths.user_files(dir));
            }
            let main = repository.and_then(GitLayout::main_checkout);
            let shared = main.map(|main| (main.join(dir), shared_settings, main));
            let own = tops.iter().flat_map(|top| {
                [(top.join(dir), paths.settings, &*root), (top.into(), paths.root_settings, &*root)]
            });
            for (dir, files, bounds) in own.chain(shared).filter(|it| !it.1.is_empty()) {
                self.may_save(&dir, files, bounds);
                saved.extend(files.iter().map(|file| dir.join(file)));
            }
            let found = Vec::from_iter(tops.iter().flat_map(|top| paths.project_files(top)));
            read.extend(saved.iter().chain(&found).cloned());
            read.sort();
            read.dedup();
            read.retain(|path| path.exists());
            // Not `any`: every file must be searched, to find all the scripts that lead to the
            // gate.
            if read.iter().filter(|path| search.settings(path, adapter)).count() > 0 {
                self.rules.hooked.push(*client);
            }
            for top in &tops {
                let dir = top.join(dir);
                let never_saved = paths.locked.iter().map(|rest| glob::join(&dir, rest));
                if paths.shares_dir()
                    && !paths.is_used_in(top)
                    && !self.rules.hooked.contains(client)
                {
                    let settings = saved.extract_if(.., |path| path.starts_with(&dir)).collect();
                    unused.extend(never_saved.chain(literals(settings)));
                    continue;
                }
                unsaved.extend(never_saved);
                let above = found
                    .iter()
                    .filter(|it| read.contains(it))
                    .flat_map(|it| it.ancestors().skip(1));
                project_dirs.extend(above.filter(|it| it.starts_with(&dir)).map(Path::to_owned));
            }
            locked.extend(saved.into_iter().chain([managed_dir.into()]));
        }
        self.rules.hooked.sort();
        self.lock("a client's settings", [literals(locked), unsaved].concat());

        // A project that has such a directory for other reasons must be able to remove it.
        self.lock("a client's settings", unused).ancestors = AncestorProtection::Free;

        // With its directory unreadable, a client would drop the project's hooks.
        self.lock("the directory of a client's settings", literals(project_dirs)).ancestors =
            AncestorProtection::Metadata;

        let mut gate = search.found;
        gate.extend(Some(root.join(SCRIPT_PATH)).filter(|script| script.exists()));
        gate.extend(std::env::current_exe().ok().filter(|path| path.exists()));
        gate.extend(user_dirs.program.as_deref().map(Path::to_owned));
        self.lock("the gate's command", literals(gate));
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
        let present = if dir.exists() { files } else { &[] };
        for path in present.iter().map(|file| dir.join(file)).filter(|path| path.exists()) {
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
    paths.sort();
    paths.dedup();
    paths.iter().map(|path| glob::escape(&tidy(path))).collect()
}
