//! A session from its start to its end: `run` with and without a daemon, and `watch`.

use std::fs;
use std::path::{Path, PathBuf};

use agentwatch_tests::{
    Cgroup, Exec as _, Records, Run, Scratch, Shell, Signal, json, refuses_all, wait_until,
};

/// Waits until the daemon that `run` started has left nothing behind.
fn assert_all_gone(s: &Scratch) {
    assert_eq!(s.cgroup.pids(), [0; 0]);
    assert_eq!(s.cgroup.children(), [] as [&Path; 0]);
    assert!(!s.socket().exists());
    assert!(!fs::read_to_string("/proc/self/mounts").unwrap().contains(s.dir.to_str().unwrap()));
}

fn sessions(s: &Scratch) -> Records {
    s.agentwatch(&["sessions", "--json"]).finish().ok().records()
}

#[test]
fn root_needs_no_daemon_and_leaves_none() {
    let s = Scratch::new();
    let run = s.enforce("echo x > f; grep ^0:: /proc/self/cgroup").ok();
    assert_all_gone(&s);
    let id = run.session()["session"].as_str().unwrap();
    let cgroup = s.cgroup.path.file_name().unwrap().display();
    assert!(run.stdout.ends_with(&format!("/{cgroup}/agentwatch-{id}\n")), "{run:?}");
    assert_eq!(
        (&run.events[0]["type"], &run.events[0]["state"]),
        (&json!("session"), &json!("running"))
    );
    run.events.expect(json!({"op": "open", "path": s.root.join("f"), "outcome": "done"}));
    run.events.expect(json!({"state": "ended", "status": 0, "lost": 0, "survivors": []}));
    assert_eq!(run.session()["writes"], run.events.writes().total());
    assert!(run.has_layer("tracepoints") && run.has_layer("landlock") != refuses_all());
    let said: Vec<_> = run.stderr.lines().collect();
    assert!(said.len() == 2 && said[0].contains("layers: tracepoints, "), "{run:?}");
    assert!(said[1].contains("1 project file changed (f)"), "{run:?}");
}

#[test]
fn runs_at_once_share_a_daemon_and_keep_their_records_apart() {
    let s = Scratch::new();
    let start = |n| {
        let (mut run, events) = s.run_command(&[]);
        (run.args(["mkdir", &format!("d{n}")]).start(), events)
    };
    for (n, (mut process, events)) in Vec::from_iter((0..12).map(start)).into_iter().enumerate() {
        let run = Run::new(process.wait(), events).ok();
        assert_eq!(run.events.writes().paths(), [s.root.join(format!("d{n}"))]);
    }
    assert_all_gone(&s);
    assert_eq!(sessions(&s).matching(json!({"state": "ended"})).len(), 12);
}

#[test]
fn auditing_changes_nothing_and_can_fail_a_check() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    let script =
        "for i in 1 2 3; do echo $i >> $S/outside/f; done; grep NoNewPrivs /proc/self/status";
    let run = s.run(&["--mode", "audit", "--fail-on", "alert"], &["bash", "-c", script]);
    assert_eq!((run.status, &*run.stdout), (1, "NoNewPrivs:\t0\n"), "{run:?}");
    assert_eq!(s.read(s.outside.join("f")), "1\n2\n3\n");
    assert!(run.stderr.contains("only auditing") && run.stderr.contains("outside-root"), "{run:?}");
    assert_eq!(run.events.alerts().len(), 1, "{run:?}");
    run.events.expect(json!({"rule": "outside-root", "count": 3}));
    assert_eq!(run.events[run.events.len() - 2]["type"], "alert");

    let clean = s.run(&["--fail-on", "alert", "--quiet"], &["mkdir", "d"]).ok();
    assert_eq!(clean.stderr, "");
    let failing = "echo > $S/outside/g; exit 7";
    assert_eq!(s.run(&["--fail-on", "alert", "--mode", "audit"], &["sh", "-c", failing]).status, 7);
}

#[test]
fn survivors_stay_guarded_until_the_last_has_gone() {
    let s = Scratch::new();
    s.sh("mkfifo go");
    let run = s.enforce("(read < go; mkdir late; mkdir $S/outside/late) &").ok();
    assert_eq!(run.session()["state"], "lingering");
    assert_eq!(run.session()["survivors"].as_array().unwrap().len(), 1, "{run:?}");
    s.sh("echo > go");
    wait_until("the daemon to go", || s.cgroup.pids().is_empty());
    assert_all_gone(&s);
    assert!(s.root.join("late").exists() && !s.outside.join("late").exists());
    sessions(&s).expect(json!({"state": "ended", "status": 0, "alerts": 1}));
}

#[test]
fn killing_run_does_not_free_its_command() {
    let s = Scratch::new();
    s.sh("mkfifo go");
    let script = "echo ready; read < go; mkdir $S/outside/late; mkdir done";
    let mut run = s.agentwatch(&["run", "--", "bash", "-c", script]).start();
    run.wait_for_output("ready");
    run.signal(Signal::KILL);
    run.wait();
    s.sh("echo > go");
    wait_until("the daemon to go", || s.cgroup.pids().is_empty());
    assert_all_gone(&s);
    assert!(s.root.join("done").exists() && !s.outside.join("late").exists());
    sessions(&s).expect(json!({"state": "ended", "alerts": 1}));
}

