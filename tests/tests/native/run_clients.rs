//! What `run` and `doctor` make of a client's arguments, environment and settings.

use agentwatch_tests::{Client, Daemon, Exec as _, Run, Scratch, USER, json, refuses_all};

/// A project with the hook, and programs with the clients' names that run `$WORK` in a shell.
fn project() -> (Scratch, Daemon) {
    let s = Scratch::new();
    for client in Client::ALL {
        let program = s.write(s.bin.with_file_name(client.name()), "#!/bin/sh\neval \"$WORK\"\n");
        s.sh(&format!("chmod 755 {program:?}"));
    }
    s.sh("mkdir $S/home/given $S/home/other");
    let s = s.owned_by(USER);
    s.sh("git init -q; agentwatch init --client claude,codex,gemini,copilot,opencode,qwen");
    let daemon = s.daemon();
    (s, daemon)
}

/// Runs the shell's `words` as a session's command, which does `work`.
fn run(s: &Scratch, words: &str, work: &str) -> Run {
    let events = s.new_events_file();
    let line = format!("agentwatch run --events {events:?} -- {words}");
    Run::new(s.command("bash").args(["-c", &line]).env("WORK", work).finish(), events)
}

#[test]
fn shared_servers_are_turned_off_and_what_needs_one_is_refused() {
    let (s, _daemon) = project();
    let seen = run(&s, "sh -c env", "").ok();
    for line in ["CODEX_EXEC_SERVER_URL=", "CLAUDE_CODE_DISABLE_AGENT_VIEW=1"] {
        assert!(seen.stdout.lines().any(|it| it == line), "{seen:?}");
    }
    for (words, cause) in [
        ("claude --bg hello", "--bg"),
        ("env A=1 claude agents", "agents"),
        ("sh -c 'cd . && codex app-server daemon start'", "app-server daemon"),
        ("codex --remote unix://", "--remote"),
        ("copilot --headless --port 1", "--headless"),
        ("opencode serve", "serve"),
        ("opencode run --attach http://127.0.0.1:1 hello", "--attach"),
        ("npx @qwen-code/qwen-code@latest serve", "serve"),
    ] {
        let line = format!("agentwatch run -- {words}");
        let refusal = s.command("sh").args(["-c", &line]).env("WORK", "touch ran").finish();
        refusal.fails_with(cause).fails_with("shared with other projects");
        assert!(!s.root.join("ran").exists(), "{words}");
    }
    for words in
        ["claude -p 'explain --bg and agents'", "opencode run serve", "copilot --headless --stdio"]
    {
        run(&s, words, "").ok();
    }
    s.command("agentwatch")
        .args(["run", "--", "copilot", "-w"])
        .finish()
        .fails_with("git worktree add");
}

#[test]
fn a_client_whose_tools_run_elsewhere_is_not_said_to_be_enforced() {
    let (s, _daemon) = project();
    for (words, cause) in [
        ("claude --cloud", "--cloud"),
        ("codex --remote ws://127.0.0.1:1", "--remote"),
        ("env CODEX_EXEC_SERVER_URL=ws://127.0.0.1:1 codex", "CODEX_EXEC_SERVER_URL"),
        ("gemini --sandbox", "container"),
        ("qwen --sandbox", "container"),
        ("copilot --cloud", "--cloud"),
    ] {
        let said = run(&s, words, "").ok().output.stderr;
        assert!(said.contains("tools run outside this session") && said.contains(cause), "{said}");
        assert!(!said.contains("enforcing"), "{said}");
    }
}

