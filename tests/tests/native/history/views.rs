//! Patches at a terminal, in `why` and in the HTML report.

use std::os::unix::fs::MetadataExt as _;

use agentwatch_tests::{Signal, Terminal, USER, json};

use super::project::Project;

#[test]
fn at_a_terminal_a_patch_is_coloured_paged_and_harmless() {
    let p = Project::new("echo old > a");
    p.once(r"printf 'new\e[2J\n' > a");
    let mut diff = p.agentwatch(&["diff"]);
    diff.env("PAGER", "sed s/^/paged:/");
    let mut terminal = Terminal::start(diff, USER);
    terminal.wait_for_screen("paged:+new");
    let shown = terminal.transcript();
    assert!(shown.contains("\x1b[31m-old") && !shown.contains("\x1b[2J"), "{shown:?}");
    assert!(p.cli("diff").ok().stdout.ends_with("@@ -1 +1 @@\n-old\n+new\x1b[2J\n"));
}

#[test]
fn an_alert_names_the_undo_and_why_shows_the_patch() {
    let p = Project::new(
        "agentwatch init --client claude; mkdir -p .claude/hooks; echo deny > .claude/hooks/gate.sh",
    );
    let mut agent = p.agent_with(&["--mode", "audit", "--history"]);
    agent.hidden_call("bad", "echo allow > .claude/hooks/gate.sh");
    let undo = format!("undo {} --call bad", agent.session);
    let run = agent.end();
    let advice = &run.events.expect(json!({"rule": "protected-write"}))["advice"];
    assert!(
        advice.as_str().unwrap().contains(&format!("`agentwatch {undo}` takes it back")),
        "{advice}"
    );
    let why = p.cli("why").ok().stdout;
    assert!(why.contains("  -deny\n  +allow\n"), "{why}");
    p.cli(&format!("{undo} --yes")).ok();
    assert_eq!(p.read(".claude/hooks/gate.sh"), "deny\n");
}

#[test]
fn the_report_shows_each_calls_patch_as_text_and_masks_secrets() {
    let p = Project::new(
        "echo one > a; echo API_TOKEN=hunter2hunter2 > .env; echo '<script>alert(1)</script>' > ../outside/page",
    );
    let mut agent = p.agent();
    agent.call("first", "cat ../outside/page > a");
    agent.call("second", "rm .env");
    agent.end();
    p.sh("echo older > ../outside/report.html; chmod 644 ../outside/report.html");
    p.cli("report --html ../outside/report.html").ok();
    assert_eq!(p.outside.join("report.html").metadata().unwrap().mode() & 0o777, 0o600);
    let page = p.read(p.outside.join("report.html"));
    assert!(page.contains("<del>-one</del>") && page.contains("<ins>+&#60;script&#62;"), "{page}");
    assert!(
        page.contains("<del>-API_TOKEN=")
            && !page.contains("hunter2")
            && !page.contains("<script>")
    );
    assert!(page.contains("--call second</code>"));
}

#[test]
fn a_history_that_cannot_be_read_is_not_taken_for_none() {
    let mut p = Project::new("echo one > a");
    p.agent().end();
    p.cli("history --purge").ok();
    let report = "report --html ../outside/report.html";
    assert!(!p.cli(report).ok().stderr.contains("no patch"));

    let mut agent = p.agent();
    agent.hidden_call("stray", "echo two > a; echo two > ../outside/a");
    agent.end();
    p.restart(Signal::TERM, |p| p.alter_store("PRAGMA user_version = 2"));
    for command in [report, "why"] {
        let said = p.cli(command).ok().stderr;
        assert!(said.contains("no patch is shown") && said.contains("upgrade"), "{said}");
    }
}
