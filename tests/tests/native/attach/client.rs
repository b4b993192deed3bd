//! A stand-in client that a test drives line by line, in a PID namespace with its own daemon.

use std::io::Write as _;
use std::process::{ChildStdin, Command, Stdio};

use agentwatch_tests::{Answer, Background, Daemon, Exec as _, Records, Scratch, Value, json};

pub const HOOK: &str = "agentwatch hook --attach";

/// Runs `work` in a project that has opted in, with a stand-in `claude` on the `PATH`. A fault can
/// then move no process of the machine.
pub fn in_project(uid: u32, work: impl FnOnce(&Scratch, Daemon) + Send) {
    let s = Scratch::new().owned_by(uid);
    s.install_stand_in("claude");
    s.write("agentwatch.toml", "");
    register(&s, ".claude/settings.json", HOOK);
    s.in_pid_namespace(|| work(&s, s.daemon()));
}

pub fn register(s: &Scratch, file: impl AsRef<std::path::Path>, command: &str) {
    let groups = json!([{"hooks": [{"type": "command", "command": command}]}]);
    s.write(file, json!({"hooks": {"SessionStart": groups, "PreToolUse": groups}}).to_string());
}

pub fn start_event(s: &Scratch) -> Value {
    json!({"hook_event_name": "SessionStart", "source": "startup", "cwd": s.root})
}

pub fn read(s: &Scratch, command: &[&str]) -> Records {
    s.agentwatch(command).arg("--json").finish().ok().records()
}

pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}

/// The script with which Claude Code has a shell run `command`.
pub fn tool_script(command: &str) -> String {
    format!("true && eval {} < /dev/null && pwd -P >| /dev/null", quoted(command))
}

/// A shell that reads its commands from the test.
pub struct Client {
    pub process: Background,
    input: ChildStdin,
}

impl Client {
    pub fn start(s: &Scratch) -> Self {
        Self::from(&mut s.command("claude"))
    }

    pub fn from(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).start();
        Self { input: process.stdin(), process }
    }

    /// Has the client run `line` itself, and returns what that printed.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> String {
        let before = self.process.stdout().len();
        writeln!(self.input, "{line}\necho END").unwrap();
        self.process.wait_until(line, |it| it.stdout()[before..].ends_with("END\n"));
        self.process.stdout()[before..].trim_end_matches("END\n").trim().to_owned()
    }

    pub fn exit(&mut self) {
        writeln!(self.input, "exit").unwrap();
    }

    /// Starts `program` as a client starts a hook: as its child, with a pipe on either side.
    #[track_caller]
    pub fn pipe_through(&mut self, program: &str, event: &Value) -> Answer {
        let event = quoted(&event.to_string());
        Answer::parse(&self.run(&format!(r#"echo "$(exec {program} <<< {event})""#)))
    }

    #[track_caller]
    pub fn hook(&mut self, event: &Value) -> Answer {
        self.pipe_through(&format!("sh -c '{HOOK}'"), event)
    }

    /// The name of the cgroup of the process that the shell word `pid` gives.
    #[track_caller]
    pub fn cgroup_of(&mut self, pid: &str) -> String {
        self.run(&format!("sed -n 's,^0::.*/,,p' /proc/{pid}/cgroup"))
    }
}

/// Expects the hook to tell the user `words`.
#[track_caller]
pub fn expect_notice(answer: &Answer, words: &str) {
    let notice = answer.0["systemMessage"].as_str().unwrap_or_default();
    assert!(notice.contains(words), "expected {words:?} in {answer:?}");
}
