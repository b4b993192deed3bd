//! Where a record comes from, which receivers need with each one.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use crate::records::{Body, Layer, Mode, Record, ResponseKind, Session, SessionId};
use crate::storage::{Cursor, Reader};
use crate::sys::{BytePath, User};

const MAX_KNOWN: usize = 1024;

/// A record on its way to a receiver.
pub(crate) struct Outgoing {
    pub cursor: Cursor,
    pub record: Record,
    /// `None` if retention has removed its session.
    pub origin: Option<Arc<Origin>>,
}

#[derive(Serialize)]
pub(crate) struct Origin {
    /// The owner's name, or else their uid.
    pub user: String,
    pub uid: u32,
    pub project: BytePath,
    pub mode: Mode,
    pub layers: Vec<Layer>,
    /// The cgroup, for a watch: its owner is always root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watched: Option<BytePath>,
    #[serde(skip)]
    session: Session,
}

impl Origin {
    fn of(session: Session) -> Self {
        let Session { uid, mode, .. } = session;
        Self {
            user: User::of(uid).map_or_else(|| uid.to_string(), |user| user.name),
            uid,
            project: session.root.clone(),
            mode,
            layers: session.layers.clone(),
            watched: session.pid.is_none().then(|| session.cgroup.clone()),
            session,
        }
    }

    /// Its fields as text, but for the uid.
    pub(super) fn fields(&self) -> Vec<(&'static str, String)> {
        let layers = Vec::from_iter(self.layers.iter().map(|layer| layer.name())).join(",");
        let mode = if self.mode == Mode::Audit { "audit" } else { "enforce" };
        let always = [
            ("user", self.user.clone()),
            ("project", self.project.encode().into()),
            ("mode", mode.into()),
            ("layers", layers),
        ];
        always
            .into_iter()
            .chain(self.watched.iter().map(|it| ("watched", it.encode().into())))
            .collect()
    }

    /// Whether `record` is only about `doctor`'s trials, in the directory that the daemon made for them.
    fn is_canary(&self, record: &Record) -> bool {
        let Some(dir) = self.session.canary_dir(record.time) else { return false };
        match &record.body {
            Body::Write(it) => [&it.path]
                .into_iter()
                .chain(&it.to)
                .chain(&it.same_as)
                .all(|it| it.starts_with(dir)),
            Body::Response(it) => it
                .path
                .as_ref()
                .map_or(it.action == ResponseKind::Stopped, |it| it.starts_with(dir)),
            _ => false,
        }
    }
}

/// The origins of the latest sessions.
#[derive(Default)]
pub(super) struct Origins(HashMap<SessionId, Option<Arc<Origin>>>);

impl Origins {
    /// Those of `records` that are to be sent.
    pub(super) fn complete(
        &mut self,
        reader: &mut Reader,
        records: Vec<(Cursor, Record)>,
    ) -> Result<Vec<Outgoing>> {
        if self.0.len() > MAX_KNOWN {
            self.0.clear();
        }
        let mut all = Vec::new();
        for (cursor, record) in records {
            let origin = match self.0.get(&record.session) {
                Some(known) => known.clone(),
                None => reader.session(&record.session)?.map(|it| Origin::of(it).into()),
            };
            self.0.insert(record.session.clone(), origin.clone());
            if !origin.as_ref().is_some_and(|it| it.is_canary(&record)) {
                all.push(Outgoing { cursor, record, origin });
            }
        }
        Ok(all)
    }
}
