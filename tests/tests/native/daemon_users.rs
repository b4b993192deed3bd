//! The daemon is root and its users are not.

use std::fs;
use std::os::unix::fs::MetadataExt as _;

use agentwatch_tests::{
    Exec as _, OTHER_USER, Records, Scratch, Socket, USER, Value, json, wait_until,
};

fn unlock(s: &Scratch) -> Value {
    let paths = [s.outside.join("d")];
    json!({"request": "grant", "kind": "unlock", "paths": paths, "millis": 600_000, "scope": "all"})
}

#[track_caller]
fn assert_refused(reply: &Value, words: &str) {
    let message = reply["message"].as_str().unwrap_or_default();
    assert!(message.contains(words), "no {words:?} in {reply}");
}

#[test]
fn a_second_user_neither_sees_nor_changes_the_firsts_session() {
    let s = Scratch::new().owned_by(USER);
    let _daemon = s.daemon();
    let mut shell = s.shell(&["--mode", "audit"]);
    let id = shell.session();
    shell.ok("mkdir mine $S/outside/first");
    let read = |uid, command| s.agentwatch_as(uid, &[command, "--json"]).finish().ok().records();
    wait_until("the alert", || !read(USER, "alerts").is_empty());
    assert_eq!(read(0, "sessions").field("session"), [&id]);
    assert!(read(OTHER_USER, "sessions").is_empty() && read(OTHER_USER, "alerts").is_empty());

    let mut other = s.connect_as(OTHER_USER);
    let page = other.ask(json!({"request": "read", "query": {"session": id}, "follow": false}));
    assert_eq!(page["records"], json!([]));
    assert_eq!(other.ask(json!({"request": "grants", "scope": {"session": id}}))["sessions"], 0);
    assert_eq!(other.ask(json!({"request": "revoke", "scope": "all"}))["sessions"], 0);
    assert!(other.ask(unlock(&s))["grants"][0].is_null());
    for uid in [OTHER_USER, USER] {
        let reply = s.connect_as(uid).ask(json!({"request": "finish", "session": id}));
        assert_refused(&reply, "started no running session");
    }

    let theirs = s.sh("mkdir -m 777 $S/wt/theirs; echo $S/wt/theirs").stdout;
    let mut run = s.agentwatch_as(OTHER_USER, &["run", "--events", "events", "--", "mkdir", "d"]);
    run.current_dir(theirs.trim()).finish().ok();
    Records::read(s.root.join("theirs/events"))
        .expect(json!({"state": "ended", "uid": OTHER_USER}));
    assert_eq!(read(USER, "sessions").field("session"), [&id]);
    let run = shell.exit(0).ok();
    assert_eq!(
        run.events.writes().under(&s.dir).paths(),
        [s.root.join("mine"), s.outside.join("first")]
    );
    run.events.expect_none(json!({"type": "grant"}));
}

#[test]
fn only_the_user_outside_can_unlock() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    let mut shell = s.shell(&["--mode", "audit"]);
    assert_ne!(shell.run("agentwatch unlock $S/outside/d --for 10m"), 0);
    assert_ne!(shell.run(&format!("agentwatch watch --cgroup {}", s.cgroup.path.display())), 0);
    assert!(shell.process.stderr().contains("nothing inside a session can start a watch"));
    assert_eq!(s.connect_as(0).ask(unlock(&s))["sessions"], 1);
    shell.ok("mkdir $S/outside/d");
    s.agentwatch(&["lock"]).finish().ok();
    shell.ok("rmdir $S/outside/d");
    let run = shell.exit(0);
    assert_eq!(run.events.matching(json!({"type": "grant"})).field("event"), ["opened", "closed"]);
    run.events.expect(json!({"rule": "outside-root", "count": 1, "write": {"op": "rmdir"}}));
}

#[test]
fn the_owner_unlocks_only_at_a_terminal_and_only_if_the_host_lets_them() {
    let s = Scratch::new().owned_by(USER);
    let mut daemon = s.daemon();
    let _shell = s.shell(&[]);
    let command = "agentwatch unlock $S/outside/d --for 10m";
    let typed = || s.command("script").args(["-qec", command, "/dev/null"]).finish();
    s.command("setsid").args(["-w", "sh", "-c", command]).finish().fails_with("terminal");
    typed().ok();
    s.write(s.state.join("policy.toml"), "[grants]\nunlock = \"root\"\n");
    daemon.signal(agentwatch_tests::Signal::HUP);
    daemon.wait_for_output("reloaded");
    let refused = typed();
    assert!(refused.status != 0 && refused.stdout.contains("root"), "{refused:?}");
    assert_refused(&s.connect_as(USER).ask(unlock(&s)), "reserves `unlock` for root");
}

#[test]
fn an_unlock_holds_in_the_projects_later_sessions_and_a_users_file_does_not() {
    for uid in [0, USER] {
        let s = Scratch::with_fixture().owned_by(uid);
        s.write(s.outside.join("f"), "");
        s.write("../other/agentwatch.toml", "");
        let unlock =
            || s.sh("script -qec 'agentwatch unlock agentwatch.toml ../outside' /dev/null");
        let edit = "echo >> $S/wt/agentwatch.toml && echo >> $S/outside/f";
        // With no daemon to hear it, a user's unlock is only a file, as a forged one would be.
        unlock();
        let _daemon = s.daemon();
        assert_eq!(s.enforce(edit).events.alerts().is_empty(), uid == 0);
        unlock();
        let run = s.enforce(edit).ok();
        run.events.expect(json!({"type": "grant", "event": "opened"}));
        run.events.expect_none(json!({"type": "alert"}));
        let elsewhere = s.run(&["--root", "../other"], &["sh", "-c", "echo >> $S/outside/f"]);
        elsewhere.events.expect(json!({"rule": "outside-root"}));
        s.sh("agentwatch lock");
        s.enforce(edit).events.expect(json!({"rule": "protected-write"}));
    }
}

