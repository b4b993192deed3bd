use std::fmt::Debug;
use std::mem::take;
use std::sync::Arc;

use agentwatch::correlate::*;
use agentwatch::policy::Table;
use agentwatch::record::*;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::*;

structs! {
    Output { records: Vec<Record>, actions: Vec<Action> }
}
enums! {
    Action {
        MarkClient(ProcessId),
        Stop { call: Option<Arc<str>>, processes: Vec<ProcessId> },
        Guarded {
            time: Timestamp, path: Name, op: Op, killed: bool, other: Option<Name>,
            call: Option<Arc<str>>, standing: Standing,
        },
        Gap,
    }
    Standing { Granted, ClientSaved, Forbidden, Doubtful }
}
traits! {
    Action => [Auto + Clone + Debug + PartialEq]
    Correlator => [Auto]
    Output => [Auto + Debug + Default]
    Standing => [Auto + Copy + Debug + Eq]
}

struct Run {
    s: Scratch,
    correlator: Correlator,
    out: Output,
}

impl Run {
    fn new(layers: &[Layer]) -> Self {
        let s = Scratch::new();
        let (root, rules) = (s.root.clone().into(), s.rules());
        let table = Arc::new(Table::compile(&rules, &[]).unwrap());
        let start =
            Session { root, layers: layers.into(), rules: Some(rules), ..Session::default() };
        Self { s, correlator: Correlator::new("s".into(), &start, table), out: Output::default() }
    }

    fn feed(&mut self, body: Body) -> bool {
        self.correlator.feed(record(body), &mut self.out)
    }

    /// Starts a program. Its arguments are in no JSON, and are all that tells a client.
    fn spawn(&mut self, ppid: u32, pid: u32, args: &[&str]) {
        let step = |event| parse(json!({"event": event, "pid": pid, "start": pid, "ppid": ppid}));
        self.feed(Body::Process(step("fork")));
        let (exe, args) = (Some(args[0].into()), args.iter().map(|&arg| arg.into()).collect());
        self.feed(Body::Process(Process { exe, args, ..step("exec") }));
    }

    fn write(&mut self, pid: u32, path: &str) {
        let write = Write::new(pid, "/bin/sh".into(), Op::Open, self.s.name(path), Outcome::Done);
        assert!(self.feed(Body::Write(write)));
    }

    /// The given fields of each record of one type since the last look.
    fn take(&mut self, kind: &str, fields: [&str; 2]) -> Value {
        self.correlator.flush(&mut self.out);
        let records = take(&mut self.out.records).into_iter().map(|record| json!(record));
        let wanted = records.filter(|record| record["type"] == kind);
        wanted.map(|record| json!(fields.map(|field| &record[field]))).collect()
    }
}

#[test]
fn ties_writes_to_the_calls_of_a_client() {
    let mut run = Run::new(&[Layer::Gate]);
    run.spawn(1, 10, &["/bin/node", "/lib/gemini"]);
    run.spawn(10, 11, &["/bin/agentwatch", "hook"]);
    let call = |id: &str, kind, pid| Call {
        call: id.into(),
        kind: Some(kind),
        pid: Some(pid),
        ..Call::default()
    };
    let edit = Call { paths: vec![run.s.name("a")], ..call("edit", ToolKind::File, 11) };
    assert!(run.feed(Body::Call(edit.into())));
    assert_eq!(take(&mut run.out.actions), [Action::MarkClient(ProcessId { pid: 10, start: 10 })]);
    assert_eq!(run.correlator.open_calls(), 1);
    run.write(10, "a");
    assert_eq!(run.take("write", ["call", "verdict"]), json!([["edit", "declared"]]));
    run.feed(Body::CallEnd(CallEnd { call: "edit".into(), pid: Some(11), ..CallEnd::default() }));
    assert_eq!(run.correlator.open_calls(), 0);

    run.spawn(10, 12, &["/bin/agentwatch", "hook"]);
    run.feed(Body::Call(
        Call { command: Some("make".into()), ..call("make", ToolKind::Shell, 12) }.into(),
    ));
    run.spawn(10, 13, &["/bin/bash", "-c", "make"]);
    run.write(13, OUTSIDE);
    assert_eq!(run.take("alert", ["rule", "call"]), json!([["outside-root", "make"]]));
    let processes = vec![ProcessId { pid: 13, start: 13 }];
    assert_eq!(run.out.actions, [Action::Stop { call: Some("make".into()), processes }]);
    says(run.correlator.feedback("make").unwrap(), OUTSIDE);
    assert_eq!(run.correlator.feedback("make"), None);

    // What a tool call starts cannot speak for the hook.
    run.spawn(13, 14, &["/bin/agentwatch", "hook"]);
    assert!(!run.feed(Body::Call(call("forged", ToolKind::File, 14).into())));
}

