//! Posts each alert as JSON.

use std::path::PathBuf;

use anyhow::anyhow;
use serde::{Deserialize, Serialize};

use super::follow::{SendError, Sink};
use super::host::host_name;
use super::http::{Endpoint, HttpClient, Url};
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
    client: HttpClient,
}

#[derive(Serialize)]
struct WebhookBody<'a> {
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

    fn send(&mut self, records: &[(Cursor, Record)]) -> Result<(), SendError> {
        let [(cursor, record @ Record { body: Body::Alert(alert), .. })] = records else {
            return Ok(());
        };
        let host = &host_name();
        // A file name must not become a link or a mention in a chat service.
        let message = alert.message.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let text = format!("agentwatch on {host}: {}: {message}", alert.rule.name());
        let body = serde_json::to_vec(&WebhookBody { record, host, cursor: *cursor, text })?;
        let to =
            Endpoint { url: &self.url.0, headers_file: &self.headers_file, ca_file: &self.ca_file };
        let response = self.client.post(&to, "application/json", &body)?;
        match response.status.as_u16() {
            200..300 => Ok(()),
            // The receiver will never accept this alert, and it must not hold up the next.
            400 | 413 | 422 => {
                Err(SendError::Rejected { error: anyhow!(response.status), count: 1 })
            }
            _ => Err(response.retry_error()),
        }
    }
}
