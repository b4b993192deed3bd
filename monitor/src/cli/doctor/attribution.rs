//! Whether a client's commands are still tied to their calls, as far as the records show.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::cli::view::{source, words};
use crate::records::{Body, Call, Client, Decision, SessionId, ToolKind};
use crate::storage::{Kind, Query};
use crate::sys::printable;

/// How many of the newest calls are searched for the client's sessions.
const LAST_CALLS: usize = 2000;
/// How many of those sessions are read, and how many records from the end of each.
const LAST_SESSIONS: usize = 3;
const LAST_RECORDS: usize = 20_000;

#[derive(Default, Serialize)]
pub(super) struct Attribution {
    /// `None` if the records do not tell.
    works: Option<bool>,
    /// The shell calls with a change that is certain to be theirs.
    tied: usize,
    /// Those whose changes were only guessed to be, or were not tied to them at all.
    untied: usize,
    /// Why the records could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Attribution {
    /// From the newest sessions in which `client` has called a shell since it was `installed`.
    pub(super) fn since(client: Client, installed: Timestamp) -> Self {
        let mut found = Self::default();
        found.error = found.read(client, installed).err().map(|error| format!("{error:#}"));
        // Two calls with one command are in doubt with any version.
        found.works = (found.tied + found.untied > 0).then_some(found.tied > found.untied);
        found
    }

    fn read(&mut self, client: Client, installed: Timestamp) -> Result<()> {
        let is_own = |call: &Call| {
            call.client == Some(client)
                && call.kind == Some(ToolKind::Shell)
                && call.decision == Decision::Allow
        };
        let last =
            |count, kinds| Query { since: Some(installed), last: Some(count), ..Query::of(kinds) };
        let mut sessions: Vec<SessionId> = Vec::new();
        for (_, record) in source::all(last(LAST_CALLS, &[Kind::Call]))?.into_iter().rev() {
            let counts = matches!(&record.body, Body::Call(call) if is_own(call));
            sessions
                .extend((counts && !sessions.contains(&record.session)).then_some(record.session));
        }
        for session in sessions.into_iter().take(LAST_SESSIONS) {
            let query = Query {
                session: Some(session),
                ..last(LAST_RECORDS, &[Kind::Call, Kind::CallEnd, Kind::Write])
            };
            // For each call that has changed something, whether it was ever certain.
            let (mut certain, mut open) = (BTreeMap::new(), Vec::<Box<Call>>::new());
            source::each(query, |_, record| {
                match record.body {
                    Body::Call(call) if is_own(&call) => {
                        certain.insert(call.call.clone(), None);
                        open.push(call);
                    }
                    Body::CallEnd(end) => open.retain(|call| call.call != end.call),
                    Body::Write(write) => {
                        let named = || open.iter().rfind(|call| call.paths.contains(&write.path));
                        let id = write.call.as_ref().or_else(|| Some(&named()?.call));
                        if let Some(state) = id.and_then(|id| certain.get_mut(id)) {
                            *state = (*state).max(Some(write.call.is_some() && write.certain));
                        }
                    }
                    _ => {}
                }
                Ok(())
            })?;
            self.tied += certain.values().filter(|it| **it == Some(true)).count();
            self.untied += certain.values().filter(|it| **it == Some(false)).count();
        }
        Ok(())
    }
}

impl fmt::Display for Attribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tied, all) = (self.tied, words::count((self.tied + self.untied) as u64, "command"));
        let figures = format!(
            "of {all} that changed files in its last sessions, {tied} could be tied to the call for certain"
        );
        match (self.works, &self.error) {
            (Some(true), _) => write!(f, "Attribution works: {figures}."),
            (Some(false), _) => write!(
                f,
                "Attribution does not work: {figures}. Changes are still recorded and refused, but \
                 `undo --call` may miss some: update agentwatch."
            ),
            (None, Some(error)) => {
                write!(f, "Whether attribution works is not known: {}", printable(error.as_bytes()))
            }
            (None, None) => write!(
                f,
                "Whether attribution works is not known yet: have it run a command that writes in a \
                 session, and ask again."
            ),
        }
    }
}
