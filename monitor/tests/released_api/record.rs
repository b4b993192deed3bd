use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agentwatch::policy::{Effect, Rules};
use agentwatch::record::*;
use clap::ValueEnum;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::*;

structs! {
    Alert {
        id: String, call: Option<Arc<str>>, agent: Option<Arc<str>>, rule: AlertRule,
        path: Option<Name>, count: u64, message: String, advice: String, certain: bool,
        policy: Option<String>, allowed: Option<Call>, write: Option<Write>, chain: Vec<Name>,
        denied: Option<Call>,
    }
    Call {
        call: Arc<str>, agent: Option<Arc<str>>, tool: String, decision: Decision,
        command: Option<String>, paths: Vec<Name>, absent: Vec<Name>, kind: Option<ToolKind>,
        opaque: bool, refused: Vec<Name>, reason: Option<String>, parent: Option<Arc<str>>,
        client: Option<Client>, client_session: Option<String>, pid: Option<u32>,
    }
    CallEnd { call: Arc<str>, failed: bool, changed: bool, pid: Option<u32> }
    Grant { kind: GrantKind, paths: Vec<Name>, until: Timestamp }
    GrantChange { event: GrantEvent, grant: Grant, uid: u32 }
    Hook { event: String, client: Option<Client>, pid: Option<u32> }
    Loss { count: u64, cause: LossCause, processes: u64, since: Option<Timestamp> }
    Process {
        event: ProcessEvent, id: ProcessId, ppid: u32, branch: Option<ProcessId>, exe: Option<Name>,
        command: Option<String>, call: Option<Arc<str>>, cut: bool, args: Vec<Name>,
    }
    ProcessId { pid: u32, start: u64 }
    Record { v: u32, time: Timestamp, session: Arc<str>, body: Body }
    Response {
        action: ResponseKind, call: Option<Arc<str>>, path: Option<Name>, quarantine: Option<Name>,
        message: String,
    }
    Session {
        state: SessionState, uid: u32, root: Name, command: Option<String>, pid: Option<u32>,
        cgroup: Name, mode: Mode, layers: Vec<Layer>, writes: u64, denied: u64, alerts: u64,
        lost: u64, survivors: Vec<u32>, status: Option<i32>, started: Option<Timestamp>,
        trimmed: u64, rules: Option<Rules>,
    }
    Write {
        call: Option<Arc<str>>, agent: Option<Arc<str>>, pid: u32, exe: Name, op: Op, path: Name,
        to: Option<Name>, target: Option<Name>, outcome: Outcome, errno: Option<i32>,
        verdict: Verdict, count: u32, certain: bool, doubtful_path: bool, candidates: Vec<Arc<str>>,
        created: bool, exchange: bool, same_as: Option<Name>, private: bool, killed: bool,
    }
}
enums! {
    AlertRule {
        OutsideRoot, ProtectedWrite, AfterDeny, UnexplainedWrite, UnconfirmedCall, HookSilent,
        LeftSession, EventsLost,
    }
    Body {
        Write(Write), Call(Box<Call>), CallEnd(CallEnd), Hook(Hook), Process(Process),
        Alert(Box<Alert>), Session(Box<Session>), Grant(Box<GrantChange>), Loss(Loss),
        Response(Box<Response>),
    }
    Client { Claude, Codex, Gemini }
    Decision { Allow, Deny }
    GrantEvent { Opened, Closed }
    GrantKind { Sentinel, Unlock }
    Layer { Gate, Tracepoints, Landlock, BpfLsm }
    LossCause { Overflow, DaemonDown, Store }
    Mode { Audit, Enforce }
    Op {
        Open, Truncate, Unlink, Rename, Link, Symlink, Mkdir, Rmdir, Mknod, Chmod, Chown, Xattr,
        Utime,
    }
    Outcome { Done, Denied, Failed, Permitted }
    ProcessEvent { Fork, Exec, Seen, Exit, Left }
    ResponseKind { Stopped, Restored, Conflict }
    SessionState { Running, Lingering, Ended }
    ToolKind { File, Shell, Mcp, Read, Other }
    Verdict { Declared, Implied, Bookkeeping, Unexplained, Unchecked }
}
traits! {
    Alert, Body, GrantChange, Process, Record, Response, Write
        => [Auto + Clone + Debug + PartialEq + Serde]
    AlertRule, Client, Op => [Auto + Copy + Debug + Hash + Ord + Serde]
    Call, CallEnd, Hook, Session => [Auto + Clone + Debug + Default + PartialEq + Serde]
    Decision, LossCause, SessionState => [Auto + Copy + Debug + Default + Eq + Serde]
    Grant, Loss => [Auto + Clone + Debug + Eq + Serde]
    GrantEvent, GrantKind, ProcessEvent, ResponseKind, ToolKind
        => [Auto + Copy + Debug + Eq + Serde]
    Layer, Outcome => [Auto + Copy + Debug + Eq + Hash + Serde]
    Mode => [Auto + Copy + Debug + Default + Eq + Serde + ValueEnum]
    Name
        => [AsRef<Path> + Auto + Clone + Debug + Default + Deref<Target = Path> + Display
        + From<PathBuf> + Hash + Ord + Serde + for<'a> From<&'a OsStr> + for<'a> From<&'a Path>
        + for<'a> From<&'a [u8]> + for<'a> From<&'a str>]
    ProcessId, Verdict => [Auto + Copy + Debug + Default + Eq + Hash + Serde]
}
const _: fn(SessionId, CallId) -> [Arc<str>; 2] = |session, call| [session, call];

