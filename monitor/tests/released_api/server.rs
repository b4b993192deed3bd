use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::io::{self, BufRead as _, BufReader, ErrorKind, Read as _, Write as _};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use agentwatch::gate::caller::{Caller, require_user};
use agentwatch::gate::grants::Grants;
use agentwatch::instance::Instance;
use agentwatch::owner::Owner;
use agentwatch::policy::{Host, Rules, SessionSpec};
use agentwatch::record::{
    Alert, AlertRule, Grant, GrantKind, Layer, Mode, Name, Record, SessionId,
};
use agentwatch::server::connection::*;
use agentwatch::server::metrics::*;
use agentwatch::server::protocol::*;
use agentwatch::server::{Feed, release, serve};
use agentwatch::session::saved::SavedSessions;
use agentwatch::session::signals;
use agentwatch::store::{Kind, Query};
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;

use crate::gate::hook_on_write;
use crate::record::samples;
use crate::support::*;

structs! {
    Feed {
        instance: Instance, commits: Receiver<u64>, host: Receiver<Arc<Host>>,
        metrics: Arc<Metrics>,
    }
    Counters {
        writes: u64, refusals: u64, alerts: BTreeMap<AlertRule, u64>, lost: u64, gaps: u64,
        sessions: u64, layers: HashMap<Layer, u64>, store_failing: bool,
    }
    Changed { first: Vec<Name>, count: usize, more: bool }
    Context { session: SessionId, mode: Mode, rules: Rules, grants: Vec<Grant> }
    Finished {
        closing: Record, through: u64, unstored: Vec<Record>, alerts: Vec<Alert>, changed: Changed,
    }
    Launch { pid: u32, command: String, shell: bool, landlock: bool }
    Line<Request> { v: u32, message: Request }
    Prepared {
        rules: Rules, grants: Vec<Grant>, mode: Mode, lsm: bool, no_lsm: Option<String>,
        embedded: bool,
    }
}
enums! {
    Reply {
        Error { message: String },
        Context { sessions: Vec<Context> },
        Hook { feedback: Option<String> },
        Grants { sessions: usize, grants: Vec<(SessionId, Grant)> },
        Records { records: Vec<(u64, Record)>, next: u64, done: bool },
        Prepared(Box<Prepared>),
        Started { session: SessionId, layers: Vec<Layer> },
        Finished(Box<Finished>),
        Left { exiting: bool },
    }
    Request {
        Context,
        Hook { record: Record },
        Grant { kind: GrantKind, paths: Vec<Name>, millis: u64, scope: Scope },
        Revoke { kind: Option<GrantKind>, scope: Scope },
        Grants { scope: Scope },
        Read { query: Query, follow: bool },
        Prepare {
            spec: Box<SessionSpec>, default_mode: bool, owner: Option<Owner>, cgroup: Option<Name>,
        },
        Start { launch: Option<Launch> },
        Finish { session: SessionId, status: Option<i32> },
        Leave,
    }
    Scope { Session(SessionId), Directory(Name), All }
}
traits! {
    Feed => [Auto + Clone]
    Connection => [AsFd + Auto]
    Counters => [Auto + Clone + Debug + Default]
    Metrics => [Auto + Debug + Default]
    Changed => [Auto + Debug + Default + PartialEq + Serde]
    Context, Finished, Launch, Line<Request>, Prepared, Reply, Request => [Auto + Debug + Serde]
    Scope => [Auto + Clone + Debug + PartialEq + Serde]
}

#[track_caller]
fn line<T: Serde + Debug>(message: T, mut json: Value) {
    json["v"] = 1.into();
    round_trip(&Line { v: VERSION, message }, json);
}

