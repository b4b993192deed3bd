//! The directories that the user gives a client to work in, beside the project.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::absolute::real_globs;
use super::default_paths::WITHHELD;
use super::glob;
use super::host::HostPolicy;
use super::roots::MANIFEST;
use super::user_dirs::UserDirs;
use crate::clients::{self, Adapter, settings_file, start};
use crate::records::{Area, AreaKind, Class, Client, Guard, Rules};
use crate::sys::BytePath;
use crate::sys::path::{resolve, resolve_in};

/// What the arguments of a session's top command give. `Starts::given` finds it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Given {
    /// The clients whose settings for the user count. With none, a wrapper may hide any.
    pub clients: Vec<Client>,
    /// Absolute.
    pub dirs: Vec<BytePath>,
}

/// Allows the directories from the arguments and from the user's own settings, as far as the host
/// permits, and locks the manifest and the clients' settings in each. Returns them.
pub(super) fn allow(
    rules: &mut Rules,
    host: &HostPolicy,
    given: &Given,
    user_dirs: &UserDirs,
) -> Vec<PathBuf> {
    let root = rules.root.clone();
    let in_arguments = given.dirs.iter().filter(|dir| dir.is_absolute());
    let in_arguments =
        in_arguments.map(|dir| (resolve(dir), "the arguments".into(), host.users.flags));
    let in_settings = in_settings(given, &root, user_dirs).into_iter();
    let in_settings = in_settings.map(|(dir, file)| (dir, file.to_string(), host.users.policy));
    let home = user_dirs.home.as_deref().map(resolve);
    let withheld = glob::expand(&WITHHELD.into());
    let is_withheld = |dir: &Path| {
        home.iter().any(|home| withheld.iter().any(|name| dir.starts_with(home.join(name))))
    };
    let mut dirs = Vec::new();
    for (dir, origin, permitted) in in_arguments.chain(in_settings) {
        let shown = BytePath::from(&*dir);
        if dir.starts_with(&root) || !dir.is_dir() || dirs.contains(&dir) {
            continue;
        } else if !permitted {
            rules
                .notes
                .push(format!("the host policy ignores {shown}, which is given in {origin}"));
        } else if is_withheld(&dir) {
            rules.notes.push(format!(
                "{shown} is given in {origin}, but holds keys or what runs at login, so it stays \
                 outside: `agentwatch allow` can open it"
            ));
        } else {
            if home.as_ref().is_some_and(|home| home.starts_with(&dir)) {
                rules.notes.push(format!(
                    "{shown} is given in {origin}, so nearly all of your files can be changed. \
                     Start-up files and keys stay outside, but Landlock cannot refuse writes to them"
                ));
            }
            dirs.push(dir);
        }
    }
    if !dirs.is_empty() {
        let globs = dirs.iter().map(|dir| glob::join(dir, "**")).collect();
        rules.areas.push(Area { kind: AreaKind::Given, globs });
        rules.guards.push(locks(&dirs));
    }
    dirs
}

/// Each directory that the user's own settings list, with the file.
fn in_settings(given: &Given, root: &Path, user_dirs: &UserDirs) -> Vec<(PathBuf, BytePath)> {
    let counts = |client| given.clients.is_empty() || given.clients.contains(&client);
    let cwd = user_dirs.cwd.as_deref().unwrap_or(root);
    let mut found = Vec::new();
    for adapter in clients::all().filter(|adapter| counts(adapter.client)) {
        let Some(dir) = user_dirs.client_dir(&adapter.paths) else { continue };
        let Some(key) = adapter.startup.given_key else { continue };
        let files = adapter.paths.user_settings.iter().map(|name| dir.join(name));
        for file in files.filter(|file| is_users(file, root)) {
            let listed = start::strings(&settings_file::read(&file), key);
            let dirs = listed.iter().filter_map(|it| expand_home(it, user_dirs.home.as_deref()));
            let dirs = dirs.map(|dir| cwd.join(dir)).filter(|dir| is_users(dir, root));
            found.extend(dirs.map(|dir| (resolve(&dir), BytePath::from(&*file))));
        }
    }
    found
}

/// Whether the project has no say in what the absolute `path` leads to: neither it nor a link on
/// the way lies in `root`.
pub(super) fn is_users(path: &Path, root: &Path) -> bool {
    let mut links = Vec::new();
    let real = resolve_in(Path::new("/"), path, &mut links);
    !links.iter().chain([&real]).any(|it| it.starts_with(root))
}

/// `dir` with `~` filled in. `None` if it is empty, or there is no home directory.
pub(super) fn expand_home(dir: &str, home: Option<&Path>) -> Option<PathBuf> {
    match Path::new(dir).strip_prefix("~") {
        Ok(rest) => Some(home?.join(rest)),
        Err(_) => (!dir.is_empty()).then(|| dir.into()),
    }
}

/// Each of these directories may be a project, in which a later session starts.
fn locks(dirs: &[PathBuf]) -> Guard {
    let of_client = |Adapter { paths, .. }: &Adapter| {
        let inside =
            paths.settings.iter().chain(paths.locked).map(|it| format!("{}/{it}", paths.dir));
        Vec::from_iter(inside.chain(paths.root_settings.iter().map(ToString::to_string)))
    };
    let names = Vec::from_iter(clients::all().flat_map(of_client).chain([MANIFEST.into()]));
    let globs = dirs.iter().flat_map(|dir| names.iter().map(|name| glob::join(dir, name)));
    let globs = globs.flat_map(|glob| real_globs(&glob)).collect();
    Guard::new(Class::Locked, "wiring: a given directory's manifest and settings", globs)
}