/// A record of each type in the order of [`Body`], with every field set, and its JSON.
pub fn samples() -> Vec<(Record, Value)> {
    let write = Write {
        call: Some("c".into()),
        agent: Some("a".into()),
        pid: 7,
        exe: "/bin/mv".into(),
        op: Op::Rename,
        path: "/p/a".into(),
        to: Some("/p/b".into()),
        target: Some("/p/t".into()),
        outcome: Outcome::Denied,
        errno: Some(13),
        verdict: Verdict::Implied,
        count: 2,
        certain: false,
        doubtful_path: true,
        candidates: vec!["d".into()],
        created: true,
        exchange: true,
        same_as: Some("/p/s".into()),
        private: true,
        killed: true,
    };
    let write_json = json!({
        "call": "c", "agent": "a", "pid": 7, "exe": "/bin/mv", "op": "rename", "path": "/p/a",
        "to": "/p/b", "target": "/p/t", "outcome": "denied", "errno": 13, "verdict": "implied",
        "count": 2, "certain": false, "doubtful_path": true, "candidates": ["d"], "created": true,
        "exchange": true, "same_as": "/p/s", "private": true, "killed": true,
    });
    let call = Call {
        call: "c".into(),
        agent: Some("a".into()),
        tool: "Bash".into(),
        decision: Decision::Deny,
        command: Some("mv a b".into()),
        paths: vec!["/p/a".into()],
        absent: vec!["/p/b".into()],
        kind: Some(ToolKind::Shell),
        opaque: true,
        refused: vec!["/p/r".into()],
        reason: Some("no".into()),
        parent: Some("b".into()),
        client: Some(Client::Codex),
        client_session: Some("t".into()),
        pid: Some(8),
    };
    let call_json = json!({
        "call": "c", "agent": "a", "tool": "Bash", "decision": "deny", "command": "mv a b",
        "paths": ["/p/a"], "absent": ["/p/b"], "kind": "shell", "opaque": true, "refused": ["/p/r"],
        "reason": "no", "parent": "b", "client": "codex", "client_session": "t", "pid": 8,
    });
    let process = Process {
        event: ProcessEvent::Exec,
        id: ProcessId { pid: 7, start: 70 },
        ppid: 6,
        branch: Some(ProcessId { pid: 6, start: 60 }),
        exe: Some("/bin/mv".into()),
        command: Some("mv".into()),
        call: Some("c".into()),
        cut: true,
        args: Vec::new(),
    };
    let alert = Alert {
        id: "s-1".into(),
        call: Some("c".into()),
        agent: Some("a".into()),
        rule: AlertRule::AfterDeny,
        path: Some("/p/a".into()),
        count: 3,
        message: "m".into(),
        advice: "v".into(),
        certain: false,
        policy: Some("p".into()),
        allowed: Some(call.clone()),
        write: Some(write.clone()),
        chain: vec!["/bin/sh".into()],
        denied: Some(call.clone()),
    };
    let session = Session {
        state: SessionState::Lingering,
        uid: 1000,
        root: "/p".into(),
        command: Some("sh".into()),
        pid: Some(6),
        cgroup: "/g".into(),
        mode: Mode::Audit,
        layers: vec![Layer::BpfLsm],
        writes: 4,
        denied: 3,
        alerts: 2,
        lost: 1,
        survivors: vec![7],
        status: Some(9),
        started: Some(time()),
        trimmed: 5,
        rules: Some(Rules::default()),
    };
    let end = CallEnd { call: "c".into(), failed: true, changed: true, pid: Some(8) };
    let hook = Hook { event: "Stop".into(), client: Some(Client::Gemini), pid: Some(8) };
    let grant = Grant { kind: GrantKind::Unlock, paths: vec!["/p/*".into()], until: time() };
    let grant = GrantChange { event: GrantEvent::Closed, grant, uid: 1000 };
    let loss = Loss { count: 1, cause: LossCause::DaemonDown, processes: 2, since: Some(time()) };
    let response = Response {
        action: ResponseKind::Restored,
        call: Some("c".into()),
        path: Some("/p/a".into()),
        quarantine: Some("/q".into()),
        message: "m".into(),
    };
    let bodies = [
        (Body::Write(write), "write"),
        (Body::Call(call.into()), "call"),
        (Body::CallEnd(end), "call-end"),
        (Body::Hook(hook), "hook"),
        (Body::Process(process), "process"),
        (Body::Alert(alert.into()), "alert"),
        (Body::Session(session.into()), "session"),
        (Body::Grant(grant.into()), "grant"),
        (Body::Loss(loss), "loss"),
        (Body::Response(response.into()), "response"),
    ];
    let fields: Vec<Value> = parse(json!([
        write_json,
        call_json,
        {"call": "c", "failed": true, "changed": true, "pid": 8},
        {"event": "Stop", "client": "gemini", "pid": 8},
        {"event": "exec", "pid": 7, "start": 70, "ppid": 6, "branch": {"pid": 6, "start": 60},
         "exe": "/bin/mv", "command": "mv", "call": "c", "cut": true},
        {"id": "s-1", "call": "c", "agent": "a", "rule": "after-deny", "path": "/p/a", "count": 3,
         "message": "m", "advice": "v", "certain": false, "policy": "p", "allowed": call_json,
         "write": write_json, "chain": ["/bin/sh"], "denied": call_json},
        {"state": "lingering", "uid": 1000, "root": "/p", "command": "sh", "pid": 6, "cgroup": "/g",
         "mode": "audit", "layers": ["bpf-lsm"], "writes": 4, "denied": 3, "alerts": 2, "lost": 1,
         "survivors": [7], "status": 9, "started": TIME, "trimmed": 5, "rules": Rules::default()},
        {"event": "closed", "kind": "unlock", "paths": ["/p/*"], "until": TIME, "uid": 1000},
        {"count": 1, "cause": "daemon-down", "processes": 2, "since": TIME},
        {"action": "restored", "call": "c", "path": "/p/a", "quarantine": "/q", "message": "m"},
    ]));
    let complete = |((body, kind), mut json): ((Body, &str), Value)| {
        (json["v"], json["time"]) = (1.into(), TIME.into());
        (json["session"], json["type"]) = ("s".into(), kind.into());
        (Record { v: VERSION, time: time(), session: "s".into(), body }, json)
    };
    bodies.into_iter().zip(fields).map(complete).collect()
}

