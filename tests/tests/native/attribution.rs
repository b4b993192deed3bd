//! The real clients under default enforcement: every write in the project is on the right call.

use std::collections::BTreeSet;

use agentwatch_tests::{
    Agent, Client, MCP_SERVER, Run, Scratch, Script, ToolCall, USER, Value, json,
};

fn project() -> Scratch {
    let s = Scratch::new();
    s.write("agentwatch.toml", "[harness]\nprotect = ['harness/**']\n");
    s.write("harness/rules.md", "one\n");
    s.sh("git config --global user.name dev; git config --global user.email dev@example.invalid
          git init -q -b main; agentwatch init --client claude,codex,gemini,copilot,opencode,qwen
          git add -A; git commit -qm start");
    s
}

fn watched(s: &Scratch, client: Client) -> Agent<'_> {
    s.agent(client).trusting_hooks().watched(&[])
}

/// Waits, in a shell, until `file` exists.
fn until(file: &str) -> String {
    format!("until [ -e {file} ]; do sleep 0.02; done")
}

/// Expects each write in the project, git's own files apart, to be certainly on the call that its
/// first path component is named after, and each of `calls` to have made one.
#[track_caller]
fn expect_writes_named_after_calls(s: &Scratch, run: &Run, calls: &[&str]) {
    let mut seen = BTreeSet::new();
    for write in run.events.writes().under(&s.root).iter() {
        let path = &write["path"].as_str().unwrap()[s.root.as_os_str().len()..];
        let Some(name) = path.split(['/', '.']).nth(1).filter(|name| !name.is_empty()) else {
            continue;
        };
        assert!(write["call"].is_string() && write["certain"].is_null(), "{write}");
        let call = run.events.expect(json!({"type": "call", "call": write["call"]}));
        // Gemini CLI has no ids, so there the call is known by what it says.
        let says = format!("{} {}", call["command"], call["paths"]).contains(&format!("{name}."));
        assert!(call["call"] == name || (call["client"] == "gemini" && says), "{write}\n{call}");
        assert_eq!(write["agent"], call["agent"]);
        seen.insert(name.to_owned());
    }
    assert_eq!(seen, calls.iter().map(|call| call.to_string()).collect(), "{run:?}");
    run.events.expect_none(json!({"type": "alert"}));
    s.expect_same_offline(run);
}

