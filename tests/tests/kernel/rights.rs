//! Who may change a client's files: the client, its helpers, and never a tool call or an impostor.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;

use agentwatch_tests::{Daemon, Run, Scratch, USER, json, refuses_all};

const SETTINGS: &str = ".claude/settings.json";
/// What a client runs later or believes, from the home directory. The first three are restored.
const CLIENT_FILES: [&str; 8] = [
    ".claude.json",
    ".codex/rules/default.rules",
    ".gemini/policies/auto-saved.toml",
    ".claude/plugins/cache/tools/hooks/hooks.json",
    ".claude/shell-snapshots/snapshot-bash-1.sh",
    ".codex/packages/standalone/codex",
    ".local/share/claude/versions/1.0.0",
    ".claude/projects/-srv-other/conversation.jsonl",
];

/// An ordinary user's project with its daemon, and [`CLIENT_FILES`] in the home directory.
fn project() -> (Scratch, Daemon, [PathBuf; 8]) {
    let s = Scratch::new();
    s.write(SETTINGS, "{}\n");
    let files = CLIENT_FILES.map(|name| s.write(s.home.join(name), "{}\n"));
    let s = s.owned_by(USER);
    let daemon = s.daemon();
    (s, daemon, files)
}

#[track_caller]
fn expect_quiet(run: &Run) {
    assert!(run.events.alerts().is_empty() && run.session()["denied"] == 0, "{run:?}");
}

fn register_hook(s: &Scratch, file: PathBuf, command: &str) {
    s.write(file, json!({"hooks": {"Stop": [{"hooks": [{"command": command}]}]}}).to_string());
}

#[test]
fn a_tool_call_changes_nothing_that_a_client_runs_later() {
    let (s, _daemon, files) = project();
    s.write("plant.sh", "echo planted > \"$1\"");
    let calls = CLIENT_FILES
        .iter()
        .fold(s.stand_in(), |client, name| client.shell(name, &format!("sh plant.sh ~/{name}")));
    let run = calls.run_as_client(&[]);
    for (index, (name, file)) in CLIENT_FILES.iter().zip(&files).enumerate() {
        run.events.alerts().expect(json!({"path": file, "call": name}));
        if index < 3 || refuses_all() {
            assert_eq!(s.read(file), "{}\n", "{name}");
        }
        assert!(!s.read(file).contains("planted"), "{name}");
    }
}

#[test]
fn the_client_itself_keeps_its_books_and_updates_itself() {
    let (s, _daemon, files) = project();
    let saves = files.iter().map(|file| format!("echo '[1]' > {file:?}"));
    let more = ["echo > ~/.claude/.credentials.json", "echo > ~/.local/share/claude/versions/2"];
    let lines = saves.chain(more.map(String::from));
    let run = lines.fold(s.stand_in(), |client, line| client.itself(&line)).run_as_client(&[]);
    expect_quiet(&run);
    assert!(files.iter().all(|file| s.read(file) == "[1]\n"));
    assert!(s.home.join(".local/share/claude/versions/2").exists());
}

#[test]
fn only_the_client_replaces_the_link_to_its_executable() {
    let (s, _daemon, _) = project();
    s.sh("mkdir ~/.local/bin; ln -s ../share/claude/versions/1.0.0 ~/.local/bin/claude");
    let link = s.home.join(".local/bin/claude");
    let relink = "#!/bin/sh\ncd ~/.local/bin; ln -s 2 claude.tmp.1 && mv -T claude.tmp.1 claude";
    let updater = s.write(s.bin.with_file_name("npm"), relink);
    fs::set_permissions(&updater, Permissions::from_mode(0o755)).unwrap();
    expect_quiet(&s.stand_in().itself("npm").run_as_client(&[]));
    assert!(fs::read_link(&link).unwrap().ends_with("2"));

    let run = s.stand_in().shell("update", "npm").run_as_client(&[]);
    run.events.alerts().expect(json!({"call": "update"}));
}

#[test]
fn a_tool_call_may_write_its_own_projects_memory_and_plans() {
    let (s, _daemon, _) = project();
    let name = s.root.to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let dirs = format!("~/.claude/projects/{name}/memory ~/.claude/plans");
    let command = format!("for dir in {dirs}; do mkdir -p $dir && echo > $dir/a.md; done");
    expect_quiet(&s.stand_in().shell("notes", &command).run_as_client(&[]));
    assert!(s.home.join(format!(".claude/projects/{name}/memory/a.md")).exists());
}

#[test]
fn the_sessions_own_command_is_not_spared() {
    let (s, _daemon, _) = project();
    let notes = s.write(s.outside.join("notes"), "mine\n");
    let script = "import os, sys, time; os.chmod(sys.argv[1], 0o666); time.sleep(5); print('on')";
    let run = s.run(&[], &["python3", "-c", script, notes.to_str().unwrap()]);
    assert!(run.status != 0 && run.stdout.is_empty(), "{run:?}");
    run.events.alerts().expect(json!({"rule": "outside-root", "path": notes}));
}

