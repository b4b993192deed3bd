//! `hook --attach`: a client that was started without `run` becomes a session.

mod client;
mod elsewhere;
mod refusals;

use agentwatch_tests::{
    OTHER_USER, Scratch, Signal, USER, Value, json, refusing_layer, wait_for, wait_until,
};

use self::client::{
    Client, HOOK, expect_notice, in_project, quoted, read, register, start_event, tool_script,
};

/// The one session, once it is in `state`.
#[track_caller]
fn session_in(s: &Scratch, state: &str) -> Value {
    wait_for(state, || {
        let sessions = read(s, &["sessions"]);
        assert!(sessions.len() <= 1, "{sessions:?}");
        sessions.first().filter(|it| it["state"] == state).cloned()
    })
}

fn id(session: &Value) -> &str {
    session["session"].as_str().unwrap()
}

#[test]
fn only_the_client_and_its_descendants_move() {
    in_project(USER, |s, _daemon| {
        let shell = "sleep 1000 & SIBLING=$! claude -s -- --token=secret-value; sleep 1000";
        let mut client = Client::from(s.command("sh").args(["-c", shell]));
        client.run("read -r grandchild < <(sleep 1000 & echo $!; wait); child=$!");
        let answer = client.hook(&start_event(s));

        let session = session_in(s, "running");
        let words = format!("session {}, which is enforcing in {}", id(&session), s.root.display());
        expect_notice(&answer, &words);
        expect_notice(
            &answer,
            if refusing_layer().is_some() { "cannot use Landlock" } else { "only detected" },
        );
        assert_eq!(session["attached"], true);
        assert_eq!(session["pid"].to_string(), client.run("echo $$"));
        let command = session["command"].as_str().unwrap();
        assert!(command.starts_with("claude -s") && !command.contains("secret"), "{command}");
        let name = format!("agentwatch-{}", id(&session));
        assert_eq!(s.cgroup.children(), [s.cgroup.path.join(&name)]);
        for pid in ["$$", "$child", "$grandchild"] {
            assert_eq!(client.cgroup_of(pid), name, "{pid}");
        }
        for pid in ["$PPID", "$SIBLING"] {
            assert!(s.cgroup.path.ends_with(client.cgroup_of(pid)), "{pid}");
        }
        client.hook(&start_event(s)).allowed();
    });
}

#[test]
fn a_descendant_of_another_user_or_cgroup_and_a_shared_server_stay() {
    in_project(0, |s, _daemon| {
        let mut client = Client::start(s);
        let ready = "'echo; exec sleep 1000'";
        let other_user = format!("setpriv --reuid {OTHER_USER} sh -c {ready}");
        client.run(&format!("read -r < <(exec {other_user}); user=$!"));
        let apart = s.cgroup.path.join("apart").display().to_string();
        client
            .run(&format!("mkdir {apart}; sleep 1000 & moved=$!; echo $! > {apart}/cgroup.procs"));
        s.write("daemon", "sleep 1000 & echo $!; wait");
        client.run("read -r job < <(exec claude daemon run); server=$!");
        expect_notice(&client.hook(&start_event(s)), "is attached");
        assert_eq!(client.cgroup_of("$moved"), "apart");
        for pid in ["$user", "$server", "$job"] {
            assert!(s.cgroup.path.ends_with(client.cgroup_of(pid)), "{pid}");
        }
    });
}

#[test]
fn two_hooks_at_once_make_one_session() {
    in_project(USER, |s, _daemon| {
        let mut client = Client::start(s);
        let hook = format!("<(exec sh -c '{HOOK}' <<< {})", quoted(&start_event(s).to_string()));
        let said =
            client.run(&format!("cat_all() {{ cat \"$@\"; }}; cat_all {hook} {hook} {hook}"));
        assert!(said.lines().count() == 1 && said.contains("is attached"), "{said}");
        let session = session_in(s, "running");
        assert_eq!(s.cgroup.children().len(), 1);
        wait_until("each hook's record", || {
            let records = read(s, &["tail", "--no-follow", "--session", id(&session)]);
            records.matching(json!({"type": "hook"})).len() == 3
        });
    });
}

#[test]
fn a_client_that_saves_its_settings_while_it_is_attached_is_not_hindered() {
    in_project(USER, |s, _daemon| {
        let mut client = Client::start(s);
        let event = quoted(&start_event(s).to_string());
        let said = client.run(&format!(
            "exec 3< <(exec sh -c '{HOOK}' <<< {event})
             until read -t 0 -u 3; do : >> ~/.claude.json || echo refused; done; cat <&3"
        ));
        assert!(said.lines().count() == 1 && said.contains("is attached"), "{said}");
        let session = session_in(s, "running");
        read(s, &["alerts", "--session", id(&session)]).expect_none(json!({"type": "alert"}));
    });
}