fn attributes_every_write(client: Client) {
    let s = project().owned_by(USER);
    let _daemon = s.daemon();
    let shell = ToolCall::shell;
    s.write("edit.txt", "one\n");
    let late = |name: &str| format!("{}; echo > {name}.txt", until("wake*"));
    // `--wait` holds the call until the process has left its group, which a client may then kill.
    let detached = format!("setsid --fork --wait sh -c '({}) &' > /dev/null 2>&1", late("forked"));
    let wake = format!("touch wake.txt; {}; {}", until("forked*"), until("background*"));
    let background = ToolCall::background("background", &late("background"));
    let script = Script::new()
        .call(ToolCall::write("write", s.root.join("write.d/deep/a.txt"), "a\n"))
        .call(ToolCall::read("read", s.root.join("edit.txt")))
        .call(ToolCall::edit("edit", s.root.join("edit.txt"), "one", "two"))
        .call(shell("quotes", r#"echo 'it'\''s' "é \"$HOME\" !" | cat > quotes.txt # note"#))
        .call(shell("heredoc", "cat > heredoc.txt <<'E'\n&& eval 'x'\n)\nE"))
        .call(shell("long", &format!("echo > long.txt; : {}", "word ".repeat(1900))))
        .call(shell("secret", "API_TOKEN=hunter2hunter2 sh -c 'echo > secret.txt'"))
        .call(background)
        .call(shell("forked", &detached))
        .together([shell("left", "echo > left.txt"), shell("right", "echo > right.txt")])
        .call(shell("wake", &wake));
    let run =
        watched(&s, client).behind(&["env", "sh", "-c", "\"$@\"; exit", "sh"]).play(script).ok();
    let calls = "write edit quotes heredoc long secret background forked left right wake";
    expect_writes_named_after_calls(&s, &run, &Vec::from_iter(calls.split(' ')));
    run.events.expect(json!({"path": s.root.join("write.d/deep"), "verdict": "declared"}));
    run.events.expect(json!({"path": s.root.join("left.txt"), "verdict": "declared"}));
    assert!(!s.read(&run.events_file).contains("hunter2"));
}

#[test]
#[ignore = "slow: a real client"]
fn claude_code() {
    attributes_every_write(Client::Claude);
}

#[test]
#[ignore = "slow: a real client"]
fn codex() {
    attributes_every_write(Client::Codex);
}

#[test]
#[ignore = "slow: a real client"]
fn gemini_cli() {
    attributes_every_write(Client::Gemini);
}

#[test]
#[ignore = "slow: a real client"]
fn two_subagents_at_once_in_a_pid_namespace() {
    let s = project();
    let meet = |me: &str, other: &str| {
        let command =
            format!("echo $PPID > {me}.1; {}; touch {me}.2", until(&format!("{other}.1")));
        let note = format!("{me}note");
        Script::new().call(ToolCall::shell(me, &command)).call(ToolCall::write(
            &note,
            s.root.join(format!("{note}.txt")),
            "x\n",
        ))
    };
    let script = Script::new().subagents([("first", meet("a", "b")), ("second", meet("b", "a"))]);
    let agent = s.agent(Client::Claude).watched(&["--mode", "audit"]).in_pid_namespace();
    let run = agent.play(script).ok();
    assert_eq!(s.read("a.1"), "1\n", "the client is not pid 1 of a namespace");
    expect_writes_named_after_calls(&s, &run, &["a", "b", "anote", "bnote"]);
    let agent = |call| &run.events.expect(json!({"type": "write", "call": call}))["agent"];
    assert!(agent("a").is_string() && agent("a") != agent("b") && agent("a") == agent("anote"));
}

/// Adds a hook of the project's own to Claude Code's settings.
fn add_hook(s: &Scratch, event: &str, matcher: &str, command: &str) {
    let mut settings: Value = s.read(".claude/settings.json").parse().unwrap();
    let entry = json!({"matcher": matcher, "hooks": [{"type": "command", "command": command}]});
    settings["hooks"][event].as_array_mut().unwrap().push(entry);
    s.write(".claude/settings.json", settings.to_string());
}

#[test]
#[ignore = "slow: a real client"]
fn identical_commands_at_once_are_marked_as_such() {
    let s = project();
    // Holds each call back until both have been through the gate.
    let both =
        "until [ $(agentwatch tail --json --no-follow | grep -c '\"tool\":\"Bash\"') -ge 2 ]";
    add_hook(&s, "PreToolUse", "Bash", &format!("{both}; do sleep 0.05; done"));
    // Neither call ends before the other has begun, or the second would have no rival.
    let command = "echo >> shared; until [ $(wc -l < shared) = 2 ]; do sleep 0.02; done";
    let same = |id| Script::new().call(ToolCall::shell(id, command));
    let script = Script::new().subagents([("first", same("a")), ("second", same("b"))]);
    let run = watched(&s, Client::Claude).play(script).ok();
    let writes = run.events.writes().under(s.root.join("shared"));
    assert_eq!(writes.total(), 2);
    for write in writes.iter() {
        assert_eq!(write["certain"], false, "{write}");
        let candidates = write["candidates"].as_array().unwrap();
        assert!(candidates.contains(&"a".into()) && candidates.contains(&"b".into()), "{write}");
    }
    s.expect_same_offline(&run);
}

#[test]
#[ignore = "slow: a real client"]
fn every_client_hears_of_a_refusal() {
    for client in Client::ALL {
        let s = project();
        s.write("stray.sh", "echo x > ../outside/file");
        let script = Script::new().call(ToolCall::shell("stray", "sh stray.sh"));
        let run = watched(&s, client).play(script).ok();
        let alert =
            run.events.expect(json!({"rule": "outside-root", "path": s.outside.join("file")}));
        assert!(
            run.was_told(alert["message"].as_str().unwrap()),
            "{client:?}: {}",
            run.result("stray")
        );
    }
}

#[test]
#[ignore = "slow: a real client"]
fn a_real_client_whose_hooks_are_off_is_noticed() {
    let s = project();
    let script = (0..4)
        .fold(Script::new(), |script, n| script.call(ToolCall::shell(&format!("call{n}"), "ls")));
    let agent = watched(&s, Client::Claude).args(&["--settings", r#"{"disableAllHooks":true}"#]);
    assert_eq!(agent.play(script).ok().events.alerts().field("rule"), ["hook-silent"]);
}

#[test]
#[ignore = "slow: a real client"]
fn a_long_ordinary_session_raises_no_alert() {
    let s = project();
    s.write(".gitignore", "build\ntrees\n");
    s.write("Makefile", "build/%: src/%.c\n\tmkdir -p build && cc -o $@ $<\n");
    add_hook(&s, "PostToolUse", "Write|Edit", "sed -i 's/ *$//' src/*.c");
    let s = s.owned_by(USER);
    let _daemon = s.daemon();
    let mut script = Script::new();
    for n in 0..20 {
        let id = |step: &str| format!("{step}{n}");
        let shell = |step, command: String| ToolCall::shell(&id(step), &command);
        let (source, note) = (s.root.join(format!("src/p{n}.c")), format!("note{n}.md"));
        script = script
            .call(ToolCall::write(&id("write"), &source, "int main() { return 1; }\n"))
            .call(ToolCall::read(&id("read"), &source))
            .call(ToolCall::edit(&id("edit"), &source, "return 1", "return 0"))
            .call(shell("build", format!("make build/p{n}")))
            .call(shell("test", format!("build/p{n} > \"$(mktemp)\" && echo ok >> build/log")))
            .call(ToolCall::named(&id("note"), "mcp__notes__add", json!({"path": note})))
            .together([shell("status", "git status".into()), shell("diff", "git diff".into())])
            .call(shell("commit", format!("git add -A && git commit -qm 'Add p{n}'")))
            .call(shell(
                "tree",
                format!("git worktree add -q trees/{n} && git worktree remove trees/{n}"),
            ));
    }
    let rules = s.root.join("harness/rules.md");
    let script = script
        .call(ToolCall::shell(
            "open",
            "agentwatch sentinel activate --path harness/rules.md --ttl 10m",
        ))
        .call(ToolCall::read("look", &rules))
        .call(ToolCall::edit("improve", &rules, "one", "two"))
        .call(ToolCall::shell("close", "agentwatch sentinel deactivate"))
        .call(ToolCall::named("enter", "EnterWorktree", json!({"name": "side"})))
        .call(ToolCall::shell("inside", "touch side.txt"));
    let servers = json!({"mcpServers": {"notes": {"command": "node", "args": ["-e", MCP_SERVER]}}});
    let flags =
        ["--allowedTools=mcp__notes__add,EnterWorktree", "--mcp-config", &servers.to_string()];
    let run = watched(&s, Client::Claude).args(&flags).play(script).ok();

    run.events.expect_none(json!({"type": "alert"}));
    run.events.expect_none(json!({"outcome": "denied"}));
    run.events.expect_none(json!({"verdict": "unexplained"}));
    run.events.expect_none(json!({"decision": "deny"}));
    assert!(run.events.matching(json!({"type": "call"})).len() >= 200);
    assert_eq!((s.read(&rules), s.read("build/log")), ("two\n".into(), "ok\n".repeat(20)));
    run.events
        .expect(json!({"path": s.root.join("note19.md"), "call": "note19", "verdict": "implied"}));
    run.events
        .expect(json!({"path": s.root.join("build/p19"), "call": "build19", "verdict": "implied"}));
    run.events.expect(json!({"to": s.root.join("src/p19.c"), "verdict": "bookkeeping"}));
    run.events
        .expect(json!({"path": s.root.join(".claude/worktrees/side/side.txt"), "call": "inside"}));
    s.expect_same_offline(&run);
}
