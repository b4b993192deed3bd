//! Sentinels, unlocks and the bootstrap window, with the gate alone.

use agentwatch_tests::{Exec as _, Output, Records, Scratch, USER, Value, json, wait_until};
use jiff::{Timestamp, ToSpan as _};

const PROTECTED: &str = "harness/a.sh";
const OTHER: &str = "harness/b.sh";
const LOCKED: &str = "harness/versioning/v.sh";
const SENTINEL: &str = ".claude/.improve-tooling-active";

/// A project with a protected directory and a locked one in it. `more` goes into `[harness]`.
fn project(more: &str) -> Scratch {
    let s = Scratch::new();
    let manifest = format!(
        "[[locked]]\nname = 'governance'\ntouches = ['harness/versioning/**']\n\
         [harness]\nprotect = ['harness/**']\nexclude = ['**/*.pyc']\nmax_ttl = '1h'\n{more}\n"
    );
    s.write("agentwatch.toml", manifest);
    s.sh("git init -q; git add .; git -c user.name=dev -c user.email=dev@example.invalid commit -qm a");
    s
}

fn run(s: &Scratch, line: &str) -> Output {
    s.agentwatch(&line.split(' ').collect::<Vec<_>>()).finish()
}

/// Runs a command line with a terminal, as a person does.
fn typed(s: &Scratch, line: &str) -> Output {
    let mut output = s.command("script").args(["-qec", line, "/dev/null"]).finish();
    output.stderr += &output.stdout;
    output
}

/// Which of the protected, the other protected, the locked and the wiring path are open.
fn open(s: &Scratch) -> [bool; 4] {
    [PROTECTED, OTHER, LOCKED, "agentwatch.toml"].map(|path| s.ask_edit(path).0.is_null())
}

#[test]
fn with_no_grant_only_unprotected_paths_are_open() {
    let s = project("");
    assert_eq!(open(&s), [false; 4]);
    s.ask_edit("harness/cache.pyc").allowed();
    s.ask_edit(LOCKED).refused("governance").refused("agentwatch unlock");
}

#[test]
fn a_sentinel_opens_its_own_paths_until_it_is_deactivated() {
    let s = project("").owned_by(USER);
    run(&s, "sentinel activate --path harness/a.sh --ttl 5m").ok();
    assert_eq!(open(&s), [true, false, false, false]);
    s.ask_shell("echo x > harness/a.sh").allowed();
    s.ask_shell("mkdir harness; rm -rf harness").refused("harness");
    s.ask_edit(SENTINEL).refused("locked");
    assert_eq!(s.sh("git status --porcelain").stdout, "");
    let status = run(&s, "sentinel status --json").ok().records();
    status.expect(json!({"kind": "sentinel", "paths": [s.root.join(PROTECTED)]}));

    s.sh("mkdir harness; cd harness; agentwatch sentinel activate --path '**' --ttl 5m");
    assert_eq!(open(&s), [true, true, false, false]);

    run(&s, "sentinel deactivate").ok();
    assert_eq!(open(&s), [false; 4]);
    assert!(run(&s, "sentinel status --json").ok().records().is_empty());
    let log = Records::read(s.home.join(".local/state/agentwatch/grants.jsonl"));
    assert_eq!(log.field("event"), ["opened", "opened", "closed", "closed"]);
}

#[test]
fn git_may_clear_a_sentinels_file_away() {
    let s = project("");
    run(&s, "sentinel activate --path harness/a.sh --ttl 5m").ok();
    s.ask_shell("git clean -fdx").allowed();
    s.ask_shell("git stash -a").allowed();
    s.ask_shell("git clean -fdx; mkdir other; mv -T other .claude").refused("locked");
    run(&s, "sentinel deactivate").ok();
    s.ask_shell("git clean -fd").allowed();
    s.write(".claude/settings.json", "{}");
    s.ask_shell("git clean -fd").refused("locked");
}

