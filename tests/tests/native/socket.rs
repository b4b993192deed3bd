//! The socket's framing, and the `code` of its errors.

use agentwatch_tests::{Scratch, json};

const NOBODY: u32 = 65534;
const CONTEXT: &str = r#"{"v":1,"request":"context"}"#;
const MAX_LINE: usize = 2 << 20;

/// A `context` request of `length` bytes with its newline.
fn padded(length: usize) -> String {
    format!("{CONTEXT}{}\n", " ".repeat(length - CONTEXT.len() - 1))
}

#[test]
fn requests_may_come_together_in_pieces_or_with_crlf() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    let mut socket = s.connect_as(NOBODY);
    let (head, tail) = CONTEXT.split_at(9);
    socket.send(format!("{CONTEXT}\r\n{}{CONTEXT}\n{head}", padded(100_000)));
    for _ in 0..3 {
        assert_eq!(socket.receive()["reply"], "context");
    }
    socket.send(format!("{tail}\n"));
    assert_eq!(socket.receive()["reply"], "context");
}

#[test]
fn the_longest_request_is_taken_and_then_costs_its_user_nothing() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    // Together they are more than one user may have buffered at once.
    let mut sockets = [(); 5].map(|()| s.connect_as(NOBODY));
    for socket in &mut sockets {
        socket.send(padded(MAX_LINE));
        assert_eq!(socket.receive()["reply"], "context");
    }
}

#[test]
fn each_refusal_has_its_code() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    std::fs::write(s.root.join("agentwatch.toml"), "[oops").unwrap();
    let spec = json!({"root": s.root, "allow": [], "outputs": [], "mode": "enforce", "places": {}});
    let owner = json!({"uid": 0, "gid": 0, "groups": []});
    let hook = json!({"time": "2025-01-01T00:00:00Z", "type": "hook", "event": "Stop"});
    let line = |request| format!("{request}\n");
    for (uid, request, code) in [
        (NOBODY, "nonsense\n".into(), "bad-request"),
        (NOBODY, line(json!({"v": 1, "request": "start"})), "bad-request"),
        (NOBODY, line(json!({"v": 2, "request": "context"})), "unsupported-version"),
        (NOBODY, padded(MAX_LINE + 1), "too-large"),
        (NOBODY, line(json!({"v": 1, "request": "hook", "record": hook})), "no-session"),
        (NOBODY, line(json!({"v": 1, "request": "finish", "session": "none"})), "no-session"),
        (
            NOBODY,
            line(json!({"v": 1, "request": "prepare", "spec": spec, "owner": owner})),
            "forbidden",
        ),
        (0, line(json!({"v": 1, "request": "prepare", "spec": spec})), "policy"),
    ] {
        let mut socket = s.connect_as(uid);
        socket.send(&request);
        let reply = socket.receive();
        assert_eq!((&reply["reply"], &reply["code"]), (&json!("error"), &json!(code)), "{reply}");
        assert!(reply["message"].as_str().is_some_and(|text| !text.is_empty()), "{reply}");
    }
}

#[test]
fn one_session_too_many_is_over_the_quota() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    let spec = json!({"root": s.root, "allow": [], "outputs": [], "mode": "audit", "places": {}});
    let mut prepared = Vec::new();
    let refusal = loop {
        let reply =
            prepared.push_mut(s.connect_as(0)).ask(json!({"request": "prepare", "spec": spec}));
        if reply["reply"] != "prepared" || prepared.len() > 300 {
            break reply;
        }
    };
    assert_eq!((prepared.len(), &refusal["code"]), (257, &json!("over-quota")));
}
