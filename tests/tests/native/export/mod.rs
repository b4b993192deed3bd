//! The outputs for a fleet, against receivers on a loopback of the test's own.

mod journal;
mod otlp;
mod prometheus;
mod receiver;
mod webhook;

use std::fs;
use std::path::PathBuf;

use agentwatch_tests::{Daemon, Exec as _, Scratch, Signal};

fn set_policy(s: &Scratch, policy: &str) {
    fs::write(s.state.join("policy.toml"), policy).unwrap();
}

/// Gives a running daemon a new policy, and waits until it logs `words` once more.
fn reload(s: &Scratch, daemon: &mut Daemon, policy: &str, words: &str) {
    let before = daemon.log().matches(words).count();
    set_policy(s, policy);
    daemon.signal(Signal::HUP);
    daemon.wait_until(words, |daemon| daemon.stderr().matches(words).count() > before);
}

/// Raises one `outside-root` alert, and gives its path.
fn raise_alert(s: &Scratch, name: &str) -> PathBuf {
    let path = s.outside.join(name);
    s.run(&["--mode", "audit"], &["sh", "-c", ": > \"$0\"", path.to_str().unwrap()]).ok();
    path
}

#[test]
fn nothing_listens_or_is_kept_unless_configured() {
    let s = Scratch::new();
    s.isolated(|| {
        let _daemon = s.daemon();
        raise_alert(&s, "a");
        for table in ["tcp", "udp"] {
            let sockets = fs::read_to_string(format!("/proc/thread-self/net/{table}")).unwrap();
            assert_eq!(sockets.lines().count(), 1, "{sockets}");
        }
        assert!(!s.state.join("export").exists());
    });
}

#[test]
fn a_bad_setting_is_named_with_its_fix() {
    let s = Scratch::new();
    for (policy, words) in [
        ("[export.webhook]\nurl = 'example.com/hook'", "write a whole address"),
        ("[export.otlp]\nrecords = ['alert']", "url"),
        ("[export.prometheus]\nlisten = '9464'", "an address and a port"),
        ("[export.syslog]", "journal"),
    ] {
        set_policy(&s, policy);
        s.agentwatch(&["daemon"]).finish().fails_with(words);
    }
}
