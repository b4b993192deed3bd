//! Whether a process is a client, by its executable or script and never by its `argv[0]`.

use std::fs;
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::MetadataExt as _;

use jiff::Timestamp;

use super::adapter::Adapter;
use super::all;
use crate::sys::{BytePath, ProcessRoot, with_ptrace};

/// Every client's executable is larger than this, and a renamed shell or interpreter is not.
const MIN_EXECUTABLE_BYTES: u64 = 16 << 20;
/// What `npx`, `pnpm dlx` and `bunx` have in the paths of what they fetch.
const FETCH_DIRECTORIES: [&str; 3] = ["/_npx/", "/dlx/", "/bunx-"];
/// The programs that run a client's script.
pub(crate) const INTERPRETERS: [&str; 3] = ["node", "nodejs", "bun"];
/// The starts of the options with which an interpreter runs other code before the script.
const LOADING_OPTIONS: [&str; 9] = [
    "-e",
    "-p",
    "-r",
    "--eval",
    "--print",
    "--require",
    "--import",
    "--loader",
    "--experimental-loader",
];

/// A process whose executable or script has a client's name.
#[derive(Clone)]
pub(crate) struct Claim {
    pub adapter: &'static Adapter,
    /// The executable, or the script as the arguments name it.
    file: BytePath,
    is_script: bool,
}

impl Claim {
    /// What a process that runs `exe` with `args` seems to be. It does no I/O.
    pub(crate) fn of(exe: &BytePath, args: &[BytePath]) -> Option<Self> {
        let is_script = INTERPRETERS.contains(&exe.base_name());
        let mut file = exe;
        if is_script {
            let starts = |arg: &BytePath, start: &str| arg.as_bytes().starts_with(start.as_bytes());
            let loads = |arg: &BytePath| LOADING_OPTIONS.iter().any(|option| starts(arg, option));
            file = args
                .iter()
                .skip(1)
                .find(|arg| !starts(arg, "-") || loads(arg))
                .filter(|arg| !loads(arg))?;
        }
        let adapter = all().find(|adapter| (adapter.processes.has_name)(file))?;
        (!(adapter.processes.is_helper)(args)).then(|| Self {
            adapter,
            file: file.clone(),
            is_script,
        })
    }

    /// Looks at the file as process `pid` does, from `root`. `None` if it is not the client's.
    pub(crate) fn confirm(&self, root: &ProcessRoot, pid: u32) -> Option<ClientFile> {
        let path = match self.file.is_absolute() {
            true => self.file.to_path_buf(),
            false => {
                with_ptrace(|| fs::read_link(format!("/proc/{pid}/cwd"))).ok()?.join(&self.file)
            }
        };
        let file = root.follow(&path).ok()?;
        let path = fs::read_link(format!("/proc/thread-self/fd/{}", file.as_raw_fd())).ok()?;
        let found = file.metadata().ok()?;
        let fits = match self.is_script {
            true => self.adapter.processes.scripts.iter().any(|ending| path.ends_with(ending)),
            false => found.len() >= MIN_EXECUTABLE_BYTES,
        };
        let changed = Timestamp::new(found.ctime(), found.ctime_nsec().try_into().ok()?).ok()?;
        fits.then(|| ClientFile { adapter: self.adapter, path: path.into(), changed })
    }
}

/// The executable or script of a client.
pub(crate) struct ClientFile {
    adapter: &'static Adapter,
    /// Canonical.
    pub path: BytePath,
    changed: Timestamp,
}

impl ClientFile {
    /// The outermost `node_modules` above it.
    pub(crate) fn packages(&self) -> Option<BytePath> {
        self.path.ancestors().filter(|dir| dir.ends_with("node_modules")).last().map(Into::into)
    }

    /// For a file that a session may write: whether a package manager put it there, either before
    /// the session `began` or in order to run it, as `npx` does.
    pub(crate) fn was_installed(&self, began: Timestamp) -> bool {
        let path = self.path.to_string_lossy();
        let is_fetched = FETCH_DIRECTORIES.iter().any(|dir| path.contains(dir));
        let is_in = |package: String| path.contains(&format!("/node_modules/{package}"));
        // A package with no scope has its executable in one beside it, named after the platform.
        let is_own = |scope: &str| {
            is_in(format!("{scope}/"))
                || !scope.starts_with('@') && is_in(format!("{}-linux-", self.adapter.program))
        };
        self.adapter.files.npm_scope.is_some_and(is_own) && (self.changed < began || is_fetched)
    }
}

