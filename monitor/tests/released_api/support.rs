//! Checks made by the compiler, a scratch project, and processes for tests that need their own.

use std::fs::{self, File, Permissions};
use std::io::{self, Read as _, Seek as _, Write as _};
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::process::ExitStatusExt as _;
use std::panic::{self, AssertUnwindSafe, RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use agentwatch::instance::Instance;
use agentwatch::kernel::cgroup;
use agentwatch::policy::{Host, Places, Rules, SessionSpec};
use agentwatch::record::{Body, Grant, GrantKind, Name, Record};
use agentwatch::server::connection::Connection;
use jiff::Timestamp;
use rustix::process::{Pid, Signal, WaitOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;

/// Each struct has exactly these fields: it is taken apart with no `..`, and built by a literal.
macro_rules! structs {
    ($($name:ident $(<$argument:tt>)? { $($field:ident: $type:ty),* $(,)? })*) => {$(
        const _: fn($name $(<$argument>)?) -> $name $(<$argument>)? = |$name { $($field),* }| {
            $(let $field: $type = $field;)*
            $name { $($field),* }
        };
    )*};
}

/// Each enum has exactly these variants: it is matched with no wildcard, and each is built.
macro_rules! enums {
    (@any $type:ty) => { _ };
    ($($name:ident {
        $($variant:ident $(($($item:ty),*))? $({ $($field:ident: $type:ty),* $(,)? })?),* $(,)?
    })*) => {$(
        const _: fn($name) -> $name = |value| match value {
            $($name::$variant $(($(enums!(@any $item)),*))? $({ $($field: _),* })? => {
                $name::$variant
                    $(($(crate::support::any::<$item>()),*))?
                    $({ $($field: crate::support::any::<$type>()),* })?
            })*
        };
    )*};
}

/// Each of the types meets the bounds.
macro_rules! traits {
    ($($($type:ty),+ => [$($bounds:tt)+])*) => {$(
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    )*};
}

/// Stands for a value in code that is compiled and never run.
pub fn any<T>() -> T {
    unreachable!()
}

/// Every auto trait.
pub trait Auto: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}
impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> Auto for T {}

/// Both of serde's traits.
pub trait Serde: Serialize + DeserializeOwned {}
impl<T: Serialize + DeserializeOwned> Serde for T {}

/// A path that no policy allows. It is judged, and never touched.
pub const OUTSIDE: &str = "/srv/elsewhere/file";
pub const TIME: &str = "2026-01-02T03:04:05.000006Z";
pub const MINUTE: Duration = Duration::from_secs(60);
pub const NOBODY: u32 = 65534;

/// Tells a re-run of this program where its scratch directory is.
const SCRATCH_VARIABLE: &str = "RELEASED_API_SCRATCH";
const MANIFEST: &str = "[harness]\nprotect = ['harness/**']\nworkflow = '/mend'\nmax_ttl = '2h'\n\
                        [[locked]]\ntouches = ['core/**']\n";

pub fn time() -> Timestamp {
    TIME.parse().unwrap()
}

/// A record of session `s`.
pub fn record(body: Body) -> Record {
    Record::new(time(), "s".into(), body)
}

pub fn parse<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

/// `value` is written as `json`, and `json` is read as `value`.
#[track_caller]
pub fn round_trip<T: Serde + std::fmt::Debug>(value: &T, json: Value) {
    assert_eq!(serde_json::to_value(value).unwrap(), json);
    assert_eq!(format!("{:?}", parse::<T>(json)), format!("{value:?}"));
}

/// The `variants` have these blank-separated `names` in JSON.
#[track_caller]
pub fn spelled<T: Clone + Serde + std::fmt::Debug>(variants: &[T], names: &str) {
    round_trip(&variants.to_vec(), names.split(' ').collect());
}

#[track_caller]
pub fn says(text: impl std::fmt::Display, part: &str) {
    let text = format!("{text:#}");
    assert!(text.contains(part), "{text:?} does not say {part:?}");
}

/// The error of a result whose value need not be `Debug`.
#[track_caller]
pub fn error<T, E>(result: Result<T, E>) -> E {
    let Err(error) = result else { panic!("it did not fail") };
    error
}

/// The kind of the `io::Error` that `error` can be downcast to.
pub fn io_kind(error: &anyhow::Error) -> Option<io::ErrorKind> {
    error.downcast_ref().map(io::Error::kind)
}

#[track_caller]
pub fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < MINUTE, "it did not happen");
        thread::sleep(Duration::from_millis(2));
    }
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// A project in which `harness/` is protected and `core/` is locked, a home and an instance.
pub struct Scratch {
    pub dir: PathBuf,
    pub root: PathBuf,
    pub home: PathBuf,
    pub instance: Instance,
    _removed_on_drop: Option<TempDir>,
}

impl Scratch {
    pub fn new() -> Self {
        let temp = TempDir::new().unwrap();
        let s = Self::at(temp.path().canonicalize().unwrap(), Some(temp));
        for dir in [&s.dir, &s.root, &s.home, &s.instance.state_dir()] {
            fs::create_dir_all(dir).unwrap();
            fs::set_permissions(dir, Permissions::from_mode(0o755)).unwrap();
        }
        s.write("agentwatch.toml", MANIFEST);
        s.write("harness/lint.sh", "lint");
        s.write("core/api.rs", "api");
        s
    }

    fn at(dir: PathBuf, temp: Option<TempDir>) -> Self {
        let (root, home, instance) = (dir.join("shop"), dir.join("home"), dir.join("state"));
        Self { dir, root, home, instance: Instance::at(instance), _removed_on_drop: temp }
    }

