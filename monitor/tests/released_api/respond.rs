use std::os::unix::process::ExitStatusExt as _;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};

use agentwatch::correlate::{Action, Standing};
use agentwatch::instance::Instance;
use agentwatch::owner::Owner;
use agentwatch::policy::Rules;
use agentwatch::record::{Body, Name, Op, Record, Response, ResponseKind, SessionId};
use agentwatch::respond::*;
use agentwatch::session::cgroup::Cgroup;
use agentwatch::session::process::identify;
use jiff::Timestamp;

use crate::support::*;

structs! {
    Setup {
        instance: Instance, session: SessionId, owner: Owner, rules: Arc<Rules>, cgroup: Name,
        view: Option<u32>, restore: bool, report: Box<dyn Fn(Report) + Send>,
        drain: Box<dyn Fn() + Send>,
    }
}
enums! {
    Report { Record(Record), HooksChanged(Name) }
}
traits! {
    Report, Responder => [Auto]
    Setup => [Send + Unpin]
}

struct Run {
    responder: Responder,
    reports: mpsc::Receiver<Report>,
    /// Held from a change until its action is handed over, so that `drain` waits for both.
    changing: Arc<Mutex<()>>,
}

impl Run {
    fn start(s: &Scratch, cgroup: &Path) -> Self {
        let ((sender, reports), changing) = (mpsc::channel(), Arc::new(Mutex::new(())));
        let drained = changing.clone();
        let setup = Setup {
            instance: s.instance.clone(),
            session: "s".into(),
            owner: Owner::current().unwrap(),
            rules: Arc::new(s.rules()),
            cgroup: cgroup.into(),
            view: None,
            restore: true,
            report: Box::new(move |report| drop(sender.send(report))),
            drain: Box::new(move || drop(drained.lock())),
        };
        Self { responder: Responder::start(setup).unwrap(), reports, changing }
    }

    fn change(&self, s: &Scratch, file: &str, text: &str, standing: Standing) {
        let _changing = self.changing.lock();
        let (time, path, call) = (Timestamp::now(), s.name(file), Some("c".into()));
        s.write(file, text);
        let (op, killed, other) = (Op::Open, false, None);
        self.responder.act(Action::Guarded { time, path, op, killed, other, call, standing });
    }

    fn settle(&self) -> Vec<Report> {
        let (done, settled) = mpsc::channel();
        self.responder.settle(Box::new(move || done.send(()).unwrap()));
        settled.recv().unwrap();
        self.reports.try_iter().collect()
    }

    fn response(&self) -> Response {
        match &self.settle()[..] {
            [Report::Record(Record { body: Body::Response(it), .. })] => Response::clone(it),
            other => panic!("{} reports, and not one response", other.len()),
        }
    }
}

#[test]
fn a_forbidden_change_is_put_back_to_the_last_granted_one() {
    alone(|s| {
        let (lint, settings) = ("harness/lint.sh", ".claude/settings.json");
        s.write(settings, r#"{"hooks": {"Stop": []}}"#);
        let run = Run::start(s, &s.dir.join("no-cgroup"));
        run.change(s, lint, "granted", Standing::Granted);
        assert!(run.settle().is_empty());

        run.change(s, lint, "forbidden", Standing::Forbidden);
        let Response { action, call, path, quarantine, message: _ } = run.response();
        assert_eq!(
            (action, call, path),
            (ResponseKind::Restored, Some("c".into()), Some(s.name(lint)))
        );
        assert_eq!([s.read(lint), s.read(quarantine.unwrap())], ["granted", "forbidden"]);

        run.change(s, lint, "doubtful", Standing::Doubtful);
        assert_eq!((run.response().action, &*s.read(lint)), (ResponseKind::Restored, "granted"));

        run.change(s, settings, "{}", Standing::ClientSaved);
        assert!(matches!(&run.settle()[..], [Report::HooksChanged(it)] if *it == s.name(settings)));
    });
}

#[test]
fn offenders_are_killed_and_clients_are_not() {
    as_root(|s| {
        let cgroup = Cgroup::create(&own_cgroup(), "s").unwrap();
        let [mut offender, mut client] = [":", ":"].map(|script| s.held_shell(script));
        let processes = [&offender, &client].map(|shell| identify(shell.id()).unwrap());
        processes.iter().for_each(|process| cgroup.admit(process.pid).unwrap());
        let run = Run::start(s, &cgroup.dir);
        run.responder.act(Action::MarkClient(processes[1]));
        run.responder.act(Action::Stop { call: None, processes: processes.into() });
        assert_eq!(run.response().action, ResponseKind::Stopped);
        assert_eq!(offender.wait().unwrap().signal(), Some(libc::SIGKILL));
        assert!(client.wait().unwrap().success());
    });
}
