//! Finds the clients of a session in its records, reading a bounded number of them.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::cli::view::source::RecordSource;
use crate::records::{Body, Client, SessionId};
use crate::storage::{Kind, Query};

/// The most pages that one query reads.
const MAX_PAGES: usize = 16;
/// How many of the newest hook records are read, when there are too many to read all.
const LAST_HOOK_RECORDS: usize = 200;

/// The clients that a session's records show.
#[derive(Serialize)]
pub(crate) struct SessionClients {
    pub clients: Vec<SeenClient>,
    /// Not all records were read, so a client or a message of its hook may have been missed.
    #[serde(rename = "clients_partial")]
    pub partial: bool,
}

#[derive(Serialize)]
pub(crate) struct SeenClient {
    pub client: Client,
    /// A message from its hook is on record.
    pub heard: bool,
}

pub(crate) fn of_session(id: &SessionId) -> Result<SessionClients> {
    let query = |kinds| Query { session: Some(id.clone()), ..Query::of(kinds) };
    let hooks = query(&[Kind::Call, Kind::Hook]);
    let mut found = BTreeMap::new();
    let all_processes = scan(query(&[Kind::Process]), &mut found)?;
    let all_hooks = scan(hooks.clone(), &mut found)?;
    if !all_hooks {
        scan(Query { last: Some(LAST_HOOK_RECORDS), ..hooks }, &mut found)?;
    }
    let clients = found.into_iter().map(|(client, heard)| SeenClient { client, heard }).collect();
    Ok(SessionClients { clients, partial: !(all_processes && all_hooks) })
}

/// Notes each client that the records name, and whether its hook was heard. Returns whether it
/// read to the end.
fn scan(query: Query, found: &mut BTreeMap<Client, bool>) -> Result<bool> {
    let mut source = RecordSource::new(query, false);
    for _ in 0..MAX_PAGES {
        let Some(page) = source.next_page()? else { return Ok(true) };
        for (_, record) in page.records {
            let (client, heard) = match record.body {
                Body::Process(process) => (process.client(), false),
                Body::Call(call) => (call.client, true),
                Body::Hook(hook) => (hook.client, true),
                _ => continue,
            };
            if let Some(client) = client {
                *found.entry(client).or_default() |= heard;
            }
        }
        if page.done {
            return Ok(true);
        }
    }
    Ok(false)
}