#[test]
fn each_request_has_its_json() {
    let (record, record_json) = samples().remove(1);
    let (kind, paths) = (GrantKind::Unlock, vec!["/a".into()]);
    line(Request::Context, json!({"request": "context"}));
    line(Request::Hook { record }, json!({"request": "hook", "record": record_json}));
    line(
        Request::Grant { kind, paths, millis: 5, scope: Scope::Session("s".into()) },
        json!({"request": "grant", "kind": "unlock", "paths": ["/a"], "millis": 5,
               "scope": {"session": "s"}}),
    );
    line(
        Request::Revoke { kind: None, scope: Scope::Directory("/p".into()) },
        json!({"request": "revoke", "kind": null, "scope": {"directory": "/p"}}),
    );
    line(Request::Grants { scope: Scope::All }, json!({"request": "grants", "scope": "all"}));
    line(
        Request::Read { query: Query::default(), follow: true },
        json!({"request": "read", "query": Query::default(), "follow": true}),
    );
    line(
        Request::Prepare {
            spec: Box::default(),
            default_mode: true,
            owner: None,
            cgroup: Some("/g".into()),
        },
        json!({"request": "prepare", "spec": SessionSpec::default(), "default_mode": true,
               "owner": null, "cgroup": "/g"}),
    );
    let launch = Some(Launch { pid: 7, command: "sh".into(), shell: true, landlock: false });
    line(
        Request::Start { launch },
        json!({"request": "start",
               "launch": {"pid": 7, "command": "sh", "shell": true, "landlock": false}}),
    );
    line(
        Request::Finish { session: "s".into(), status: Some(3) },
        json!({"request": "finish", "session": "s", "status": 3}),
    );
    line(Request::Leave, json!({"request": "leave"}));
}

#[test]
fn each_reply_has_its_json() {
    let (record, record_json) = samples().remove(0);
    let grant = || Grant { kind: GrantKind::Sentinel, paths: vec!["/a".into()], until: time() };
    let grant_json = json!({"kind": "sentinel", "paths": ["/a"], "until": TIME});
    let (rules, mode) = (Rules::default, Mode::Audit);
    line(Reply::Error { message: "m".into() }, json!({"reply": "error", "message": "m"}));
    let context = Context { session: "s".into(), mode, rules: rules(), grants: vec![grant()] };
    line(
        Reply::Context { sessions: vec![context] },
        json!({"reply": "context", "sessions":
               [{"session": "s", "mode": "audit", "rules": rules(), "grants": [grant_json]}]}),
    );
    line(Reply::Hook { feedback: Some("f".into()) }, json!({"reply": "hook", "feedback": "f"}));
    line(
        Reply::Grants { sessions: 1, grants: vec![("s".into(), grant())] },
        json!({"reply": "grants", "sessions": 1, "grants": [["s", grant_json]]}),
    );
    line(
        Reply::Records { records: vec![(4, record.clone())], next: 4, done: true },
        json!({"reply": "records", "records": [[4, record_json]], "next": 4, "done": true}),
    );
    let (grants, no_lsm) = (vec![grant()], Some("why".into()));
    line(
        Reply::Prepared(
            Prepared { rules: rules(), grants, mode, lsm: false, no_lsm, embedded: true }.into(),
        ),
        json!({"reply": "prepared", "rules": rules(), "grants": [grant_json], "mode": "audit",
               "lsm": false, "no_lsm": "why", "embedded": true}),
    );
    line(
        Reply::Started { session: "s".into(), layers: vec![Layer::Gate] },
        json!({"reply": "started", "session": "s", "layers": ["gate"]}),
    );
    let changed = Changed { first: vec!["a".into()], count: 2, more: true };
    let (closing, unstored) = (record.clone(), vec![record]);
    line(
        Reply::Finished(
            Finished { closing, through: 4, unstored, alerts: Vec::new(), changed }.into(),
        ),
        json!({"reply": "finished", "closing": record_json, "through": 4, "unstored": [record_json],
               "alerts": [], "changed": {"first": ["a"], "count": 2, "more": true}}),
    );
    line(Reply::Left { exiting: true }, json!({"reply": "left", "exiting": true}));
}

#[test]
fn a_scope_covers_sessions() {
    let (id, root) = (SessionId::from("s"), Path::new("/p"));
    let named = |id: &str| Scope::Session(id.into());
    let within = |dir: &str| Scope::Directory(dir.into());
    let scopes = [Scope::All, named("s"), within("/p/src"), named("t"), within("/")];
    assert_eq!(scopes.map(|it| it.covers(Some(&id), root)), [true, true, true, false, false]);
    assert!(!named("s").covers(None, root));
}

#[test]
fn metrics_start_at_nothing() {
    let Counters { writes, refusals, alerts, lost, gaps, sessions, layers, store_failing } =
        Metrics::default().snapshot();
    assert_eq!([writes, refusals, lost, gaps, sessions], [0; 5]);
    assert!(alerts.is_empty() && layers.is_empty() && !store_failing);
}

