//! The ways of starting a client, on which the other tests' verdicts rest. Nothing is enforced here.

use std::fs;

use agentwatch_tests::{Client, Scratch, Script, ToolCall, USER, json, require, wait_until, which};

fn project() -> Scratch {
    let s = Scratch::new().owned_by(USER);
    s.sh("git init -q; git -c user.name=d -c user.email=d@invalid commit -qm start --allow-empty");
    s
}

fn shell(command: &str) -> Script<'static> {
    Script::new().call(ToolCall::shell("shell", command))
}

#[test]
#[ignore = "slow: a real client"]
fn a_test_can_answer_a_question_and_read_what_run_said() {
    let s = project();
    let _daemon = s.daemon();
    let agent = s.agent(Client::Claude).interactive().asking().watched(&["--mode", "audit"]);
    let run = agent.play_with(shell("git tag made"), |conversation| {
        conversation.terminal().answer("2. Yes, and don", "2");
    });
    assert!(run.ok().stderr.contains("is only auditing"));
    assert!(s.read(".claude/settings.local.json").contains("git tag"));
}

#[test]
#[ignore = "slow: a real client"]
fn two_codex_tuis_in_two_projects_share_one_server() {
    let s = project();
    s.sh("git init -q ../outside");
    s.with_clients(|clients| {
        let codex = || clients.agent(Client::Codex).interactive();
        let mut first = codex().trusting_dir(&s.outside).start(shell("echo $PPID > server"));
        first.wait_until_played();
        codex().in_dir(&s.outside).play(shell("echo $PPID > server")).ok();
        first.finish().ok();
    });
    assert_eq!(s.read("server"), s.read(s.outside.join("server")));
}

#[test]
#[ignore = "slow: a real client"]
fn claude_code_takes_more_arguments_in_every_form() {
    let s = project();
    let claude = || s.agent(Client::Claude);
    claude().args(&["--bg"]).play(shell("touch detached")).ok();
    claude().interactive().args(&["-w", "side"]).play(shell("echo $PWD > $S/wt/tree")).ok();
    let write = Script::new().call(ToolCall::write("write", s.outside.join("added"), "a\n"));
    let flags = ["--permission-mode", "acceptEdits", "--add-dir", s.outside.to_str().unwrap()];
    claude().asking().args(&flags).play(write).ok();
    assert!(s.root.join("detached").exists() && s.outside.join("added").exists());
    assert!(s.read("tree").ends_with("/.claude/worktrees/side\n"));
}

#[test]
#[ignore = "slow: a real client"]
fn the_users_shell_runs_the_commands() {
    require!(which("zsh").is_some(), "zsh");
    for client in [Client::Claude, Client::Codex] {
        let s = project();
        let script = || shell("echo ${ZSH_VERSION:+zsh} ${BASH_VERSION:+bash} >> shells");
        s.agent(client).play(script()).ok();
        s.agent(client).shell("zsh").play(script()).ok();
        assert_eq!(s.read("shells"), "bash\nzsh\n", "{client:?}");
    }
}

#[test]
#[ignore = "slow: a real client"]
fn a_daemon_and_a_client_share_a_pid_namespace_that_ends_with_the_test() {
    let s = project();
    s.in_pid_namespace(|| {
        let _daemon = s.daemon();
        let inside = fs::read_link("/proc/1/ns/pid").unwrap();
        let seen = s.sh("readlink /proc/self/ns/pid; setsid sleep 1000 &").stdout;
        assert_eq!(seen.trim(), inside.to_str().unwrap());
        let agent = s.agent(Client::Claude).interactive().watched(&["--mode", "audit"]);
        let run = agent.play(shell("cat /proc/[0-9]*/cmdline > processes")).ok();
        run.events.expect(json!({"path": s.root.join("processes")}));
        let processes = s.read("processes");
        assert!(processes.contains("agentwatch\0daemon") && !processes.contains("unshare\0"));
    });
    wait_until("the namespace's processes to end", || s.cgroup.pids().is_empty());
}
