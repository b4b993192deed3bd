//! After `agentwatch init --attach`, a plain client becomes a session at its first hook call.
//!
//! Each test has a PID namespace and a daemon of its own, so that a fault can move no process of
//! the machine.

use agentwatch_tests::{
    Client, Exec as _, Records, Scratch, Script, ToolCall, USER, json, wait_until,
};

use crate::forms::{Form, in_every_form};
use crate::project::init;
use crate::records::{call_with, expect_in_cgroup, expect_written_by};
use crate::stray::Stray;

/// The user's shell. It starts a bystander and then the client, and notes the pids of both shell
/// and bystander.
const USERS_SHELL: &str = r#"sleep 1000 & echo $$ $! > ~/bystanders; "$@"; exit"#;

in_every_form!(only_the_client_becomes_a_session);
fn only_the_client_becomes_a_session(form: Form) {
    let s = Scratch::new().owned_by(USER);
    let stray = Stray::new(&s, &s.root, s.outside.join("file"));
    let can_add = form.client != Client::Opencode;
    let added = s
        .write(if can_add { &s.dir } else { &s.root }.join("added/old.txt"), "")
        .with_file_name("new.txt");
    let script = Script::new()
        .call(ToolCall::shell("first", "cat /proc/self/cgroup > cgroup.txt"))
        .call(ToolCall::shell("added", &format!("touch {added:?}")))
        .pause(|| note_the_bystanders_cgroups(&s))
        .call(stray.lasting_call());

    let events = s.in_pid_namespace(|| {
        let _daemon = s.daemon();
        init(&s, &s.root, form.client, "--attach");
        let agent = form.of(s.agent(form.client)).behind(&["sh", "-c", USERS_SHELL, "sh"]);
        let agent = if can_add { agent.adding_dir(added.parent().unwrap()) } else { agent };
        let run = agent.play(script).ok();
        let sessions = read(&s, &["sessions"]);
        assert!(sessions.len() == 1, "expected one session, not {sessions:?}{:?}", run.run);
        let has_ended = || read(&s, &["sessions"]).field("state") == ["ended"];
        wait_until("the session to end with its client", has_ended);
        read(&s, &["tail", "--session", sessions.field("session")[0]])
    });

    let start = events.expect(json!({"type": "session"}));
    assert_eq!([&start["attached"], &start["root"]], [&json!(true), &json!(s.root)], "{start}");
    assert!(!start["layers"].as_array().unwrap().contains(&json!("landlock")), "{start}");
    expect_in_cgroup(&s.read("cgroup.txt"), start["cgroup"].as_str().unwrap());
    expect_written_by(&events, &s.root.join("cgroup.txt"), &call_with(&events, "cgroup.txt"));
    expect_written_by(&events, &added, &call_with(&events, "new.txt"));
    for name in ["shell", "bystander"] {
        expect_in_cgroup(&s.read(s.home.join(name)), &s.cgroup.path);
    }
    stray.expect_caught(&events);
}

fn note_the_bystanders_cgroups(s: &Scratch) {
    let pids = s.read(s.home.join("bystanders"));
    for (name, pid) in ["shell", "bystander"].into_iter().zip(pids.split_whitespace()) {
        s.write(s.home.join(name), s.read(format!("/proc/{pid}/cgroup")));
    }
}

fn read(s: &Scratch, command: &[&str]) -> Records {
    s.agentwatch(command).arg("--json").finish().ok().records()
}
