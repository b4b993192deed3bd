//! Who cannot make the daemon attach anything.

use agentwatch_tests::{Answer, OTHER_USER, Scratch, Signal, USER, json};

use super::client::{
    Client, HOOK, expect_notice, in_project, quoted, register, start_event, tool_script,
};

/// Expects that the user is told `why`, and that no session has a cgroup.
#[track_caller]
fn expect_not_attached(s: &Scratch, answer: &Answer, why: &str) {
    expect_notice(answer, "could not be attached");
    expect_notice(answer, why);
    assert!(s.cgroup.children().is_empty());
}

#[test]
fn a_tool_call_attaches_nothing() {
    in_project(USER, |s, _daemon| {
        let (mut client, event) = (Client::start(s), start_event(s));
        let fed = format!("{HOOK} <<< {}", quoted(&event.to_string()));
        let sandboxed =
            format!("{{ unset -f command && TMOUT= command read x < /dev/null; {HOOK}; }}; exit");
        for (shell, why) in [
            (format!("bash -c {}", quoted(&tool_script(&fed))), "from a tool call"),
            (format!("env CODEX_TOOL_CALL_ID=1 sh -c '{HOOK}'"), "from a tool call"),
            (format!("/bin/sh -c '{sandboxed}'"), "from a tool call"),
            (format!("bash -c '{HOOK}; exit'"), "no settings file registers"),
        ] {
            expect_not_attached(s, &client.pipe_through(&shell, &event), why);
        }
    });
}

#[test]
fn a_tool_shell_that_becomes_the_hook_attaches_nothing() {
    in_project(USER, |s, _daemon| {
        let mut client = Client::start(s);
        let fed = format!("exec {HOOK} <<< {}", quoted(&start_event(s).to_string()));
        for command in [fed.clone(), format!("{fed} > >(cat)")] {
            let shell = format!("bash -c {} > answer", quoted(&tool_script(&command)));
            let said = client.run(&format!("{shell}; until [ -s answer ]; do :; done; cat answer"));
            expect_not_attached(s, &Answer::parse(&said), "from a tool call");
        }
    });
}

#[test]
fn a_client_inside_anothers_tool_call_attaches_nothing() {
    in_project(USER, |s, _daemon| {
        let event = quoted(&start_event(s).to_string());
        s.write("inner", format!(r#"echo "$(exec sh -c '{HOOK}' <<< {event})""#));
        let mut client = Client::start(s);
        for command in ["claude inner", "exec claude inner"] {
            let said = client.run(&format!("bash -c {}", quoted(&tool_script(command))));
            expect_not_attached(s, &Answer::parse(&said), "started from inside Claude Code");
        }
    });
}

#[test]
fn another_user_attaches_nothing() {
    in_project(0, |s, _daemon| {
        let hook = format!("setpriv --reuid {OTHER_USER} {HOOK}");
        register(s, ".claude/settings.json", &hook);
        let answer = Client::start(s).pipe_through(&hook, &start_event(s));
        expect_not_attached(s, &answer, "not of one user");
    });
}

#[test]
fn a_process_in_another_pid_namespace_attaches_nothing() {
    in_project(0, |s, _daemon| {
        let unshare = ["--pid", "--fork", "--kill-child", "--mount-proc", "claude"];
        let answer = Client::from(s.command("unshare").args(unshare)).hook(&start_event(s));
        expect_not_attached(s, &answer, "PID namespace");

        let hook = format!("unshare --pid --fork {HOOK}");
        register(s, ".claude/settings.json", &hook);
        let answer = Client::start(s).pipe_through(&hook, &start_event(s));
        expect_not_attached(s, &answer, "PID namespace");

        // The test itself is in the namespace above the daemon's.
        let spec =
            json!({"root": s.root, "allow": [], "outputs": [], "mode": "audit", "places": {}});
        let reply = s.connect_as(0).ask(json!({"request": "attach", "spec": spec}));
        assert!(reply["message"].as_str().unwrap().contains("PID namespace"), "{reply}");
    });
}

#[test]
fn what_is_no_client_is_not_attached() {
    in_project(USER, |s, _daemon| {
        let mut named = Client::from(s.command("bash").args(["-c", "exec -a claude bash"]));
        expect_not_attached(s, &named.hook(&start_event(s)), "no client");
    });
}

#[test]
fn a_project_that_has_not_opted_in_is_not_attached_and_keeps_the_gate() {
    in_project(USER, |s, _daemon| {
        register(s, ".claude/settings.json", "agentwatch hook");
        register(s, s.home.join(".claude/settings.json"), HOOK);
        let mut client = Client::start(s);
        expect_not_attached(s, &client.hook(&start_event(s)), "agentwatch init --attach");
        let edit = s.before_tool("Edit", json!({"file_path": s.root.join("agentwatch.toml")}));
        client.hook(&edit).refused("locked");

        register(s, ".claude/settings.json", HOOK);
        let answer = client.pipe_through("agentwatch hook", &start_event(s));
        expect_notice(&answer, "agentwatch init --attach");
        assert!(s.cgroup.children().is_empty());
    });
}

#[test]
fn a_shared_server_and_what_runs_beneath_it_are_not_attached() {
    in_project(USER, |s, _daemon| {
        for script in ["while read -r it; do eval \"$it\"; done", "claude; exit"] {
            s.write("daemon", script);
            let mut server = Client::from(s.command("claude").args(["daemon", "run"]));
            expect_not_attached(s, &server.hook(&start_event(s)), "agentwatch run -- claude");
        }
    });
}

#[test]
fn a_client_that_works_outside_the_project_is_not_attached() {
    in_project(USER, |s, _daemon| {
        let mut client = Client::from(s.command("claude").current_dir(&s.home));
        expect_not_attached(s, &client.hook(&start_event(s)), "may serve several projects");
        let mut event = start_event(s);
        event["cwd"] = json!(s.home);
        expect_not_attached(s, &client.hook(&event), "is not a project");
    });
}

#[test]
fn the_user_is_told_of_a_broken_manifest_and_of_no_daemon() {
    in_project(USER, |s, daemon| {
        s.write("agentwatch.toml", "[broken");
        let mut client = Client::start(s);
        expect_not_attached(s, &client.hook(&start_event(s)), "agentwatch.toml");
        daemon.stop(Signal::TERM);
        expect_not_attached(s, &client.hook(&start_event(s)), "no daemon is running");
    });
}
