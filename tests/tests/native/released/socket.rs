//! The daemon answers the commands of version 0.1.0 as their own daemon did.

use std::fs;

use agentwatch_tests::{Cgroup, Records, Scratch, Value};

use super::peer::Peer;
use super::{assert_kept, fixture, install_state, project, relocate};

/// The fields that depend on the moment, the kernel or how the daemon was started, and prose.
const VARYING: &[&str] =
    &["time", "until", "pid", "through", "lsm", "no_lsm", "embedded", "exiting", "message"];

/// One request, with the reply that it got and the pid of the command that sent it.
struct Exchange {
    pid: Value,
    request: Value,
    reply: Value,
}

/// The session that the conversation is about.
struct Session {
    old_id: String,
    new_id: String,
    /// Where it is, if `run` started it.
    cgroup: Cgroup,
}

#[test]
fn a_recorded_conversation_gets_the_same_replies() {
    let s = project("policy/host.toml");
    install_state(&s, "store.db");
    let _daemon = s.daemon();
    let watched = Cgroup { path: s.cgroup.path.join("agent") };
    fs::create_dir(&watched.path).unwrap();

    // `run` and `watch` keep their connection while the other commands come and go.
    let mut launcher = None;
    let mut session = None;
    for command in conversation().chunk_by(|a, b| a.pid == b.pid) {
        let first = &command[0];
        let is_inside =
            first.request["request"] == "hook" || first.reply["sessions"][0].is_object();
        let cgroup = session.as_ref().filter(|_| is_inside).map(|it: &Session| &it.cgroup);
        let mut peer = match launcher.take_if(|_| first.request["request"] == "finish") {
            Some(launcher) => launcher,
            None => Peer::start(&s, cgroup.unwrap_or(&s.cgroup)),
        };
        for exchange in command {
            replay(&s, &mut peer, exchange, &mut session);
        }
        if command.last().unwrap().request["request"] == "start" {
            launcher = Some(peer);
        } else {
            peer.exit();
        }
    }
}

fn conversation() -> Vec<Exchange> {
    let lines = Records::read(fixture("socket.jsonl"));
    let exchange = |pair: &[Value]| Exchange {
        pid: pair[0]["pid"].clone(),
        request: pair[0]["sent"].clone(),
        reply: pair[1]["received"].clone(),
    };
    lines.chunks(2).map(exchange).collect()
}

fn replay(s: &Scratch, peer: &mut Peer, old: &Exchange, session: &mut Option<Session>) {
    let what = format!("the reply to {}", old.request["request"]);
    if old.request["request"] == "read" {
        // It reads the old store, whose paths and times stay as they were.
        return assert_kept(&what, &old.reply, &peer.ask(&old.request), &["next"]);
    }
    let mut request = updated(s, session.as_ref(), &old.request);
    if let Some(pid) = request.pointer_mut("/launch/pid") {
        *pid = peer.child.clone();
    }
    let reply = peer.ask(&request);
    if let (Some(old_id), Some(new_id)) = (old.reply["session"].as_str(), reply["session"].as_str())
    {
        let cgroup = Cgroup { path: s.cgroup.path.join(format!("agentwatch-{new_id}")) };
        *session = Some(Session { old_id: old_id.into(), new_id: new_id.into(), cgroup });
    }
    let expected = updated(s, session.as_ref(), &old.reply);
    assert_kept(&what, &without_built_in_rules(expected), &without_built_in_rules(reply), VARYING);
}

/// `message` with today's paths and session id.
fn updated(s: &Scratch, session: Option<&Session>, message: &Value) -> Value {
    let mut text = relocate(s, &message.to_string());
    if let Some(session) = session {
        text = text.replace(&session.old_id, &session.new_id);
    }
    serde_json::from_str(&text).unwrap()
}

/// Keeps only the rules that come from the policy files. The others grow with each new client.
fn without_built_in_rules(mut reply: Value) -> Value {
    for pointer in ["/rules", "/sessions/0/rules"] {
        let Some(rules) = reply.pointer_mut(pointer) else { continue };
        let is_from_manifest = |guard: &Value| guard["source"].as_str().unwrap().ends_with(".toml");
        let is_asked_for =
            |area: &Value| ["root", "host", "user"].iter().any(|it| area["kind"] == *it);
        rules["guards"].as_array_mut().unwrap().retain(is_from_manifest);
        rules["areas"].as_array_mut().unwrap().retain(is_asked_for);
        rules["settings"].as_array_mut().unwrap().clear();
    }
    reply
}
