//! `agentwatch check` and `agentwatch allow`, and the policy files under `run`.

use agentwatch_tests::{Exec as _, Scratch, USER, cases, json};

const USER_POLICY: &str = "../home/.config/agentwatch/policy.toml";

#[test]
fn check_names_the_class_and_the_rule_of_a_path() {
    let s = Scratch::with_fixture().owned_by(USER);
    let rows = [
        ("a.txt", "allow", "allowed", "the root"),
        (".", "allow", "allowed", "the root"),
        ("../.claude/hooks/new.sh", "deny", "protected", ".claude/hooks/**"),
        ("../.claude/hooks", "deny", "protected", ".claude/hooks/**"),
        ("../agentwatch.toml", "deny", "locked", "wiring"),
        ("../../main/.claude/hooks/gate.sh", "deny", "protected", ".claude/hooks/**"),
        ("../../home/.bashrc", "allow", "outside", "outside the root"),
    ];
    for (path, decision, class, rule) in rows {
        let check = |flags: &[&str]| {
            s.agentwatch(&["check", path]).args(flags).current_dir(s.root.join("src")).finish().ok()
        };
        check(&["--json"]).records().expect(json!({"decision": decision, "class": class}));
        let text = check(&[]).stdout;
        assert!(text.starts_with(decision) && text.contains(rule), "{text}");
    }
    s.sh("agentwatch sentinel activate --path .claude/hooks/new.sh --ttl 5m");
    let opened = s.sh("agentwatch check .claude/hooks/new.sh").stdout;
    assert!(opened.starts_with("allow") && opened.contains("opened by the sentinel"), "{opened}");
}

#[test]
fn check_answers_for_a_command_as_the_hook_must_and_runs_nothing() {
    let s = Scratch::with_fixture();
    for case in cases().iter().filter(|case| case.gate != "any") {
        let answer = s.agentwatch(&["check", "--json", "--command", &case.command]).finish().ok();
        answer.records().expect(json!({"decision": case.gate}));
    }
    assert_eq!(s.sh("git status --porcelain").stdout, "");
}

#[test]
fn check_lists_the_resolved_set_and_reports_a_broken_manifest() {
    let s = Scratch::new();
    s.write("agentwatch.toml", "[harness]\ninclude = ['h/m.toml']\nexclude = ['**/*.pyc']");
    s.write("h/m.toml", "[harness]\nprotect = ['rules/']");
    let [kept, excluded] = ["h/rules/a.md", "h/rules/a.pyc"].map(|file| s.write(file, ""));
    let list = s.sh("agentwatch check --list --json").records();
    list.expect(json!({"type": "rule", "class": "protected", "path": s.root.join("h/rules/**")}));
    list.expect(json!({"type": "file", "class": "protected", "path": kept}));
    list.expect_none(json!({"path": excluded}));

    s.write("h/m.toml", "[harness]\nprotects = []");
    s.agentwatch(&["check", "a"])
        .finish()
        .fails_with("m.toml, line 2: unknown key `protects`; did you mean `protect`?");
}

#[test]
fn check_in_a_session_goes_by_that_session() {
    let s = Scratch::new();
    let script = "agentwatch check --json ../outside/a ../home/a";
    let run = s.run(&["--allow", "../outside"], &["sh", "-c", script]).ok();
    assert_eq!(run.output.records().field("decision"), ["allow", "deny"]);
}

#[test]
fn allow_is_the_fix_for_a_refusal() {
    let s = Scratch::new().owned_by(USER);
    let _daemon = s.daemon();
    let work =
        "echo x > ../outside/a && echo x > ~/new.txt && mkdir -p ~/a/new && echo x > ~/a/new/b";
    assert_ne!(s.enforce(work).output.status, 0);
    s.sh("agentwatch allow ../outside ~/new.txt ~/a/new");
    s.enforce(work).ok().events.expect_none(json!({"type": "alert"}));
    assert_ne!(s.enforce("echo x > ~/other.txt").output.status, 0);
    assert!(!s.home.join("other.txt").exists());

    let before = s.read(USER_POLICY);
    s.sh("agentwatch allow --json ~/new.txt").records().expect(json!({"added": false}));
    assert_eq!(s.read(USER_POLICY), before);
}

#[test]
fn allow_loses_nothing() {
    let s = Scratch::new();
    s.sh("for n in 1 2 3 4 5 6; do agentwatch allow /srv/$n & done; wait");
    assert_eq!(s.read(USER_POLICY).matches("/srv/").count(), 6);
    s.write(USER_POLICY, "# mine\nallow = [");
    s.agentwatch(&["allow", "/srv"]).finish().fails_with("policy.toml, line 2");
    assert_eq!(s.read(USER_POLICY), "# mine\nallow = [");
}

#[test]
fn only_the_user_can_allow_and_only_if_the_host_lets_them() {
    let s = Scratch::new();
    s.audit("agentwatch allow /srv").output.fails_with("inside a session");
    s.sh("ln -s /bin/sh claude");
    let script = ["-c", "agentwatch allow /srv; exit $?"];
    s.command(s.root.join("claude")).args(script).finish().fails_with("claude started it");
    s.write(s.state.join("policy.toml"), "[users]\npolicy = false");
    s.agentwatch(&["allow", "/srv"]).finish().fails_with("host policy");
    assert!(!s.root.join(USER_POLICY).exists());
}

#[test]
fn a_broken_policy_stops_run_before_the_command() {
    let s = Scratch::new();
    s.write(USER_POLICY, "\u{feff}alow = []\r\n");
    s.agentwatch(&["run", "--", "touch", "ran"]).finish().fails_with("line 1: unknown key `alow`");
    assert!(!s.root.join("ran").exists());
}
