//! `init` and `uninit` for the clients whose registration is not in Claude Code's form.

use agentwatch_tests::{Exec as _, Scratch, USER, Value, json};

/// Each with what shows that a project uses it, and the file of its registration.
const CLIENTS: [(&str, &str, &str); 4] = [
    ("copilot", ".github/copilot/notes.md", ".github/hooks/agentwatch.json"),
    ("opencode", "opencode.json", ".opencode/plugins/agentwatch.js"),
    ("qwen", ".qwen/notes.md", ".qwen/settings.json"),
    ("cursor", ".cursor/rules/a.mdc", ".cursor/hooks.json"),
];

fn project() -> Scratch {
    let s = Scratch::new().owned_by(USER);
    s.sh("git init -q");
    s
}

fn tree(s: &Scratch) -> String {
    s.sh("find . -name .git -prune -o ! -name agentwatch.toml -print | sort").stdout
}

fn hooked(s: &Scratch) -> Value {
    s.agentwatch(&["status", "--json"]).finish().records()[0]["hooked"].clone()
}

#[test]
fn each_is_found_registered_locked_and_taken_out_again() {
    for ((client, sign, file), flags) in
        CLIENTS.into_iter().flat_map(|it| [(it, ""), (it, "--script")])
    {
        let s = project();
        s.write(sign, "{}");
        s.write(".github/workflows/ci.yml", "");
        let before = tree(&s);
        s.sh(&format!("agentwatch init {flags}"));
        assert_eq!(hooked(&s), json!([client]));
        // The script's directory is a sign of Claude Code.
        let again = format!("agentwatch init {flags} --client {client}");
        s.ask_edit(file).refused("locked");
        s.ask_shell(&format!("rm -r {}", file.split('/').next().unwrap())).refused("locked");
        s.ask_shell(&format!("chmod 0 $(dirname {file})")).refused("locked");
        assert_eq!(s.sh(&again).stdout, "", "{client}");

        s.sh(&format!("{again} --attach"));
        assert_eq!(s.read(file).contains("hook --attach"), flags.is_empty(), "{client}");
        assert_eq!(s.sh(&again).stdout, "", "{client}");
        s.sh("agentwatch uninit");
        assert_eq!(tree(&s), before, "{client} {flags}");
    }
}

#[test]
fn a_persons_own_hooks_and_plugins_stay() {
    let s = project();
    let theirs = "{\n  \"version\": 1,\n  \"hooks\": { \"preToolUse\": [{ \"command\": \"./mine.sh\" }] }\n}\n";
    s.write(".cursor/hooks.json", theirs);
    s.sh("agentwatch init");
    let both: Value = s.read(".cursor/hooks.json").parse().unwrap();
    assert_eq!(both["hooks"]["preToolUse"][0], json!({"command": "./mine.sh"}));
    s.sh("agentwatch uninit");
    assert_eq!(s.read(".cursor/hooks.json"), theirs);

    let plugin = s.write(".opencode/plugins/agentwatch.js", "// my notes on agentwatch\n");
    s.agentwatch(&["init"]).finish().fails_with("give it another name");
    s.sh("agentwatch uninit");
    assert_eq!(s.read(plugin), "// my notes on agentwatch\n");
}

#[test]
fn the_hosts_own_plugins_stay_listed() {
    let s = Scratch::new();
    let theirs = "{\n  // ours\n  \"plugin\": [\"audit\"]\n}\n";
    let file = s.write(s.outside.join("etc/opencode/opencode.json"), theirs);
    let managed =
        |command| s.agentwatch(&[command, "--managed", "--prefix"]).arg(&s.outside).finish().ok();
    managed("init");
    assert!(s.read(&file).contains(r#"["audit", "./agentwatch.js"]"#), "{}", s.read(&file));
    assert_eq!(managed("init").stdout, "");
    managed("uninit");
    assert_eq!(s.read(&file), theirs);
}

#[test]
fn what_could_undo_the_gate_is_locked_and_the_rest_of_github_is_not() {
    let s = project();
    s.write(".github/workflows/ci.yml", "");
    for path in [
        ".github/hooks/later.json",
        ".github/copilot/settings.local.json",
        ".opencode/plugin/later.ts",
        ".opencode/tools/later.ts",
        "opencode.jsonc",
        ".qwen/.env",
        "../home/.copilot/hooks/later.json",
        "../home/.copilot/config.json",
        "../home/.cache/copilot/pkg/linux-x64/1/index.js",
        "../home/.config/opencode/plugins/later.js",
        "../home/.qwen/trustedFolders.json",
        "../home/.qwen/updates/npm/a",
        "../home/.cursor/hooks.json",
    ] {
        s.ask_edit(path).refused("locked");
    }
    s.ask_edit(".github/workflows/ci.yml").allowed();
    s.ask_shell("mkdir -p .github/ISSUE_TEMPLATE; rm -r .github/workflows").allowed();
}

/// Many more projects have `.github` than use Copilot CLI.
#[test]
fn a_session_makes_and_removes_github_in_the_usual_ways() {
    let s = project();
    s.sh("git config user.name d; git config user.email d@example.invalid; git commit -qm a --allow-empty
          git checkout -qb ci; mkdir -p .github/workflows; touch .github/workflows/ci.yml; git add -A
          git commit -qm ci; cp -r .github ../outside/template; git checkout -q -; agentwatch init");
    let _daemon = s.daemon();
    let mut shell = s.shell(&[]);
    for command in [
        "git checkout -q ci",
        "git checkout -q -",
        "cp -r ../outside/template .github",
        "rm -rf .github",
        "git merge -q ci",
        "git rm -qr .github",
    ] {
        s.ask_shell(command).allowed();
        shell.ok(command);
    }
    shell.exit(0).events.expect_none(json!({"type": "alert"}));
}
