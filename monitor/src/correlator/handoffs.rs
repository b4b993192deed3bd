//! Work that the session hands to a service outside it, which no record can follow.

use jiff::{SignedDuration, Timestamp};

use super::calls::{KnownCall, OpenHandoff};
use super::wording::{self, ProcessOrigin};
use super::{Action, Correlator, Output};
use crate::records::{Body, Call, Decision, Process, ProcessEvent, Record, Response, ResponseKind};
use crate::shell::{Handoff, SHELLS};
use crate::sys::BytePath;

/// How long after its command has exited a service may still be at a task that the command waited for.
const GRACE: SignedDuration = SignedDuration::from_secs(5);
/// Beyond this many the oldest is forgotten, and the newest counts for the rest of the session.
const MAX_OPEN: usize = 32;

impl Correlator {
    /// Puts on record what the hook has seen in a call.
    pub(super) fn note_handoffs_in(&mut self, call: &Call, time: Timestamp) {
        for service in call.not_followed.iter().filter(|_| call.decision == Decision::Allow).take(8)
        {
            self.record_handoff(service, Some(call), time);
        }
    }

    /// Finds those that scripts make too.
    pub(super) fn follow_handoffs(
        &mut self,
        process: &Process,
        args: &[BytePath],
        time: Timestamp,
        out: &mut Output,
    ) {
        let is_tmux = |it: &OpenHandoff| it.handoff.server.is_some();
        match process.event {
            ProcessEvent::Exec => self.open_handoff(process, args, time, out),
            // A tmux that forks starts a server of its own, in the session.
            ProcessEvent::Fork => self
                .handoffs
                .retain(|it| !is_tmux(it) || it.process.is_none_or(|id| id.pid != process.ppid)),
            ProcessEvent::Exit => {
                let Some(open) = self.handoffs.iter_mut().find(|it| it.process == Some(process.id))
                else {
                    return;
                };
                open.process = None;
                if !open.handoff.is_detached {
                    open.until = time.saturating_add(GRACE).unwrap_or(time);
                }
                if is_tmux(open) {
                    let (service, call) = (open.handoff.service, open.call.clone());
                    self.record_unless_marked(service, call.as_deref(), time);
                }
            }
            _ => {}
        }
    }

    fn open_handoff(
        &mut self,
        process: &Process,
        args: &[BytePath],
        time: Timestamp,
        out: &mut Output,
    ) {
        // A script's name comes after its interpreter's.
        let is_script = process.exe.as_ref().is_some_and(|exe| SHELLS.contains(&exe.base_name()));
        let Some((name, rest)) = args.get(usize::from(is_script)..).and_then(<[_]>::split_first)
        else {
            return;
        };
        if !Handoff::may_come_from(name.base_name()) {
            return;
        }
        let rest = Vec::from_iter(rest.iter().map(|it| it.to_string_lossy().into_owned()));
        let Some(mut handoff) = Handoff::of(name.base_name(), &rest) else { return };
        let call = self.origin(process.id.pid).call;
        // A client asks such a service for itself too, as for its sandbox or an MCP server.
        if call.is_none() && self.under_client(process.id.pid) && self.last_hook_message.is_some() {
            return;
        }
        if handoff.server.is_none() {
            self.record_unless_marked(handoff.service, call.as_deref(), time);
        } else if self.tree.has_fork_of("tmux") && !is_marked(handoff.service, call.as_deref()) {
            return;
        }
        self.handoffs.retain(|it| it.until > time);
        if self.handoffs.len() == MAX_OPEN {
            self.handoffs.remove(0);
            handoff.is_detached = true;
        }
        self.handoffs.push(OpenHandoff {
            handoff,
            call,
            process: Some(process.id),
            until: Timestamp::MAX,
        });
        out.actions.push(Action::HandedOff);
    }

    fn record_unless_marked(&mut self, service: &str, call: Option<&KnownCall>, time: Timestamp) {
        if !is_marked(service, call) {
            self.record_handoff(service, call.map(|it| &it.call), time);
        }
    }

    fn record_handoff(&mut self, service: &str, call: Option<&Call>, time: Timestamp) {
        if self.stream.replay {
            return;
        }
        let response = Response {
            action: ResponseKind::NotFollowed,
            call: call.map(|it| it.call.clone()),
            path: None,
            quarantine: None,
            moved_to: None,
            through: None,
            message: wording::handed_off(service, call),
        };
        let time = self.stream.stamp(time);
        self.alerts.ready.push(Record::new(
            time,
            self.session.clone(),
            Body::Response(response.into()),
        ));
    }

    /// The responder has found a change to a guarded `path` that no session made.
    pub(crate) fn changed_outside(&mut self, time: Timestamp, path: BytePath, out: &mut Output) {
        let Some(open) = self.handoffs.iter().rfind(|it| it.until > time) else { return };
        let origin = ProcessOrigin { call: open.call.clone(), chain: Vec::new() };
        let alert = wording::changed_outside(path, open.handoff.service, &origin);
        self.alerts.raise(self.stream.stamp(time), alert, 1);
        self.emit_alerts(out);
    }
}

fn is_marked(service: &str, call: Option<&KnownCall>) -> bool {
    call.is_some_and(|it| it.call.not_followed.iter().any(|marked| marked == service))
}