#[test]
fn each_record_has_its_json() {
    for (record, mut json) in samples() {
        round_trip(&record, json.clone());
        json["from_a_later_release"] = true.into();
        assert_eq!(parse::<Record>(json), record);
    }
}

#[test]
fn defaults_are_left_out_and_filled_in() {
    let write = Write::new(7, "/bin/sh".into(), Op::Open, "/a".into(), Outcome::Done);
    let record = Record::new(
        "2026-01-02T03:04:05.000000999Z".parse().unwrap(),
        "".into(),
        Body::Write(write),
    );
    let line = concat!(
        r#"{"v":1,"time":"2026-01-02T03:04:05.000000Z","session":"","type":"write","call":null,"#,
        r#""agent":null,"pid":7,"exe":"/bin/sh","op":"open","path":"/a","outcome":"done","#,
        r#""verdict":"unchecked"}"#
    );
    assert_eq!(serde_json::to_string(&record).unwrap(), line);
    let least = json!({"time": "2026-01-02T03:04:05Z", "type": "write", "pid": 7, "exe": "/bin/sh",
                       "op": "open", "path": "/a", "outcome": "done"});
    assert_eq!(parse::<Record>(least), record);
    assert!(parse::<Alert>(json!({"rule": "hook-silent", "count": 1, "message": ""})).certain);
    assert_eq!(parse::<Session>(json!({})), Session::default());
    let defaults = (
        Decision::Allow,
        Verdict::Unchecked,
        Mode::Enforce,
        SessionState::Running,
        LossCause::Overflow,
    );
    assert_eq!(defaults, Default::default());

    let process = json!({"event": "seen", "pid": 1, "start": 2, "ppid": 0});
    assert_eq!(json!(Process { args: vec!["secret".into()], ..parse(process.clone()) }), process);
}

