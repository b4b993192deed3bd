//! Chooses how a client starts, and starts it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::client::{Form, Options};
use super::conversation::Process;
use super::model::Model;
use super::{AgentRun, Client, Conversation, Script, launch, settings, tui};
use crate::{Exec as _, Scratch, Terminal};

/// A client that is about to be started, in [`Scratch::isolated`], with a made-up key. Unless told
/// otherwise it is headless, in the root, with its sandbox off, and asks for no permission.
///
/// It registers no hook: write the client's settings first, or run `agentwatch init`.
pub struct Agent<'a> {
    scratch: &'a Scratch,
    /// The model of [`Scratch::with_clients`], if it was made there.
    model: Option<Arc<Model<'a>>>,
    client: Client,
    options: Options,
    shell: PathBuf,
    run_flags: Option<Vec<String>>,
    wrapper: Vec<OsString>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

impl<'a> Agent<'a> {
    pub(super) fn new(scratch: &'a Scratch, model: Option<Arc<Model<'a>>>, client: Client) -> Self {
        let options = Options { dir: scratch.root.clone(), ..Options::default() };
        let shell = "/bin/bash".into();
        let (run_flags, wrapper, args, env) = Default::default();
        Self { scratch, model, client, options, shell, run_flags, wrapper, args, env }
    }

    /// Starts it under `agentwatch run FLAGS`.
    pub fn watched(mut self, flags: &[&str]) -> Self {
        self.run_flags = Some(flags.iter().map(|flag| flag.to_string()).collect());
        self
    }

    /// Starts its TUI in a terminal. Codex's then uses its shared server and a login shell, and is
    /// told to trust the project's hooks when it asks.
    pub fn interactive(mut self) -> Self {
        self.options.form = Form::Interactive;
        self
    }

    /// Turns its own sandbox on or off, in the user's settings. Each client's needs bubblewrap, and
    /// Claude Code's socat too.
    pub fn sandboxed(mut self, on: bool) -> Self {
        self.options.sandboxed = on;
        self
    }

    /// Starts it in a subdirectory of the root, or at an absolute path such as another project.
    pub fn in_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.options.dir = self.scratch.root.join(dir).components().collect();
        self
    }

    /// Trusts another directory in the user's settings. Name here the project of a client that will
    /// start while this one runs: a running client may write its settings over a later change.
    pub fn trusting_dir(mut self, dir: &Path) -> Self {
        self.options.trusted_dirs.push(dir.into());
        self
    }

    /// Gives it one more directory to work in, with `--add-dir` or its like.
    pub fn adding_dir(self, dir: &Path) -> Self {
        assert_ne!(self.client, Client::Opencode, "it has no such option");
        let flag =
            if self.client == Client::Gemini { "--include-directories" } else { "--add-dir" };
        self.trusting_dir(dir).args(&[flag, dir.to_str().unwrap()])
    }

    /// Lets it ask for permission as it does by default. Answer with [`Conversation::terminal`].
    pub fn asking(mut self) -> Self {
        self.options.asks = true;
        self
    }

    /// Lets a headless Codex run commands in a login shell, as it does by default.
    pub fn login_shell(mut self) -> Self {
        self.options.login_shell = true;
        self
    }

    /// Makes a program such as `zsh` the user's shell in place of bash, in `SHELL` and in the user database.
    pub fn shell(mut self, program: &str) -> Self {
        self.shell = crate::which(program).expect("the shell on the PATH");
        self
    }

    /// Starts it through a wrapper inside the session, such as `["nice", "-n1"]`.
    pub fn behind(mut self, wrapper: &[&str]) -> Self {
        self.wrapper.extend(wrapper.iter().map(Into::into));
        self
    }

    /// Gives it a PID namespace inside the session. That mounts `/proc`, which takes root and which
    /// Landlock refuses.
    pub fn in_pid_namespace(self) -> Self {
        self.behind(&["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"])
    }

    /// Adds arguments. With Claude Code's `--bg`, the conversation outlasts the command.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(Into::into));
        self
    }

    /// Lets it run the project's hooks. A headless Codex takes a flag in place of a person's review.
    pub fn trusting_hooks(mut self) -> Self {
        self.options.trusts_hooks = true;
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Runs the client until the model has played `script` to its end.
    pub fn play(self, script: Script<'a>) -> AgentRun {
        self.play_with(script, |_| {})
    }

    /// The same, but `person` gets the conversation once the prompt is in, such as to press keys.
    pub fn play_with(
        mut self,
        script: Script<'a>,
        person: impl FnOnce(&mut Conversation) + Send,
    ) -> AgentRun {
        if self.model.is_none() {
            return self.scratch.with_clients(|clients| {
                self.model = Some(clients.model.clone());
                self.play_with(script, person)
            });
        }
        let mut conversation = self.start(script);
        person(&mut conversation);
        conversation.finish()
    }

    /// Starts the client, gives it the prompt and returns. Only for [`super::Clients::agent`].
    #[track_caller]
    pub fn start(mut self, script: Script<'a>) -> Conversation {
        let (s, client) = (self.scratch, self.client);
        let (prompt, progress) = self.model.expect("an agent of `with_clients`").add(script);
        if self.args.iter().any(|arg| arg == "--bg") {
            self.options.form = Form::Detached;
        }
        settings::write_for_user(s, client, &self.options);
        settings::change_shell(s.uid, &self.shell);

        let own = [vec![client.name()], launch::arguments(client, &self.options, &prompt)].concat();
        let own = own.into_iter().map(OsString::from);
        let mut words = self.wrapper.into_iter().chain(own).chain(self.args);
        let (mut command, events_file) = match &self.run_flags {
            Some(flags) => s.run_command(&Vec::from_iter(flags.iter().map(String::as_str))),
            None => (s.command(words.next().unwrap()), s.new_events_file()),
        };
        command.args(words).current_dir(&self.options.dir);
        command.envs(launch::environment(client)).env("SHELL", self.shell).envs(self.env);

        let form = self.options.form;
        let process = if form == Form::Interactive {
            let mut terminal = Terminal::start(command, s.uid);
            tui::wait_until_ready(&mut terminal, client);
            tui::enter(&mut terminal, &prompt, || progress.turns() > 0);
            Process::InTerminal(terminal)
        } else {
            Process::Piped(command.start())
        };
        Conversation { client, form, process, progress, events_file }
    }
}
