//! One run of the hook: a payload in, an envelope or nothing out, and a record on the side.

use std::env;
use std::io::{self, Read, Write as _};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use jiff::Timestamp;
use serde_json::Value;

use super::caller::{self, Caller};
use super::{Gate, Refusal, attach, elsewhere, handoffs, host_rules, log};
use crate::clients::{
    Adapter, Ending, Event, Hooks, Input, Intent, IntentError, MAX_PAYLOAD_BYTES, Payload, Tools,
    output,
};
use crate::protocol::{Attached, Connection, Reply, Request};
use crate::records::{Body, Call, CallEnd, Decision, Hook, Opening, Record, ToolKind, mask};
use crate::sys::{BytePath, Instance};

/// The most of a command that a record holds.
const MAX_COMMAND_BYTES: usize = 128 << 10;
/// The most paths that a record lists. All of them are judged.
const MAX_PATHS: usize = 1000;
/// How long a call is held back until the files that it may change have been copied.
const COPY_WAIT: Duration = Duration::from_secs(5);

/// Reads one hook event and returns what to print, if anything.
pub(crate) fn answer(instance: &Instance, input: impl Read) -> Option<Value> {
    answer_attaching(instance, input, false)
}

/// The same. With `attach`, a client outside every session is first made a session, if it can be.
pub(crate) fn answer_attaching(
    instance: &Instance,
    input: impl Read,
    attach: bool,
) -> Option<Value> {
    catch_panic(|| Ok(handle(instance, input, attach)))
        .unwrap_or_else(|error| Some(output::refusal_for_any(&Refusal::undecided(&error).reason)))
}

fn handle(instance: &Instance, mut input: impl Read, attach: bool) -> Option<Value> {
    let mut bytes = Vec::with_capacity(8 << 10);
    let read = input.by_ref().take(MAX_PAYLOAD_BYTES as u64 + 1).read_to_end(&mut bytes);
    if bytes.len() > MAX_PAYLOAD_BYTES {
        // A client takes a closed pipe for a failure of the hook.
        let _ = io::copy(&mut input, &mut io::sink());
    }
    let Input { adapter, hooks, tools, payload, event, error } =
        Input::parse(&bytes, read.map(drop).map_err(Into::into));
    let run = HookRun { instance, adapter, hooks, tools, payload: &payload, attach };
    let Some(event) = event else { return run.before_call(error, output::refusal_for_any) };
    match event {
        Event::BeforeCall => run.before_call(error, hooks.answers.refusal),
        Event::AfterCall => run.after_call().map(|text| (hooks.answers.feedback)(&payload, &text)),
        Event::Start => run.start().map(|text| (hooks.answers.notice)(None, &text)),
        Event::Refusable(objection) => {
            run.send_to_daemon(run.event());
            objection(&payload)
        }
        Event::Other => {
            run.send_to_daemon(run.event());
            None
        }
    }
}

/// The files that are opened for a call that may go ahead, or why it may not.
type Verdict = Result<Vec<Opening>, Refusal>;

struct HookRun<'a> {
    instance: &'a Instance,
    adapter: Option<&'a Adapter>,
    hooks: &'a Hooks,
    tools: &'a Tools,
    payload: &'a Payload,
    attach: bool,
}

