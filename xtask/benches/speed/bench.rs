//! A scratch project with a daemon, and ways to time work in it.

use std::process::Command;
use std::{env, fs};

use agentwatch_tests::{Daemon, Exec as _, Output, Scratch, Value};

/// A project that has a manifest and the hook, as users' projects do.
pub struct Bench {
    pub daemon: Daemon,
    pub s: Scratch,
}

impl Bench {
    /// On the disk.
    pub fn new() -> Self {
        Self::with("true")
    }

    /// With the project on a tmpfs of its own: the least work for the kernel, so the hardest case.
    pub fn in_memory() -> Self {
        Self::with("mount -t tmpfs -o mode=755 bench $S/wt")
    }

    fn with(preparation: &str) -> Self {
        let s = Scratch::new();
        s.install(env::current_exe().unwrap());
        s.sh(preparation);
        s.sh("git init -q; agentwatch init --client claude; mkdir build");
        Self { daemon: s.daemon(), s }
    }

    /// A job of [`crate::work`], behind the words of a wrapper.
    pub fn job(&self, wrapper: &[&str], job: &[&str]) -> Command {
        let exe = env::current_exe().unwrap();
        let own = [exe.file_name().unwrap().to_str().unwrap(), "work"];
        let mut words = wrapper.iter().chain(&own).chain(job);
        let mut command = self.s.command(words.next().unwrap());
        command.args(words);
        command
    }

    /// The figure that a job prints, with no session.
    pub fn bare(&self, job: &[&str]) -> f64 {
        figure(self.job(&[], job).finish())
    }

    /// The same in a session with the defaults, which must have lost nothing and raised no alert.
    pub fn watched(&self, job: &[&str]) -> f64 {
        figure(self.job(&["agentwatch", "run", "--fail-on=alert", "--"], job).finish())
    }

    /// The latest session's record.
    pub fn last_session(&self) -> Value {
        let sessions = self.s.agentwatch(&["sessions", "--json"]).finish().ok().records();
        sessions.iter().max_by_key(|session| session["time"].as_str()).unwrap().clone()
    }

    /// The processor time of the daemon and of its helper processes so far.
    pub fn daemon_seconds(&self) -> f64 {
        const TICKS_PER_SECOND: f64 = 100.;
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.daemon.pid())).unwrap();
        let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
        times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
    }

    /// A number in the `status` file of each of the daemon's threads.
    pub fn status(&self, field: &str) -> Vec<f64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.daemon.pid())).unwrap();
        let texts = threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok());
        let value = |text: String| {
            let line = text.lines().find_map(|line| line.strip_prefix(field))?;
            line.split_whitespace().nth(1)?.parse().ok()
        };
        texts.filter_map(value).collect()
    }
}

/// The number that a job has printed.
#[track_caller]
pub fn figure(output: Output) -> f64 {
    output.ok().stdout.trim().parse().unwrap()
}
