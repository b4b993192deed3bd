//! A session as a whole: its start and end, its lost records, and the daemon's responses.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{CallId, Rules, is_default};
use crate::sys::BytePath;

/// The state of a session. Its first and last records are of this type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Session {
    pub state: SessionState,
    pub uid: u32,
    /// The project directory.
    pub root: BytePath,
    /// The command, with secrets masked; absent for `watch`.
    pub command: Option<String>,
    /// The command's pid; absent for `watch`.
    pub pid: Option<u32>,
    /// The command is a client that was running already, and whose hook asked for the session.
    #[serde(skip_serializing_if = "is_default")]
    pub attached: bool,
    /// What a `[[watch]]` table of the host policy names, if one holds it.
    #[serde(skip_serializing_if = "is_default")]
    pub watch: Option<String>,
    /// Until this time, changes in the directory above the root raise no alert: the daemon made it for `doctor`.
    #[serde(skip_serializing_if = "is_default")]
    pub canaries_until: Option<jiff::Timestamp>,
    /// The cgroup's directory.
    pub cgroup: BytePath,
    pub mode: Mode,
    /// The layers in force.
    pub layers: Vec<Layer>,
    /// Why the kernel could skip the checks of `bpf-override` as the session began, if it could.
    #[serde(skip_serializing_if = "is_default")]
    pub skippable: Option<String>,
    /// Its changes are kept for `diff` and `undo`.
    #[serde(skip_serializing_if = "is_default")]
    pub history: bool,
    /// An alert about a file that can be restored waits until its contents have been compared.
    #[serde(skip_serializing_if = "is_default")]
    pub compares: bool,
    /// The writes recorded, folded ones included.
    pub writes: u64,
    /// Those of them that were refused.
    pub denied: u64,
    pub alerts: u64,
    /// The calls that the hook refused. Set in closing records.
    #[serde(skip_serializing_if = "is_default")]
    pub refused_calls: u64,
    /// The file changes that happened and were not recorded.
    pub lost: u64,
    /// A client ran, and no message of a hook was heard. Set in closing records.
    #[serde(skip_serializing_if = "is_default")]
    pub hook_unheard: bool,
    /// The pids of the processes that outlived the command, and are still watched.
    pub survivors: Vec<u32>,
    /// How many processes a watch left running, unguarded, as it ended.
    #[serde(skip_serializing_if = "is_default")]
    pub unguarded: usize,
    /// The command's exit status, as a shell shows it.
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<i32>,
    /// When it began. The store adds this to a session's latest state.
    #[serde(skip_serializing_if = "is_default")]
    pub started: Option<jiff::Timestamp>,
    /// The records that retention has removed. The store adds this to a session's latest state.
    #[serde(skip_serializing_if = "is_default")]
    pub trimmed: u64,
    /// The policy, in the first record only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Rules>,
}

impl Session {
    /// The directory of `doctor`'s trials, if this session makes them at `time`.
    pub(crate) fn canary_dir(&self, time: jiff::Timestamp) -> Option<&Path> {
        self.root.parent().filter(|_| self.canaries_until.is_some_and(|until| time < until))
    }

    /// Whether the kernel refuses every forbidden change.
    pub(crate) fn refuses_all(&self) -> bool {
        self.layers.contains(&Layer::BpfLsm)
            || self.layers.contains(&Layer::BpfOverride) && self.skippable.is_none()
    }

    /// What it means that `bpf-override` can be skipped, if it can.
    pub(crate) fn skip_warning(&self) -> Option<String> {
        let outside = match self.layers.contains(&Layer::Landlock) {
            true => "Landlock still refuses writes outside",
            false => "a write outside stays",
        };
        self.skippable.as_ref().map(|why| {
            format!(
                "{why}, so under load a forbidden change can get past bpf-override: then a \
                 protected file is put back, and {outside}. `agentwatch doctor` says how to close that"
            )
        })
    }

    /// What a person must know if no hook was heard, with what to do about it.
    pub(crate) fn unheard_warning(&self) -> Option<String> {
        self.hook_unheard.then(|| {
            "a client ran and no hook was heard, so no tool call was checked here, and any that ran \
             outside the session went unseen: `agentwatch doctor` says what keeps the hook from running"
                .into()
        })
    }
}

/// How far a session has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SessionState {
    /// It is being watched.
    #[default]
    Running,
    /// The command has exited, and other processes remain.
    Lingering,
    /// No process remains.
    Ended,
}

/// Whether forbidden changes are refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    /// Record and alert. Only the hook refuses, for protected and locked paths.
    Audit,
    /// Refuse what can be refused; stop and undo the rest.
    #[default]
    Enforce,
}

/// One of the mechanisms that watch or restrict a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Layer {
    /// A client's settings register the hook.
    Gate,
    /// The sensor records every change.
    Tracepoints,
    /// Landlock refuses changes outside the allowed directories.
    Landlock,
    /// BPF LSM programs refuse every forbidden change.
    BpfLsm,
    /// The same checks as `fmod_ret` programs, which a kernel that preempts its own code can skip.
    BpfOverride,
}

impl Layer {
    pub(crate) const ALL: [Self; 5] =
        [Self::Gate, Self::Tracepoints, Self::Landlock, Self::BpfLsm, Self::BpfOverride];

    /// The name in records.
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Gate => "gate",
            Self::Tracepoints => "tracepoints",
            Self::Landlock => "landlock",
            Self::BpfLsm => "bpf-lsm",
            Self::BpfOverride => "bpf-override",
        }
    }

    /// Whether it is one of the two that run the checks.
    pub(crate) const fn refuses_in_kernel(self) -> bool {
        matches!(self, Self::BpfLsm | Self::BpfOverride)
    }

    /// The name in a sentence.
    pub(crate) const fn title(self) -> &'static str {
        match self {
            Self::Gate | Self::Tracepoints | Self::BpfOverride => self.name(),
            Self::Landlock => "Landlock",
            Self::BpfLsm => "BPF LSM",
        }
    }
}

/// A gap in the record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Loss {
    /// The file changes that were not recorded; 0 when that is not known.
    pub count: u64,
    #[serde(default)]
    pub cause: LossCause,
    /// The process events that were not recorded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub processes: u64,
    /// When the gap began, where that is known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Option<jiff::Timestamp>,
}

/// Why records are missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LossCause {
    /// The kernel programs could not deliver them, as when the ring is full.
    #[default]
    Overflow,
    /// No daemon was running.
    DaemonDown,
    /// The store could not take them.
    Store,
    /// The kernel skipped runs of the programs. It counts them for the whole machine, so the numbers
    /// are upper bounds.
    Skipped,
}

/// What the daemon did about a change that nothing could prevent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Response {
    pub action: ResponseKind,
    /// The call that made the change.
    #[serde(default)]
    pub call: Option<CallId>,
    #[serde(default)]
    pub path: Option<BytePath>,
    /// Where the displaced file is kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quarantine: Option<BytePath>,
    /// Where the work that the session had moved to `path` is again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moved_to: Option<BytePath>,
    /// For `harmless`: the time of the last change that this covers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub through: Option<jiff::Timestamp>,
    /// What happened, in a sentence.
    pub message: String,
}

/// What the daemon can do about a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ResponseKind {
    /// It killed the offending call's processes.
    Stopped,
    /// It restored a protected file.
    Restored,
    /// It could not restore a file, or could not be sure that it should, and changed nothing.
    Conflict,
    /// It compared a file's contents, and found no cause for an alert.
    Harmless,
    /// The session handed work to a service outside it, whose changes have no record.
    #[serde(rename = "not-followed")]
    NotFollowed,
}