#[test]
fn a_guarded_change_is_forbidden_until_it_is_granted() {
    let mut run = Run::new(&[]);
    let standing = |run: &mut Run, file| {
        run.write(5, file);
        let Some(Action::Guarded { time, path, op, killed, other, call, standing }) =
            take(&mut run.out.actions).into_iter().find(|it| matches!(it, Action::Guarded { .. }))
        else {
            panic!("no action for {file}")
        };
        assert!(time >= crate::support::time() && path == run.s.name(file));
        assert_eq!((op, killed, other, call), (Op::Open, false, None, None));
        standing
    };
    assert_eq!(standing(&mut run, "harness/a"), Standing::Forbidden);
    assert_eq!(run.take("alert", ["id", "rule"]), json!([["s-1", "protected-write"]]));

    let grant = run.s.grant(GrantKind::Sentinel, "harness/**");
    run.feed(Body::Grant(GrantChange { event: GrantEvent::Opened, grant, uid: 0 }.into()));
    assert_eq!(standing(&mut run, "harness/b"), Standing::Granted);
    let unlock = run.s.grant(GrantKind::Unlock, "core/**");
    run.correlator.set_table(Table::compile(&run.s.rules(), &[unlock]).unwrap().into());
    assert_eq!(standing(&mut run, "core/a"), Standing::Granted);
    assert_eq!(run.correlator.alerts_raised(), 1);
}

#[test]
fn a_resumed_session_numbers_its_alerts_on() {
    let mut run = Run::new(&[]);
    run.correlator.resume(4, &[ProcessId { pid: 10, start: 10 }]);
    run.feed(Body::Loss(Loss { count: 3, cause: LossCause::Overflow, processes: 0, since: None }));
    assert_eq!(run.out.actions, [Action::Gap]);
    run.correlator.hooks_changed(time(), run.s.name(".claude/settings.json"), &mut run.out);
    let alerts = json!([["s-5", "events-lost"], ["s-6", "protected-write"]]);
    assert_eq!((run.take("alert", ["id", "rule"]), run.correlator.alerts_raised()), (alerts, 6));
}

#[test]
fn repeats_fold_until_the_deadline_unless_they_are_replayed() {
    let mut run = Run::new(&[]);
    assert_eq!(run.correlator.deadline(), None);
    (0..2).for_each(|_| run.write(5, "a"));
    let deadline = run.correlator.deadline().unwrap();
    run.correlator.tick(time(), &mut run.out);
    assert_eq!(run.out.records, []);
    run.correlator.tick(deadline, &mut run.out);
    assert!(matches!(
        run.out.records[..],
        [Record { body: Body::Write(Write { count: 2, .. }), .. }]
    ));

    let mut run = Run::new(&[]);
    run.correlator.replay(false);
    (0..2).for_each(|_| run.write(5, "a"));
    assert_eq!(run.take("write", ["time", "count"]), json!([[TIME, null], [TIME, null]]));
}
