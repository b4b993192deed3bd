//! A make-believe session that feeds the correlator what the kernel and the hook would.

mod alerts;
mod attribution;
mod bounds;
mod clients;
mod late_shells;

use std::fs;

use jiff::SignedDuration;
use tempfile::TempDir;

use super::*;
use crate::policies::{HostPolicy, SessionSpec, UserDirs};
use crate::records::{
    Alert, AlertRule, Call, CallEnd, Client, Decision, Hook, Op, Outcome, Process, ProcessEvent,
    ToolKind, Verdict, Write,
};
use crate::sys::Instance;

const OUTSIDE: &str = "/srv/other/file";

struct World {
    correlator: Correlator,
    start: Session,
    out: Output,
    now: Timestamp,
    last_pid: u32,
    /// The client, if the world was made with one.
    client: u32,
    _dir: TempDir,
}

impl World {
    /// An enforcing session whose manifest protects `harness/`.
    fn bare(layers: &[Layer]) -> Self {
        let dir = TempDir::new().unwrap();
        let root = dir.path().canonicalize().unwrap().join("project");
        fs::create_dir(&root).unwrap();
        fs::write(root.join("agentwatch.toml"), "[harness]\nprotect = ['harness/**']").unwrap();
        let user_dirs = UserDirs { home: Some("/home/dev".into()), ..UserDirs::default() };
        let spec = SessionSpec { root: root.into(), places: user_dirs, ..SessionSpec::default() };
        let instance = Instance::at(dir.path().join("state"));
        let rules = Rules::load(&instance, &HostPolicy::default(), &spec).unwrap();
        let table = Arc::new(Table::compile(&rules, &[]).unwrap());
        let start = Session {
            root: spec.root,
            layers: layers.to_vec(),
            rules: Some(rules),
            ..Session::default()
        };
        Self {
            correlator: Correlator::new("s".into(), &start, table),
            start,
            out: Output::default(),
            now: Timestamp::from_second(Timestamp::now().as_second()).unwrap(),
            last_pid: 100,
            client: 0,
            _dir: dir,
        }
    }

    /// A session in which `client` runs and its hook has been heard.
    fn with(client: &[&str], layers: &[Layer]) -> Self {
        let mut world = Self::bare(layers);
        world.client = world.spawn(1, client);
        world.event("SessionStart");
        world
    }

    fn claude() -> Self {
        Self::with(&["/bin/claude"], &[Layer::Gate])
    }

    fn path(&self, path: &str) -> BytePath {
        self.start.root.join(path).into()
    }

    fn wait(&mut self, millis: i64) {
        self.now += SignedDuration::from_millis(millis);
    }

    fn feed(&mut self, body: Body) -> bool {
        self.wait(1);
        self.correlator.feed(Record::new(self.now, "s".into(), body), &mut self.out)
    }

    fn step(&mut self, event: ProcessEvent, pid: u32, more: impl FnOnce(&mut Process)) {
        let (subtree, exe, command, call, args) = Default::default();
        let mut process = Process {
            event,
            id: id(pid),
            ppid: 0,
            subtree,
            exe,
            command,
            call,
            cut: false,
            args,
            impostor: false,
            packages: None,
            only_failed: false,
        };
        more(&mut process);
        self.feed(Body::Process(process));
    }

    fn fork(&mut self, parent: u32) -> u32 {
        self.last_pid += 1;
        self.step(ProcessEvent::Fork, self.last_pid, |process| process.ppid = parent);
        self.last_pid
    }

    fn exec(&mut self, pid: u32, args: &[&str], call: Option<&str>) {
        self.step(ProcessEvent::Exec, pid, |process| {
            process.exe = Some(args[0].into());
            process.args = args.iter().map(|&arg| arg.into()).collect();
            process.call = call.map(Into::into);
        });
    }

    fn spawn(&mut self, parent: u32, args: &[&str]) -> u32 {
        let pid = self.fork(parent);
        self.exec(pid, args, None);
        pid
    }

    fn exit(&mut self, pid: u32) {
        self.step(ProcessEvent::Exit, pid, |_| {});
    }

    /// Runs the hook beneath `parent`, through `sh -c`. Returns whether it was believed.
    fn hook(&mut self, parent: u32, body: impl FnOnce(Option<u32>) -> Body) -> bool {
        let shell = self.spawn(parent, &["/bin/sh", "-c", "agentwatch hook"]);
        let hook = self.spawn(shell, &["/bin/agentwatch", "hook"]);
        let believed = self.feed(body(Some(hook)));
        self.exit(hook);
        self.exit(shell);
        believed
    }

