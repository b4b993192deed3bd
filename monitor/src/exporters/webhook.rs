//! Posts each alert as JSON, which Slack and Discord can show as it is.

use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::follow::{SendError, Sink};
use super::host::host_name;
use super::http::{Endpoint, HttpClient, Url};
use super::origin::{Origin, Outgoing};
use crate::policies::TomlFile;
use crate::records::{Alert, Body, Record};
use crate::storage::Cursor;
use crate::sys::{BytePath, printable};

/// Discord refuses a message of more than 2,000 UTF-16 units, and escaping can double this.
const MAX_CONTENT_BYTES: usize = 990;

/// The `[export.webhook]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WebhookTable")]
pub(crate) struct Webhook {
    table: WebhookTable,
    client: HttpClient,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct WebhookTable {
    url: Option<Url>,
    url_file: Option<PathBuf>,
    headers_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

impl TryFrom<WebhookTable> for Webhook {
    type Error = &'static str;

    fn try_from(table: WebhookTable) -> Result<Self, Self::Error> {
        match (&table.url, &table.url_file) {
            (None, Some(file)) if file.is_relative() => Err("`url_file` must be an absolute path"),
            (Some(_), None) | (None, Some(_)) => Ok(Self { table, client: HttpClient::default() }),
            _ => Err("a webhook has either `url` or `url_file`"),
        }
    }
}

#[derive(Serialize)]
struct WebhookBody<'a> {
    #[serde(flatten)]
    record: &'a Record,
    host: &'a str,
    #[serde(flatten)]
    origin: Option<&'a Origin>,
    /// With `host`, it tells a repeat from a new record.
    cursor: Cursor,
    /// What Slack shows.
    text: String,
    /// What Discord shows.
    content: String,
    allowed_mentions: Value,
}

impl Webhook {
    /// The file is read each time, so that it can be rotated.
    pub(super) fn url(&self) -> Result<Url> {
        let Some(file) = &self.table.url_file else {
            return self.table.url.clone().context("it has no address");
        };
        let path = BytePath::from(&**file);
        let meta = file.metadata().with_context(|| format!("cannot read {path}"))?;
        ensure!(
            meta.uid() == 0 && meta.mode() & 0o077 == 0,
            "{path} holds a secret, and must be root's alone: run `chown root {path} && chmod 600 {path}`"
        );
        let text = TomlFile::open(file)?.with_context(|| format!("{path} has gone"))?.text;
        let line =
            text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        Url::try_from(line.unwrap_or_default().to_owned()).map_err(|fix| anyhow!("{path}: {fix}"))
    }
}

impl Sink for Webhook {
    const NAME: &str = "webhook";

    fn send(&mut self, records: &[Outgoing]) -> Result<(), SendError> {
        let [Outgoing { cursor, record: record @ Record { body: Body::Alert(alert), .. }, origin }] =
            records
        else {
            return Ok(());
        };
        let (host, origin) = (&host_name(), origin.as_deref());
        let line = line(host, alert, origin);
        // A file name must become no link, mention or markup in a chat service.
        let text = line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let escape = |c: char| "\\*_~`|[]<>@#".contains(c).then_some('\\').into_iter().chain([c]);
        let content =
            line[..line.floor_char_boundary(MAX_CONTENT_BYTES)].chars().flat_map(escape).collect();
        let allowed_mentions = json!({"parse": []});
        let body = serde_json::to_vec(&WebhookBody {
            record,
            host,
            origin,
            cursor: *cursor,
            text,
            content,
            allowed_mentions,
        })?;
        let (url, WebhookTable { headers_file, ca_file, .. }) = (&self.url()?.0, &self.table);
        let response = self.client.post(
            &Endpoint { url, headers_file, ca_file },
            "application/json",
            &body,
        )?;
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

/// The origin comes before the message, which may be cut.
fn line(host: &str, alert: &Alert, origin: Option<&Origin>) -> String {
    let fields = origin
        .iter()
        .flat_map(|it| it.fields())
        .map(|(name, value)| format!(", {name} {value:.120}"));
    let line = format!(
        "agentwatch on {host}: {} ({}{}): {}",
        alert.rule.name(),
        alert.id,
        String::from_iter(fields),
        alert.message
    );
    printable(line.as_bytes())
}
