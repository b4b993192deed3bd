//! Something that a person should look at.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::write::default_true;
use super::{Call, CallId, Write, is_default};
use crate::sys::BytePath;

/// An alert. It is recorded again, with the same `id` and a higher `count`, as repeats fold into it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Alert {
    /// `SESSION-N`, where N counts the session's alerts from 1.
    #[serde(default)]
    pub id: String,
    /// The tool call behind it.
    #[serde(default)]
    pub call: Option<CallId>,
    /// The subagent that made the call.
    #[serde(default)]
    pub agent: Option<Arc<str>>,
    pub rule: AlertRule,
    /// The first path that it is about.
    #[serde(default)]
    pub path: Option<BytePath>,
    /// The next few of them, if one cause has touched several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_paths: Vec<BytePath>,
    /// How often it happened.
    pub count: u64,
    /// What happened, in a sentence.
    pub message: String,
    /// What the person can do next.
    #[serde(default)]
    pub advice: String,
    /// What the agent is told to do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent_advice: String,
    /// False when the path or the call is in doubt.
    #[serde(default = "default_true")]
    pub certain: bool,
    /// The policy rule that applied, in words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: Option<String>,
    /// The tool call that the gate allowed, and that made the write.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed: Option<Call>,
    /// The first write that raised it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub write: Option<Write>,
    /// The executables from the top of the session down to the writer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chain: Vec<BytePath>,
    /// For `after-deny`, the call that the gate refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub denied: Option<Call>,
}

impl Alert {
    /// One with no id yet, and nothing else known.
    pub(crate) fn new(rule: AlertRule, message: String, advice: String) -> Self {
        Self {
            id: String::new(),
            call: None,
            agent: None,
            rule,
            path: None,
            more_paths: Vec::new(),
            count: 0,
            message,
            advice,
            agent_advice: String::new(),
            certain: true,
            policy: None,
            allowed: None,
            write: None,
            chain: Vec::new(),
            denied: None,
        }
    }
}

/// The reasons for an alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum AlertRule {
    /// A write, done or refused, outside the allowed set.
    OutsideRoot,
    /// A write, done or refused, to a protected or locked path with no grant.
    ProtectedWrite,
    /// An attempt on a path for which the gate refused a call.
    AfterDeny,
    /// A change in the root that no allowed call accounts for.
    UnexplainedWrite,
    /// A file tool reported a change that the kernel did not see.
    UnconfirmedCall,
    /// Tool shells keep running with no hook traffic.
    HookSilent,
    /// The session moved a process out of its cgroup.
    LeftSession,
    /// The ring overflowed, the kernel skipped a program, or the daemon was down.
    EventsLost,
    /// A tool call was announced, and its processes were not in the session.
    ToolsElsewhere,
    /// A server that clients outside the session would share was started inside it.
    SharedServer,
    /// A layer refused a mount.
    MountRefused,
    /// A protected file changed from outside, while a service had work that the session had handed to it.
    ChangedOutside,
    /// A session, or a watched cgroup, has less of a guard than it should.
    NotGuarded,
}

impl AlertRule {
    pub(crate) const ALL: [Self; 13] = [
        Self::OutsideRoot,
        Self::ProtectedWrite,
        Self::AfterDeny,
        Self::UnexplainedWrite,
        Self::UnconfirmedCall,
        Self::HookSilent,
        Self::LeftSession,
        Self::EventsLost,
        Self::ToolsElsewhere,
        Self::SharedServer,
        Self::MountRefused,
        Self::ChangedOutside,
        Self::NotGuarded,
    ];

    /// The name in records.
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::OutsideRoot => "outside-root",
            Self::ProtectedWrite => "protected-write",
            Self::AfterDeny => "after-deny",
            Self::UnexplainedWrite => "unexplained-write",
            Self::UnconfirmedCall => "unconfirmed-call",
            Self::HookSilent => "hook-silent",
            Self::LeftSession => "left-session",
            Self::EventsLost => "events-lost",
            Self::ToolsElsewhere => "tools-elsewhere",
            Self::SharedServer => "shared-server",
            Self::MountRefused => "mount-refused",
            Self::ChangedOutside => "changed-outside",
            Self::NotGuarded => "not-guarded",
        }
    }
}