#[test]
fn grants_expire_whatever_the_time_zone() {
    let s = project("");
    s.sh("export TZ=XXX-14; agentwatch sentinel activate --path harness/a.sh --ttl 1s
          agentwatch unlock agentwatch.toml --for 1s");
    wait_until("the grants to expire", || open(&s) == [false; 4]);
    s.sh("TZ=XXX+12 agentwatch sentinel activate --path harness/a.sh --ttl 5m");
    assert!(open(&s)[0]);
}

#[test]
fn an_unscoped_or_overlong_sentinel_is_not_given() {
    let s = project("");
    run(&s, "sentinel activate --ttl 5m").fails_with("--path");
    run(&s, "sentinel activate --path harness/a.sh --ttl 2h").fails_with("1h");
    run(&s, "sentinel activate --path harness/a.sh --ttl 0s").fails_with("such as");
    assert_ne!(run(&s, "sentinel activate --path ** --ttl 5m").status, 0);
    assert_ne!(run(&s, "unlock harness/** --for 9999h").status, 0);
    assert_eq!(open(&s), [false; 4]);
}

#[test]
fn a_sentinel_file_that_is_out_of_bounds_opens_nothing() {
    let s = project("");
    run(&s, "sentinel activate --path harness/** --ttl 5m").ok();
    let sound: Value = serde_json::from_str(&s.read(SENTINEL)).unwrap();
    let now = Timestamp::now();
    for changes in [
        json!({"paths": []}),
        json!({"paths": ["/**"]}),
        json!({"kind": "unlock"}),
        json!({"until": now + 2.hours()}),
        json!({"from": now - 20.minutes(), "until": now - 10.minutes()}),
        json!({"from": now + 99.hours(), "until": now + 100.hours()}),
        json!({"until": "tomorrow"}),
    ] {
        let mut forged = sound.clone();
        forged["grants"][0].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        s.write(SENTINEL, forged.to_string());
        assert_eq!(open(&s), [false; 4], "{changes}");
    }
    for make in ["touch", "mkfifo", "ln -s /dev/zero"] {
        s.sh(&format!("rm {SENTINEL}; {make} {SENTINEL}"));
        assert_eq!(open(&s), [false; 4], "{make}");
        assert!(run(&s, "sentinel status").ok().stderr.contains("opens nothing"));
    }
    s.ask_edit("src/a.rs").allowed();
}

#[test]
fn an_unlock_opens_locked_paths_until_lock() {
    let s = project("");
    run(&s, "unlock harness/versioning/** agentwatch.toml --for 5m").ok();
    assert_eq!(open(&s), [false, false, true, true]);
    run(&s, "lock").ok();
    assert_eq!(open(&s), [false; 4]);
    run(&s, "unlock harness/** --session nonesuch").fails_with("agentwatch sessions");
}

#[test]
fn an_ordinary_user_unlocks_only_at_a_terminal() {
    let s = project("").owned_by(USER);
    run(&s, "unlock harness/**").fails_with("terminal");
    typed(&s, "agentwatch unlock 'harness/**'").ok();
    assert_eq!(open(&s), [true, true, true, false]);

    s.write(s.state.join("policy.toml"), "[grants]\nunlock = 'root'\n");
    assert_eq!(open(&s), [false; 4]);
    typed(&s, "agentwatch unlock 'harness/**'").fails_with("root");
    s.agentwatch_as(0, &["unlock", PROTECTED]).finish().ok();
    assert_eq!(open(&s), [true, false, false, false]);
}

#[test]
fn nothing_beneath_a_client_unlocks_or_uninits() {
    let s = project("activate = 'user'").owned_by(USER);
    s.sh("ln -s \"$(command -v bash)\" ~/claude");
    let activate = "sentinel activate --path harness/a.sh";
    for command in ["unlock harness/a.sh", "uninit", activate] {
        typed(&s, &format!("~/claude -c 'agentwatch {command}; exit'")).fails_with("user");
    }
    run(&s, activate).fails_with("user");
    assert_eq!(open(&s), [false; 4]);
    typed(&s, &format!("agentwatch {activate}")).ok();
    assert_eq!(open(&s), [true, false, false, false]);
}

#[test]
fn the_bootstrap_window_opens_its_paths_and_ends_by_itself() {
    let window = |until: Timestamp| {
        project(&format!(
            "[bootstrap]\npaths = ['{PROTECTED}', '{LOCKED}', '*.toml']\nuntil = {until:.0}"
        ))
    };
    assert_eq!(open(&window(Timestamp::now() + 1.hour())), [true, false, true, false]);
    let closing = window(Timestamp::now() + 2.seconds());
    wait_until("the window to close", || open(&closing) == [false; 4]);
}
