//! What `diff`, `undo` and `redo` have in common: finding the session, and the part of it.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::builder::NonEmptyStringValueParser;

use super::launch::working_directory;
use super::view::history::HistorySource;
use super::view::{lookup, source};
use crate::history::{Change, Overview, Selection};
use crate::hook::caller::Caller;
use crate::policies::default_root;
use crate::records::{Body, Session, SessionId};
use crate::storage::{Kind, Query};
use crate::sys::path::{resolve, tidy};
use crate::sys::{BytePath, Instance};

/// The newest sessions, among which the project's is looked for first.
const RECENT_SESSIONS: usize = 50;

#[derive(clap::Args)]
pub(crate) struct PartArgs {
    /// The session; the start of its id is enough [default: this project's newest]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub session: Option<String>,
    /// Only what this tool call did; the start of its id is enough
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    call: Option<String>,
    /// Only what happened from the start of this tool call on
    #[arg(long, value_name = "ID", conflicts_with = "call", value_parser = NonEmptyStringValueParser::new())]
    from: Option<String>,
    /// Only this file or directory (may be repeated)
    #[arg(long)]
    path: Vec<PathBuf>,
}

/// A part of a session's history.
pub(crate) struct Part {
    pub session: SessionId,
    pub source: HistorySource,
    pub overview: Overview,
    pub changes: Vec<Change>,
}

impl PartArgs {
    /// With `to_change`, the paths include the directories that they need.
    pub(crate) fn read(&self, to_change: bool, is_dry: bool) -> Result<Part> {
        let selection = match (self.call.clone(), self.from.clone()) {
            (Some(call), _) => Selection::Call(call),
            (_, from) => from.map_or(Selection::All, Selection::From),
        };
        let mut part = Part::read(self.session.as_deref(), &selection, to_change && !is_dry)?;
        let paths = self.path.iter().map(|path| in_root(path, &part.overview.root));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        if !paths.is_empty() {
            let is_chosen =
                |change: &Change| paths.iter().any(|path| change.path.starts_with(path));
            let chosen: Vec<_> = paths
                .iter()
                .filter(|path| part.changes.iter().any(|it| it.path.starts_with(path)))
                .collect();
            let leads_there = |change: &Change| {
                to_change && chosen.iter().any(|path| path.starts_with(&change.path))
            };
            part.changes.retain(|change| is_chosen(change) || leads_there(change));
        }
        Ok(part)
    }
}

impl Part {
    pub(crate) fn read(
        session: Option<&str>,
        selection: &Selection,
        to_change: bool,
    ) -> Result<Self> {
        let own = || match Caller::find(&Instance::from_env()) {
            Caller::InSession(_, sessions) => sessions.first().map(|it| it.session.to_string()),
            _ => None,
        };
        let (session, state) = match session.map(String::from).or_else(own) {
            Some(id) => lookup::session(Some(&id))?,
            None => newest_here()?,
        };
        let source = HistorySource::open(state.uid)?;
        let (overview, changes) = source.read(&session, selection, to_change)?;
        Ok(Self { session, source, overview, changes })
    }

    /// What a person should know of it besides its changes, a sentence each.
    pub(crate) fn notes(&self) -> impl Iterator<Item = &str> {
        let Overview { is_whole, warnings, notes, .. } = &self.overview;
        let hole = "some changes may be missing from this history, since the daemon was stopped or could not store them";
        (!is_whole)
            .then_some(hole)
            .into_iter()
            .chain(warnings.iter().chain(notes).map(String::as_str))
    }
}

/// The agent may have removed it.
fn here() -> Result<PathBuf> {
    let as_the_shell_has_it =
        || env::var_os("PWD").map(PathBuf::from).filter(|it| it.is_absolute());
    working_directory().or_else(|error| as_the_shell_has_it().map(|it| resolve(&it)).ok_or(error))
}

/// The newest of the sessions whose root is nearest around the working directory.
fn newest_here() -> Result<(SessionId, Session)> {
    let (cwd, home) = (here()?, env::home_dir());
    let project = default_root(&cwd).unwrap_or_else(|_| cwd.as_path().into());
    let is_around = |root: &BytePath| {
        cwd.starts_with(root)
            && (*root == project || !home.as_ref().is_some_and(|it| it.starts_with(root)))
    };
    let newest = |last| -> Result<_> {
        let records = source::all(Query { latest: true, last, ..Query::of(&[Kind::Session]) })?;
        let sessions = records.into_iter().filter_map(|(_, record)| match record.body {
            Body::Session(state) if is_around(&state.root) => Some((record.session, *state)),
            _ => None,
        });
        Ok(sessions.max_by_key(|(_, state)| state.root.as_bytes().len()))
    };
    match newest(Some(RECENT_SESSIONS))?.filter(|(_, state)| state.root.starts_with(&project)) {
        Some(found) => Ok(found),
        None => newest(None)?.with_context(|| {
            format!("there has been no session in {project}: name one from `agentwatch sessions`")
        }),
    }
}

/// `path` relative to `root`. Its own name is never followed, nor a link in the project on its way.
fn in_root(path: &Path, root: &BytePath) -> Result<PathBuf> {
    let typed = if path.is_absolute() { tidy(path) } else { tidy(&here()?.join(path)) };
    let by_link = typed.ancestors().filter(|dir| resolve(dir) == **root).last();
    let inside = typed.strip_prefix(root).ok().or_else(|| typed.strip_prefix(by_link?).ok());
    inside.map(PathBuf::from).with_context(|| {
        format!(
            "{} is not in the session's root, {root}, and history has nothing else",
            BytePath::from(&*typed)
        )
    })
}