#[test]
fn run_names_what_keeps_the_hook_from_running() {
    let (s, _daemon) = project();
    for words in ["claude", "copilot", "copilot -p a --trust-folder", "opencode run a", "qwen"] {
        let has_gate = run(&s, words, "").ok();
        assert!(has_gate.has_layer("gate") && !has_gate.stderr.contains("will not run"), "{words}");
    }
    for (words, cause) in [
        ("claude --bare", "--bare"),
        ("claude --safe-mode", "--safe-mode"),
        ("claude --setting-sources user", "--setting-sources"),
        (r#"claude --settings '{"disableAllHooks":true}'"#, "disableAllHooks"),
        ("env CLAUDE_CODE_SIMPLE=1 claude", "CLAUDE_CODE_SIMPLE"),
        ("env CLAUDE_CODE_SHELL_PREFIX=/bin/true claude", "CLAUDE_CODE_SHELL_PREFIX"),
        ("codex", "does not trust"),
        ("codex --disable hooks", "features.hooks"),
        ("gemini", "does not trust"),
        ("copilot -p hello", "does not trust"),
        ("copilot --sandbox", "readonlyPaths"),
        ("opencode --pure", "--pure"),
        ("env OPENCODE_DISABLE_PROJECT_CONFIG=1 opencode", "OPENCODE_DISABLE_PROJECT_CONFIG"),
        ("qwen --safe-mode", "--safe-mode"),
        ("env QWEN_CODE_SIMPLE=1 qwen", "QWEN_CODE_SIMPLE"),
    ] {
        let run = run(&s, words, "").ok();
        let is_named = |line: &str| line.contains("will not run the hook") && line.contains(cause);
        assert!(run.stderr.lines().any(is_named) && !run.has_layer("gate"), "{run:?}");
    }
}

#[test]
fn run_doctor_and_status_name_a_setting_that_turns_the_hook_off() {
    for (client, file, settings, cause) in [
        (
            "claude",
            ".claude.json",
            r#"{"env": {"CLAUDE_CODE_SAFE_MODE": "1"}}"#,
            "CLAUDE_CODE_SAFE_MODE",
        ),
        ("claude", ".claude/settings.json", r#"{"disableAllHooks": true}"#, "disableAllHooks"),
        ("copilot", ".copilot/settings.json", r#"{"disableAllHooks": true}"#, "disableAllHooks"),
        ("qwen", ".env", "export QWEN_CODE_SAFE_MODE='true'", "QWEN_CODE_SAFE_MODE"),
    ] {
        let (s, _daemon) = project();
        s.write(s.home.join(file), settings);
        let of = |command| s.agentwatch(&[command]).finish().stdout;
        for said in [run(&s, client, "").output.stderr, of("doctor"), of("status")] {
            assert!(said.lines().any(|it| it.contains(file) && it.contains(cause)), "{said}");
        }
    }
}

#[test]
fn deeply_nested_arguments_and_settings_do_no_harm() {
    let (s, _daemon) = project();
    s.write(s.home.join(".gemini/settings.json"), format!("// mine\n{}", "[".repeat(200_000)));
    s.write(s.home.join(".codex/config.toml"), format!("{}b = 1", "a.".repeat(200_000)));
    let key = "a.".repeat(50_000);
    assert_eq!(run(&s, &format!("codex -c {key}b=1"), "echo ran").ok().stdout, "ran\n");
}

#[test]
fn landlock_is_left_out_for_a_clients_sandbox_and_only_for_that() {
    let (s, _daemon) = project();
    for (words, sandboxed) in [
        ("codex", true),
        ("codex exec --sandbox danger-full-access hello", false),
        ("claude", false),
        (r#"claude --settings '{"sandbox":{"enabled":true}}'"#, true),
        ("echo codex", false),
        ("copilot --sandbox", true),
        ("copilot", false),
    ] {
        let run = run(&s, words, "").ok();
        assert_eq!(run.has_layer("landlock"), !sandboxed && !refuses_all(), "{run:?}");
        let lines = run.stderr.lines().filter(|line| line.contains("Landlock is left out"));
        let told = lines.filter(|line| line.contains("only detected")).count();
        assert_eq!(told, usize::from(sandboxed && !refuses_all()), "{run:?}");
    }
}

/// Whether the command `words` can write in `~/given` with no alert. It never can in `~/other`.
#[track_caller]
fn is_given(s: &Scratch, words: &str) -> bool {
    let alerts = run(s, words, "touch ~/given/a; touch ~/other/a").events.alerts();
    alerts.expect(json!({"path": s.home.join("other/a")}));
    alerts.under(s.home.join("given")).is_empty()
}

#[test]
fn the_users_arguments_and_settings_give_directories() {
    let (s, _daemon) = project();
    for words in [
        "claude --add-dir /tmp ~/given -p hello",
        "claude --add-dir=../home/given",
        "codex exec --add-dir ~/given hello",
        "gemini --include-directories /tmp,$HOME/given",
    ] {
        assert!(is_given(&s, words), "{words}");
    }
    assert!(!is_given(&s, "claude -p hello -- --add-dir ~/given"));
    let settings = json!({"permissions": {"additionalDirectories": ["~/given"]}});
    s.write(s.home.join(".claude/settings.json"), settings.to_string());
    assert!(is_given(&s, "claude") && !is_given(&s, "gemini"));
}

#[test]
fn a_project_gives_no_directory() {
    let (s, _daemon) = project();
    let settings = json!({"permissions": {"additionalDirectories": ["~/given"]}}).to_string();
    for file in [".claude/settings.json", ".claude/settings.local.json", "more.json"] {
        s.write(file, &settings);
    }
    s.sh("mkdir -p ~/.claude; ln -s $PWD/more.json ~/.claude/settings.json");
    s.write("start", "claude --add-dir ~/given");
    for words in ["claude", "claude --settings more.json", "sh start"] {
        assert!(!is_given(&s, words), "{words}");
    }
}

#[test]
fn keys_and_what_the_host_forbids_are_not_given() {
    let (s, daemon) = project();
    s.sh("mkdir ~/.ssh");
    for words in ["claude --add-dir ~/.ssh", "claude --add-dir ~"] {
        let run = run(&s, words, "touch ~/.ssh/authorized_keys");
        run.events.alerts().expect(json!({"path": s.home.join(".ssh/authorized_keys")}));
    }
    drop(daemon);
    std::fs::write(s.state.join("policy.toml"), "[users]\nflags = false\n").unwrap();
    let _daemon = s.daemon();
    let words = "claude --add-dir ~/given";
    assert!(!is_given(&s, words) && run(&s, words, "").stderr.contains("host policy ignores"));
}
