//! A session's counters, and what `run` says of it at the end.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::saved::VERSION;
use crate::exporters::Counters;
use crate::protocol::Changed;
use crate::records::{Alert, Body, Call, Decision, Harmless, Op, Outcome, Record, Session, Write};
use crate::sys::{BytePath, ProcessId};

/// The file is overwritten in place and always this long, which is whole after `kill -9` and needs
/// no room on a full disk.
const FILE_BYTES: usize = 4096;
const MAX_CLIENTS: usize = 64;
const SHOWN: usize = 3;
const MAX_CHANGED: usize = 200;

/// The counters that outlast the daemon, in the file `running/ID.tally`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SavedCounters {
    v: u32,
    writes: u64,
    denied: u64,
    lost: u64,
    /// The number of the last alert.
    pub alerts: u64,
    refused_calls: u64,
    pub clients: Vec<ProcessId>,
    /// How many times a client was started.
    client_starts: u64,
    /// The hook messages that were believed. `None` if a daemon that did not count them began it.
    hook_messages: Option<u64>,
    /// The last moment at which a daemon is known to have been watching.
    pub watched: Option<Timestamp>,
    /// The command's exit status, once that is known.
    pub status: Option<i32>,
}

pub(crate) struct SessionStats {
    pub counts: SavedCounters,
    file: Option<File>,
    unsaved: bool,
    root: BytePath,
    alerts: Vec<Alert>,
    refusals: Vec<Call>,
    /// Each changed file, and whether the session made it.
    changed: BTreeMap<BytePath, bool>,
    /// Some changes are missing from `changed`.
    more: bool,
}

impl SessionStats {
    /// Goes on with the counters in `path`, or starts at zero.
    pub(crate) fn open(path: &Path, root: BytePath) -> Self {
        let saved = fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let more = saved.as_ref().is_some_and(|counts: &SavedCounters| counts.writes > 0);
        let new = || SavedCounters { hook_messages: Some(0), ..SavedCounters::default() };
        let counts = SavedCounters { v: VERSION, ..saved.unwrap_or_else(new) };
        let file = File::options().write(true).create(true).truncate(false).open(path).ok();
        Self {
            counts,
            file,
            unsaved: true,
            root,
            alerts: vec![],
            refusals: vec![],
            changed: BTreeMap::new(),
            more,
        }
    }

    /// Counts a record that is on its way to the store.
    pub(crate) fn count(&mut self, record: &Record, counters: &mut Counters) {
        self.unsaved = true;
        match &record.body {
            Body::Write(write) => {
                let (count, denied) = changes_in(write);
                self.counts.writes += count;
                self.counts.denied += denied;
                if write.harmless != Some(Harmless::Canary) {
                    counters.writes += count;
                    counters.refusals += denied;
                }
                self.note_change(write);
            }
            Body::Loss(loss) => {
                self.counts.lost += loss.count;
                counters.lost += loss.count;
                counters.gaps += 1;
            }
            Body::Alert(alert) => {
                let number = alert.id.rsplit('-').next().and_then(|n| n.parse().ok()).unwrap_or(0);
                if number > self.counts.alerts {
                    self.counts.alerts = number;
                    *counters.alerts.entry(alert.rule).or_default() += 1;
                }
                if let Some(known) = self.alerts.iter_mut().find(|known| known.id == alert.id) {
                    known.clone_from(alert);
                } else if self.alerts.len() < SHOWN {
                    self.alerts.push(Alert::clone(alert));
                }
            }
            Body::Process(process) if process.client().is_some() => self.counts.client_starts += 1,
            Body::Call(_) | Body::CallEnd(_) | Body::Hook(_) => {
                self.counts.hook_messages = self.counts.hook_messages.map(|count| count + 1);
                if let Body::Call(call) = &record.body
                    && call.decision == Decision::Deny
                {
                    self.note_refusal(call);
                }
            }
            _ => {}
        }
    }