/// The client that the live process `pid` is. This blocks while its files or its memory do.
pub(crate) fn of_process(pid: u32) -> Option<&'static Adapter> {
    let exe = with_ptrace(|| fs::read_link(format!("/proc/{pid}/exe"))).ok()?;
    let args = procfs::process::Process::new(pid.cast_signed()).ok()?.cmdline().ok()?;
    let claim = Claim::of(&exe.into(), &Vec::from_iter(args.iter().map(|it| it.as_str().into())))?;
    claim.confirm(&with_ptrace(|| ProcessRoot::of(Some(pid))).ok()?, pid).map(|_| claim.adapter)
}

/// Whether it is a client's server that every client of the user's would share.
pub(crate) fn is_shared_server(exe: &BytePath, args: &[BytePath]) -> bool {
    // A launcher's own arguments come after the script.
    let own = if INTERPRETERS.contains(&exe.base_name()) { args.get(1..) } else { Some(args) };
    let serves = |claim: Claim| own.is_some_and(claim.adapter.processes.is_shared_server);
    Claim::of(exe, args).is_some_and(serves)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(line: &str) -> Vec<BytePath> {
        line.split(' ').map(BytePath::from).collect()
    }

    #[test]
    fn a_claim_rests_on_the_executable_or_the_script() {
        for (exe, line, client) in [
            ("/opt/claude", "anything --resume", Some("claude")),
            ("/h/.local/share/claude/versions/2.1.358", "claude", Some("claude")),
            ("/bin/node", "node --no-warnings /bin/gemini -y", Some("gemini")),
            ("/opt/codex-x86_64-unknown-linux-musl", "x", Some("codex")),
            ("/bin/bash", "claude save.sh", None),
            ("/bin/bash", "node /bin/gemini", None),
            ("/bin/node", "node -r ./mine.js /bin/gemini", None),
            ("/bin/node", "node --import=/x/gemini /bin/gemini", None),
            ("/bin/node", "node server.js codex", None),
            ("/opt/claude", "rg --files", None),
            ("/opt/codex", "codex --codex-run-as-apply-patch", None),
            ("/opt/codex", "codex-linux-sandbox -- bash", None),
        ] {
            let claim = Claim::of(&exe.into(), &split(line));
            assert_eq!(claim.map(|it| it.adapter.program), client, "{exe}: {line}");
        }
    }

    #[test]
    fn only_a_server_that_others_can_reach_is_shared() {
        for (exe, line, shared) in [
            ("/opt/codex", "codex app-server --listen unix:// --managed-daemon", true),
            ("/opt/codex", "codex app-server daemon pid-update-loop", true),
            ("/opt/codex", "codex -c a=b app-server --listen ws://127.0.0.1:1", true),
            ("/opt/codex", "codex app-server --listen stdio://", false),
            ("/opt/claude", "claude daemon run", true),
            ("/opt/codex", "codex app-server", false),
            ("/opt/codex", "codex exec app-server unix://", false),
            ("/opt/claude", "claude -p bg-spare", false),
            ("/bin/bash", "claude daemon run", false),
        ] {
            assert_eq!(is_shared_server(&exe.into(), &split(line)), shared, "{line}");
        }
    }

    #[test]
    fn a_package_may_have_its_executable_in_one_for_the_platform() {
        for (path, is_own) in [
            ("/p/node_modules/opencode-ai/bin/opencode.exe", true),
            ("/p/node_modules/opencode-linux-arm64/bin/opencode", true),
            ("/p/node_modules/opencode-theme/bin/opencode", false),
            ("/p/node_modules/@github/copilot-linux-x64/copilot", true),
            ("/p/node_modules/copilot-linux-x64/copilot", false),
        ] {
            let adapter = Claim::of(&path.into(), &[]).unwrap().adapter;
            let file = ClientFile { adapter, path: path.into(), changed: Timestamp::UNIX_EPOCH };
            assert_eq!(file.was_installed(Timestamp::MAX), is_own, "{path}");
        }
    }

    #[test]
    fn a_script_counts_only_where_its_package_has_it() {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path().canonicalize().unwrap();
        let real = dir.join("node_modules/@google/gemini-cli/bundle/gemini.js");
        fs::create_dir_all(real.parent().unwrap()).unwrap();
        for file in [&real, &dir.join("gemini.js")] {
            fs::write(file, "").unwrap();
        }
        std::os::unix::fs::symlink(&real, dir.join("gemini")).unwrap();
        let confirm = |name| {
            let args = ["node".into(), dir.join(name).into()];
            let claim = Claim::of(&"/bin/node".into(), &args).unwrap();
            claim.confirm(&ProcessRoot::of(None).unwrap(), std::process::id())
        };
        assert!(confirm("gemini.js").is_none());
        let found = confirm("gemini").unwrap();
        assert_eq!(found.path, real.into());
        assert!(found.was_installed(Timestamp::MAX) && !found.was_installed(Timestamp::UNIX_EPOCH));
    }
}
