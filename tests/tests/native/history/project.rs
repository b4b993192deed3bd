//! A project with a daemon, and an agent at work in it.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use agentwatch_tests::{Daemon, Exec as _, Output, Run, Scratch, Shell, Signal, Tree, USER, Value};

pub const GIT: &str = "git init -q -b main
    git config user.name dev; git config user.email dev@example.invalid";

/// An ordinary user's project.
pub struct Project {
    pub daemon: Option<Daemon>,
    scratch: Scratch,
}

/// A session whose tool calls are announced by the hook.
pub struct Agent<'a> {
    scratch: &'a Scratch,
    pub shell: Shell,
    pub session: String,
}

impl Project {
    /// `setup` is the bash that fills it.
    #[track_caller]
    pub fn new(setup: &str) -> Self {
        Self::with_bounds("", setup)
    }

    /// `bounds` are the lines of the host policy's `[history]`.
    #[track_caller]
    pub fn with_bounds(bounds: &str, setup: &str) -> Self {
        Self::in_scratch(Scratch::new(), bounds, setup)
    }

    #[track_caller]
    pub fn in_scratch(scratch: Scratch, bounds: &str, setup: &str) -> Self {
        let scratch = scratch.owned_by(USER);
        let policy = scratch.state.join("policy.toml");
        let layers = fs::read_to_string(&policy).unwrap_or_default();
        scratch.write(policy, format!("{layers}[history]\n{bounds}\n"));
        scratch.sh(setup);
        Self { daemon: Some(scratch.daemon()), scratch }
    }

    /// Starts a session with the default settings.
    #[track_caller]
    pub fn agent(&self) -> Agent<'_> {
        self.agent_with(&[])
    }

    #[track_caller]
    pub fn agent_with(&self, flags: &[&str]) -> Agent<'_> {
        let shell = self.shell(flags);
        Agent { scratch: self, session: shell.session(), shell }
    }

    /// Runs `script` under `run --history`.
    #[track_caller]
    pub fn once(&self, script: &str) -> Run {
        self.run(&["--history"], &["bash", "-ec", script]).ok()
    }

    /// Runs `agentwatch LINE`, as the user types it into a shell.
    #[track_caller]
    pub fn cli(&self, line: &str) -> Output {
        self.command("bash").args(["-c", &format!("agentwatch {line}")]).finish()
    }

    /// Runs `agentwatch undo --yes ARGS`, which must succeed.
    #[track_caller]
    pub fn undo(&self, args: &str) -> Output {
        self.cli(&format!("undo --yes {args}")).ok()
    }

    /// Expects `agentwatch LINE --yes` to exit with 1, say `words`, and change nothing.
    #[track_caller]
    pub fn refuses(&self, line: &str, words: &str) -> Output {
        let before = self.tree();
        let output = self.cli(&format!("{line} --yes"));
        let is_said = output.stdout.contains(words) || output.stderr.contains(words);
        assert!(output.status == 1 && is_said, "expected a refusal with {words:?} from {output:?}");
        assert_eq!(before.diff_with_times(&self.tree()), Vec::<PathBuf>::new());
        output
    }

    pub fn tree(&self) -> Tree {
        Tree::of(&self.root)
    }

    /// Expects the project to be as it was in `wanted`, times aside.
    #[track_caller]
    pub fn expect_tree(&self, wanted: &Tree) {
        assert_eq!(wanted.diff(&self.tree()), Vec::<PathBuf>::new());
    }

    /// The paths that `diff ARGS` lists.
    #[track_caller]
    pub fn changed(&self, args: &str) -> Vec<String> {
        let lines = self.cli(&format!("diff --stat --json {args}")).ok().records();
        lines.field("path").into_iter().map(String::from).collect()
    }

    #[track_caller]
    pub fn usage(&self) -> Value {
        self.cli("history --json").ok().records()[0].clone()
    }

    /// The user's store.
    pub fn store(&self) -> PathBuf {
        self.state.join(format!("history/{USER}"))
    }

    /// The bytes of all the store's files.
    pub fn store_bytes(&self) -> u64 {
        let files = fs::read_dir(self.store()).into_iter().flatten().flatten();
        files.flat_map(|file| file.metadata()).map(|meta| meta.len()).sum()
    }

    /// Waits until the daemon has copied what has changed.
    #[track_caller]
    pub fn wait_for_copies(&self) {
        self.daemon.as_ref().unwrap().wait_until_idle(Duration::from_millis(200));
    }

    /// Ends the daemon with `signal`, runs `meanwhile`, and starts another.
    #[track_caller]
    pub fn restart(&mut self, signal: Signal, meanwhile: impl FnOnce(&Self)) {
        self.daemon.take().unwrap().stop(signal);
        meanwhile(self);
        self.daemon = Some(self.scratch.daemon());
    }

    /// Runs SQL on the user's store, as root.
    #[track_caller]
    pub fn alter_store(&self, sql: &str) {
        let run = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
        let database = self.store().join("copies.db");
        Command::new("/usr/bin/python3").args(["-c", run]).arg(database).arg(sql).finish().ok();
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }
}

impl Deref for Project {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

impl Agent<'_> {
    /// Makes a `Bash` call, and returns what it and the hook have printed.
    #[track_caller]
    pub fn call(&mut self, id: &str, command: &str) -> String {
        self.scratch.next_steps().shell(id, command).feed(&mut self.shell)
    }

    /// A call that runs `command` from a script, where the hook cannot see it.
    #[track_caller]
    pub fn hidden_call(&mut self, id: &str, command: &str) {
        let script = self.scratch.write(self.scratch.outside.join(format!("{id}.sh")), command);
        self.call(id, &format!("bash {script:?}"));
    }

    /// A call that runs `first`, stands still while the test does `meanwhile`, and runs `then`.
    #[track_caller]
    pub fn call_around(
        &mut self,
        id: &str,
        [first, then]: [&str; 2],
        meanwhile: impl FnOnce() + Send,
    ) {
        let [reached, resumed] =
            ["reached", "resumed"].map(|name| self.scratch.outside.join(format!("{name}-{id}")));
        self.scratch.sh(&format!("mkfifo {reached:?} {resumed:?}"));
        let command = format!("{first}; cat {reached:?} {resumed:?}; {then}");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                fs::write(&reached, "").unwrap();
                meanwhile();
                fs::write(&resumed, "").unwrap();
            });
            self.call(id, &command);
        });
    }

    #[track_caller]
    pub fn end(self) -> Run {
        self.shell.exit(0).ok()
    }
}
