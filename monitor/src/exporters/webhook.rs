//! Posts each alert as JSON.

use std::path::PathBuf;

use anyhow::anyhow;
use serde::{Deserialize, Serialize};

use super::follow::{Failure, Sink};
use super::host_name;
use super::http::{Client, Endpoint, Url};
use crate::records::{Body, Record};
use crate::storage::Cursor;

/// The `[export.webhook]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Webhook {
    url: Url,
    headers_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    #[serde(skip)]
    client: Client,
}

#[derive(Serialize)]
struct Payload<'a> {
    #[serde(flatten)]
    record: &'a Record,
    host: &'a str,
    /// With `host`, it tells a repeat from a new record.
    cursor: Cursor,
    /// What chat services show.
    text: String,
}

impl Sink for Webhook {
    const NAME: &str = "webhook";

    fn send(&mut self, records: &[(Cursor, Record)]) -> Result<(), Failure> {
        let [(cursor, record @ Record { body: Body::Alert(alert), .. })] = records else {
            return Ok(());
        };
        let host = &host_name();
        // A file's name must not become a link or a mention there.
        let message = alert.message.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let text = format!("agentwatch on {host}: {}: {message}", alert.rule.name());
        let body = serde_json::to_vec(&Payload { record, host, cursor: *cursor, text })?;
        let to =
            Endpoint { url: &self.url.0, headers_file: &self.headers_file, ca_file: &self.ca_file };
        let answer = self.client.post(&to, "application/json", &body)?;
        match answer.status.as_u16() {
            200..300 => Ok(()),
            // It is this alert that the receiver cannot take, and it must not hold up the next.
            400 | 413 | 422 => Err(Failure::Rejected { why: anyhow!(answer.status), count: 1 }),
            _ => Err(answer.try_again()),
        }
    }
}
