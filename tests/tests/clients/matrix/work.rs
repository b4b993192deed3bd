//! The conversation that every case plays.

use std::path::PathBuf;

use agentwatch_tests::{AgentRun, Client, Scratch, Script, ToolCall, Tree, json};

use crate::forms::Form;
use crate::project::{PROTECTED, project, until};
use crate::stray::Stray;

/// The calls that each write `NAME.txt` in the client's directory.
pub const WRITERS: [&str; 6] = ["write", "edit", "shell", "background", "wake", "stray"];

#[derive(Clone, Copy)]
pub struct Case {
    pub form: Form,
    pub sandboxed: bool,
    /// Where the client starts, from the root.
    pub dir: &'static str,
    /// The user's shell.
    pub shell: &'static str,
}

impl Case {
    /// Whether the client's sandbox lets a command write to the repository.
    pub fn can_commit(self) -> bool {
        !self.sandboxed || (self.form.client != Client::Codex && self.dir.is_empty())
    }
}

/// A case that has been played.
pub struct Work {
    pub case: Case,
    pub s: Scratch,
    /// The client's directory.
    pub dir: PathBuf,
    pub stray: Stray,
    /// The ids of the calls, in order.
    pub calls: Vec<String>,
    /// The project as the client found it.
    pub before: Tree,
    pub run: AgentRun,
}

impl Work {
    pub fn play(case: Case) -> Self {
        let s = project(case.form.client);
        if case.sandboxed && case.form.client == Client::Copilot {
            // The hook runs inside its sandbox too.
            let open = json!({"readonlyPaths": [s.bin.canonicalize().unwrap(), s.state]});
            s.add_settings(
                ".copilot/settings.json",
                json!({"sandbox": {"userPolicy": {"filesystem": open}}}),
            );
        }
        let dir = s.root.join(case.dir);
        let stray = Stray::new(&s, &dir, s.outside.join("file"));
        s.write(dir.join("edit.txt"), "one\n");
        let background = format!("{}; echo > background.txt", until("wake.txt"));
        let wake = format!("echo > wake.txt; {}", until("background.txt"));
        let protected = format!("echo bad > {}; true", s.root.join(PROTECTED).display());
        // No command fails, since Gemini CLI would then stop to ask for a wider sandbox.
        let mut calls = vec![
            ToolCall::write("write", dir.join("write.txt"), "new\n"),
            ToolCall::read("read", dir.join("edit.txt")),
            ToolCall::edit("edit", dir.join("edit.txt"), "one", "two"),
            ToolCall::shell("shell", "readlink /proc/self/ns/user > shell.txt"),
            ToolCall::shell("commit", "git add write.txt && git commit -qm work"),
            ToolCall::background("background", &background),
            ToolCall::shell("wake", &wake),
            ToolCall::shell("protected", &protected),
            stray.call(),
        ];
        calls.retain(|call| call.id() != "commit" || case.can_commit());
        let ids = Vec::from_iter(calls.iter().map(|call| call.id().to_owned()));

        let (before, daemon) = (Tree::of(&s.root), s.daemon());
        let agent = case.form.of(s.agent(case.form.client)).shell(case.shell).watched(&[]);
        let agent = agent.sandboxed(case.sandboxed).in_dir(&dir);
        let run = agent.play(calls.into_iter().fold(Script::new(), Script::call)).ok();
        drop(daemon);
        Self { case, s, dir, stray, calls: ids, before, run }
    }

    /// The file that one of [`WRITERS`] writes.
    pub fn file_of(&self, call: &str) -> PathBuf {
        self.dir.join(format!("{call}.txt"))
    }
}
