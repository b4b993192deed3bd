//! Turns the events in the ring into records.

use std::task::Poll;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use monitor_common::event::{Event, Head, flag, kind};
use monitor_common::role;

use super::lookup_thread::Lookup;
use super::maps::split;
use super::processes::{self, ProcessCache};
use super::sessions::KernelSessions;
use super::writes;
use crate::clients::identity::ClientFile;
use crate::records::{Body, Helper, Process, ProcessEvent, Record, Write};
use crate::sys::BytePath;

/// How long an event waits to see the file of a process that has a client's name.
const IDENTITY_TIMEOUT: Duration = Duration::from_secs(2);

/// An event whose record waits for a look at its session's files.
pub(crate) struct Unfinished {
    event: Event,
    time: Timestamp,
    draft: Draft,
}

enum Draft {
    /// The record as it is if the lookup takes too long.
    Write(Write, Lookup<Write>),
    Exec(Process, Lookup<Option<ClientFile>>),
}

/// Hands the records of one event to `sink`, unless they must wait.
pub(crate) fn decode(
    bytes: &[u8],
    head: &Head,
    time: Timestamp,
    sessions: &mut KernelSessions,
    processes: &mut ProcessCache,
    sink: &mut impl FnMut(Record),
) -> Option<Unfinished> {
    let process = match head.kind {
        kind::WRITE => {
            let exe = match processes.exe(head) {
                Some(exe) => exe.clone(),
                None => {
                    let (exe, seen) = recover_process(head, processes);
                    sessions.deliver(head.session, time, Body::Process(seen), sink);
                    exe
                }
            };
            let ((event, data), session) = (split::<Event>(bytes)?, sessions.get(head.session)?);
            let (mut write, lookup) = writes::decode(&event, data, exe, time, session)?;
            write.helper = helper(head);
            if let Some(lookup) = lookup {
                return Some(Unfinished { event, time, draft: Draft::Write(write, lookup) });
            }
            writes::complete(&mut write, &event, time, session);
            sessions.deliver(head.session, time, Body::Write(write), sink);
            return None;
        }
        kind::FORK => {
            processes.fork(head);
            processes::record(ProcessEvent::Fork, head)
        }
        kind::EXEC => {
            let (event, data) = split::<Event>(bytes)?;
            let (mut exec, session) = (decode_exec(&event, data)?, sessions.get(head.session)?);
            if let Some(confirm) = processes::confirm_client(&exec) {
                match session.lookups.start(IDENTITY_TIMEOUT, confirm) {
                    Some(lookup) => {
                        return Some(Unfinished { event, time, draft: Draft::Exec(exec, lookup) });
                    }
                    None => session.note_identity(&mut exec, None),
                }
            }
            note_exec(&exec, head, processes);
            exec
        }
        kind::EXIT => {
            processes.exit(head);
            processes::record(ProcessEvent::Exit, head)
        }
        other => {
            let event = match other {
                kind::LEFT => ProcessEvent::Left,
                kind::MOVED => ProcessEvent::Moved,
                _ => ProcessEvent::MountRefused,
            };
            Process {
                exe: processes.exe(head).cloned(),
                only_failed: other == kind::MOUNT && head.flags & flag::DENIED == 0,
                ..processes::record(event, head)
            }
        }
    };
    sessions.deliver(head.session, time, Body::Process(process), sink);
    None
}

impl Unfinished {
    /// Hands its record to `sink`, or gives it back if the lookup goes on past `until`.
    pub(crate) fn finish(
        mut self,
        until: Instant,
        sessions: &mut KernelSessions,
        processes: &mut ProcessCache,
        sink: &mut impl FnMut(Record),
    ) -> Option<Self> {
        let (head, time) = (self.event.head, self.time);
        let session = sessions.get(head.session)?;
        let body = match &mut self.draft {
            Draft::Write(draft, lookup) => {
                let Poll::Ready(found) = session.lookups.wait(lookup, until) else {
                    return Some(self);
                };
                let mut write =
                    Write { helper: draft.helper, ..found.unwrap_or_else(|| draft.clone()) };
                session.permissions.note(&write);
                writes::complete(&mut write, &self.event, time, session);
                Body::Write(write)
            }
            Draft::Exec(exec, lookup) => {
                let Poll::Ready(file) = session.lookups.wait(lookup, until) else {
                    return Some(self);
                };
                session.note_identity(exec, file.flatten().as_ref());
                note_exec(exec, &head, processes);
                Body::Process(exec.clone())
            }
        };
        sessions.deliver(head.session, time, body, sink);
        None
    }
}

fn note_exec(exec: &Process, head: &Head, processes: &mut ProcessCache) {
    if helper(head) == Some(Helper::Starting) {
        processes.starting.push(exec.id);
    }
    processes.insert(exec.id, head.execs, exec.exe.clone().unwrap_or_default(), head.session);
}

fn helper(head: &Head) -> Option<Helper> {
    Helper::with_role(head.flags >> role::FLAG_SHIFT)
}

/// Makes up for a lost fork or exec. The executable is empty if the process has gone.
fn recover_process(head: &Head, processes: &mut ProcessCache) -> (BytePath, Process) {
    let mut seen = processes::record(ProcessEvent::Seen, head);
    seen.exe = processes::read_from_proc(seen.id.pid)
        .filter(|now| now.id == seen.id)
        .and_then(|now| now.exe);
    let exe = seen.exe.clone().unwrap_or_default();
    processes.insert(seen.id, head.execs, exe.clone(), head.session);
    (exe, seen)
}

fn decode_exec(event: &Event, data: &[u8]) -> Option<Process> {
    let (exe, data) = data.split_at_checked(event.path.length.into())?;
    let (arguments, call) = data.split_at_checked(event.other.length.into())?;
    Some(Process {
        exe: Some(exe.into()),
        args: processes::split_arguments(arguments),
        call: (!call.is_empty()).then(|| String::from_utf8_lossy(call).into()),
        cut: event.head.flags & flag::CUT != 0,
        ..processes::record(ProcessEvent::Exec, &event.head)
    })
}
