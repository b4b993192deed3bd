//! Running other programs, as the user or as root, and saying what is going on.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::thread::ScopedJoinHandle;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};

/// Announces a step, with the time since the first one.
pub fn step(what: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = START.elapsed().as_secs();
    eprintln!("[{:2}:{:02}] {what}", seconds / 60, seconds % 60);
}

/// Waits for a thread, and passes its panic on.
pub fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Runs a [`Command`] that must succeed.
pub trait Checked {
    /// With its output shown.
    fn run(&mut self) -> Result<()>;

    /// With its standard output returned.
    fn text(&mut self) -> Result<String>;
}

impl Checked for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).text().map(drop)
    }

    fn text(&mut self) -> Result<String> {
        let program = self.get_program().display().to_string();
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot run {program}"))?;
        let first = self.get_args().next().unwrap_or_default().display();
        ensure!(output.status.success(), "`{program} {first} ...` failed ({})", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// `PATH`, with the directories of administrators' tools, which an ordinary user's may lack.
pub fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    path
}

/// Whether a program is on the search path, or an absolute path exists.
pub fn is_installed(name: &str) -> bool {
    env::split_paths(&search_path()).any(|dir| Path::new(&dir).join(name).exists())
}

/// The words that make a command run as root in the user's environment; none for root.
fn sudo(purpose: &str) -> Result<Vec<String>> {
    if rustix::process::geteuid().is_root() {
        return Ok(Vec::new());
    }
    ensure!(is_installed("sudo"), "{purpose} needs root: install sudo, or run this as root");
    step(&format!("Using sudo for {purpose}"));
    // sudo replaces PATH even where it keeps the rest.
    let path = format!("PATH={}", search_path().display());
    Ok(vec!["sudo".into(), "--preserve-env".into(), "env".into(), path])
}

/// A command that will run as root.
pub fn as_root(purpose: &str, program: impl AsRef<OsStr>) -> Result<Command> {
    let mut words: Vec<OsString> = sudo(purpose)?.into_iter().map(Into::into).collect();
    words.push(program.as_ref().into());
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    Ok(command)
}