impl HookRun<'_> {
    /// Decides on the call and records that. `refuse` makes the output for a refusal.
    fn before_call(
        &self,
        input_error: Option<anyhow::Error>,
        refuse: fn(&str) -> Value,
    ) -> Option<Value> {
        let kind = self.tools.kind(self.payload);
        let (caller, attached) =
            catch_panic(|| Ok(self.find_caller())).unwrap_or((Caller::CutOff, None));
        let (intent, services, verdict) =
            match catch_panic(|| self.decide(&caller, kind, input_error)) {
                Ok(decision) => decision,
                Err(error) => (Intent::default(), Vec::new(), Err(Refusal::undecided(&error))),
            };
        let recorded = catch_panic(|| {
            let call = Box::new(self.call(kind, &intent, services, &verdict));
            match caller {
                Caller::InSession(mut daemon, _) => {
                    daemon.set_timeout(Some(COPY_WAIT + caller::DAEMON_TIMEOUT))?;
                    Ok(send(&mut daemon, Body::Call(call), Some(COPY_WAIT))?.1)
                }
                // A session may not write the log. The daemon records the gap when it is back.
                Caller::CutOff => Ok(Vec::new()),
                Caller::Outside(daemon) => {
                    if let (Some(mut daemon), Some(dir)) = (daemon, self.start_dir()) {
                        elsewhere::announce(&mut daemon, &dir, &call);
                    }
                    log::append_once(self.instance, call).map(|()| Vec::new())
                }
            }
        });
        let notes = recorded.unwrap_or_else(|error| {
            let _ = writeln!(io::stderr(), "agentwatch: this call is not on the record: {error:#}");
            Vec::new()
        });
        let notes = notes.iter().map(|note| format!("agentwatch: {note}."));
        let notices: Vec<_> = self.attached_notice(attached).into_iter().chain(notes).collect();
        let answer =
            verdict.map_or_else(|it| Some(refuse(&it.reason)), |_| (self.hooks.answers.consent)());
        match notices.is_empty() {
            true => answer,
            false => Some((self.hooks.answers.notice)(answer, &notices.join("\n"))),
        }
    }

    /// Also returns the services to which the call hands work.
    fn decide(
        &self,
        caller: &Caller,
        kind: ToolKind,
        input_error: Option<anyhow::Error>,
    ) -> Result<(Intent, Vec<String>, Verdict)> {
        if kind == ToolKind::Read {
            return Ok((Intent::default(), Vec::new(), Ok(Vec::new())));
        }
        if let Some(input_error) = input_error {
            return Err(unreadable(&input_error));
        }
        let intent = self.tools.read_call(self.payload).map_err(|error| match error {
            IntentError::TooComplex(limit) => limit.into(),
            other => unreadable(&other.into()),
        })?;
        let cwd = self.payload.cwd().map_err(IntentError::NoDirectory)?;
        let gate = Gate::new(self.instance, caller.position(), &cwd);
        let misplaced = self.other_project(caller).filter(|_| !intent.only_reads());
        let verdict = misplaced.map_or_else(|| gate.admit(&intent), Err);
        let services = handoffs::services(&intent, caller, &cwd);
        let of_host =
            (!intent.only_reads()).then(|| host_rules::refusal(self.instance, caller, &services));
        let verdict = verdict.and_then(|openings| of_host.flatten().map_or(Ok(openings), Err));
        Ok((intent, services, verdict))
    }

    fn call(
        &self,
        kind: ToolKind,
        intent: &Intent,
        not_followed: Vec<String>,
        verdict: &Verdict,
    ) -> Call {
        let refusal = verdict.as_ref().err();
        let command =
            self.payload.argument(self.tools.command_argument).filter(|_| kind == ToolKind::Shell);
        let mut paths: Vec<BytePath> = Vec::new();
        for change in intent.seen.changes.iter().take(MAX_PATHS) {
            let path = BytePath::from(change.path.as_path());
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        Call {
            call: self.payload.call_id(),
            agent: self.payload.agent().map(Into::into),
            tool: self.payload.tool().to_owned(),
            decision: if refusal.is_some() { Decision::Deny } else { Decision::Allow },
            command: command.map(|text| mask(&text[..text.floor_char_boundary(MAX_COMMAND_BYTES)])),
            absent: paths.iter().filter(|path| path.symlink_metadata().is_err()).cloned().collect(),
            paths,
            kind: Some(kind),
            opaque: intent.seen.opaque,
            not_followed,
            refused: refusal
                .iter()
                .flat_map(|it| it.paths.iter().take(MAX_PATHS))
                .cloned()
                .collect(),
            reason: refusal.map(|refusal| refusal.reason.clone()),
            advice: refusal.and_then(|refusal| refusal.advice.clone()),
            opens: verdict.as_deref().unwrap_or_default().to_vec(),
            parent: self.payload.parent_call().map(Into::into),
            client: self.adapter.map(|adapter| adapter.client),
            client_session: self.payload.conversation().map(Into::into),
            client_time: self.payload.time().map(Into::into),
            pid: Some(std::process::id()),
        }
    }

    /// Returns the correlator's feedback for the agent.
    fn after_call(&self) -> Option<String> {
        let Ending { failed, changed } = self.tools.read_ending(self.payload);
        let end = CallEnd { call: self.payload.call_id(), failed, changed, pid: None };
        self.send_to_daemon(Body::CallEnd(end))
    }

    /// Returns what to tell the user.
    fn start(&self) -> Option<String> {
        let (caller, attached) = self.find_caller();
        if let Some(refusal) = self.other_project(&caller) {
            return Some(refusal.reason);
        }
        match caller {
            Caller::InSession(mut daemon, _) => {
                let _ = send(&mut daemon, self.event(), None);
                self.attached_notice(attached)
            }
            Caller::CutOff => Some("agentwatch: the daemon does not answer. Restart it.".into()),
            // The user has been told already.
            _ if self.payload.is_restart() => None,
            Caller::Outside(_) => {
                Some(attach::outside_notice(attached.and_then(Result::err).as_ref()))
            }
        }
    }

    /// Where this process is, and what came of attaching its client if that was tried.
    fn find_caller(&self) -> (Caller, Option<Result<Attached>>) {
        match self.start_dir().filter(|_| self.attach) {
            Some(dir) => attach::find_caller(self.instance, &dir),
            None => (Caller::find(self.instance), None),
        }
    }

    /// The directory in which the conversation started.
    fn start_dir(&self) -> Option<PathBuf> {
        let given = self.hooks.start_dir_variable.and_then(env::var_os).map(PathBuf::from);
        given.filter(|dir| dir.is_absolute()).or_else(|| self.payload.cwd().ok())
    }

    fn attached_notice(&self, attached: Option<Result<Attached>>) -> Option<String> {
        let attached = attached?.ok().filter(|attached| attached.new)?;
        Some(attach::attached_notice(&attached, self.adapter?))
    }

    fn other_project(&self, caller: &Caller) -> Option<Refusal> {
        let Caller::InSession(_, sessions) = caller else { return None };
        attach::other_project(sessions, &self.start_dir()?)
    }

    fn event(&self) -> Body {
        let event = self.payload.event().to_owned();
        Body::Hook(Hook { event, client: self.adapter.map(|adapter| adapter.client), pid: None })
    }

    /// Outside a session the daemon rejects the record, which costs less than asking first. Returns
    /// the feedback.
    fn send_to_daemon(&self, body: Body) -> Option<String> {
        send(&mut caller::connect(self.instance).ok()??, body, None).ok()?.0
    }
}