#[test]
fn each_variant_has_its_name() {
    const RULES: [AlertRule; 8] = AlertRule::ALL;
    const LAYERS: [Layer; 4] = Layer::ALL;
    const OPS: [Op; 13] = Op::ALL;
    let rules = "outside-root protected-write after-deny unexplained-write unconfirmed-call \
                 hook-silent left-session events-lost";
    let layers = "gate tracepoints landlock bpf-lsm";
    let ops = "open truncate unlink rename link symlink mkdir rmdir mknod chmod chown xattr utime";
    spelled(&RULES, rules);
    spelled(&LAYERS, layers);
    spelled(&OPS, ops);
    assert_eq!(RULES.map(AlertRule::name).join(" "), rules);
    assert_eq!(LAYERS.map(Layer::name).join(" "), layers);
    assert_eq!(OPS.map(Op::name).join(" "), ops);
    let constant = const { (AlertRule::HookSilent.name(), Layer::Gate.name(), Op::Link.name()) };
    assert_eq!(constant, ("hook-silent", "gate", "link"));
    let effects =
        const { [Op::Open.effect(), Op::Chmod.effect(), Op::Rmdir.effect(), Op::Link.effect()] };
    assert_eq!(effects, Effect::ALL);
    assert!(RULES.is_sorted() && OPS.is_sorted());
    assert!([Client::Claude, Client::Codex, Client::Gemini].is_sorted());

    spelled(&[Client::Claude, Client::Codex, Client::Gemini], "claude codex gemini");
    spelled(&[Decision::Allow, Decision::Deny], "allow deny");
    spelled(&[GrantKind::Sentinel, GrantKind::Unlock], "sentinel unlock");
    spelled(&[GrantEvent::Opened, GrantEvent::Closed], "opened closed");
    spelled(&[Mode::Audit, Mode::Enforce], "audit enforce");
    assert_eq!(Mode::from_str("audit", false), Ok(Mode::Audit));
    use {LossCause as L, Outcome as O, ProcessEvent as P, ResponseKind as R};
    use {SessionState as S, ToolKind as T, Verdict as V};
    spelled(&[L::Overflow, L::DaemonDown, L::Store], "overflow daemon-down store");
    spelled(&[O::Done, O::Denied, O::Failed, O::Permitted], "done denied failed permitted");
    spelled(&[P::Fork, P::Exec, P::Seen, P::Exit, P::Left], "fork exec seen exit left");
    spelled(&[R::Stopped, R::Restored, R::Conflict], "stopped restored conflict");
    spelled(&[S::Running, S::Lingering, S::Ended], "running lingering ended");
    spelled(&[T::File, T::Shell, T::Mcp, T::Read, T::Other], "file shell mcp read other");
    let verdicts = [V::Declared, V::Implied, V::Bookkeeping, V::Unexplained, V::Unchecked];
    spelled(&verdicts, "declared implied bookkeeping unexplained unchecked");
}

#[test]
fn a_write_happened_unless_it_was_refused_or_failed() {
    let happened = |outcome| Write::new(1, "".into(), Op::Open, "/a".into(), outcome).happened();
    let outcomes = [Outcome::Done, Outcome::Permitted, Outcome::Denied, Outcome::Failed];
    assert_eq!(outcomes.map(happened), [true, true, false, false]);
}

#[test]
fn names_hold_any_bytes() {
    let name = Name::from(&b"/a\xff\n"[..]);
    assert_eq!(name.as_bytes(), b"/a\xff\n");
    assert_eq!(name.encode(), "/a\u{fffd}ff\n");
    assert_eq!(Name::decode("/a\u{fffd}ff\n"), name);
    round_trip(&name, json!("/a\u{fffd}ff\n"));
    assert_eq!(format!("{name:10}|{name:?}"), r#"/a\xff\n  |"/a\xff\n""#);
    assert_eq!(printable(b"\x1b[0m\xff"), r"\u{1b}[0m\xff");

    let (plain, path) = (Name::from("/a/b"), Path::new("/a/b"));
    assert!(matches!(plain.encode(), Cow::Borrowed("/a/b")));
    assert_eq!([&*plain, plain.as_ref()], [path; 2]);
    let converted: [Name; 3] = [path.into(), path.to_owned().into(), path.as_os_str().into()];
    assert!(converted.iter().all(|name| *name == plain));
}

#[test]
fn helpers_for_paths_and_text() {
    assert!(is_beneath(b"/a/b", b"/a/") && !is_beneath(b"/a", b"/a") && !is_beneath(b"/ab", b"/a"));
    assert!(is_temporary(b"/a/b.tmp.1") && is_temporary(b"/a/sedAb12Cd") && !is_temporary(b"/a/b"));
    assert_eq!(parse_duration("1h30m"), Some(Duration::from_secs(5400)));
    assert_eq!(parse_duration(" 7D "), Some(Duration::from_secs(7 * 86400)));
    assert_eq!(parse_duration("soon"), None);
    assert_eq!(mask("ls -l"), "ls -l");
    let masked = mask("API_TOKEN=hunter2hunter2 make");
    assert!(masked.starts_with("API_TOKEN=") && !masked.contains("hunter2"), "{masked}");
}