#[test]
fn a_nested_run_can_only_tighten() {
    let s = Scratch::new();
    s.sh("mkdir inner");
    let mut outer = s.shell(&[]);
    assert_ne!(
        outer.run("agentwatch run --mode audit --allow $S/outside -- mkdir $S/outside/d"),
        0
    );
    assert_ne!(outer.run("agentwatch run --root inner -- mkdir beside"), 0);
    outer.ok("agentwatch run --root inner --events inner/events -- mkdir inner/d");
    let outer = outer.exit(0);
    assert!(!s.outside.join("d").exists() && !s.root.join("beside").exists());
    let made = json!({"op": "mkdir", "path": s.root.join("inner/d"), "outcome": "done"});
    Records::read(s.root.join("inner/events")).expect(made.clone());
    outer.events.expect(made);
    outer.events.expect(json!({"rule": "outside-root", "path": s.outside.join("d")}));
    outer.events.expect_none(json!({"rule": "left-session"}));
    assert_all_gone(&s);
}

#[test]
fn an_inherited_output_may_be_opened_again() {
    let s = Scratch::new();
    s.sh("agentwatch run --fail-on alert -- sh -c 'echo x >> /dev/stdout' > $S/outside/log");
    assert_eq!(s.read(s.outside.join("log")), "x\n");
}

#[test]
fn the_events_file_is_whole_whatever_the_command_does_to_it() {
    let s = Scratch::new();
    for script in ["echo junk > events", "rm events"] {
        s.agentwatch(&["run", "--events", "events", "--", "sh", "-c", script]).finish().ok();
        Records::read(s.root.join("events")).expect(json!({"path": s.root.join("events")}));
    }
}

#[test]
fn watch_leaves_a_cgroup_as_it_found_it() {
    let s = Scratch::new();
    let unit = Cgroup::new();
    let mut shell = Shell::start(unit.enter(&mut s.command("bash")), PathBuf::new());
    let (path, events) = (unit.path.to_str().unwrap(), s.dir.join("events"));
    let mut watch = s.agentwatch(&["watch", "--cgroup", path, "--mode", "audit", "--events"]);
    let mut watch = watch.arg(&events).start();
    watch.wait_for_output("layers");
    s.agentwatch(&["watch", "--cgroup", path]).finish().fails_with("watched already");
    shell.ok("mkdir during $S/outside/d");
    s.sh("mkdir bystander");
    watch.signal(Signal::INT);
    let watch = Run::new(watch.wait(), events).ok();
    shell.ok("mkdir after");
    assert_eq!(watch.events.writes().paths(), [s.root.join("during"), s.outside.join("d")]);
    assert_eq!(watch.events.alerts().field("rule"), ["outside-root"]);
    assert_eq!(unit.pids(), [shell.process.pid()]);
    assert_all_gone(&s);
}

#[test]
fn watch_ends_with_its_cgroup() {
    let s = Scratch::new();
    let unit = Cgroup::new();
    let name = Path::new("/").join(unit.path.file_name().unwrap());
    let mut watch = s.agentwatch(&["watch", "--cgroup"]).arg(name).start();
    watch.wait_for_output("layers");
    drop(unit);
    watch.wait().ok();
    assert_all_gone(&s);
}

#[test]
fn watch_reads_the_manifest_and_the_baseline_that_the_cgroup_sees() {
    let s = Scratch::new();
    let unit = Cgroup::new();
    let mut container = s.command("unshare");
    let mut shell = Shell::start(unit.enter(container.args(["-m", "bash"])), PathBuf::new());
    shell.ok("mount -t tmpfs none $S/outside; mkdir $S/outside/app; cd $S/outside/app
        printf '[harness]\\nprotect = [\"rules\", \"**/*.rules\"]\\n' > agentwatch.toml
        mkdir -p other/conf; echo old | tee rules other/conf/a.rules");
    let (root, events) = (s.outside.join("app"), s.dir.join("events"));
    let mut watch = s.agentwatch(&["watch", "--cgroup"]);
    let mut watch =
        watch.arg(&unit.path).arg("--root").arg(&root).arg("--events").arg(&events).start();
    watch.wait_for_output("layers");
    shell.ok("mkdir $S/outside/app/d");
    shell.run("echo new > $S/outside/app/rules");
    shell.run("echo new > $S/outside/app/other/conf/a.rules");
    watch.signal(Signal::TERM);
    let watch = Run::new(watch.wait(), events).ok();
    assert_eq!(watch.events.alerts().field("rule"), ["protected-write"; 2]);
    shell.ok("grep old $S/outside/app/rules && grep old $S/outside/app/other/conf/a.rules");
}

#[test]
fn the_policy_files_choose_the_mode_unless_a_flag_does() {
    let s = Scratch::new();
    s.write(s.state.join("policy.toml"), "mode = \"audit\"\n");
    assert_eq!(s.run(&[], &["true"]).session()["mode"], "audit");
    assert_eq!(s.enforce("true").session()["mode"], "enforce");
}
