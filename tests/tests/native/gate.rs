//! The hook alone: what it refuses, what it lets through, and what it does with bad input.

use std::fs;

use agentwatch_tests::{Answer, Exec as _, Records, Scratch, USER, cases, json};

const HOOK: &str = ".claude/hooks/gate.sh";

#[test]
fn every_field_case_gets_its_answer() {
    let s = Scratch::with_fixture();
    for case in cases().iter().filter(|case| case.gate != "any") {
        let answer = s.ask_shell(&case.command);
        let given = if answer.refusal().is_some() { "deny" } else { "allow" };
        assert_eq!(given, case.gate, "{}: {answer:?}", case.name);
    }
}

#[test]
fn every_recorded_payload_passes_until_its_paths_are_protected() {
    let s = Scratch::new();
    let recorded = [
        ("claude", include_str!("../../data/payloads/claude.jsonl")),
        ("codex", include_str!("../../data/payloads/codex.jsonl")),
        ("gemini", include_str!("../../data/payloads/gemini.jsonl")),
    ];
    s.sh("git init -q; mkdir .claude");
    for protected in [false, true] {
        let globs = if protected { r#""**/*.txt", "*.ipynb", ".claude/**""# } else { "" };
        s.write("agentwatch.toml", format!("[harness]\nprotect = [{globs}]\n"));
        for (client, lines) in recorded {
            for payload in
                &*Records::parse(&lines.replace("/home/dev/proj", s.root.to_str().unwrap()))
            {
                let answer = s.hook(payload.to_string());
                let event = payload["hook_event_name"].as_str().unwrap();
                let names_nothing = ["mcp__t__w", "EnterWorktree"].map(|tool| json!(tool));
                let writes = ["PreToolUse", "BeforeTool"].contains(&event)
                    && !names_nothing.contains(&payload["tool_name"]);
                if protected && writes {
                    answer.refused("protected");
                    assert_eq!(answer.0["decision"] == "deny", client == "gemini", "{payload}");
                } else if payload["source"] == "startup" {
                    assert!(answer.0["systemMessage"].as_str().unwrap().contains("agentwatch run"));
                } else {
                    answer.allowed();
                }
            }
        }
    }
}

#[test]
fn a_refusal_names_the_path_the_rule_and_the_workflow() {
    let s = Scratch::with_fixture();
    s.write("agentwatch.toml", "[harness]\nprotect = ['.claude/hooks/**']\nworkflow = '/mend'\n");
    s.ask_edit(HOOK).refused(HOOK).refused(".claude/hooks/**").refused("/mend");
    s.ask_shell("git merge upd").refused(HOOK).refused("refused whole");
    let input = s.before_tool("Write", json!({"file_path": s.root.join(HOOK)})).to_string();
    Answer::parse(&s.agentwatch(&["guard-check", "--new"]).feed(input).ok().stdout).refused(HOOK);
}

#[test]
fn every_tool_that_writes_is_checked_and_none_that_reads() {
    let s = Scratch::with_fixture();
    let path = s.root.join(HOOK);
    for (tool, key) in [
        ("Write", "file_path"),
        ("MultiEdit", "file_path"),
        ("NotebookEdit", "notebook_path"),
        ("mcp__files__write_file", "path"),
        ("mcp__files__frobnicate", "path"),
        ("FutureTool", "file_path"),
    ] {
        s.ask(tool, json!({key: path})).refused(HOOK);
        s.ask(tool, json!({key: s.root.join("src/a.txt")})).allowed();
    }
    s.ask("Monitor", json!({"command": format!("date > {HOOK}")})).refused(HOOK);
    s.ask("mcp__files__move_file", json!({"source": ".claude", "destination": "x"}))
        .refused(".claude");
    for (tool, key) in [("Read", "file_path"), ("Grep", "path"), ("mcp__files__read_file", "path")]
    {
        s.ask(tool, json!({key: path})).allowed();
    }
    s.ask_edit(s.outside.join("file")).allowed();
}

#[test]
fn a_link_counts_as_the_protected_file() {
    let s = Scratch::with_fixture();
    s.sh(&format!(
        "ln {HOOK} hard; ln -s {HOOK} soft; ln -s .claude/hooks dir; ln -s .claude/hooks/new dangling
         ln src/a.txt plain; mkdir -p deep/er; ln -s deep/er down"
    ));
    for name in
        ["hard", "soft", "dir/gate.sh", "dangling", "dir/../hooks/new", "down/../.claude/hooks/x"]
    {
        s.ask_edit(name).refused(".claude/hooks/");
    }
    s.ask_shell("echo x >> hard").refused(HOOK);
    s.ask_shell("chmod 777 hard").refused(HOOK);
    s.ask_shell("rm hard soft dir; echo x >> plain").allowed();
}

#[test]
fn a_recursive_change_reaches_the_files_beneath() {
    let s = Scratch::with_fixture();
    s.write("agentwatch.toml", "[harness]\nprotect = ['**/*.approved']\n");
    s.write("reviews/old/1.approved", "");
    s.ask_shell("chmod -R a+w reviews").refused("reviews");
    s.ask_shell("rm -r reviews").refused("reviews");
    s.ask_shell("chmod -R a+w src; chmod a+w reviews").allowed();
}

#[test]
fn leaving_the_project_does_not_leave_its_rules() {
    let s = Scratch::with_fixture();
    s.sh("git worktree add -q .claude/worktrees/w -b nested");
    for cwd in [s.root.join("src"), s.outside.clone(), s.root.join(".claude/worktrees/w")] {
        for project in [&s.root, &s.dir.join("main"), &s.root.join(".claude/worktrees/w")] {
            let mut payload = s.before_tool("Write", json!({"file_path": project.join(HOOK)}));
            payload["cwd"] = json!(cwd);
            s.hook(payload.to_string()).refused(HOOK);
            payload["tool_input"]["file_path"] = json!(project.join("src/a.txt"));
            s.hook(payload.to_string()).allowed();
        }
    }
    s.write(".claude/agentwatch.toml", "[harness]\n");
    s.ask_edit(HOOK).refused(HOOK);
}

#[test]
fn gemini_paths_are_read_as_gemini_reads_them() {
    let s = Scratch::with_fixture();
    let ask = |tool: &str, input| {
        let mut payload = s.before_tool(tool, input);
        payload["hook_event_name"] = json!("BeforeTool");
        s.hook(payload.to_string())
    };
    for name in ["@.claude/hooks/gate.sh", ".claude/%68ooks/gate.sh", ".cla\0ude/hooks/gate.sh"] {
        ask("write_file", json!({"file_path": name})).refused(HOOK);
    }
    ask("replace", json!({"file_path": "gate.sh", "old_string": "deny"})).refused(HOOK);
    ask("write_file", json!({"file_path": "gate.sh"})).allowed();
    ask("run_shell_command", json!({"command": "rm gate.sh", "dir_path": ".claude/hooks"}))
        .refused(HOOK);
}

#[test]
fn the_wiring_is_locked() {
    let s = Scratch::with_fixture();
    for path in [
        s.root.join("agentwatch.toml"),
        s.root.join(".claude/settings.local.json"),
        s.root.join(".codex/hooks.json"),
        s.root.join(".gemini/settings.json"),
        s.dir.join("main/.git/hooks/pre-commit"),
        s.home.join(".claude/settings.json"),
        s.home.join(".config/agentwatch/policy.toml"),
        s.home.join(".local/state/agentwatch/unlocks.json"),
        s.state.join("gate/allow.jsonl"),
    ] {
        s.ask_edit(path).refused("locked");
    }
}

#[test]
fn the_agent_may_not_run_the_users_commands() {
    let s = Scratch::with_fixture();
    for command in [
        "agentwatch unlock '**' --for 1h",
        "env A=1 sudo /usr/bin/agentwatch uninit",
        "sh -c 'agentwatch allow /'",
        "agentwatch init --script",
        "agentwatch unlock -- '**' --help",
    ] {
        s.ask_shell(command).refused("only the user");
    }
    let activate = "agentwatch sentinel activate --path '.claude/hooks/**' --ttl 5m";
    for command in
        [activate, "agentwatch lock", "agentwatch unlock --help", "echo agentwatch uninit"]
    {
        s.ask_shell(command).allowed();
    }
    s.write("agentwatch.toml", "[harness]\nactivate = 'user'\n");
    s.ask_shell(activate).refused("only the user");
    s.ask_shell("agentwatch sentinel deactivate").allowed();
}

#[test]
fn a_reload_that_would_turn_hooks_off_is_stopped() {
    let s = Scratch::with_fixture();
    let file = s.write(".claude/settings.local.json", r#"{"permissions": {}}"#);
    let payload = json!({"hook_event_name": "ConfigChange", "file_path": file}).to_string();
    s.hook(&payload).allowed();
    s.write(&file, r#"{"disableAllHooks": true}"#);
    assert_eq!(s.hook(&payload).0["decision"], "block");
}

#[test]
fn broken_input_refuses_only_what_may_write() {
    let s = Scratch::with_fixture();
    for input in [&b""[..], b"{", b"[]", b"{}", b"null", b"\xff\0", &[b'['; 100_000]] {
        assert_eq!(s.hook(input).refused("agentwatch uninit").0["decision"], "block");
    }
    let torn = |event, tool| format!(r#"{{"hook_event_name":"{event}","tool_name":"{tool}","too"#);
    s.hook(torn("PreToolUse", "Write")).refused("cannot be read");
    assert_eq!(s.hook(torn("BeforeTool", "replace")).0["decision"], "deny");
    s.hook(torn("PreToolUse", "Read")).allowed();
    s.hook(torn("Stop", "")).allowed();
    s.ask("Write", json!({"file_path": 7})).refused("file_path");
    s.ask("Bash", json!("ls")).refused("command");
    s.hook(torn("PreToolUse", "Write") + &"x".repeat(65 << 20)).refused("64 MiB");
    s.ask_shell(&format!("{}true{}", "$(".repeat(5000), ")".repeat(5000))).refused("cannot check");
}

#[test]
fn a_broken_manifest_refuses_only_what_may_write() {
    let s = Scratch::with_fixture();
    s.write("agentwatch.toml", "[harness]\nprotcet = []\n");
    s.ask_edit("src/a.txt").refused("agentwatch.toml").refused("protcet").refused("own terminal");
    s.ask_shell("python3 script.py").refused("agentwatch.toml");
    s.ask_shell("cat agentwatch.toml | grep prot").allowed();
    s.ask("Read", json!({"file_path": s.root.join("agentwatch.toml")})).allowed();
}

#[test]
fn the_allow_log_has_every_decision_and_no_contents() {
    let s = Scratch::with_fixture();
    s.sh("ln -s src linked");
    s.ask("Write", json!({"file_path": s.root.join("linked/b"), "content": "PRIVATE"})).allowed();
    s.ask_shell(&format!("API_TOKEN=PRIVATE0123456789 python3 x.py > {HOOK}")).refused(HOOK);
    let patch = "*** Begin Patch\n*** Add File: c\n+PRIVATE\n*** End Patch";
    s.ask("apply_patch", json!({"command": patch})).allowed();
    s.ask_shell(&format!("apply_patch <<'E'\n{patch}\nE")).allowed();
    s.ask("Read", json!({"file_path": "a"})).allowed();

    let text = s.read(s.state.join("gate/allow.jsonl"));
    assert!(!text.contains("PRIVATE"), "{text}");
    let log = Records::parse(&text);
    assert_eq!(log.matching(json!({"v": 1, "type": "call", "call": "toolu_01"})).len(), 5);
    log.expect(json!({"decision": "allow", "kind": "file", "client": "claude", "paths": [s.root.join("src/b")]}));
    log.expect(json!({"decision": "deny", "opaque": true, "refused": [s.root.join(HOOK)]}));
    log.expect(json!({"client": "codex", "command": null, "paths": [s.root.join("c")]}));
    assert_eq!(s.sh("rm linked; git status --porcelain").stdout, "");
}

#[test]
fn the_allow_log_is_whole_under_concurrent_hooks_and_bounded() {
    let s = Scratch::with_fixture();
    let log = s.state.join("gate/allow.jsonl");
    let storm = || {
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for _ in 0..8 {
                        // Only the record is large: a tool's name is not parsed.
                        s.ask(&"x".repeat(100_000), json!({})).allowed();
                    }
                });
            }
        });
        [log.clone(), log.with_added_extension("1")]
            .map(|file| fs::read_to_string(file).unwrap_or_default())
    };
    assert_eq!(Records::parse(&storm().concat()).len(), 64);
    assert!(Records::parse(&storm().concat()).len() < 100);
}

#[test]
fn a_user_who_cannot_write_the_instance_logs_at_home() {
    let s = Scratch::with_fixture().owned_by(USER);
    s.ask_edit(HOOK).refused(HOOK);
    Records::read(s.home.join(".local/state/agentwatch/allow.jsonl"))
        .expect(json!({"decision": "deny"}));
    s.sh("chmod -R a-w ~/.local");
    s.ask_edit("src/a.txt").allowed();
    s.ask_edit(HOOK).refused(HOOK);
}
