//! What ordinary work writes outside the project, as data.

use crate::clients::{self, UserPaths};
use crate::sys::EnvDir;

/// A directory that counts only if `variable` is set.
const fn only(variable: &'static str) -> EnvDir {
    EnvDir { variable, usual: None }
}

pub(crate) const TEMP_DIRECTORIES: &str = "/{tmp,var/tmp,dev/shm,dev/mqueue}/**";
pub(crate) const TEMP: UserPaths = &[(only("TMPDIR"), "**")];

pub(crate) const DEVICES: [&str; 4] = [
    "/dev/{null,zero,full,random,urandom,tty,ptmx,pts/**,stdout,stderr,fd/**,dri/**,kfd,dxg}",
    "/dev/nvidia{ctl,-uvm,-uvm-tools,-modeset,0,1,2,3,4,5,6,7}",
    "/proc/*/{comm,task/*/comm,coredump_filter,oom_score_adj,oom_adj,uid_map,gid_map,setgroups,\
     clear_refs,attr/*,fd/*}",
    // A write here only asks to be told of pressure.
    "/proc/pressure/{cpu,io,memory}",
];

/// What `sudo`, `su` and snaps write as they start. Only root can write those of the first two lines.
pub(crate) const LOGIN_STATE: [&str; 3] = [
    "/run/{sudo,faillock,utmp,snapd/{ns,lock}}",
    "/{var/lib/sudo,var/log/{lastlog,wtmp,btmp},sys/fs/bpf/snap}",
    "/{proc/*/loginuid,run/user/*/snap.*/**}",
];

/// In the home directory. No `/**`, so that they are never created for Landlock: these tools behave
/// differently if the directory exists.
pub(crate) const OPTIONAL_DIRECTORIES: &str = "{.rustup,.ccache,.pnpm-store}";

pub(crate) const CACHES: UserPaths = &[
    (EnvDir::CACHE, "**"),
    (
        EnvDir::at("CARGO_HOME", ".cargo"),
        "{registry/**,git/**,.package-cache,.package-cache-mutate,.global-cache,.global-cache-*}",
    ),
    (only("CARGO_TARGET_DIR"), "**"),
    (only("RUSTUP_HOME"), "**"),
    (EnvDir::at("npm_config_cache", ".npm"), "**"),
    (only("NPM_CONFIG_CACHE"), "**"),
    (only("PNPM_HOME"), "{store,.tools}/**"),
    (only("YARN_CACHE_FOLDER"), "**"),
    (only("PIP_CACHE_DIR"), "**"),
    (only("UV_CACHE_DIR"), "**"),
    (EnvDir::at("GOPATH", "go"), "pkg/**"),
    (only("GOMODCACHE"), "**"),
    (only("GOCACHE"), "**"),
    (
        EnvDir::at("GRADLE_USER_HOME", ".gradle"),
        "{caches,daemon,native,wrapper,jdks,workers,notifications,kotlin-profile,.tmp}/**",
    ),
    (only("CCACHE_DIR"), "**"),
    (EnvDir::HOME, OPTIONAL_DIRECTORIES),
    (
        EnvDir::HOME,
        "{.m2/repository,.m2/wrapper,.ivy2,.yarn/berry,.bun/install/cache,.node-gyp,\
         .nuget/packages,.bundle/cache,.conda/pkgs}/**",
    ),
    (
        EnvDir::HOME,
        ".{viminfo,viminf?.tmp,lesshst,lesshs?,python_history,node_repl_history,wget-hsts}",
    ),
    (EnvDir::DATA, "{pnpm/store,pnpm/.tools,uv/python,virtualenv,kotlin/daemon}/**"),
    (EnvDir::STATE, "{pnpm/**,nvim/**,lesshst}"),
    (EnvDir::CONFIG, "{go/telemetry/**,configstore/update-notifier-*}"),
    (EnvDir::RUNTIME, "{fnm_multishells,just}/**"),
];

/// The files in the home directory that run later with the user's rights, or hold their keys.
pub(crate) const WITHHELD: &str = "{.ssh,.gnupg,.bashrc,.bash_profile,.bash_login,.bash_logout,.bash_aliases,\
    .profile,.zshrc,.zshenv,.zprofile,.zlogin,.gitconfig,.cargo/bin,.local/bin,go/bin,bin,\
    .config/{fish,git/config,autostart,systemd,environment.d,gh/hosts.yml},.zlogout,.bash_completion,\
    .xprofile,.xinitrc,.xsession,.xsessionrc,.pam_environment,.vimrc,.tmux.conf,.netrc,.git-credentials,\
    .npmrc,.pypirc,.aws/{credentials,config},.kube/config,.docker/config.json,.password-store,\
    .cargo/{env,config.toml,credentials.toml},.local/share/{keyrings,systemd}}";

/// Where the user's own hooks and servers may keep their logs and state, in the home directory.
pub(crate) const HELPER_STATE: &str = "{.*/**,*.log,*.log.*,*.jsonl,log/**,logs/**}";

/// The prefixes beneath which npm installs a program for the user.
pub(crate) const NPM_PREFIXES: UserPaths = &[
    (only("NPM_CONFIG_PREFIX"), ""),
    (EnvDir::at("NVM_DIR", ".nvm"), "versions/node/*"),
    (EnvDir::HOME, "{.local,.npm-global,.asdf/installs/nodejs/*}"),
    (EnvDir::DATA, "{fnm/node-versions/*/installation,mise/installs/node/*}"),
];

/// Every directory that the defaults depend on.
pub(crate) fn env_dirs() -> impl Iterator<Item = EnvDir> {
    let clients = clients::all().flat_map(|adapter| adapter.files.env_dirs());
    [TEMP, CACHES, NPM_PREFIXES].into_iter().flatten().map(|&(dir, _)| dir).chain(clients)
}
