use std::ffi::{OsString, c_int};
use std::fmt::Debug;
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd as _};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt as _;
use std::process::ExitStatus;
use std::time::Duration;
use std::{env, fs, process};

use agentwatch::owner::Owner;
use agentwatch::policy::{Area, AreaKind, Rules};
use agentwatch::record::{
    AlertRule, Body, Grant, GrantChange, GrantEvent, GrantKind, Layer, Mode, ProcessId, Session,
    SessionId, SessionState,
};
use agentwatch::server::protocol::{Changed, Finished, Launch, Reply, Request};
use agentwatch::session::cgroup::*;
use agentwatch::session::child::*;
use agentwatch::session::events::*;
use agentwatch::session::landlock::*;
use agentwatch::session::link::*;
use agentwatch::session::process::*;
use agentwatch::session::saved::*;
use agentwatch::session::signals::*;
use agentwatch::session::sudo::*;
use agentwatch::session::summary::*;
use agentwatch::store::Query;
use libc::{SIGKILL, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

structs! {
    Saved {
        v: u32, id: SessionId, boot: String, start: Session, rules: Rules, owner: Owner,
        cgroup: Cgroup, foreign: bool, launcher: ProcessId, spared: Option<ProcessId>,
        grants: Vec<Grant>,
    }
    Received { number: c_int, sender: Option<u32> }
}
traits! {
    Cgroup => [Auto + Clone + Debug + PartialEq + Serde]
    Child, EventsFile, Link, Handle, Invoker => [Auto]
    Fence => [Send + Sync + Unpin]
    Saved => [Auto + Clone + Debug + Serde]
    SavedSessions => [Auto + Clone]
    Received => [Auto + Copy]
    Signals => [AsFd + Auto]
}

fn hold(script: &str, fence: Option<&Fence>, signals: &Signals) -> Child {
    Child::hold((&"sh".into(), &["-c".into(), script.into()]), fence, signals).unwrap()
}

fn prepare(s: &Scratch) -> Request {
    let spec = Box::new(agentwatch::policy::SessionSpec { mode: Mode::Audit, ..s.spec() });
    Request::Prepare { spec, default_mode: false, owner: None, cgroup: None }
}

fn events(s: &Scratch) -> Vec<Value> {
    s.read(s.dir.join("events")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_command_runs_in_a_session_from_start_to_finish() {
    as_root(|s| {
        let (daemon, _) = s.daemon(true);
        let (mut link, prepared) = Link::open(&s.instance, &prepare(s)).unwrap().unwrap();
        assert!(
            prepared.embedded && prepared.mode == Mode::Audit && *prepared.rules.root == s.root
        );
        let file = EventsFile::create(&s.dir.join("events")).unwrap();
        let signals = Signals::take_all().unwrap();
        let mut child = hold("echo > a; echo > core/api.rs; exit 3", None, &signals);
        let launch = Launch { pid: child.pid(), command: "x".into(), shell: true, landlock: false };
        let (session, layers) = link.start(Some(launch)).unwrap();
        assert!(layers.contains(&Layer::Tracepoints));

        child.release();
        let status = wait_for(|| {
            link.sleep(&signals, Some(Duration::from_millis(10)));
            child.attend(&signals).unwrap()
        });
        let finished = link.finish(&session, Some(shell_status(status))).unwrap();
        let end = outcome(&finished).unwrap();
        assert_eq!(
            (end.state, end.status, end.writes, end.alerts),
            (SessionState::Ended, Some(3), 2, 1)
        );
        assert_eq!(
            (finished.alerts[0].rule, finished.changed.count),
            (AlertRule::ProtectedWrite, 2)
        );

        file.fill(&mut link, &finished).unwrap();
        let events = events(s);
        assert!(events.iter().any(|it| it["type"] == "write" && it["path"] == json!(s.name("a"))));
        let [.., alert, last] = &events[..] else { panic!("{events:?}") };
        assert_eq!((&alert["type"], last), (&json!("alert"), &json!(finished.closing)));

        let read = Request::Read { query: Query::default(), follow: false };
        assert!(matches!(link.ask(&read).unwrap(), Reply::Records { done: true, .. }));
        says(error(link.start(None)), "no session is prepared");
        assert!(matches!(link.ask(&Request::Leave).unwrap(), Reply::Left { .. }));
        assert!(link.receive().unwrap().is_none());
        assert!(wait(daemon).success());
    });
}

#[test]
fn root_starts_its_own_program_as_the_daemon_and_can_go_back_to_the_user() {
    as_root(|s| {
        // This program is not agentwatch, and rejects `daemon --until-idle`.
        says(error(Link::open(&s.instance, &prepare(s))), "cannot start a daemon");

        assert!(Invoker::find().unwrap().is_none());
        // SAFETY: the process has one thread.
        unsafe { env::set_var("SUDO_UID", NOBODY.to_string()) };
        let invoker = Invoker::find().unwrap().unwrap();
        let owner: &Owner = &invoker.owner;
        assert_eq!(owner.uid, NOBODY);
        // SAFETY: as above.
        unsafe { invoker.restore_environment() };
        assert_eq!((env::var_os("SUDO_UID"), env::var_os("USER")), (None, Some("nobody".into())));
        invoker.become_them().unwrap();
        assert_eq!(Owner::current().unwrap(), *owner);
        assert!(Link::open(&s.instance, &prepare(s)).unwrap().is_none());
    });
}

#[test]
fn a_cgroup_holds_processes_until_it_is_emptied() {
    as_root(|s| {
        says(error(Cgroup::open(&s.root)), "not a directory of the cgroup v2 hierarchy");
        let cgroup = Cgroup::create(&own_cgroup(), "s").unwrap();
        assert_eq!(*cgroup.dir, own_cgroup().join("agentwatch-s"));
        assert_eq!(Cgroup::open(&cgroup.dir).unwrap(), cgroup);
        let mut shell = s.held_shell(":");
        cgroup.admit(shell.id()).unwrap();
        assert_eq!(cgroup.processes(), [shell.id()]);
        assert_eq!(error(cgroup.remove()).kind(), ErrorKind::ResourceBusy);

        let (runtime, same) = (runtime(), cgroup.clone());
        let emptied = runtime.spawn(async move { same.emptied().await });
        runtime.block_on(tokio::task::yield_now());
        assert!(!emptied.is_finished());
        cgroup.evacuate().unwrap();
        runtime.block_on(emptied).unwrap().unwrap();
        cgroup.remove().unwrap();
        assert!(Cgroup::create(&own_cgroup(), "s").unwrap().exists() && !cgroup.exists());
        assert!(shell.wait().unwrap().success());
    });
}

#[test]
fn a_fence_refuses_writes_outside_the_rules_and_grants() {
    // SAFETY: with this flag the call reads nothing, and returns Landlock's version.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1) };
    if !available(version > 0, "Landlock") {
        return;
    }
    alone(|s| {
        let areas = vec![Area { kind: AreaKind::Root, globs: vec![s.name("core/**")] }];
        let rules = Rules { areas, ..Rules::default() };
        let grants = [s.grant(GrantKind::Unlock, "harness/**")];
        let command = [OsString::from("bwrap")];
        let mut fence = Fence::prepare(&rules, &grants, &s.places(), &command).unwrap();
        assert!(fence.notes().iter().any(|note| note.contains("bubblewrap")));
        let ruleset = fs::read_link(format!("/proc/self/fd/{}", fence.ruleset().as_raw_fd()));
        says(ruleset.unwrap().display(), "landlock");

        let signals = Signals::take_all().unwrap();
        let mut child = hold("touch core/a harness/a a", Some(&fence), &signals);
        fence.tend().unwrap();
        child.release();
        assert_eq!(wait_for(|| child.attend(&signals).unwrap()).code(), Some(1));
        assert_eq!(["core/a", "harness/a", "a"].map(|it| s.name(it).exists()), [true, true, false]);
    });
}

#[test]
fn signals_are_taken_as_data_and_suffered() {
    alone(|_| {
        let (signals, me) = (Signals::take(&[SIGUSR1, SIGUSR2]).unwrap(), process::id());
        assert!(signals.next().is_none());
        send(me, SIGUSR1);
        let Received { number, sender } = signals.next().unwrap();
        assert_eq!((number, sender), (SIGUSR1, Some(me)));
        send(me, SIGUSR2);
        assert!(take_pending(SIGUSR2) && !take_pending(SIGUSR2));

        let restore: Box<dyn Fn() + Send + Sync> = Box::new(signals.restorer());
        let death = |first: &dyn Fn()| {
            let child = fork(|| {
                first();
                send(process::id(), SIGUSR1);
            });
            wait(child).signal()
        };
        assert_eq!(death(&|| ()), None);
        assert_eq!([death(&restore), death(&unblock_all)], [Some(SIGUSR1); 2]);
        assert_eq!([death(&|| suffer(SIGUSR2)), death(&|| die_of(SIGUSR2))], [Some(SIGUSR2); 2]);
    });
}

#[test]
fn a_handle_holds_one_process() {
    let s = Scratch::new();
    let mut shell = s.held_shell(":");
    let id = identify(shell.id()).unwrap();
    assert!(Handle::of(ProcessId { start: id.start + 1, ..id }).is_none());
    let (handle, second) = (Handle::of(id).unwrap(), Handle::open(id.pid).unwrap());
    assert!(!handle.exits_within(0) && handle.signal(Signal::KILL) && handle.exits_within(60));
    let runtime = runtime();
    runtime.block_on(runtime.spawn(second.exited())).unwrap().unwrap();
    assert_eq!(shell_status(shell.wait().unwrap()), 128 + SIGKILL);
    assert!(!handle.signal(Signal::KILL));

    let ((socket, _peer), mut credentials) = (UnixStream::pair().unwrap(), [0; 4]);
    assert_eq!(socket_option(socket.as_fd(), libc::SO_PEERCRED, &mut credentials).unwrap(), 3);
    assert_eq!(credentials[0], process::id());
    assert!(!Handle::of_peer(socket.as_fd(), process::id()).unwrap().exits_within(0));
    assert_eq!([3 << 8, SIGTERM].map(|raw| shell_status(ExitStatus::from_raw(raw))), [3, 143]);
}

#[test]
fn sessions_are_saved_loaded_and_forgotten() {
    let s = Scratch::new();
    let (id, grant) = (new_id().unwrap(), s.grant(GrantKind::Unlock, "a"));
    assert!(id.len() == 10 && u64::from_str_radix(&id, 16).is_ok() && id != new_id().unwrap());
    assert_eq!(boot(), s.read("/proc/sys/kernel/random/boot_id").trim());
    let saved = Saved {
        v: VERSION,
        id: "s".into(),
        boot: "b".into(),
        start: Session::default(),
        rules: s.rules(),
        owner: Owner { uid: 1, gid: 2, groups: Vec::new() },
        cgroup: parse(json!({"dir": "/g", "inode": 9})),
        foreign: true,
        launcher: ProcessId { pid: 3, start: 4 },
        spared: None,
        grants: vec![grant.clone()],
    };
    let json = json!({
        "v": 1, "id": "s", "boot": "b", "start": Session::default(), "rules": s.rules(),
        "owner": {"uid": 1, "gid": 2, "groups": []}, "cgroup": {"dir": "/g", "inode": 9},
        "foreign": true, "launcher": {"pid": 3, "start": 4}, "spared": null, "grants": [grant],
    });
    round_trip(&saved, json.clone());
    let launched = Saved { start: Session { pid: Some(5), ..Session::default() }, ..saved.clone() };
    assert!(saved.in_place() && !launched.in_place());
    let opening = GrantChange { event: GrantEvent::Opened, grant, uid: 1 };
    assert_eq!(Vec::from_iter(saved.openings()), [Body::Grant(opening.into())]);

    let sessions = SavedSessions::open(&s.instance).unwrap();
    sessions.save(&saved).unwrap();
    assert_eq!(json!(sessions.load().unwrap()), json!([json]));
    assert_eq!(sessions.tally("s"), s.instance.state_dir().join("running/s.tally"));
    sessions.forget("s");
    assert!(sessions.load().unwrap().is_empty());
}

#[test]
fn an_events_file_without_a_daemon_holds_a_gap() {
    let s = Scratch::new();
    assert_eq!(io_kind(&error(EventsFile::create(&s.name("no/dir")))), Some(ErrorKind::NotFound));
    let file = EventsFile::create(&s.dir.join("events")).unwrap();
    file.give_up(&SessionId::from("s"), Session { uid: 7, ..Session::default() }).unwrap();
    let [gap, end] = &events(&s)[..] else { panic!("not two records") };
    assert_eq!(json!([gap["cause"], end["session"], end["uid"]]), json!(["daemon-down", "s", 7]));
}

#[test]
fn the_user_is_told_of_the_start_and_the_end() {
    alone(|_| {
        assert_eq!(output_of(2, || say(7)), "agentwatch: 7\n");
        says(out_of_turn(), "out of turn");
        let line = opening("s", &"/p".into(), Mode::Enforce, &[Layer::Gate, Layer::BpfLsm]);
        assert_eq!(line, "session s is enforcing in /p (layers: gate, BPF LSM)");

        let end = Session { writes: 2, denied: 1, alerts: 1, ..Session::default() };
        let finished = Finished {
            closing: record(Body::Session(end.clone().into())),
            through: 0,
            unstored: Vec::new(),
            alerts: vec![parse(json!({"rule": "outside-root", "count": 2, "message": "m"}))],
            changed: Changed { first: vec!["a".into()], count: 1, more: false },
        };
        assert_eq!(outcome(&finished), Some(&end));
        let lines = [
            "1 project file changed (a), 2 writes, 1 refused, 1 alert",
            "  outside-root: m (2 times)",
            "see `agentwatch alerts --session s` and `agentwatch report s`",
        ];
        assert_eq!(closing(&finished), lines);
    });
}