    /// Moves a write that the store did not take from the recorded to the lost.
    pub(crate) fn mark_lost(&mut self, write: &Write) {
        let (count, denied) = changes_in(write);
        self.counts.writes = self.counts.writes.saturating_sub(count);
        self.counts.denied = self.counts.denied.saturating_sub(denied);
        self.add_lost(count);
    }

    /// Counts writes that never came near the store.
    pub(crate) fn add_lost(&mut self, count: u64) {
        self.counts.lost += count;
        self.unsaved = true;
    }

    pub(crate) fn add_client(&mut self, client: ProcessId) {
        let clients = &mut self.counts.clients;
        clients.retain(|known| *known != client);
        if clients.len() == MAX_CLIENTS {
            // The first is the one that the user started.
            clients.remove(1);
        }
        clients.push(client);
        self.save();
    }

    /// Saves the counters if they have changed.
    pub(crate) fn save_changes(&mut self) {
        if self.unsaved {
            self.save();
        }
    }

    /// Saves the counters. A failure costs only their accuracy after a restart.
    pub(crate) fn save(&mut self) {
        self.unsaved = false;
        self.counts.watched = Some(Timestamp::now());
        if let (Some(file), Ok(mut bytes)) = (&self.file, serde_json::to_vec(&self.counts)) {
            bytes.resize(FILE_BYTES.max(bytes.len()), b' ');
            let _ = file.write_all_at(&bytes, 0);
        }
    }

    /// Fills in the counters of a closing record.
    pub(crate) fn complete(&mut self, closing: &mut Session) {
        self.counts.status = closing.status.or(self.counts.status);
        let SavedCounters { writes, denied, alerts, refused_calls, lost, status, .. } = self.counts;
        *closing = Session {
            writes,
            denied,
            alerts,
            refused_calls,
            lost,
            status,
            ..std::mem::take(closing)
        };
        closing.hook_unheard =
            self.counts.client_starts > 0 && self.counts.hook_messages == Some(0);
    }

    /// The first few alerts, as they stand.
    pub(crate) fn first_alerts(&self) -> Vec<Alert> {
        self.alerts.clone()
    }

    pub(crate) fn first_refusals(&self) -> Vec<Call> {
        self.refusals.clone()
    }

    fn note_refusal(&mut self, Call { call, tool, decision, command, refused, .. }: &Call) {
        self.counts.refused_calls += 1;
        if self.refusals.len() < SHOWN {
            let refused = refused.iter().take(SHOWN).cloned().collect();
            self.refusals.push(Call {
                call: call.clone(),
                tool: tool.clone(),
                decision: *decision,
                command: command.as_ref().map(|it| it[..it.floor_char_boundary(200)].to_owned()),
                refused,
                ..Call::default()
            });
        }
    }

    /// What changed beneath the root.
    pub(crate) fn changed(&self) -> Changed {
        let relative = self.changed.keys().filter_map(|path| path.strip_prefix(&self.root).ok());
        let first = relative.take(SHOWN).map(BytePath::from).collect();
        Changed { first, count: self.changed.len(), more: self.more }
    }

    fn note_change(&mut self, write: &Write) {
        let full = self.more && self.changed.len() == MAX_CHANGED;
        if !write.happened() || full || write.private || matches!(write.op, Op::Mkdir | Op::Rmdir) {
            return;
        }
        let gone = matches!(write.op, Op::Unlink | Op::Rename) && !write.exchange;
        if gone && self.changed.get(&write.path) == Some(&true) {
            self.changed.remove(&write.path);
        } else {
            let made = write.created || matches!(write.op, Op::Link | Op::Symlink | Op::Mknod);
            self.note_path(&write.path, made);
        }
        if let Some(to) = &write.to {
            self.note_path(to, false);
        }
    }