#[test]
fn a_user_cannot_borrow_roots_rights() {
    let s = Scratch::new().owned_by(USER);
    let _daemon = s.daemon();
    let secret = s.state.join("secret");
    s.write(&secret, "hunter2 = [");
    s.command_as(0, "chmod").arg("600").arg(&secret).finish().ok();
    s.sh("ln -s $S/aw/secret link");
    s.agentwatch(&["run", "--events", "link", "--", "true"])
        .finish()
        .fails_with("Permission denied");
    s.sh("mv link agentwatch.toml");
    assert!(!s.enforce("true").output.fails_with("agentwatch.toml").stderr.contains("hunter2"));
    s.sh("rm agentwatch.toml; mkfifo agentwatch.toml");
    s.enforce("true").output.fails_with("agentwatch.toml");
    s.sh("rm agentwatch.toml");
    assert_eq!(s.read(secret), "hunter2 = [");

    let spec = json!({"root": s.root, "allow": [], "outputs": [], "mode": "audit", "places": {}});
    // This manifest is valid and inside the project, so only its permissions can refuse it.
    let manifest = s.write("agentwatch.toml", "[harness]\nprotect = ['hunter2']\n");
    let prepare = || s.connect_as(USER).ask(json!({"request": "prepare", "spec": spec}));
    assert!(prepare().to_string().contains("hunter2"));
    for mode in ["600", "060"] {
        let make_roots = format!("chown 0:0 agentwatch.toml; chmod {mode} agentwatch.toml");
        s.command_as(0, "sh").args(["-ec", &make_roots]).finish().ok();
        assert_refused(&prepare(), "Permission denied");
    }
    fs::remove_file(manifest).unwrap();

    let mut socket = s.connect_as(USER);
    let owner = json!({"uid": 0, "gid": 0, "groups": []});
    assert_refused(
        &socket.ask(json!({"request": "prepare", "spec": spec, "owner": owner})),
        "only root",
    );
    let watch = json!({"request": "prepare", "spec": spec, "cgroup": s.cgroup.path});
    assert_refused(&socket.ask(watch), "only root");
    let roots = s.command_as(0, "sleep").arg("600").start();
    assert_eq!(socket.ask(json!({"request": "prepare", "spec": spec}))["reply"], "prepared");
    let launch = json!({"pid": roots.pid(), "command": "", "shell": false, "landlock": false});
    assert_refused(
        &socket.ask(json!({"request": "start", "launch": launch})),
        "not a child of yours",
    );
    assert_eq!(s.cgroup.children().len(), 0);
}

#[test]
fn one_user_cannot_use_up_the_connections() {
    let s = Scratch::new().owned_by(USER);
    Socket::raise_file_limit();
    let _daemon = s.daemon();
    let _held: Vec<_> = (0..1024).map(|_| s.connect_as(OTHER_USER)).collect();
    s.connect_as(OTHER_USER).expect_error("connections");
    s.enforce("mkdir d").ok();
}

#[test]
fn under_sudo_the_command_is_the_invoking_users() {
    let s = Scratch::new().owned_by(USER);
    let script =
        "id -u; id -G; echo $USER $HOME $SUDO_UID; grep CapPrm /proc/$PPID/status; mkdir d";
    let mut run = s.agentwatch_as(0, &["run", "--events", "events", "--", "sh", "-c", script]);
    run.envs([("SUDO_UID", USER.to_string()), ("SUDO_GID", USER.to_string())]).env_remove("HOME");
    let account = s.sh("id -u; id -G; getent passwd $UID | cut -d: -f1,6 | tr : ' '").stdout;
    assert_eq!(run.finish().ok().stdout, account + "CapPrm:\t0000000000000000\n");
    for made in ["events", "d"] {
        assert_eq!(fs::metadata(s.root.join(made)).unwrap().uid(), USER);
    }
    Records::read(s.root.join("events"))
        .expect(json!({"state": "ended", "uid": USER, "writes": 1}));
    assert_eq!(s.cgroup.pids(), [0; 0]);
}

#[test]
fn with_no_daemon_a_user_gets_landlock_and_is_told_what_is_missing() {
    let s = Scratch::new().owned_by(USER);
    let script = "mkdir d; mkdir $S/outside/d";
    let run = s.agentwatch(&["run", "--quiet", "--", "sh", "-c", script]).finish();
    run.fails_with("no daemon is running (layers: Landlock): changes are not recorded");
    assert!(s.root.join("d").exists() && !s.outside.join("d").exists());
    for flags in [["--events", "e"], ["--fail-on", "alert"], ["--mode", "audit"]] {
        s.agentwatch(&["run"])
            .args(flags)
            .args(["--", "mkdir", "ran"])
            .finish()
            .fails_with("needs a daemon");
    }
    assert!(!s.root.join("ran").exists());
    s.agentwatch(&["daemon"]).finish().fails_with("needs root");
    s.agentwatch(&["watch", "--cgroup", "/x"]).finish().fails_with("only root");
}
