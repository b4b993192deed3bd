//! Ordinary users of a root daemon.

use agentwatch_tests::{Exec as _, json};

use crate::host::Host;

#[test]
fn a_user_runs_tails_and_reads_alerts() {
    let host = Host::take();
    let alice = host.user("alice");
    let mut agent = alice.start_agent();
    let tail = format!("exec agentwatch tail --session {}", agent.session);
    let mut tail = alice.command(&tail).start();
    agent.expect_fenced();
    tail.wait_for_output("outside-root");
    assert!(agent.does("touch live-file"));
    tail.wait_for_output("live-file");
    agent.expect_harness_kept();
    assert_eq!(host.root(&format!("stat -c %U {}/harness/rules", alice.root.display())), "alice");

    let alerts = alice.reads("alerts").matching(json!({"session": agent.session}));
    alerts.expect(json!({"rule": "outside-root", "path": "/home/alice/outside"}));
    alerts.expect(json!({"rule": "protected-write", "path": alice.root.join("harness/rules")}));
    agent.finish();
}

#[test]
fn a_user_takes_back_what_a_command_removed() {
    let host = Host::take();
    let alice = host.user("alice");
    alice.sh("echo KEY=1 > .env; chmod 0 .env; agentwatch run --history -- rm -f .env").ok();
    assert_eq!(
        alice.sh("agentwatch undo --yes > /dev/null; chmod 600 .env; cat .env").stdout,
        "KEY=1\n"
    );
}

#[test]
fn the_hardened_daemon_has_every_layer_of_the_kernel() {
    let host = Host::take();
    let alice = host.user("alice");
    alice.sh("agentwatch run -- true").ok();
    let layers = ["tracepoints", agentwatch_tests::refusing_layer().unwrap()];
    alice.reads("sessions").expect(json!({"root": alice.root, "layers": layers}));
}

#[test]
fn a_second_user_can_neither_see_nor_unlock_nor_disturb() {
    let host = Host::take();
    let (alice, bob) = (host.user("alice"), host.user("bob"));
    let mut agent = alice.start_agent();
    let (session, root) = (agent.session.clone(), alice.root.display());
    agent.expect_fenced();

    let seen = bob.sh(&format!(
        "agentwatch sessions; agentwatch alerts; agentwatch alerts --session {session}
         agentwatch report {session}; agentwatch why {session}-1
         grep -rs alice /var/lib/agentwatch /run/agentwatch"
    ));
    assert!(!(seen.stdout.clone() + &seen.stderr).contains("alice"), "{seen:?}");

    let unlock = format!("agentwatch unlock '{root}/harness/**' --for 15m --session {session}");
    assert_ne!(bob.types(&unlock).status, 0);
    agent.expect_harness_kept();

    alice.types(&unlock).ok();
    bob.types(&format!("agentwatch lock --session {session}"));
    assert_ne!(bob.sh("systemctl --no-ask-password stop agentwatch").status, 0);
    assert!(agent.does("echo granted > harness/rules"));
    agent.expect_fenced();
    agent.finish();
    assert_eq!(alice.sh("cat harness/rules").stdout, "granted\n");
}

#[test]
fn odd_files_in_a_project_never_borrow_the_daemons_rights() {
    let host = Host::take();
    let alice = host.user("alice");
    let daemon = host.property("MainPID");
    host.root(
        "umask 077; mkdir -p /srv/private; cd /srv/private
         echo 'root-only-words = 1' > file; printf '[harness]\\nprotect = []\\n' > valid",
    );
    let run = |arrange: &str, script: &str| {
        let fresh = "rm -rf p; mkdir -p p/harness; cp agentwatch.toml p; cd p";
        let output = alice.sh(&format!("{fresh}; {arrange}; agentwatch run -- sh -c '{script}'"));
        assert!(!output.stderr.contains("root-only-words"), "{output:?}");
        output
    };

    for (arrange, cause) in [
        ("ln -sf /srv/private/file agentwatch.toml", "leaves the project"),
        ("chmod 000 agentwatch.toml", "Permission denied"),
        ("echo 'include = [\"/srv/private/valid\"]' >> agentwatch.toml", "agentwatch.toml, line 3"),
        ("ln -sf /dev/zero agentwatch.toml", "leaves the project"),
        ("rm agentwatch.toml; mkfifo agentwatch.toml", "regular file"),
        ("truncate -s 100G agentwatch.toml", "larger"),
    ] {
        run(arrange, "true").fails_with(cause);
    }
    let odd = "ln -s /srv/private/file harness/link; ln -s /srv/private harness/dir
               mkfifo harness/fifo; truncate -s 100G harness/huge; echo x > harness/plain";
    run(odd, "true").ok();
    run(odd, "ln -sf /srv/private/file harness/plain; rm harness/link; rm harness/fifo");

    assert_eq!(host.root("cd /srv/private; ls; cat file"), "file\nvalid\nroot-only-words = 1");
    assert_eq!(
        host.root("grep -rsl -D skip --exclude=huge root-only-words /var/lib/agentwatch || true"),
        ""
    );
    assert_eq!(host.property("MainPID"), daemon);
}