    fn note_path(&mut self, path: &BytePath, made: bool) {
        let root = self.root.as_bytes();
        let beneath = path.as_bytes().strip_prefix(root.strip_suffix(b"/").unwrap_or(root));
        let listed = |rest: &[u8]| rest.starts_with(b"/") && !rest.starts_with(b"/.git/");
        if !beneath.is_some_and(listed) || self.changed.contains_key(path) {
            return;
        }
        if self.changed.len() == MAX_CHANGED {
            self.more = true;
        } else {
            self.changed.insert(path.clone(), made);
        }
    }
}

/// How many changes `write` stands for, and how many of them were refused.
fn changes_in(write: &Write) -> (u64, u64) {
    let count = u64::from(write.count);
    (count, if write.outcome == Outcome::Denied { count } else { 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_write(stats: &mut SessionStats, op: Op, path: &str, adjust: impl FnOnce(&mut Write)) {
        let mut write = Write::new(1, BytePath::default(), op, path.into(), Outcome::Done);
        adjust(&mut write);
        let record = Record::new(Timestamp::UNIX_EPOCH, "s".into(), Body::Write(write));
        stats.count(&record, &mut Counters::default());
    }

    #[test]
    fn only_lasting_changes_to_the_project_are_listed() {
        let dir = tempfile::tempdir().unwrap();
        let stats = &mut SessionStats::open(&dir.path().join("counters"), "/p".into());
        add_write(stats, Op::Open, "/p/a.tmp", |write| write.created = true);
        add_write(stats, Op::Rename, "/p/a.tmp", |write| write.to = Some("/p/a".into()));
        add_write(stats, Op::Unlink, "/p/old", |_| ());
        add_write(stats, Op::Open, "/p/refused", |write| write.outcome = Outcome::Denied);
        for elsewhere in ["/p/.git/index", "/p2/a", "/tmp/a"] {
            add_write(stats, Op::Open, elsewhere, |_| ());
        }
        let first = vec!["a".into(), "old".into()];
        assert_eq!(stats.changed(), Changed { first, count: 2, more: false });
        (0..1000).for_each(|n| add_write(stats, Op::Open, &format!("/p/{n}"), |_| ()));
        assert!(stats.changed().more && stats.changed().count == MAX_CHANGED);
    }

    #[test]
    fn a_hook_is_called_unheard_only_if_messages_were_counted_from_the_start() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("counters");
        let unheard_after = |body: serde_json::Value| {
            let mut stats = SessionStats::open(&path, "/p".into());
            let body = serde_json::from_value(body).unwrap();
            stats.count(&Record::new(Timestamp::now(), "s".into(), body), &mut Counters::default());
            let mut closing = Session::default();
            stats.complete(&mut closing);
            stats.save();
            closing.hook_unheard
        };
        let exec = |command: &str| {
            serde_json::json!({
                "type": "process", "event": "exec", "pid": 1, "start": 1, "command": command,
            })
        };
        assert!(!unheard_after(exec("tool: ls")));
        assert!(unheard_after(exec("client: codex")));
        assert!(!unheard_after(serde_json::json!({"type": "hook", "event": "Stop"})));
        fs::write(&path, r#"{"v":1,"writes":3}"#).unwrap();
        assert!(!unheard_after(exec("client: codex")));
    }

    #[test]
    fn counters_and_the_most_clients_fit_the_file_and_come_back() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("counters");
        let mut stats = SessionStats::open(&path, "/p".into());
        add_write(&mut stats, Op::Open, "/p/a", |w| (w.count, w.outcome) = (7, Outcome::Denied));
        let client = |n: u32| ProcessId { pid: (1 << 22) - n, start: u64::MAX };
        (0..100).for_each(|n| stats.add_client(client(n)));
        let again = SessionStats::open(&path, "/p".into()).counts;
        assert_eq!((again.writes, again.denied, again.clients[0]), (7, 7, client(0)));
        assert_eq!(again, stats.counts);
        assert_eq!(path.metadata().unwrap().len(), FILE_BYTES as u64);
    }
}
