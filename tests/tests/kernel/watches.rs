//! The `[[watch]]` tables of the host policy, on cgroups of the test's own.

use std::fs;

use agentwatch_tests::{Background, Cgroup, Exec as _, Scratch, Signal, json, wait_until};

/// Its first act is a write to a protected file.
const FIRST_WRITE: &str = "echo changed > harness/rules";

/// A project for the instance `a`, and a table for the cgroups `job-*` beneath `top`.
struct Watched {
    s: Scratch,
    top: Cgroup,
}

impl Watched {
    fn new() -> Self {
        let (s, top) = (Scratch::new(), Cgroup::new());
        s.write("a/agentwatch.toml", "[harness]\nprotect = ['harness/**']\n");
        s.write("a/harness/rules", "original\n");
        s.set_policy(&format!(
            "[[watch]]\ncgroup = {:?}\nroot = {:?}",
            top.path.join("job-*"),
            s.root.join("%i")
        ));
        Self { s, top }
    }

    /// Runs `script` in the project, in the cgroup `name`, which is made if need be.
    fn start(&self, name: &str, script: &str) -> Background {
        let enter = r#"mkdir -p "$0"; echo $$ > "$0/cgroup.procs"; cd a; exec sh -c "$1""#;
        self.s.command("sh").args(["-ec", enter]).arg(self.top.path.join(name)).arg(script).start()
    }

    #[track_caller]
    fn expect_guarded(&self) {
        self.s.wait_for_alert(
            json!({"rule": "protected-write", "path": self.s.root.join("a/harness/rules")}),
        );
        wait_until("the file to be as it was", || self.s.read("a/harness/rules") == "original\n");
    }

    fn wait_until_held(process: &Background) {
        let status = || fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
        wait_until("the process to be held", || status().contains("State:\tT"));
    }
}

/// The programs outlast a daemon that has watches.
impl Drop for Watched {
    fn drop(&mut self) {
        self.s.agentwatch(&["daemon", "--release"]).finish();
    }
}

#[test]
fn a_cgroup_is_guarded_from_its_first_write_and_until_its_table_goes() {
    let w = Watched::new();
    let (s, _daemon) = (&w.s, w.s.daemon());
    w.start("job-a", FIRST_WRITE).wait();
    w.expect_guarded();
    w.start("other", "mkdir $S/outside/free").wait().ok();
    let sessions = s.reads(&["sessions"]);
    let [id] = sessions.field("session")[..] else { panic!("{sessions:?}") };
    assert_eq!(s.reads(&["alerts"]).field("rule"), ["protected-write"]);
    s.agentwatch(&["stop", id]).finish().fails_with("the host policy watches");

    s.set_policy("");
    s.agentwatch(&["policy", "reload"]).finish().ok();
    wait_until("its end", || s.reads(&["sessions"]).field("state") == ["ended"]);
    w.start("job-a", FIRST_WRITE).wait().ok();
}

#[test]
fn what_starts_while_there_is_no_daemon_waits_for_the_next() {
    let w = Watched::new();
    w.s.daemon().stop(Signal::KILL);
    let mut job = w.start("job-a", FIRST_WRITE);
    Watched::wait_until_held(&job);
    assert_eq!(w.s.read("a/harness/rules"), "original\n");
    let daemon = w.s.daemon();
    job.wait();
    w.expect_guarded();

    // Or until agentwatch is taken off the machine.
    daemon.stop(Signal::TERM).ok();
    let mut job = w.start("job-b", "true");
    Watched::wait_until_held(&job);
    w.s.agentwatch(&["daemon", "--release"]).finish().ok();
    job.wait().ok();
}

#[test]
fn a_cgroup_that_is_not_guarded_in_full_is_an_alert() {
    let w = Watched::new();
    let mut early = w.start("job-a", "echo running; sleep 600");
    early.wait_for_output("running");
    let (s, _daemon) = (&w.s, w.s.daemon());
    let alert = s.wait_for_alert(json!({"rule": "not-guarded"}));
    assert!(alert["message"].as_str().unwrap().contains("was running before its watch"), "{alert}");
    s.agentwatch(&["health"]).finish().ok();

    s.write("broken/agentwatch.toml", "[oops");
    assert_ne!(w.start("job-broken", ": > ran").wait().status, 0);
    assert!(!s.root.join("a/ran").exists());
    wait_until("the second alert", || s.reads(&["alerts"]).field("rule") == ["not-guarded"; 2]);
    let health = s.agentwatch(&["health"]).finish();
    assert!(health.status == 1 && health.stdout.contains("job-broken"), "{health:?}");
}

#[test]
fn a_watch_command_that_is_killed_leaves_its_guard_for_the_next() {
    let w = Watched::new();
    let (s, cgroup) = (&w.s, w.top.path.join("plain"));
    s.set_policy("");
    fs::create_dir(&cgroup).unwrap();
    let _daemon = s.daemon();
    let watch = |root| s.agentwatch(&["watch", "--root", root, "--cgroup"]).arg(&cgroup).start();
    let mut first = watch("a");
    first.wait_for_output("layers");
    first.signal(Signal::KILL);
    let alert = s.wait_for_alert(json!({"rule": "not-guarded"}));
    w.start("plain", FIRST_WRITE).wait();
    w.expect_guarded();

    watch(".").wait().fails_with("with other options");
    let mut second = watch("a");
    second
        .wait_for_output(&format!("going on with session {}", alert["session"].as_str().unwrap()));
    let mut left = w.start("plain", "echo running; exec sleep 600");
    left.wait_for_output("running");
    second.signal(Signal::TERM);
    assert!(second.wait().stderr.contains("no longer guarded"));
    s.reads(&["sessions"]).expect(json!({"state": "ended", "unguarded": 1}));
}