fn unreadable(cause: &anyhow::Error) -> anyhow::Error {
    anyhow!(
        "the hook's input cannot be read: {cause:#}. If this repeats, the user can update \
         agentwatch, or run `agentwatch uninit`, in their own terminal."
    )
}

/// Sends a record and waits until the correlator has seen it. Returns the feedback for the
/// agent, and the notes for the user.
fn send(
    daemon: &mut Connection,
    body: Body,
    wait: Option<Duration>,
) -> Result<(Option<String>, Vec<String>)> {
    let wait = wait.map(|wait| wait.as_millis() as u64);
    let record = Record::new(Timestamp::now(), "".into(), body);
    match daemon.ask(&Request::Hook { record, wait }).context("the daemon did not take it")? {
        Reply::Hook { feedback, notes } => Ok((feedback, notes)),
        _ => Ok((None, Vec::new())),
    }
}

/// Turns a panic into an error, so that the call gets a refusal and not the client's default.
fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(anyhow!(
            "an internal error. Try the change in a simpler form; the user can report it, and run \
             `agentwatch uninit` in their own terminal to go on without the gate"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_reason_with_a_fix() {
        let error = catch_panic::<()>(|| panic!("a bug")).unwrap_err();
        assert!(Refusal::undecided(&error).reason.contains("agentwatch uninit"));
    }
}
