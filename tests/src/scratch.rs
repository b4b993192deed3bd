//! The directories of one test, and commands that run in them.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::mount::{UnmountFlags, unmount};

use crate::isolation::TEMP_DIRS;
use crate::machine::{mounts, tests_landlock};
use crate::{Cgroup, Exec as _, Output, binary, daemon};

/// An ordinary user: `nobody`.
pub const USER: u32 = 65534;

/// A second ordinary user, with no entry in the user database.
pub const OTHER_USER: u32 = 61234;

/// Not a temp directory, since agents may write to those.
const PARENT: &str = "/var/lib";

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A tree of one test's own. On drop, its processes, daemon, mounts and files go.
pub struct Scratch {
    /// The top, which commands know as `$S`.
    pub dir: PathBuf,
    /// `$S/wt`: the project, and the working directory of commands.
    pub root: PathBuf,
    /// `$S/home`: `HOME`.
    pub home: PathBuf,
    /// `$S/outside`: a directory that no policy allows.
    pub outside: PathBuf,
    /// `$S/aw`: `AGENTWATCH_HOME`, which is root's.
    pub state: PathBuf,
    /// `$S/bin/agentwatch`: the binary under test, which is on the `PATH` of commands.
    pub bin: PathBuf,
    /// The user that commands run as.
    pub uid: u32,
    /// The cgroup that commands start in.
    pub cgroup: Cgroup,
}

impl Scratch {
    /// An empty tree whose commands run as root.
    #[expect(clippy::new_without_default, reason = "it changes the machine")]
    pub fn new() -> Self {
        assert!(rustix::process::geteuid().is_root(), "this test needs root: use cargo xtask test");
        let dir = Path::new(PARENT).join(format!("awt-{:08x}", fastrand::u32(..)));
        let [root, home, outside, state, bin] =
            ["wt", "home", "outside", "aw", "bin"].map(|name| dir.join(name));
        for new in [&dir, &root, &home, &outside, &state, &bin] {
            fs::create_dir(new).unwrap();
            fs::set_permissions(new, Permissions::from_mode(0o755)).unwrap();
        }
        let bin = bin.join("agentwatch");
        let scratch = Self { dir, root, home, outside, state, bin, uid: 0, cgroup: Cgroup::new() };
        scratch.install(binary());
        if tests_landlock() { scratch.without_override() } else { scratch }
    }

    /// Has the host policy turn `bpf-override` off.
    pub fn without_override(self) -> Self {
        self.write(self.state.join("policy.toml"), "[layers]\nbpf_override = false\n");
        self
    }

    /// Gives the tree to `uid`, as whom commands then run. `$S`, `aw` and `bin` stay root's.
    pub fn owned_by(mut self, uid: u32) -> Self {
        self.uid = uid;
        let entries = fs::read_dir(&self.dir).unwrap().map(|entry| entry.unwrap().path());
        let theirs = entries.filter(|path| *path != self.state && !self.bin.starts_with(path));
        Command::new("chown").args(["-hR", &format!("{uid}:{uid}")]).args(theirs).finish().ok();
        self
    }

    /// Puts a program, such as a helper binary, on the `PATH` of commands, within any user's reach.
    pub fn install(&self, program: impl AsRef<Path>) -> PathBuf {
        let program = program.as_ref();
        let installed = self.bin.with_file_name(program.file_name().unwrap());
        let open = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 1 != 0;
        // `isolated` hides the temp directories, where a checkout may be.
        let hidden = TEMP_DIRS.iter().any(|temp| program.starts_with(temp));
        if !hidden && program.ancestors().all(open) {
            symlink(program, &installed).unwrap();
        } else {
            // By another process: a fork in this one could hold the copy open, and so busy.
            Command::new("install").arg(program).arg(&installed).finish().ok();
        }
        installed
    }

    /// Writes a file, and the directories above it, for the tree's user. A relative path starts at
    /// the root.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.join(path);
        let new: Vec<_> = path.ancestors().take_while(|above| !above.exists()).collect();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        for made in new.into_iter().filter(|made| !made.starts_with(&self.state)) {
            std::os::unix::fs::chown(made, Some(self.uid), Some(self.uid)).unwrap();
        }
        path
    }

    /// Reads a text file. A relative path starts at the root.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.root.join(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// A command of the tree's user, in the root, with a clean environment and no input.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_as(self.uid, program)
    }

    /// [`Scratch::command`] as another user.
    pub fn command_as(&self, uid: u32, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).stdin(Stdio::null()).uid(uid).gid(uid).env_clear();
        command.envs([("S", &self.dir), ("HOME", &self.home), ("AGENTWATCH_HOME", &self.state)]);
        command.env("PATH", format!("{}/bin:{SYSTEM_PATH}", self.dir.display()));
        command.env("LANG", "C.UTF-8");
        // Tests that were started with `&` or `nohup` would pass these on as ignored.
        // SAFETY: the closure makes only `signal` calls, which neither allocate nor lock.
        unsafe {
            command.pre_exec(|| {
                for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            });
        }
        self.cgroup.enter(&mut command);
        command
    }

    /// The binary under test, as [`Scratch::command`] runs it.
    pub fn agentwatch(&self, args: &[&str]) -> Command {
        self.agentwatch_as(self.uid, args)
    }

    /// [`Scratch::agentwatch`] as another user.
    pub fn agentwatch_as(&self, uid: u32, args: &[&str]) -> Command {
        let mut command = self.command_as(uid, &self.bin);
        command.args(args);
        command
    }

    /// Runs a bash script outside every session. Each of its commands must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Output {
        self.command("bash").args(["-ec", script]).finish().ok()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.cgroup.kill_children();
        daemon::stop_listener(&self.socket());
        let _ = fs::write(self.cgroup.path.join("cgroup.kill"), "1");
        for (_, mount) in mounts().iter().rev().filter(|(_, dir)| dir.starts_with(&self.dir)) {
            let _ = unmount(mount, UnmountFlags::DETACH);
        }
        // Unlike the standard library, `rm` copes with any depth and stays off other file systems.
        let _ = Command::new("rm").args(["-rf", "--one-file-system"]).arg(&self.dir).status();
    }
}
