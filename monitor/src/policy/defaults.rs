//! The default allowed set: what ordinary work writes outside the project.

use std::path::Path;

use super::footprint::Entries;
use super::glob;
use super::paths::{real_globs, resolve};
use super::places::{Place, Places};
use super::rules::{Area, AreaKind};
use crate::gate::client::ADAPTERS;
use crate::record::Name;

const DATA: Place = Place::at("XDG_DATA_HOME", ".local/share");

const fn only(variable: &'static str) -> Place {
    Place { variable, usual: None }
}

const TEMP_DIRECTORIES: &str = "/{tmp,var/tmp,dev/shm,dev/mqueue}/**";
const TEMP: Entries = &[(only("TMPDIR"), "**")];

const DEVICES: [&str; 3] = [
    "/dev/{null,zero,full,random,urandom,tty,ptmx,pts/**,stdout,stderr,fd/**,dri/**,kfd,dxg}",
    "/dev/nvidia{ctl,-uvm,-uvm-tools,-modeset,0,1,2,3,4,5,6,7}",
    "/proc/*/{comm,task/*/comm,coredump_filter,oom_score_adj,oom_adj,uid_map,gid_map,setgroups,\
     clear_refs,attr/*,fd/*}",
];

const CACHES: Entries = &[
    (Place::CACHE, "**"),
    (
        Place::at("CARGO_HOME", ".cargo"),
        "{registry/**,git/**,.package-cache,.package-cache-mutate,.global-cache,.global-cache-*}",
    ),
    (only("CARGO_TARGET_DIR"), "**"),
    (only("RUSTUP_HOME"), "**"),
    (Place::at("npm_config_cache", ".npm"), "**"),
    (only("NPM_CONFIG_CACHE"), "**"),
    (only("PNPM_HOME"), "{store,.tools}/**"),
    (only("YARN_CACHE_FOLDER"), "**"),
    (only("PIP_CACHE_DIR"), "**"),
    (only("UV_CACHE_DIR"), "**"),
    (Place::at("GOPATH", "go"), "pkg/**"),
    (only("GOMODCACHE"), "**"),
    (only("GOCACHE"), "**"),
    (
        Place::at("GRADLE_USER_HOME", ".gradle"),
        "{caches,daemon,native,wrapper,jdks,workers,notifications,kotlin-profile,.tmp}/**",
    ),
    (only("CCACHE_DIR"), "**"),
    // Never made for a fence: these tools behave differently if the directory exists.
    (Place::HOME, "{.rustup,.ccache,.pnpm-store}"),
    (
        Place::HOME,
        "{.m2/repository,.m2/wrapper,.ivy2,.yarn/berry,.bun/install/cache,.node-gyp,\
         .nuget/packages,.bundle/cache,.conda/pkgs}/**",
    ),
    (
        Place::HOME,
        ".{viminfo,viminf?.tmp,lesshst,lesshs?,python_history,node_repl_history,wget-hsts}",
    ),
    (DATA, "{pnpm/store,pnpm/.tools,uv/python,virtualenv,kotlin/daemon}/**"),
    (Place::STATE, "{pnpm/**,nvim/**,lesshst}"),
    (Place::CONFIG, "{go/telemetry/**,configstore/update-notifier-*}"),
    (Place::RUNTIME, "{fnm_multishells,just}/**"),
];

/// What runs later with the user's rights, or holds their keys.
const WITHHELD: &str = "{.ssh,.gnupg,.bashrc,.bash_profile,.bash_login,.bash_logout,.bash_aliases,\
    .profile,.zshrc,.zshenv,.zprofile,.zlogin,.gitconfig,.cargo/bin,.local/bin,go/bin,bin,\
    .config/{fish,git/config,autostart,systemd}}";

/// Every place that the defaults depend on.
pub fn places() -> impl Iterator<Item = Place> {
    let clients = ADAPTERS.map(|adapter| adapter.footprint.bookkeeping);
    [TEMP, CACHES].into_iter().chain(clients).flatten().map(|entry| entry.0)
}

/// The default areas, but for the root and its git directory. Unless `follow_variables`, only the
/// clients' own directories can be moved.
pub fn areas(root: &Path, places: &Places, follow_variables: bool) -> [Area; 4] {
    let home = places.home.as_deref().map(resolve);
    // A variable or a link that leads to the home directory, or above, must not open all of it.
    let is_too_wide = |glob: &Name| {
        let (dir, rest) = glob::split(glob.as_bytes());
        let holds_home = home.as_ref().is_some_and(|home| home.starts_with(&dir));
        matches!(rest, b"" | b"**") && (holds_home || dir.parent().is_none())
    };
    let unmoved = places.unmoved();
    let area = |kind, fixed: &[Name], entries: &[(Place, &str)]| {
        let follow = follow_variables || kind == AreaKind::Bookkeeping;
        let mut globs: Vec<_> = fixed.iter().flat_map(real_globs).collect();
        for &(place, rest) in entries {
            // A tool that does not heed the variable still writes in the usual place.
            let mut dirs = vec![unmoved.find(place), places.find(place).filter(|_| follow)];
            dirs.dedup();
            let found = dirs.iter().flatten().map(|dir| glob::join(&resolve(dir), rest));
            globs
                .extend(found.flat_map(|glob| real_globs(&glob)).filter(|glob| !is_too_wide(glob)));
        }
        Area { kind, globs }
    };
    let clients = ADAPTERS.map(|adapter| &adapter.footprint);
    let others = clients.iter().flat_map(|client| client.other_bookkeeping).copied();
    let (fixed, in_project): (Vec<_>, Vec<_>) = others.partition(|glob| glob.starts_with('/'));
    let fixed: Vec<_> = fixed.into_iter().map(Name::from).collect();
    let entries = clients.map(|client| client.bookkeeping).concat();
    let mut bookkeeping = area(AreaKind::Bookkeeping, &fixed, &entries);
    // The project chooses its own links, so they are not followed.
    bookkeeping.globs.extend(in_project.iter().map(|glob| glob::join(root, glob)));
    [
        bookkeeping,
        area(AreaKind::Temp, &[TEMP_DIRECTORIES.into()], TEMP),
        Area { kind: AreaKind::Device, globs: DEVICES.map(Name::from).into() },
        area(AreaKind::Cache, &[], CACHES),
    ]
}

/// The paths in the home directory that one of `areas` would open, and no default should.
pub fn withheld(root: &Path, places: &Places, areas: &[Area]) -> Vec<Name> {
    let Some(home) = places.home.as_deref().map(resolve) else { return Vec::new() };
    let globs = areas.iter().flat_map(|area| &area.globs).flat_map(glob::expand);
    let whole = |glob: Name| match glob::split(glob.as_bytes()) {
        (dir, b"**") => Some(dir),
        _ => None,
    };
    let dirs: Vec<_> = globs.filter_map(whole).collect();
    let paths = glob::expand(&WITHHELD.into()).into_iter().map(|name| home.join(name));
    paths
        .filter(|path| !root.starts_with(path) && dirs.iter().any(|dir| path.starts_with(dir)))
        .map(|path| glob::escape(&path))
        .collect()
}