    /// Here and below, a relative path starts at the root.
    pub fn name(&self, path: &str) -> Name {
        self.root.join(path).into()
    }

    pub fn write(&self, path: impl AsRef<Path>, text: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn places(&self) -> Places {
        Places { home: Some(self.home.clone().into()), ..Places::default() }
    }

    pub fn spec(&self) -> SessionSpec {
        SessionSpec { root: self.root.clone().into(), places: self.places(), ..Default::default() }
    }

    pub fn rules(&self) -> Rules {
        Rules::load(&self.instance, &Host::default(), &self.spec()).unwrap()
    }

    /// A grant that outlasts the test.
    pub fn grant(&self, kind: GrantKind, glob: &str) -> Grant {
        Grant { kind, paths: vec![self.name(glob)], until: Timestamp::now() + 10 * MINUTE }
    }

    /// A shell in the root, which runs `script` once it is waited for.
    pub fn held_shell(&self, script: &str) -> Child {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("echo; read _; {script}")]).current_dir(&self.root);
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        shell.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        shell
    }

    /// Forks the instance's daemon, and waits until it listens.
    pub fn daemon(&self, until_idle: bool) -> (u32, Connection) {
        let pid = fork(|| agentwatch::server::serve(&self.instance, until_idle).unwrap());
        (pid, wait_for(|| Connection::open(&self.instance).unwrap()))
    }
}

/// Returns `present`. If that is false, it panics under CI and prints a skip elsewhere.
pub fn available(present: bool, what: &str) -> bool {
    if !present {
        assert!(env::var_os("CI").is_none(), "this test needs {what}");
        // Written directly, because the harness hides what a passing test prints.
        let _ = writeln!(io::stderr(), "SKIPPED {}: needs {what}", test_name());
    }
    present
}

/// Runs `test` in a process with one thread, in the root, whose environment names only the scratch
/// directories. It may fork, take signals and change its environment.
pub fn alone(test: impl FnOnce(&Scratch)) {
    alone_with_arguments(&[], test);
}

/// The same, with these first on the command line. The harness takes them for names of tests.
pub fn alone_with_arguments(arguments: &[&str], test: impl FnOnce(&Scratch)) {
    if !run_here(test) {
        rerun(Command::new(env::current_exe().unwrap()).args(arguments));
    }
}

/// As [`alone`], and as root. It has its own cgroup, PID namespace, mounts and BPF pins, so it sees
/// no other process and leaves nothing behind.
pub fn as_root(test: impl FnOnce(&Scratch)) {
    struct RemoveOnDrop(PathBuf);
    impl Drop for RemoveOnDrop {
        fn drop(&mut self) {
            cgroup::subtree(&self.0).iter().rev().for_each(|dir| drop(fs::remove_dir(dir)));
        }
    }
    if run_here(test) || !available(rustix::process::geteuid().is_root(), "root") {
        return;
    }
    let name = format!("released-api-{:x}", fastrand::u64(..));
    let own = RemoveOnDrop(cgroup::mount().unwrap().join(name));
    fs::create_dir(&own.0).unwrap();
    let script = r#"echo 0 > "$0/cgroup.procs"; mount -t bpf bpf /sys/fs/bpf; "$@"; exit"#;
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", script]);
    rerun(unshare.arg(&own.0).arg(env::current_exe().unwrap()));
}

/// The cgroup that [`as_root`] made.
pub fn own_cgroup() -> PathBuf {
    cgroup::of_process(&cgroup::mount().unwrap(), "self").unwrap()
}

fn test_name() -> String {
    thread::current().name().unwrap().to_owned()
}

fn rerun(command: &mut Command) {
    let s = Scratch::new();
    command.args([&test_name(), "--exact", "--nocapture"]).current_dir(&s.root).env_clear();
    command.envs([(SCRATCH_VARIABLE, &s.dir), ("HOME", &s.home)]);
    command.env("AGENTWATCH_HOME", s.instance.state_dir()).env("PATH", "/usr/bin:/bin");
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains(" 1 passed"), "{}: {said}", output.status);
}

/// Runs `test` if this process is the re-run, and says whether it is.
fn run_here(test: impl FnOnce(&Scratch)) -> bool {
    let Some(dir) = env::var_os(SCRATCH_VARIABLE) else { return false };
    // SAFETY: the call takes a plain integer. It ends a test that hangs.
    unsafe { libc::alarm(120) };
    assert!(wait(fork(|| test(&Scratch::at(dir.into(), None)))).success());
    true
}

/// Runs `work` in a child, which fails if it panics. Only for use within [`alone`] or [`as_root`].
pub fn fork(work: impl FnOnce()) -> u32 {
    // SAFETY: the only other thread is the harness's, which waits and holds no lock.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        let failed = panic::catch_unwind(AssertUnwindSafe(work)).is_err();
        // SAFETY: the call takes a plain integer and does not return.
        unsafe { libc::_exit(failed.into()) }
    }
    pid.try_into().unwrap()
}

pub fn wait(pid: u32) -> ExitStatus {
    let ended = rustix::process::waitpid(Pid::from_raw(pid.cast_signed()), WaitOptions::empty());
    ExitStatus::from_raw(ended.unwrap().unwrap().1.as_raw())
}

/// What `work` writes to descriptor `fd`, in a child.
pub fn output_of(fd: i32, work: impl FnOnce()) -> String {
    let mut file: File = tempfile::tempfile().unwrap();
    let status = wait(fork(|| {
        // SAFETY: both descriptors are open, and stay so.
        unsafe { libc::dup2(file.as_raw_fd(), fd) };
        work();
    }));
    file.rewind().unwrap();
    let text = io::read_to_string(file).unwrap();
    assert!(status.success(), "{text}");
    text
}
