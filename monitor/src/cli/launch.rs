//! What `run` and `watch` have in common: their options, and how their sessions end.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use rustix::process::geteuid;

use crate::launcher::daemon_client::DaemonClient;
use crate::launcher::events::EventsFile;
use crate::launcher::summary::{self, say};
use crate::policies::{Given, SessionSpec, UserDirs, absolute_glob};
use crate::protocol::{Prepared, Request};
use crate::records::{Layer, Mode, Session, SessionId, SessionState};
use crate::sys::{BytePath, Owner};

#[derive(clap::Args)]
pub(crate) struct SessionArgs {
    /// The project directory [default: the project around the working directory]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Also allow writes here (may be repeated)
    #[arg(long, value_name = "GLOB")]
    allow: Vec<OsString>,
    /// What to do about forbidden changes [default: enforce, unless a policy file says otherwise]
    #[arg(long, value_enum)]
    pub mode: Option<Mode>,
    /// At the end, write the session's records here as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub events: Option<PathBuf>,
    /// Exit with status 1 if this happened, and nothing else failed
    #[arg(long, value_enum, value_name = "WHAT")]
    pub fail_on: Option<FailOn>,
    /// Print neither the layers nor the summary
    #[arg(long, short)]
    pub quiet: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum FailOn {
    /// The session raised an alert
    Alert,
}

/// The canonical path of the directory that `--root` names.
pub(crate) fn existing_root(root: &Path) -> Result<BytePath> {
    let shown = BytePath::from(root);
    let root = root.canonicalize().with_context(|| {
        format!("cannot use {shown} as the root: make that directory, or name another with --root")
    })?;
    ensure!(root.is_dir(), "the root {shown} is not a directory: name one with --root");
    Ok(root.into())
}

pub(crate) fn working_directory() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the working directory: change to one that exists")
}

impl SessionArgs {
    /// What to ask the daemon for.
    pub(crate) fn spec(&self, root: BytePath, outputs: Vec<BytePath>) -> Result<SessionSpec> {
        let user_dirs = UserDirs::from_env();
        let absolute = |glob: &OsString| absolute_glob(glob, &working_directory()?, &user_dirs);
        let allow = self.allow.iter().map(absolute).collect::<Result<_>>()?;
        Ok(SessionSpec {
            root,
            allow,
            outputs,
            mode: self.mode.unwrap_or_default(),
            places: user_dirs,
            given: Given::default(),
        })
    }

    /// The request that prepares the session.
    pub(crate) fn request(
        &self,
        spec: SessionSpec,
        owner: Option<Owner>,
        cgroup: Option<BytePath>,
    ) -> Request {
        Request::Prepare { spec: Box::new(spec), default_mode: self.mode.is_none(), owner, cgroup }
    }

    /// Prints the session's layers and the policy's notes. Returns the session as far as it is
    /// known, for the events file to use if the daemon is lost.
    pub(crate) fn announce(
        &self,
        session: &str,
        prepared: &Prepared,
        layers: Vec<Layer>,
        tools_elsewhere: bool,
    ) -> Session {
        let (root, mode) = (prepared.rules.root.clone(), prepared.mode);
        let (uid, skippable) = (geteuid().as_raw(), prepared.skippable.clone());
        let known = Session { uid, root, mode, layers, skippable, ..Session::default() };
        prepared.rules.notes.iter().for_each(say);
        if tools_elsewhere && !self.quiet {
            say(summary::opening_without_tools(session, &known.root, &known.layers));
        } else if !self.quiet {
            say(summary::opening(session, &known));
        }
        known
    }

    /// Opens the file of `--events`, if that was given.
    pub(crate) fn events_file(&self) -> Result<Option<EventsFile>> {
        self.events.as_deref().map(EventsFile::create).transpose()
    }

    /// Ends a session: waits for its record, writes the events file and prints the summary.
    pub(crate) fn conclude(
        &self,
        mut daemon: DaemonClient,
        session: &SessionId,
        known: Session,
        events: Option<EventsFile>,
    ) -> Conclusion {
        let finished = match daemon.finish(session, known.status) {
            Ok(finished) => finished,
            Err(error) => {
                say(format_args!("the record of session {session} is not complete: {error:#}"));
                let closing = Session { state: SessionState::Lingering, ..known };
                if let Some(Err(error)) = events.map(|events| events.give_up(session, closing)) {
                    say(format_args!("{error:#}"));
                }
                return Conclusion { failed: self.fail_on.is_some(), survivors: true };
            }
        };
        let written = events.map_or(Ok(()), |events| events.fill(&mut daemon, &finished));
        let written = written.inspect_err(|error| say(format_args!("{error:#}"))).is_ok();
        let outcome = summary::outcome(&finished);
        let alerted = self.fail_on.is_some() && outcome.is_none_or(|session| session.alerts > 0);
        if !self.quiet || alerted {
            summary::closing(&finished).into_iter().for_each(say);
        } else {
            summary::history_notes(&finished).for_each(say);
        }
        let survivors = outcome.is_some_and(|session| !session.survivors.is_empty());
        Conclusion { failed: alerted || !written, survivors }
    }
}

/// How a session ended.
pub(crate) struct Conclusion {
    /// `--fail-on` applies, or the events file could not be written.
    pub failed: bool,
    /// Some of its processes may still be running.
    pub survivors: bool,
}
