//! `tail`, `alerts`, `sessions`, `who` and `why`, with a daemon and without.

use std::process::Stdio;

use agentwatch_tests::{Exec as _, OTHER_USER, Output, Records, Run, Scratch, Signal, USER, json};

fn ask(s: &Scratch, args: &[&str]) -> Output {
    s.agentwatch(args).finish().ok()
}

fn id(run: &Run) -> &str {
    run.session()["session"].as_str().unwrap()
}

/// The lines of `tail` without their margin, and with single spaces.
fn lines(text: &str) -> Vec<String> {
    text.lines().map(|line| Vec::from_iter(line.split_whitespace().skip(1)).join(" ")).collect()
}

#[test]
fn tail_folds_noise_and_json_does_not() {
    let s = Scratch::new();
    s.write("a.txt", "a");
    s.write(
        "work.sh",
        "mkdir target; for i in {1..300}; do : > target/$i; done
         sed -i s/a/b/ a.txt; echo > /dev/null; echo > $S/outside/x",
    );
    let run = s.audit(". work.sh").ok();
    let text = ask(&s, &["tail", "--session", &id(&run)[..4]]).stdout;
    let lines = lines(&text);
    assert!(lines.contains(&"save a.txt sed".into()), "{text}");
    assert!(text.contains("changes in target/") && text.contains("ALERT outside-root"), "{text}");
    assert!(lines.len() < 20 && !text.contains(['\x1b']) && !text.contains("/dev/null"), "{text}");

    let records = ask(&s, &["tail", "--json", "--no-follow", "--since", "1h"]).records();
    assert_eq!(records.writes().total(), run.events.writes().total());
    let under = ask(&s, &["tail", "--json", "--no-follow", "--path", "target"]).records();
    assert_eq!(under.len(), 301);
    assert!(ask(&s, &["tail", "--no-follow", "--since", "2999-01-01"]).stdout.is_empty());
}

#[test]
fn colour_is_for_terminals_that_want_it_and_names_are_only_text() {
    let s = Scratch::new();
    s.write("work.sh", r": > $'a\e[2J\n\xff'; : > $S/outside/$'b\e[2J'");
    s.audit(". work.sh").ok();
    for command in ["tail --no-follow", "alerts", "why", "who .", "report", "sessions"] {
        let on_terminal =
            |env: &str| s.sh(&format!("{env} script -qec 'agentwatch {command}' /dev/null")).stdout;
        let coloured = on_terminal("TERM=xterm");
        assert!(coloured.contains("\x1b[0m") && !coloured.contains("\x1b[2J"), "{coloured:?}");
        assert!(!on_terminal("TERM=xterm NO_COLOR=1").contains('\x1b'), "{command}");
    }
    assert!(ask(&s, &["who", "."]).stdout.contains(r"a\u{1b}[2J\n\xff"));
}

#[test]
fn followers_miss_nothing_while_daemons_come_and_go() {
    let s = Scratch::new();
    let mut alerts = s.agentwatch(&["alerts", "--follow", "--json"]).start();
    let mut tail = s.agentwatch(&["tail"]).start();
    let mut offend = |name: &str| {
        s.audit(&format!("echo > $S/outside/{name}; : > in-$((1+1))-{name}")).ok();
        alerts.wait_for_output(name);
        tail.wait_for_output(&format!("in-2-{name}"));
    };
    offend("embedded");
    agentwatch_tests::wait_until("the daemon to exit", || !s.socket().exists());
    let daemon = s.daemon();
    offend("service");
    daemon.stop(Signal::KILL);
    offend("again");
    let seen = alerts.records();
    assert_eq!(seen.len(), 3, "{seen:?}");
    assert_eq!(seen, ask(&s, &["alerts", "--json"]).records());
    assert_eq!(tail.stdout().matches("ALERT").count(), 3, "{tail:?}");
    // It may reach the killed daemon once more, before that one's socket has closed.
    assert!(alerts.stderr().lines().all(|line| line.contains("waiting")), "{alerts:?}");
}