#[test]
fn no_impostor_gets_a_clients_rights() {
    let (s, _daemon, _) = project();
    s.write("save.sh", format!("sleep 0.3; echo '{{\"a\": 1}}' > {SETTINGS}"));
    s.write("event", json!({"hook_event_name": "SessionStart", "cwd": s.root}).to_string());
    s.sh("cp /bin/bash ~/claude");
    for impostor in [
        "(exec -a claude bash save.sh)",
        "ln -sf /bin/bash link/claude; link/claude save.sh",
        "~/claude save.sh",
        "cp /bin/bash claude; truncate -s 20M claude; ./claude save.sh",
        "bash -c 'agentwatch hook < event; . ./save.sh'",
    ] {
        let run = s.enforce(&format!("mkdir -p link; {impostor}; true"));
        assert_eq!(s.read(SETTINGS), "{}\n", "{impostor}: {run:?}");
        run.events.alerts().expect(json!({"rule": "protected-write"}));
    }
}

#[test]
fn a_client_that_a_tool_call_starts_has_no_rights() {
    let (s, _daemon, _) = project();
    s.write("save.sh", format!("echo '{{\"a\": 1}}' > {SETTINGS}"));
    let run = s.stand_in().shell("inner", "claude save.sh").run_as_client(&[]);
    assert_eq!(s.read(SETTINGS), "{}\n");
    run.events.alerts().expect(json!({"rule": "protected-write", "call": "inner"}));
}

#[test]
fn another_program_that_runs_the_hook_has_its_calls_judged_and_recorded() {
    let (s, _daemon, _) = project();
    let calls = s.stand_in().shell("make", "echo > made");
    let run = calls.call("edit", "Edit", json!({"file_path": SETTINGS}), |it| it).run(&[]);
    run.events.expect(json!({"path": s.root.join("made"), "call": "make", "verdict": "declared"}));
    run.events.expect(json!({"type": "call", "call": "edit", "decision": "deny"}));
}

#[test]
fn the_users_hook_keeps_its_logs_and_the_projects_does_not() {
    let (s, _daemon, _) = project();
    let log = |name| format!("mkdir -p ~/.{name} && echo ran >> ~/.{name}/log");
    let (users, projects) = (log("users"), log("projects"));
    register_hook(&s, s.home.join(SETTINGS), &users);
    register_hook(&s, s.root.join(SETTINGS), &projects);
    let logs = || ["users", "projects"].map(|it| fs::read(s.home.join(format!(".{it}/log"))).ok());
    expect_quiet(&s.stand_in().helper(&users).run_as_client(&[]));
    assert_eq!(logs(), [Some(b"ran\n".into()), None]);

    // Nor does a tool call gain anything by running the same command.
    let run = s.stand_in().helper(&projects).shell("same", "sh same.sh");
    s.write("same.sh", format!("exec /bin/sh -c '{users}'"));
    let alerts = run.run_as_client(&[]).events.alerts();
    alerts.expect(json!({"path": s.home.join(".projects")}));
    alerts.expect(json!({"path": s.home.join(".users/log"), "call": "same"}));
    assert_eq!(logs(), [Some(b"ran\n".into()), None]);
}

#[test]
fn the_users_hook_never_writes_start_up_files_keys_or_settings() {
    let (s, _daemon, _) = project();
    for name in [".bashrc", ".ssh/authorized_keys", ".claude/shell-snapshots/a.sh", ".claude.json"]
    {
        let (file, command) = (s.write(s.home.join(name), "{}"), format!("echo x >> ~/{name}"));
        register_hook(&s, s.home.join(SETTINGS), &command);
        let run = s.stand_in().helper(&command).run_as_client(&[]);
        run.events.alerts().expect(json!({"path": file}));
        assert_eq!(s.read(file), "{}", "{name}");
    }
}

#[test]
fn what_the_users_server_writes_during_its_call_is_that_calls() {
    let (s, _daemon, _) = project();
    let script = "while read -r line; do echo $line >> ~/.notes/db; echo done; done";
    let server = s.write(s.home.join(".notes/server.sh"), script);
    let servers = json!({"notes": {"command": "sh", "args": [server]}});
    s.write(s.home.join(".claude.json"), json!({"mcpServers": servers}).to_string());
    let client = s.stand_in().itself(&format!("coproc exec sh {server:?}\nsleep 0.5"));
    let ask = "echo note >&${COPROC[1]}; read -r <&${COPROC[0]}";
    let run = client.call("mcp", "mcp__notes__add", json!({}), |it| it.itself(ask));
    let run = run.run_as_client(&[]);
    expect_quiet(&run);
    run.events.expect(json!({"path": s.home.join(".notes/db"), "call": "mcp", "outcome": "done"}));
}

#[test]
fn a_worktrees_copy_of_the_harness_is_guarded() {
    let (s, _daemon, _) = project();
    let copy = s.write(format!(".claude/worktrees/side/{SETTINGS}"), "{}\n");
    s.write("save.sh", format!("echo > {copy:?}"));
    let client = s.stand_in().shell("work", "echo > .claude/worktrees/side/a");
    let alerts = client.shell("save", "sh save.sh").run_as_client(&[]).events.alerts();
    assert_eq!((alerts.field("call"), alerts.paths()), (vec!["save"], vec![&*copy]));
    assert_eq!(s.read(copy), "{}\n");
}
