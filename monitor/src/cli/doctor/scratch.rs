//! The scratch project in which `doctor` tries things, and the daemon that watches it.

use std::fs::{self, DirBuilder, File};
use std::io::Write as _;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context as _, bail};
use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};

use super::canary::{self, CanaryChange};
use crate::bpf::LayerSettings;
use crate::clients;
use crate::daemon::make_scratch_dir;
use crate::policies::{HostPolicy, SessionSpec, UserDirs};
use crate::protocol::{Connection, Prepared, Reply, Request};
use crate::records::{Class, Effect, Rules};
use crate::sys::{HOME_VARIABLE, Instance};

const DAEMON_START_TIMEOUT: Duration = Duration::from_secs(120);

/// A directory that holds `root`, `outside` and `home`. It is removed on drop.
pub(crate) struct ScratchProject {
    pub dir: PathBuf,
    /// False if the policy allows writes in every directory where this one could be made.
    pub has_outside: bool,
    /// A daemon is there to record its sessions.
    pub is_watched: bool,
    instance: Instance,
    daemon: Option<Child>,
    /// The daemon that made it keeps its trials out of the alerts while this is open.
    _maker: Option<Connection>,
}

impl ScratchProject {
    pub(crate) fn build(instance: &Instance, host: &HostPolicy) -> anyhow::Result<Self> {
        let variables = ["HOME", "XDG_RUNTIME_DIR"].into_iter().filter_map(env::var_os);
        let others = ["/var/lib".into(), ".".into(), env::temp_dir()];
        let mut fallback = None;
        for parent in variables.map(PathBuf::from).chain(others) {
            let Ok(mut scratch) = Self::make_in(&parent, instance) else { continue };
            scratch.has_outside = scratch.is_outside(host)?;
            if scratch.has_outside {
                return Ok(scratch);
            }
            fallback.get_or_insert(scratch);
        }
        fallback.context("cannot make a scratch directory: set HOME to one that you can write")
    }

    fn make_in(parent: &Path, instance: &Instance) -> anyhow::Result<Self> {
        let parent = fs::canonicalize(parent)?;
        let mut maker = Connection::open(instance).ok().flatten();
        let request = Request::Scratch { parent: parent.as_path().into() };
        let (dir, _maker) = match maker.as_mut().map(|daemon| daemon.ask(&request)) {
            Some(Ok(Reply::Scratch { dir })) => (dir.to_path_buf(), maker),
            // With no daemon, or one too old to know the request.
            _ => (make_scratch_dir(&parent)?, None),
        };
        let scratch = Self {
            dir,
            has_outside: false,
            is_watched: false,
            instance: instance.clone(),
            daemon: None,
            _maker,
        };
        for (zone, change) in canary::attempts() {
            CanaryChange::prepare(&zone.dir(&scratch.dir, change))?;
        }
        fs::create_dir(scratch.dir.join("home"))?;
        fs::write(
            scratch.root().join("agentwatch.toml"),
            "[harness]\nprotect = [\"protected/**\"]\n",
        )?;
        Ok(scratch)
    }

    fn is_outside(&self, host: &HostPolicy) -> anyhow::Result<bool> {
        let rules = Rules::load(&self.instance, host, &self.spec())?;
        let path = self.dir.join("outside/file").into_os_string().into_encoded_bytes();
        let ruling = rules.judge(&path, Effect::Content, false, &[], Timestamp::now());
        Ok(ruling.class == Class::Outside)
    }

    fn spec(&self) -> SessionSpec {
        let user_dirs =
            UserDirs { home: Some(self.dir.join("home").into()), ..UserDirs::default() };
        SessionSpec { root: self.root().into(), places: user_dirs, ..SessionSpec::default() }
    }

    /// What the daemon says of its layers.
    pub(crate) fn ask_daemon(&self) -> Option<Prepared> {
        let request = Request::Prepare {
            spec: Box::new(self.spec()),
            owner: None,
            cgroup: None,
            default_mode: false,
        };
        match Connection::open(&self.instance).ok()??.ask(&request).ok()? {
            Reply::Prepared(prepared) => Some(*prepared),
            _ => None,
        }
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.dir.join("root")
    }

    /// Starts a daemon with an instance of its own, as `run` would for root, but leaving no
    /// records. It has the host's `layers`.
    pub(crate) fn start_daemon(&mut self, layers: &LayerSettings) -> anyhow::Result<()> {
        // In a temp directory, since the path of a socket must be short.
        let state = env::temp_dir().join(self.dir.file_name().unwrap_or_default());
        let state = state.with_added_extension("state");
        DirBuilder::new().mode(0o700).create(&state)?;
        self.instance = Instance::at(state);
        fs::write(self.instance.host_policy(), format!("[layers]\n{}", toml::to_string(layers)?))?;
        let log = self.dir.join("daemon.log");
        let mut command = self.agentwatch()?;
        command.arg("daemon").stdout(Stdio::null()).stderr(File::create(&log)?);
        let daemon = self.daemon.insert(command.spawn()?);
        let deadline = Instant::now() + DAEMON_START_TIMEOUT;
        while Connection::open(&self.instance)?.is_none() {
            if daemon.try_wait()?.is_some() || Instant::now() > deadline {
                bail!("{}", last_line(&fs::read(log)?));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// A command that runs this program in the scratch root, without the user's environment.
    pub(crate) fn agentwatch(&self) -> anyhow::Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command.current_dir(self.root()).stdin(Stdio::null()).env_clear();
        command.env("HOME", self.dir.join("home"));
        command.envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs(self.instance.home().map(|home| (HOME_VARIABLE, home)));
        Ok(command)
    }

    /// Whether the gate refuses a call that would write a protected file.
    pub(crate) fn gate_refuses(&self) -> anyhow::Result<bool> {
        let call = clients::sample_shell_call("doctor", &self.root(), "echo x > protected/canary");
        let mut hook = self.agentwatch()?;
        let mut hook = hook.arg("hook").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        hook.stdin
            .take()
            .context("the hook has no input")?
            .write_all(call.to_string().as_bytes())?;
        let answer = String::from_utf8_lossy(&hook.wait_with_output()?.stdout).into_owned();
        Ok(answer.contains("\"deny\"") && answer.contains("protected/canary"))
    }
}

impl Drop for ScratchProject {
    fn drop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            if let Ok(None) = daemon.try_wait() {
                let _ = kill_process(Pid::from_child(&daemon), Signal::TERM);
                let _ = daemon.wait();
            }
            let _ = fs::remove_dir_all(self.instance.state_dir());
        }
        let _ = fs::remove_dir_all(&self.dir);
    }
}

/// The last line of this program's standard error, which says why it failed.
pub(crate) fn last_line(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    let line = text.lines().next_back().unwrap_or("it gave no reason");
    line.trim_start_matches("agentwatch: ").to_owned()
}