    fn event(&mut self, event: &str) {
        self.hook(self.client, |pid| Body::Hook(Hook { event: event.into(), client: None, pid }));
    }

    fn begin(&mut self, call: Call) {
        assert!(self.hook(self.client, |pid| Body::Call(Call { pid, ..call }.into())));
    }

    fn end(&mut self, call: &str, changed: bool) {
        let end = |pid| Body::CallEnd(CallEnd { call: call.into(), failed: false, changed, pid });
        assert!(self.hook(self.client, end));
    }

    fn edit(&self, call: &str, path: &str) -> Call {
        Call { paths: vec![self.path(path)], ..tool(call, "Edit", ToolKind::File) }
    }

    /// Starts a shell as Claude Code does.
    fn shell(&mut self, command: &str) -> u32 {
        self.spawn(self.client, &["/bin/bash", "-c", &claude_script(command)])
    }

    /// Begins a shell call and starts its shell.
    fn run(&mut self, call: &str, command: &str) -> u32 {
        self.begin(bash(call, command));
        self.shell(command)
    }

    fn change(&self, pid: u32, op: Op, path: &str) -> Write {
        let exe = self.correlator.tree.get(pid).map(|node| node.lineage.exe.clone());
        Write::new(pid, exe.unwrap_or_default(), op, self.path(path), Outcome::Done)
    }

    /// Feeds a write and returns it as it was recorded.
    fn record(&mut self, write: Write) -> Write {
        self.feed(Body::Write(write));
        self.correlator.flush(&mut self.out);
        self.writes().pop().unwrap()
    }

    fn write(&mut self, pid: u32, path: &str) -> Write {
        self.record(self.change(pid, Op::Open, path))
    }

    fn writes(&self) -> Vec<Write> {
        let write = |record: &Record| match &record.body {
            Body::Write(write) => Some(write.clone()),
            _ => None,
        };
        self.out.records.iter().filter_map(write).collect()
    }

    /// The alerts, with their final counts.
    fn alerts(&mut self) -> Vec<Alert> {
        self.correlator.flush(&mut self.out);
        let mut alerts: Vec<Alert> = Vec::new();
        for record in &self.out.records {
            if let Body::Alert(alert) = &record.body {
                match alerts.iter_mut().find(|earlier| earlier.id == alert.id) {
                    Some(earlier) => *earlier = Alert::clone(alert),
                    None => alerts.push(Alert::clone(alert)),
                }
            }
        }
        alerts
    }

    fn rules(&mut self) -> Vec<AlertRule> {
        self.alerts().iter().map(|alert| alert.rule).collect()
    }

    /// Feeds all that was recorded, as JSON, to a second correlator, and expects the same again.
    fn replays(mut self) {
        let (writes, alerts) = (self.writes(), self.alerts());
        let table = Table::compile(&self.correlator.rules, &[]).unwrap().into();
        self.correlator = Correlator::new("s".into(), &self.start, table);
        self.correlator.replay(false);
        for record in std::mem::take(&mut self.out.records) {
            if !matches!(record.body, Body::Alert(_)) {
                let record = serde_json::from_str(&serde_json::to_string(&record).unwrap());
                assert!(self.correlator.feed(record.unwrap(), &mut self.out));
            }
        }
        assert_eq!((self.writes(), self.alerts()), (writes, alerts));
    }
}

fn id(pid: u32) -> ProcessId {
    ProcessId { pid, start: pid.into() }
}

fn tool(call: &str, tool: &str, kind: ToolKind) -> Call {
    Call { call: call.into(), tool: tool.into(), kind: Some(kind), ..Call::default() }
}

fn bash(call: &str, command: &str) -> Call {
    Call { command: Some(crate::records::mask(command)), ..tool(call, "Bash", ToolKind::Shell) }
}

fn claude_script(command: &str) -> String {
    let quoted = command.replace('\'', r#"'"'"'"#);
    format!(
        "source /h/.claude/shell-snapshots/s.sh && export PATH=/private && {{ 'eval' 'x'; }} && \
         eval '{quoted}' < /dev/null && pwd -P >| /tmp/claude-0a-cwd"
    )
}

/// The call, the verdict, and whether they are certain.
fn attribution(write: &Write) -> (Option<&str>, Verdict, bool) {
    (write.call.as_deref(), write.verdict, write.certain)
}

fn implied(call: &str) -> (Option<&str>, Verdict, bool) {
    (Some(call), Verdict::Implied, true)
}

fn declared(call: &str) -> (Option<&str>, Verdict, bool) {
    (Some(call), Verdict::Declared, true)
}

fn failed(write: Write, errno: i32) -> Write {
    Write { outcome: Outcome::Failed, errno: Some(errno), ..write }
}