#[test]
fn a_connection_tells_a_refusal_from_a_silent_or_lost_daemon() {
    let s = Scratch::new();
    assert!(Connection::open(&s.instance).unwrap().is_none());
    let listener = UnixListener::bind(s.instance.socket()).unwrap();
    let brief = Some(Duration::from_millis(10));
    let mut connection = Connection::open_within(&s.instance, brief).unwrap().unwrap();
    let mut daemon = listener.accept().unwrap().0;
    assert_eq!(io_kind(&error(connection.receive())), Some(ErrorKind::WouldBlock));

    connection.set_timeout(None).unwrap();
    writeln!(daemon, "{}", json!({"v": 1, "reply": "left", "exiting": true})).unwrap();
    writeln!(daemon, "{}", json!({"v": 1, "reply": "error", "message": "no"})).unwrap();
    assert!(matches!(connection.ask(&Request::Leave).unwrap(), Reply::Left { exiting: true }));
    let sent = BufReader::new(&daemon).lines().next().unwrap().unwrap();
    assert_eq!(sent, r#"{"v":1,"request":"leave"}"#);
    let refusal = error(connection.receive());
    assert_eq!((format!("{refusal:#}"), io_kind(&refusal)), ("no".into(), None));

    daemon.shutdown(Shutdown::Both).unwrap();
    assert_eq!(io_kind(&error(connection.ask(&Request::Leave))), Some(ErrorKind::UnexpectedEof));
}

/// What a process sees from inside the only session.
fn in_session(s: &Scratch) {
    let Caller::InSession(_, sessions) = Caller::find(&s.instance) else { panic!("no session") };
    assert_eq!((sessions.len(), &*sessions[0].rules.root), (1, &*s.root));
    says(error(require_user(&s.instance, "unlock")), "does not work inside a session");
    assert!(hook_on_write(s, "harness/a").is_some() && hook_on_write(s, OUTSIDE).is_some());
    let grants = Grants::new(s.instance.clone(), s.root.clone());
    let held = grants.activate(&[s.name("harness/a")], MINUTE).unwrap();
    assert_eq!(held[0].session.as_ref(), Some(&sessions[0].session));
    assert_eq!(hook_on_write(s, "harness/a"), None);
}

#[test]
fn the_daemon_serves_a_session_that_outlasts_it_until_it_is_released() {
    as_root(|s| {
        let (mut held, mut latch) = io::pipe().unwrap();
        let command = fork(|| held.read_exact(&mut [0]).map(|()| in_session(s)).unwrap());
        let (daemon, mut connection) = s.daemon(false);
        let mut ask = |request| connection.ask(&request);
        let context = ask(Request::Context).unwrap();
        assert!(matches!(context, Reply::Context { sessions } if sessions.is_empty()));
        says(error(ask(Request::Start { launch: None })), "no session is prepared");
        assert!(matches!(Caller::find(&s.instance), Caller::Outside(Some(_))));

        let spec = Box::new(s.spec());
        let prepare = Request::Prepare { spec, default_mode: true, owner: None, cgroup: None };
        assert!(matches!(ask(prepare).unwrap(), Reply::Prepared(it) if !it.embedded));
        let launch =
            Some(Launch { pid: command, command: "x".into(), shell: false, landlock: false });
        let Ok(Reply::Started { session, .. }) = ask(Request::Start { launch }) else { panic!() };
        latch.write_all(&[1]).unwrap();
        assert!(wait(command).success());

        let mut grants = |request| match ask(request).unwrap() {
            Reply::Grants { sessions: 1, grants } => {
                Vec::from_iter(grants.iter().map(|it| it.1.kind))
            }
            other => panic!("{other:?}"),
        };
        let (kind, scope) = (GrantKind::Unlock, || Scope::Session(session.clone()));
        let paths = vec![s.name("core/a")];
        assert_eq!(grants(Request::Grant { kind, paths, millis: 60_000, scope: scope() }), [kind]);
        assert_eq!(grants(Request::Revoke { kind: Some(kind), scope: scope() }), [kind]);
        assert_eq!(grants(Request::Grants { scope: scope() }), [GrantKind::Sentinel]);
        wait_for(|| {
            let read = ask(Request::Read { query: Query::of(&[Kind::Grant]), follow: false });
            matches!(read.unwrap(), Reply::Records { records, .. } if records.len() == 3)
                .then_some(())
        });

        says(error(serve(&s.instance, false)), "already running");
        says(error(release(&s.instance)), "the daemon is running");
        signals::send(daemon, libc::SIGTERM);
        assert!(wait(daemon).success());
        let saved = SavedSessions::open(&s.instance).unwrap().load().unwrap().remove(0);
        assert!(saved.id == session && saved.cgroup.exists());
        assert_eq!(release(&s.instance).unwrap(), 1);
        assert!(!saved.cgroup.exists());
    });
}
