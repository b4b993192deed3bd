//! Notices that a client's tools run outside the session, or that a server in it would run others'.

use jiff::Timestamp;

use super::calls::OpenCall;
use super::late_shells::EndedCall;
use super::{Action, Correlator, Output, wording};
use crate::clients::identity::is_shared_server;
use crate::records::{Alert, AlertRule, Call, Mode, Process, ProcessEvent, ToolKind};
use crate::sys::BytePath;

impl Correlator {
    /// Waits for the shell of a call that may write and has succeeded with no process. A client may
    /// answer one that only reads by itself.
    pub(super) fn check_shell_ran(&mut self, open: &OpenCall, time: Timestamp) {
        let known = &open.known;
        let may_write = known.call.opaque || !known.call.paths.is_empty();
        if known.kind == ToolKind::Shell
            && may_write
            && !open.started
            && open.writer.is_none()
            && !open.sender_unknown
            && self.last_loss.is_none_or(|loss| loss < known.time)
            && !self.calls.has_nested(known.id())
            && !self.tree.may_have_run_tool(known.time)
        {
            self.late_shells.wait_for(EndedCall { known: known.clone(), end: time });
        }
    }

    /// Raises an alert for each such call whose shell has not come.
    pub(super) fn report_missing_shells(&mut self, now: Timestamp) {
        while let Some(EndedCall { known, end }) = self.late_shells.take_due(now) {
            self.alerts.raise(end, wording::no_process(&known.call), 1);
        }
    }

    /// Takes a call for this project that was announced outside every session, beneath a server. It
    /// is this session's if the session has such a client, and has never heard its hook.
    pub(crate) fn announced_elsewhere(&mut self, time: Timestamp, call: &Call, out: &mut Output) {
        let has_client =
            self.tree.clients.values().any(|it| it.kind.is_some() && it.kind == call.client);
        if has_client && self.last_hook_message.is_none() {
            let time = self.stream.stamp(time);
            self.alerts.raise(time, wording::announced_elsewhere(call), 1);
            self.emit_alerts(out);
        }
    }

    /// Raises a recorded alert again if it rests on what no other record holds: a server's arguments,
    /// a call or a change from outside the session, or the daemon's own state.
    pub(crate) fn repeat_if_live_only(&mut self, time: Timestamp, alert: &Alert, out: &mut Output) {
        // The live run had raised these by then, and numbered them first.
        self.report_missing_shells(time);
        let is_from_outside = alert.rule == AlertRule::ToolsElsewhere
            && alert.allowed.as_ref().is_some_and(|it| self.calls.get(&it.call).is_none());
        if alert.rule == AlertRule::NotGuarded {
            self.not_guarded(time, alert.clone(), out);
        } else if is_from_outside
            || matches!(alert.rule, AlertRule::SharedServer | AlertRule::ChangedOutside)
        {
            self.alerts.raise(time, alert.clone(), alert.count);
            self.emit_alerts(out);
        }
    }

    /// Ends a shared server that starts in a session, whose rules would apply to every project that
    /// it went on to serve. A watched cgroup is not one project's, so it may hold one.
    pub(super) fn check_server(
        &mut self,
        process: &Process,
        args: &[BytePath],
        time: Timestamp,
        out: &mut Output,
    ) {
        let is_server = process.exe.as_ref().is_some_and(|exe| is_shared_server(exe, args));
        if !is_server || process.impostor || self.in_place || process.event != ProcessEvent::Exec {
            return;
        }
        let (origin, ends) = (self.origin(process.id.pid), self.mode == Mode::Enforce);
        self.alerts.raise(time, wording::shared_server(process, &origin, ends), 1);
        out.actions.extend(ends.then_some(Action::EndServer(process.id)));
    }
}
