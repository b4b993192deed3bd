//! The bounds of `[history]`, and purging.

use std::fs;

use agentwatch_tests::{Exec as _, Scratch, json, wait_until};

use super::project::Project;

#[test]
fn junk_stops_the_copying_and_pushes_nothing_out() {
    for key in ["max_project", "max_user"] {
        let p = Project::with_bounds(&format!("{key} = '2MiB'"), "echo KEY=1 > .env");
        let mut agent = p.agent();
        agent.call("rm", "rm .env");
        let junk = "for n in $(seq 20); do head -c 300K /dev/urandom > junk-$RANDOM-$n; done";
        let said = agent.call("junk", junk) + &agent.call("more", junk);
        assert!(said.contains(&format!("has reached {key} (2 MiB)")), "{said}");
        let session = agent.session.clone();
        agent.end();
        p.once(junk);
        assert!(p.usage()["bytes"].as_u64().unwrap() < 2_400_000, "{}", p.usage());
        p.undo(&format!("{session} --call rm"));
        assert_eq!(p.read(".env"), "KEY=1\n");
    }
}

#[test]
fn old_history_makes_room_for_new() {
    let p = Project::with_bounds("max_project = '2MiB'", "head -c 1800K /dev/urandom > old");
    p.once("rm old");
    p.alter_store("UPDATE sessions SET ended = ended - 2 * 86400000");
    p.sh("head -c 1800K /dev/urandom > new");
    let before = p.tree();
    p.once("rm new");
    p.undo("");
    p.expect_tree(&before);
}

#[test]
fn history_expires_but_not_while_its_session_runs() {
    let p = Project::with_bounds("max_age = '1s'", "echo one | tee a b");
    let mut running = p.agent();
    running.call("rm", "rm a");
    p.once("rm b");
    wait_until("the expiry", || p.usage()["projects"][0]["sessions"] == 1);
    p.refuses("undo", "until that expires or is purged");
    p.undo(&running.session);
    assert_eq!(p.read("a"), "one\n");
}

#[test]
fn a_purge_erases_the_copies_of_ended_sessions_only() {
    let p = Project::new("head -c 64 /dev/urandom > secret; echo one > a");
    let secret = fs::read(p.root.join("secret")).unwrap();
    let is_stored = || {
        let mut files = fs::read_dir(p.store()).unwrap().flat_map(|file| fs::read(file?.path()));
        files.any(|bytes| bytes.windows(secret.len()).any(|part| part == secret))
    };
    p.once("rm secret");
    let mut running = p.agent();
    running.call("rm", "rm a");
    assert!(is_stored());
    p.cli("history --purge").ok();
    assert!(!is_stored());
    p.undo("");
    assert_eq!(p.read("a"), "one\n");
    running.end();
    assert_eq!(p.cli("history --purge --json").ok().records()[0]["projects"], json!([]));
}

#[test]
fn history_shows_the_bounds() {
    let p = Project::with_bounds("max_file = '1MiB'\nmax_age = '3d'", "true");
    p.once("touch a");
    let said = p.cli("history").ok().stdout;
    assert!(
        said.contains("max_file 1 MiB, max_project 2 GiB, max_user 5 GiB, max_age 3d"),
        "{said}"
    );
    assert!(said.contains("/wt  (1 session)"), "{said}");
}

#[test]
fn the_host_can_turn_history_off() {
    let p = Project::with_bounds("enabled = false", "echo one > a");
    p.agent().call("rm", "rm a");
    p.refuses("undo", "there is no history");
    p.cli("run --history -- touch b").fails_with("the host policy turns history off");
    assert!(!p.exists("b"));
}

#[test]
fn a_bad_bound_is_named() {
    let s = Scratch::new();
    for (line, words) in [
        ("max_file = 'lots'", "line 2: write a size"),
        ("max_size = '1GiB'", "unknown key `max_size`"),
    ] {
        s.write(s.state.join("policy.toml"), format!("[history]\n{line}\n"));
        s.agentwatch(&["daemon"]).finish().fails_with(words);
    }
}