#[test]
fn a_user_s_follower_waits_for_the_daemon_and_shows_only_their_sessions() {
    let s = Scratch::new().owned_by(USER);
    s.daemon().stop(Signal::TERM);
    s.agentwatch(&["sessions"]).finish().fails_with("start the daemon");
    let mut tail = s.agentwatch(&["tail", "--json"]).start();
    tail.wait_for_output("waiting");

    let _daemon = s.daemon();
    let run = s.audit("echo > $S/outside/x; : > mine").ok();
    tail.wait_for_output("/wt/mine");
    let other = |args: &[&str]| s.agentwatch_as(OTHER_USER, args).finish();
    for args in [&["tail", "--no-follow"][..], &["alerts"], &["sessions"], &["who", "mine"]] {
        assert!(!ask(&s, args).stdout.is_empty());
        assert_eq!(other(args).ok().stdout, "", "{args:?}");
    }
    other(&["report", id(&run)]).fails_with("no session");
    other(&["why"]).fails_with("no alert");
}

#[test]
fn alerts_are_listed_once_and_resume_from_a_cursor() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    s.audit("for i in 1 2 3; do /bin/echo > $S/outside/a; done").ok();
    let first = ask(&s, &["alerts", "--json"]).records();
    assert_eq!((first.len(), first.total()), (1, 3));

    let run = s.audit("touch $S/outside/b").ok();
    let cursor = first[0]["cursor"].to_string();
    for filter in [["--after", &cursor], ["--session", id(&run)], ["--path", "../outside/b"]] {
        let rest = ask(&s, &["alerts", "--json", filter[0], filter[1]]).records();
        assert_eq!(rest.field("path"), [s.outside.join("b").to_str().unwrap()], "{filter:?}");
    }
    let why = ask(&s, &["why"]).stdout;
    assert!(["outside-root", "outside/b", "touch", "rule", "next"].iter().all(|w| why.contains(w)));
    let named = ask(&s, &["why", "--json", first[0]["id"].as_str().unwrap()]).records();
    named.expect(json!({"path": s.outside.join("a"), "count": 3, "root": s.root}));
}

#[test]
fn sessions_shows_a_running_one_with_its_counts() {
    let s = Scratch::new();
    s.audit("exit 3");
    let (mut run, _) = s.run_command(&["--mode", "audit"]);
    let mut run = run.args(["sh", "-c", ": > a; read x"]).stdin(Stdio::piped()).start();
    let list = |args: &[&str]| ask(&s, &[&["sessions", "--json"], args].concat()).records();
    run.wait_until("the write", |_| {
        list(&[]).matching(json!({"state": "running", "writes": 1})).len() == 1
    });
    assert_eq!(list(&[]).field("state"), ["ended", "running"]);
    assert_eq!(list(&["--running"]).len(), 1);
    assert!(ask(&s, &["sessions"]).stdout.contains("exit 3"));
    drop(run.stdin());
    run.wait();
}

#[test]
fn who_finds_both_names_of_a_rename_and_what_is_gone() {
    let s = Scratch::new();
    s.sh("ln -s e link");
    let made = s.audit("mkdir d; : > d/a; : > da").ok();
    let moved = s.audit("mv d/a d/b; mv d e; rm da").ok();
    let who = |path: &str| ask(&s, &["who", "--json", path]).records();
    let ops = |records: Records| records.field("op").join(" ");
    assert_eq!(who("d/a").field("session"), [id(&made), id(&moved), id(&moved)]);
    assert_eq!(ops(who("d/")), "mkdir open rename rename");
    assert_eq!(ops(who("link/b")), "rename");
    assert_eq!(ops(who("da")), "open unlink");
    assert!(ask(&s, &["who", "never"]).stderr.contains("No session"));
}

#[test]
fn bad_input_gets_the_cause_and_a_closed_pipe_is_no_error() {
    let s = Scratch::new();
    s.agentwatch(&["report"]).finish().fails_with("no session yet");
    s.audit("for i in {1..2000}; do : > $i; done").ok();
    s.audit("true").ok();
    s.agentwatch(&["tail", "--session", "zz"]).finish().fails_with("agentwatch sessions");
    s.agentwatch(&["report", ""]).finish().fails_with("2 sessions start with");
    s.agentwatch(&["alerts", "--since", "soon"]).finish().fails_with("such as 10m");
    s.agentwatch(&["report", "--html", "no/r.html"]).finish().fails_with("cannot write no/r.html");
    let piped = s.sh("set -o pipefail; agentwatch tail --json --since 1h | head -n1");
    assert_eq!((piped.records().len(), &*piped.stderr), (1, ""));
}
