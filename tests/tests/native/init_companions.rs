//! The registrations that run the hook in subdirectories, and there only.

use std::path::Path;

use agentwatch_tests::{Exec as _, Scratch, Value, json};

const LOCAL: &str = ".claude/settings.local.json";
const USERS: &str = "../home/.gemini/settings.json";

fn commands(s: &Scratch, file: &str, event: &str) -> Vec<String> {
    let settings: Value = serde_json::from_str(&s.read(file)).unwrap();
    let groups = settings["hooks"][event].as_array().unwrap().iter();
    groups.map(|group| group["hooks"][0]["command"].as_str().unwrap().into()).collect()
}

/// Whether `command` runs the hook for a client that started in `dir`.
fn runs(s: &Scratch, command: &str, dir: &Path) -> bool {
    let payload = s.before_tool("Edit", json!({"file_path": s.root.join("agentwatch.toml")}));
    let mut shell = s.command("sh");
    shell.args(["-c", command]).env("CLAUDE_PROJECT_DIR", dir).env("GEMINI_PROJECT_DIR", dir);
    shell.feed(payload.to_string()).ok().stdout.contains("deny")
}

fn everything(s: &Scratch) -> String {
    s.sh("find . ~ -name agentwatch.toml -o -type f -exec md5sum {} + -o -print | sort").stdout
}

#[test]
fn a_companion_runs_only_where_the_roots_settings_are_not_read() {
    let s = Scratch::new();
    s.sh("git init -q; mkdir sub; agentwatch init --client claude,gemini");
    assert_eq!(
        commands(&s, LOCAL, "PreToolUse"),
        commands(&s, ".claude/settings.json", "PreToolUse")
    );
    assert!(!s.sh("git status -s -uall").stdout.contains(LOCAL));

    s.sh("agentwatch init --script; mkdir -p tree/.claude tree/.gemini");
    s.sh("for dir in .claude .gemini; do cp $dir/settings.json tree/$dir; done");
    let mention = json!({"statusLine": {"command": "date"}, "allow": ["Bash(agentwatch hook)"]});
    for dir in [".claude", ".gemini"] {
        s.write(format!("sub/{dir}/settings.json"), mention.to_string());
    }
    for (file, event) in [(LOCAL, "PreToolUse"), (USERS, "BeforeTool")] {
        let [command] = &commands(&s, file, event)[..] else { panic!("{}", s.read(file)) };
        let dirs = ["", "sub", "tree"].map(|dir| runs(&s, command, &s.root.join(dir)));
        assert_eq!(dirs, [false, true, false], "{command}");
    }
    assert!(!runs(&s, &commands(&s, USERS, "BeforeTool")[0], &s.outside));
    let elsewhere = s.sh("cd ../outside; agentwatch status").stdout;
    assert!(elsewhere.contains("not registered"), "{elsewhere}");
}

#[test]
fn uninit_leaves_every_file_as_it_was() {
    for set_up in [
        "true",
        "git init -q",
        "git init -q; mkdir .claude ~/.gemini; printf '{\\n\\t\"a\": 1\\n}' > .claude/settings.local.json
         printf '// mine\\n{\\n  \"b\": 2\\n}\\n' > ~/.gemini/settings.json
         cd ../outside; agentwatch init --client gemini",
    ] {
        let s = Scratch::new();
        s.sh(set_up);
        let before = everything(&s);
        s.sh("agentwatch init --attach --client claude,codex,gemini");
        assert!(s.read(USERS).contains("hook --attach"));
        assert_eq!(s.sh("agentwatch init").stdout, "");
        s.sh("agentwatch uninit");
        assert_eq!(everything(&s), before, "{set_up}");
    }
}

#[test]
fn a_removed_projects_companion_goes_with_the_next_init() {
    let s = Scratch::new();
    s.sh("mkdir ../old; cd ../old; agentwatch init --client gemini; rm -r ../old");
    s.sh("agentwatch init --client gemini");
    assert_eq!(commands(&s, USERS, "BeforeTool").len(), 1);
}

#[test]
fn broken_settings_of_the_users_do_not_stop_init() {
    let s = Scratch::new();
    s.write(USERS, "{");
    let notes = s.sh("agentwatch init --client gemini").stderr;
    assert!(
        notes.contains("in a subdirectory") && notes.contains(".gemini/settings.json"),
        "{notes}"
    );
    assert_eq!(s.read(USERS), "{");
}

#[test]
fn two_runs_of_the_hook_for_one_call_leave_one_record() {
    let s = Scratch::new();
    s.install_stand_in("claude");
    for second in [1, 2] {
        let payload = json!({
            "hook_event_name": "BeforeTool", "timestamp": format!("2026-01-01T00:00:0{second}Z"),
            "tool_name": "run_shell_command", "tool_input": {"command": "ls"},
        });
        s.write("payload", payload.to_string());
        s.sh("claude -c 'agentwatch hook < payload & agentwatch hook < payload; wait'");
    }
    assert_eq!(s.read(s.state.join("gate/allow.jsonl")).lines().count(), 2);
}
