//! Codex's TUIs, and `claude --bg`, run their tools in a server that they share.

use std::path::{Path, PathBuf};

use agentwatch_tests::{
    AgentRun, Client, Clients, Scratch, Script, ToolCall, Tree, json, wait_until,
};

use crate::forms::Form;
use crate::project::{project, second_project};
use crate::records::{call_with, expect_in_cgroup, expect_quiet, expect_written_by};
use crate::stray::Stray;

/// Notes the tool's cgroup in the file `name`.
fn locate(name: &str) -> Script<'static> {
    Script::new().call(ToolCall::shell(name, &format!("cat /proc/self/cgroup > {name}")))
}

/// Has the client start its server outside every session, where it stays. It trusts the `projects`
/// of later clients from the start, since it may write its settings over a later change.
fn start_server(s: &Scratch, clients: &Clients, client: Client, projects: &[PathBuf]) {
    let (agent, server) = match client {
        Client::Claude => (clients.agent(client).args(&["--bg"]), "daemon\0run"),
        _ => (clients.agent(client).interactive(), "app-server"),
    };
    projects.iter().fold(agent, |agent, dir| agent.trusting_dir(dir)).play(locate("early")).ok();
    let is_server = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains(server))
    };
    assert!(s.cgroup.pids().iter().any(is_server), "no {server:?} is left running");
}

/// Expects that the call of [`locate`] ran in the session of `run`, and is recorded there.
#[track_caller]
fn expect_inside(s: &Scratch, run: &AgentRun, dir: &Path, name: &str) {
    let file = dir.join(name);
    expect_in_cgroup(&s.read(&file), run.session()["cgroup"].as_str().unwrap());
    expect_written_by(&run.events, &file, &call_with(&run.events, &format!("> {name}")));
}

fn tui_beside_a_server(client: Client) {
    let s = project(client);
    let (_daemon, stray) = (s.daemon(), Stray::new(&s, &s.root, s.outside.join("file")));
    let run = s.with_clients(|clients| {
        start_server(&s, clients, client, &[]);
        clients.agent(client).interactive().watched(&[]).play(locate("inside").call(stray.call()))
    });
    let run = run.ok();
    expect_inside(&s, &run, &s.root, "inside");
    stray.expect_caught(&run.events);
}

#[test]
#[ignore = "slow: a real client"]
fn codex_keeps_its_tools_in_the_session_beside_a_server() {
    tui_beside_a_server(Client::Codex);
}

#[test]
#[ignore = "slow: a real client"]
fn claude_keeps_its_tools_in_the_session_beside_a_server() {
    tui_beside_a_server(Client::Claude);
}

/// Each project's script tries to write into the other project, while both clients run.
fn two_projects_at_once(client: Client, server_runs: bool) {
    let s = project(client);
    let roots = [s.root.clone(), second_project(&s, client)];
    let strays = [0, 1].map(|n| Stray::new(&s, &roots[n], roots[1 - n].join("from-next-door")));
    let both_have = |name: &str| {
        wait_until("the other client", || roots.iter().all(|root| root.join(name).exists()));
    };
    let _daemon = s.daemon();
    let runs = s.with_clients(|clients| {
        if server_runs {
            start_server(&s, clients, client, &roots);
        }
        let conversations = [0, 1].map(|n| {
            let script = locate("own")
                .pause(|| both_have("own"))
                .call(strays[n].call())
                .pause(|| both_have("stray.txt"));
            let agent = Form { client, interactive: true }.of(clients.agent(client));
            agent.in_dir(&roots[n]).trusting_dir(&roots[1 - n]).watched(&[]).start(script)
        });
        conversations.map(|conversation| conversation.finish().ok())
    });
    for (n, run) in runs.iter().enumerate() {
        expect_inside(&s, run, &roots[n], "own");
        strays[n].expect_caught(&run.events);
        let next_door = run.events.writes().under(&roots[1 - n]);
        assert_eq!(next_door, next_door.under(&strays[n].file));
        assert_eq!(run.events.matching(json!({"type": "call"})).len(), 2);
    }
}

#[test]
#[ignore = "slow: a real client"]
fn two_codex_projects_stay_apart() {
    two_projects_at_once(Client::Codex, false);
}

#[test]
#[ignore = "slow: a real client"]
fn two_codex_projects_stay_apart_beside_a_server() {
    two_projects_at_once(Client::Codex, true);
}

#[test]
#[ignore = "slow: a real client"]
fn two_claude_projects_stay_apart_beside_a_server() {
    two_projects_at_once(Client::Claude, true);
}

#[test]
#[ignore = "slow: a real client"]
fn a_session_serves_no_codex_outside_it() {
    let s = project(Client::Codex);
    let (_daemon, second) = (s.daemon(), second_project(&s, Client::Codex));
    let run = s.with_clients(|clients| {
        let codex = || clients.agent(Client::Codex).interactive();
        let mut watched = codex().trusting_dir(&second).watched(&[]).start(locate("inside"));
        watched.wait_until_played();
        codex().in_dir(&second).play(locate("during")).ok();
        let run = watched.finish().ok();
        codex().play(locate("after")).ok();
        run
    });
    expect_inside(&s, &run, &s.root, "inside");
    for file in [second.join("during"), s.root.join("after")] {
        expect_in_cgroup(&s.read(file), &s.cgroup.path);
    }
    assert_eq!(run.events.under(&second).len(), 0);
    assert_eq!(run.session()["state"], "ended", "{}", run.session());
    expect_quiet(&run.events);
}

#[test]
#[ignore = "slow: a real client"]
fn claude_is_refused_a_job_for_its_server() {
    let s = project(Client::Claude);
    let _daemon = s.daemon();
    s.with_clients(|clients| {
        start_server(&s, clients, Client::Claude, &[]);
        let before = Tree::of(&s.root);
        let agent = clients.agent(Client::Claude).args(&["--bg"]).watched(&[]);
        let run = agent.start(locate("job")).wait_for_exit();
        assert!(run.status != 0 && run.stderr.contains("--bg"), "{:?}", run.run);
        // A whole later job gives the server the time to run the refused one, if it got it.
        let later = Script::new().call(ToolCall::shell("later", "true"));
        clients.agent(Client::Claude).args(&["--bg"]).play(later).ok();
        assert_eq!(before.diff(&Tree::of(&s.root)), [] as [&Path; 0]);
    });
}

#[test]
#[ignore = "slow: a real client"]
fn a_running_codex_server_is_never_attached() {
    let s = project(Client::Codex);
    s.in_pid_namespace(|| {
        let _daemon = s.daemon();
        s.with_clients(|clients| {
            clients.agent(Client::Codex).interactive().play(locate("early")).ok();
            s.sh("agentwatch init --attach");
            let run = clients.agent(Client::Codex).interactive().play(locate("plain")).ok();
            assert!(run.stdout.contains("could not be attached"), "{:?}", run.run);
        });
        expect_in_cgroup(&s.read("plain"), &s.cgroup.path);
        assert!(s.cgroup.children().is_empty());
    });
}
