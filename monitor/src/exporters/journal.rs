//! Sends each alert to the journal, in its native protocol.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context as _;
use serde::Deserialize;

use super::follow::{SendError, Sink};
use super::host::host_name;
use super::origin::Outgoing;
use crate::records::{Alert, Body, Record};

use crate::sys::{BytePath, printable};

/// Marks agentwatch's alerts among all the journal's entries.
const MESSAGE_ID: &str = "5b1c7e0a93d44f6e8a27c4d1e6f09b38";
/// The longest field, in bytes, so that an entry always fits in one datagram.
const MAX_FIELD_BYTES: usize = 16 * 1024;
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// The `[export.journal]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Journal {
    socket: PathBuf,
}

impl Default for Journal {
    fn default() -> Self {
        Self { socket: "/run/systemd/journal/socket".into() }
    }
}

impl Sink for Journal {
    const NAME: &str = "journal";

    fn send(&mut self, records: &[Outgoing]) -> Result<(), SendError> {
        let [outgoing @ Outgoing { record: Record { body: Body::Alert(alert), .. }, .. }] = records
        else {
            return Ok(());
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        let sent = socket.send_to(&entry(outgoing, alert), &self.socket);
        sent.with_context(|| format!("cannot send to {}", BytePath::from(&*self.socket)))?;
        Ok(())
    }
}

fn entry(Outgoing { cursor, record, origin }: &Outgoing, alert: &Alert) -> Vec<u8> {
    let mut entry = Vec::new();
    // The form with a length holds any bytes, so that no value can start another field.
    let mut field = |name: &str, value: &[u8]| {
        let value = &value[..value.len().min(MAX_FIELD_BYTES)];
        let length = (value.len() as u64).to_le_bytes();
        entry.extend([name.as_bytes(), b"\n", &length, value, b"\n"].concat());
    };
    let (write, call) = (alert.write.as_ref(), alert.allowed.as_ref());
    let message = format!("{}: {}", alert.rule.name(), printable(alert.message.as_bytes()));
    for (name, value) in [
        ("MESSAGE", Some(&*message)),
        ("MESSAGE_ID", Some(MESSAGE_ID)),
        ("PRIORITY", Some("4")),
        ("SYSLOG_IDENTIFIER", Some("agentwatch")),
        ("AGENTWATCH_HOST", Some(&host_name())),
        ("AGENTWATCH_UID", origin.as_ref().map(|it| it.uid.to_string()).as_deref()),
        ("AGENTWATCH_ALERT", Some(&alert.id)),
        ("AGENTWATCH_RULE", Some(alert.rule.name())),
        ("AGENTWATCH_SESSION", Some(&record.session)),
        ("AGENTWATCH_TIME", Some(&format!("{:.6}", record.time))),
        ("AGENTWATCH_CURSOR", Some(&cursor.to_string())),
        ("AGENTWATCH_COUNT", Some(&alert.count.to_string())),
        ("AGENTWATCH_CERTAIN", Some(&alert.certain.to_string())),
        ("AGENTWATCH_ADVICE", Some(&alert.advice)),
        ("AGENTWATCH_CALL", alert.call.as_deref()),
        ("AGENTWATCH_AGENT", alert.agent.as_deref()),
        ("AGENTWATCH_TOOL", call.map(|call| &*call.tool)),
        ("AGENTWATCH_COMMAND", call.and_then(|call| call.command.as_deref())),
        ("AGENTWATCH_PID", write.map(|write| write.pid.to_string()).as_deref()),
    ] {
        value.into_iter().for_each(|value| field(name, value.as_bytes()));
    }
    for (name, value) in origin.iter().flat_map(|it| it.fields()) {
        field(&format!("AGENTWATCH_{}", name.to_uppercase()), value.as_bytes());
    }
    alert.path.iter().for_each(|path| field("AGENTWATCH_PATH", path.as_bytes()));
    write.iter().for_each(|write| field("AGENTWATCH_EXE", write.exe.as_bytes()));
    entry
}
