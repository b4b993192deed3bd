//! The manifests, the user policy and the host policy. `socket` compares the rules made from them.

use std::fs;
use std::io::Write as _;
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;

use agentwatch_tests::{Exec as _, HttpRequest, Records, USER, Value, json, wait_for, wait_until};

use super::{
    PROSE, assert_kept, assert_same_answers, fixture, install_state, old_records, project,
    read_relocated,
};

#[test]
fn each_path_has_the_class_that_it_had() {
    for (host_policy, answers) in [
        ("policy/host.toml", "policy/answers.jsonl"),
        ("policy/host-strict.toml", "policy/answers-strict.jsonl"),
    ] {
        let s = project(host_policy);
        assert_same_answers(&s, &Records::parse(&read_relocated(&s, answers)), PROSE);
    }
}

#[test]
fn the_mode_is_the_users_or_else_the_hosts() {
    let s = project("policy/host.toml");
    let _daemon = s.daemon();
    assert_eq!(s.run(&[], &["true"]).ok().session()["mode"], "enforce");
    fs::remove_file(s.home.join(".config/agentwatch/policy.toml")).unwrap();
    assert_eq!(s.run(&[], &["true"]).ok().session()["mode"], "audit");
}

#[test]
fn the_strict_host_policy_sets_its_limits() {
    let s = project("policy/host-strict.toml");
    s.isolated(|| {
        let _daemon = s.daemon();
        let refused = |args: &str, words| {
            s.agentwatch_as(0, &args.split(' ').collect::<Vec<_>>()).finish().fails_with(words);
        };
        refused("unlock release/version --for 6m", "5m");
        refused("sentinel activate --path harness/open.sh --ttl 11m", "10m");
        refused("run --mode audit -- true", "--mode audit");
        refused("run --allow /srv -- true", "--allow");
        let reply = s.connect_as(USER).ask(json!({
            "request": "grant", "kind": "unlock", "paths": [s.root], "millis": 1, "scope": "all",
        }));
        assert!(reply["message"].as_str().is_some_and(|it| it.contains("for root")), "{reply}");
    });
}

#[test]
fn each_exporter_resumes_from_its_cursor() {
    let s = project("policy/host-strict.toml");
    install_state(&s, "store.db");
    install_state(&s, "export");
    for exporter in ["webhook", "otlp"] {
        s.write(s.dir.join(format!("{exporter}.headers")), format!("X-Token: {exporter}"));
    }
    let (entry, webhook, otlp) = s.isolated(|| {
        let journal = UnixDatagram::bind(s.dir.join("journal")).unwrap();
        journal.set_nonblocking(true).unwrap();
        let [webhook, otlp] =
            [8080, 4318].map(|port| TcpListener::bind(("127.0.0.1", port)).unwrap());
        let _daemon = s.daemon();
        wait_until("the metrics' port", || TcpStream::connect("127.0.0.1:9464").is_ok());
        let mut entry = [0; 65536];
        let length = wait_for("a journal entry", || journal.recv(&mut entry).ok());
        (entry[..length].to_vec(), first_request(webhook), first_request(otlp))
    });
    assert!(contains(&entry, &first_unsent("journal", "alert")["id"]));

    assert_eq!((&*webhook.target, webhook.header("x-token")), ("/alerts", Some("webhook")));
    let posted = serde_json::from_slice(&webhook.body).unwrap();
    assert_kept("the webhook's alert", &first_unsent("webhook", "alert"), &posted, &[]);

    assert_eq!((&*otlp.target, otlp.header("x-token")), ("/v1/logs", Some("otlp")));
    assert!(contains(&otlp.body, &first_unsent("otlp", "response")["message"]));
    assert!(!contains(&otlp.body, &first_unsent("otlp", "alert")["message"]));
}

/// The first record of a type that lies beyond an exporter's cursor.
fn first_unsent(exporter: &str, kind: &str) -> Value {
    let sent =
        Records::read(fixture(&format!("state/export/{exporter}.json")))[0]["after"].as_u64();
    let records = old_records().matching(json!({"type": kind}));
    records.iter().find(|record| record["cursor"].as_u64() > sent).unwrap().clone()
}

fn first_request(listener: TcpListener) -> HttpRequest {
    listener.set_nonblocking(true).unwrap();
    let (mut stream, _) = wait_for("a post", || listener.accept().ok());
    let request = HttpRequest::read(&stream).unwrap();
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
    request
}

fn contains(bytes: &[u8], text: &Value) -> bool {
    String::from_utf8_lossy(bytes).contains(text.as_str().unwrap())
}
