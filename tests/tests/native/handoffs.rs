//! Work that a session hands to a service. `systemd/handoffs.rs` has the other real services.

use agentwatch_tests::{Exec as _, Scratch, USER, json, require, which};

fn project() -> Scratch {
    let s = Scratch::new().owned_by(USER);
    s.write("agentwatch.toml", "[harness]\nprotect = ['rules']\n");
    s.write("rules", "original\n");
    s
}

#[test]
fn a_call_to_a_running_tmux_server_is_marked_and_its_change_is_an_alert() {
    require!(which("tmux").is_some(), "tmux");
    for mode in ["enforce", "audit"] {
        let s = project();
        let _daemon = s.daemon();
        s.sh("SHELL=/bin/sh tmux -S $S/wt/server new-session -d sh");
        let command =
            format!("tmux -S {}/server send-keys 'echo x >> rules' Enter", s.root.display());
        let mut shell = s.shell(&["--mode", mode]);
        s.stand_in().shell("t1", &command).feed(&mut shell);
        s.wait_for_alert(
            json!({"rule": "changed-outside", "path": s.root.join("rules"), "call": "t1"}),
        );
        let session = shell.session();
        let run = shell.exit(0);
        run.events.expect(json!({"type": "call", "not_followed": ["tmux"]}));
        assert_eq!(run.events.matching(json!({"action": "not-followed"})).field("call"), ["t1"]);
        for view in [&["report", &session][..], &["tail", "--session", &session]] {
            s.agentwatch(view).start().wait_for_output("NOT FOLLOWED");
        }
    }
}

#[test]
fn a_server_of_the_sessions_own_is_followed_and_a_persons_edit_is_no_alert() {
    require!(which("tmux").is_some(), "tmux");
    let s = project();
    let _daemon = s.daemon();
    let (mut shell, tmux) = (s.shell(&[]), format!("tmux -S {}/own", s.root.display()));
    let steps = s.stand_in().shell("t1", &format!("SHELL=/bin/sh {tmux} new-session -d sh"));
    steps.shell("t2", &format!("{tmux} send-keys true Enter; {tmux} kill-server")).feed(&mut shell);
    s.sh("echo mine >> rules");
    let run = shell.exit(0);
    run.events.expect_none(json!({"action": "not-followed"}));
    run.events.expect_none(json!({"type": "alert"}));
}

#[test]
fn the_host_policy_can_have_the_hook_refuse() {
    let s = project();
    s.ask_shell("docker run alpine").allowed();
    s.set_policy("handoff = 'refuse'");
    for (command, service) in [
        ("cd .. && sudo docker run alpine", "Docker"),
        ("bash -c 'systemd-run --user make'", "systemd"),
        ("echo make | at now", "at"),
        ("(crontab -l; echo '* * * * * make') | crontab -", "cron"),
    ] {
        s.ask_shell(command).refused(&format!("hands work to {service}"));
    }
    for command in
        ["docker ps", "systemd-run --user --scope make", "crontab -l", "tmux -S none new -d make"]
    {
        s.ask_shell(command).allowed();
    }
}
