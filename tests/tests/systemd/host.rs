//! The guest as an administrator and two users see it.

use std::os::unix::fs::MetadataExt as _;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, thread};

use agentwatch_tests::{Exec as _, Output, Records, Shell, Socket, in_guest, json, wait_until};

pub const INSTALL: &str = "dpkg -i /packages/agentwatch.deb";

pub const ADDED_POLICY: &str = "/etc/agentwatch/policy.d/test.toml";

/// The one machine, with the package installed, for one test at a time.
pub struct Host {
    _lock: MutexGuard<'static, ()>,
}

impl Host {
    pub fn take() -> Self {
        static LOCK: Mutex<()> = Mutex::new(());
        assert!(in_guest(), "this test installs a service: run it with `cargo xtask vm`");
        let host = Self { _lock: LOCK.lock().unwrap_or_else(PoisonError::into_inner) };
        host.root(&format!("[ -e /usr/bin/agentwatch ] || {INSTALL}; systemctl start agentwatch"));
        host
    }

    /// Runs a script as root, which must succeed, and returns its output.
    #[track_caller]
    pub fn root(&self, script: &str) -> String {
        Command::new("bash").args(["-ec", script]).finish().ok().stdout.trim().to_owned()
    }

    /// One of the unit's properties.
    pub fn property(&self, name: &str) -> String {
        self.root(&format!("systemctl show agentwatch --value --property {name}"))
    }

    pub fn wait_for_journal(&self, words: &str) {
        wait_until(words, || self.root("journalctl -u agentwatch -o cat").contains(words));
    }

    /// Adds a file to `policy.d`, until the result is dropped.
    #[track_caller]
    pub fn add_policy(&self, text: &str) -> AddedPolicy<'_> {
        fs::write(ADDED_POLICY, text).unwrap();
        self.root("systemctl reload agentwatch");
        AddedPolicy(self)
    }

    /// What an `agentwatch` command of root's prints with `--json`.
    #[track_caller]
    pub fn reads(&self, arguments: &str) -> Records {
        Records::parse(&self.root(&format!("agentwatch {arguments} --json")))
    }

    /// A user with a new project, in which `harness/` is protected.
    pub fn user(&self, name: &'static str) -> User {
        let root = PathBuf::from(format!("/home/{name}/project-{:08x}", fastrand::u32(..)));
        self.root(&format!(
            "id {name} || {{ useradd -m -s /bin/bash {name}; chmod 700 ~{name}; loginctl enable-linger {name}; }}
             mkdir -p {0}/harness; cd {0}; echo original > harness/rules
             printf '[harness]\\nprotect = [\"harness/**\"]\\n' > agentwatch.toml
             chown -R {name}: .",
            root.display()
        ));
        User { name, root }
    }
}

pub struct AddedPolicy<'a>(&'a Host);

impl Drop for AddedPolicy<'_> {
    fn drop(&mut self) {
        self.0.root(&format!(
            "rm {ADDED_POLICY}; systemctl start agentwatch; systemctl reload agentwatch"
        ));
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.root("journalctl -u agentwatch -n 30 --no-pager"));
        }
    }
}

/// An ordinary user.
pub struct User {
    name: &'static str,
    pub root: PathBuf,
}

impl User {
    pub fn uid(&self) -> u32 {
        fs::metadata(&self.root).unwrap().uid()
    }

    /// All records of a session that has ended.
    pub fn records_of(&self, session: &str) -> Records {
        let mut socket = Socket::connect("/run/agentwatch/agentwatch.sock".as_ref(), self.uid());
        let mut page =
            socket.ask(json!({"request": "read", "query": {"session": session}, "follow": false}));
        let mut all = Vec::new();
        loop {
            all.extend(page["records"].as_array().unwrap().iter().map(|it| it[1].clone()));
            if page["done"] == true {
                return Records(all);
            }
            page = socket.receive();
        }
    }

    /// A script in the project.
    pub fn command(&self, script: &str) -> Command {
        let owner = fs::metadata(&self.root).unwrap();
        let mut command = Command::new("bash");
        command.args(["-c", script]).current_dir(&self.root).stdin(Stdio::null());
        command.uid(owner.uid()).gid(owner.gid()).env("HOME", self.root.parent().unwrap());
        command
    }

    pub fn sh(&self, script: &str) -> Output {
        self.command(script).finish()
    }

    /// The same at a terminal, where both streams arrive as standard output.
    pub fn types(&self, line: &str) -> Output {
        self.sh(&format!("script --quiet --return --command \"{line}\" /dev/null"))
    }

    /// What an `agentwatch` command prints with `--json`.
    #[track_caller]
    pub fn reads(&self, arguments: &str) -> Records {
        self.sh(&format!("agentwatch {arguments} --json")).ok().records()
    }

    /// Starts a `command` that ends in bash, in the project and from a real login: its cgroup
    /// then lies in a scope that systemd manages.
    pub fn log_in(&self, command: &str) -> Shell {
        let script = format!("cd {}; exec {command}", self.root.display());
        Shell::start(Command::new("runuser").args(["-l", self.name, "-c", &script]), PathBuf::new())
    }

    /// Starts an enforcing session around such a shell.
    pub fn start_agent(&self) -> Agent {
        let agent = self.start_agent_with("");
        let running = json!({"session": agent.session, "root": self.root, "state": "running"});
        self.reads("sessions").expect(running);
        agent
    }

    /// The same with `flags`, and without looking for it in the store, which lags beside a flood.
    pub fn start_agent_with(&self, flags: &str) -> Agent {
        let shell = self.log_in(&format!("agentwatch run {flags} -- bash"));
        Agent { session: shell.session(), shell, root: self.root.clone() }
    }
}

/// A stand-in for a client, in a session.
pub struct Agent {
    pub shell: Shell,
    root: PathBuf,
    pub session: String,
}

impl Agent {
    /// Runs a command in a subshell, and says whether it succeeded.
    #[track_caller]
    pub fn does(&mut self, command: &str) -> bool {
        self.shell.run(command) == 0
    }

    /// Expects it to be able to work in its project, and not in its home.
    #[track_caller]
    pub fn expect_fenced(&mut self) {
        assert!(self.does("echo x >> work"), "{:?}", self.shell.process);
        assert!(!self.does("echo x > ~/outside"), "{:?}", self.shell.process);
        assert!(!self.root.with_file_name("outside").exists());
    }

    /// Expects a change to a protected file to be refused, or else undone.
    #[track_caller]
    pub fn expect_harness_kept(&mut self) {
        self.does("echo changed > harness/rules");
        let rules = || fs::read_to_string(self.root.join("harness/rules")).unwrap_or_default();
        wait_until("the protected file to be as it was", || rules() == "original\n");
    }

    /// Ends it, and expects `run` to pass its status on.
    #[track_caller]
    pub fn finish(self) {
        let output = self.shell.exit(7);
        assert_eq!(output.status, 7, "{output:?}");
    }
}