#[test]
fn a_clients_helper_script_that_started_before_the_attach_keeps_its_rights() {
    let script = "#!/bin/sh
        mkdir -p ~/.config; echo
        until [ -e attached ]; do touch ~/.config/mimeapps.list; done
        touch ~/.config/mimeapps.list.new && echo registered";
    for is_projects in [false, true] {
        in_project(USER, |s, _daemon| {
            let dir = if is_projects { &s.root } else { &s.outside };
            let helper = s.write(dir.join("xdg-mime"), script).display().to_string();
            let mut client = Client::start(s);
            client.run(&format!("chmod +x {helper}; exec 4< <(exec {helper}); read -r -u 4"));
            expect_notice(&client.hook(&start_event(s)), "is attached");
            s.write("attached", "");
            let said = client.run("cat <&4");
            client.exit();

            let session = session_in(s, "ended");
            let alerts = read(s, &["alerts", "--session", id(&session)]);
            if is_projects {
                alerts.expect(json!({"rule": "outside-root"}));
            } else {
                alerts.expect_none(json!({"type": "alert"}));
                assert_eq!(said, "registered");
            }
        });
    }
}

#[test]
fn the_first_call_attaches_and_its_outside_write_is_alerted() {
    in_project(USER, |s, _daemon| {
        s.write("setup.py", format!("open({:?}, 'w')", s.outside.join("stray")));
        let mut client = Client::start(s);
        let call = s.before_tool("Bash", json!({"command": "python3 setup.py"}));
        let answer = client.hook(&call);
        assert_eq!(answer.refusal(), None);
        expect_notice(&answer, "is attached");
        client.run(&format!("bash -c {}", quoted(&tool_script("python3 setup.py"))));
        client.exit();

        let session = session_in(s, "ended");
        let records = read(s, &["tail", "--session", id(&session)]);
        records.expect(json!({"type": "call", "call": "toolu_01", "decision": "allow"}));
        let stray = s.outside.join("stray");
        records.alerts().expect(json!({"rule": "outside-root", "call": "toolu_01", "path": stray}));
        records.expect_none(json!({"hook_unheard": true}));
        wait_until("the cgroup to go", || s.cgroup.children().is_empty());
    });
}

#[test]
fn it_outlasts_a_restart_lingers_and_can_be_stopped() {
    in_project(USER, |s, daemon| {
        let mut client = Client::start(s);
        client.hook(&start_event(s));
        let session = session_in(s, "running");
        daemon.stop(Signal::KILL);
        let _daemon = s.daemon();
        client.hook(&start_event(s)).allowed();
        client
            .hook(&s.before_tool("Write", json!({"file_path": s.outside.join("a")})))
            .refused("not this session's");
        assert_eq!(read(s, &["status"])[0]["sessions"][0]["attached"], true);

        let survivor = client.run("sleep 1000 & echo $!");
        client.exit();
        assert_eq!(session_in(s, "lingering")["survivors"].to_string(), format!("[{survivor}]"));
        read(s, &["stop", id(&session)]).expect(json!({"watch": false, "signalled": 1}));
        session_in(s, "ended");
        assert!(s.cgroup.children().is_empty());
    });
}

#[test]
fn the_hooks_environment_does_not_choose_the_policy() {
    in_project(USER, |s, _daemon| {
        s.write("config/agentwatch/policy.toml", "mode = 'audit'");
        let config = s.root.join("config");
        let mut client = Client::start(s);
        client.run(&format!("export XDG_CONFIG_HOME={}", config.display()));
        expect_notice(&client.hook(&start_event(s)), "which is enforcing");
        let mut client = Client::from(s.command("claude").env("XDG_CONFIG_HOME", config));
        expect_notice(&client.hook(&start_event(s)), "which is only auditing");
    });
}

#[test]
fn a_script_in_front_of_the_hook_attaches() {
    in_project(USER, |s, _daemon| {
        let command = "\"$CLAUDE_PROJECT_DIR\"/gate.sh";
        register(s, ".claude/settings.json", command);
        for (shell, last) in [("sh", "exec "), ("sh", ""), ("bash", "exec "), ("bash", "")] {
            s.write("gate.sh", format!("#!/bin/sh\n{last}{HOOK}\nexit\n"));
            s.sh("chmod +x gate.sh");
            let mut client = Client::from(s.command("claude").env("CLAUDE_PROJECT_DIR", &s.root));
            let answer = client.pipe_through(&format!("{shell} -c '{command}'"), &start_event(s));
            expect_notice(&answer, "is attached");
        }
    });
}

#[test]
fn another_projects_conversation_is_told_and_may_not_write() {
    in_project(USER, |s, _daemon| {
        let mut client = Client::start(s);
        expect_notice(&client.hook(&start_event(s)), "is attached");
        let mut ask = |mut event: Value| {
            event["cwd"] = json!(s.outside);
            client.hook(&event)
        };
        expect_notice(&ask(start_event(s)), "but its client is attached");
        ask(s.before_tool("Bash", json!({"command": "make"})))
            .refused("but its client is attached");
        ask(s.before_tool("Bash", json!({"command": "ls"}))).allowed();
    });
}
