//! What the frozen types make of an imagined later version.

use std::io;

use jiff::Timestamp;

use serde::de::DeserializeOwned;
use serde::{Deserialize as _, Serialize};
use serde_json::{Value, json};

use super::convert::{freeze, socket_error, thaw};
use super::policy::{Guard, Rules};
use super::record::{Body, Record, Session};
use super::server::protocol::Reply;
use crate::protocol::ConnectionError;
use crate::records;

const TIME: &str = "2030-01-01T00:00:00.000000Z";

fn record(mut body: Value) -> Value {
    body["time"] = TIME.into();
    body
}

/// Asserts that `later` freezes to what `released` parses to, and is not itself parsed.
#[track_caller]
fn freezes_to<T: DeserializeOwned + Serialize>(later: Value, released: Value) {
    assert_eq!(json!(freeze::<T>(&later).unwrap()), json!(T::deserialize(released).unwrap()));
    assert!(T::deserialize(later).is_err(), "a program's own parsing stays strict");
}

#[test]
fn later_records_are_left_out_of_a_page() {
    let page = |records| json!({"reply": "records", "records": records, "next": 4, "done": true});
    let alert = |rule| record(json!({"type": "alert", "rule": rule, "count": 1, "message": "m"}));
    freezes_to::<Reply>(
        page(json!([
            [1, record(json!({"type": "later"}))],
            [2, alert("later")],
            [3, alert("after-deny")]
        ])),
        page(json!([[3, alert("after-deny")]])),
    );
}

#[test]
fn later_values_and_fields_do_not_cost_a_record() {
    for (released, fields) in [
        (
            json!({"type": "call", "call": "c", "tool": "t", "decision": "deny"}),
            &["client", "kind"][..],
        ),
        (json!({"type": "hook", "event": "e"}), &["client"]),
        (json!({"type": "loss", "count": 1}), &["cause"]),
        (json!({"type": "session"}), &["mode"]),
        (
            json!({"type": "write", "pid": 1, "op": "rename", "path": "/a", "outcome": "done"}),
            &["verdict"],
        ),
    ] {
        let mut later = released.clone();
        for field in fields.iter().chain(&["later"]) {
            later[field] = "later".into();
        }
        freezes_to::<Record>(record(later), record(released));
    }
}

#[test]
fn later_layers_clients_and_areas_are_left_out() {
    let area = |kind| json!({"kind": kind, "globs": ["/a"]});
    freezes_to::<Session>(
        json!({"layers": ["gate", "later"], "rules": {
            "hooked": ["later", "codex"], "areas": [area("later"), area("root")], "later": 1,
        }}),
        json!({"layers": ["gate"], "rules": {"hooked": ["codex"], "areas": [area("root")]}}),
    );
    let started = |layers| json!({"reply": "started", "session": "s", "layers": layers});
    freezes_to::<Reply>(started(json!(["later", "gate"])), started(json!(["gate"])));
}

#[test]
fn a_guard_of_a_later_kind_still_guards() {
    let guard = |class, hold| json!({"class": class, "source": "s", "globs": ["/a"], "hold": hold});
    freezes_to::<Guard>(guard("later", "later"), guard("locked", "place"));
}

#[test]
fn rules_survive_the_trip() {
    let rules = records::Rules::deserialize(json!({
        "root": "/r\u{fffd}ff", "hooked": ["claude"], "withheld": ["/w"], "notes": ["n"],
        "guards": [{"class": "protected", "source": "s", "globs": ["/a"], "hold": "nothing"}],
        "areas": [{"kind": "temp", "globs": ["/t"]}],
    }))
    .unwrap();
    assert_eq!(thaw::<records::Rules>(&freeze::<Rules>(&rules).unwrap()), rules);
}

#[test]
fn nanoseconds_and_arguments_survive_the_trip() {
    let exec = json!({"type": "process", "event": "exec", "pid": 1, "start": 2});
    let mut frozen = Record::deserialize(record(exec)).unwrap();
    let Body::Process(process) = &mut frozen.body else { panic!() };
    process.args = vec!["sh".into()];
    let odd = |nanoseconds| Timestamp::from_nanosecond(nanoseconds).unwrap();
    for time in [odd(1_123_456_789), odd(-1), Timestamp::MIN, Timestamp::MAX] {
        frozen.time = time;
        assert_eq!(Record::freeze(frozen.thaw()).as_ref(), Some(&frozen));
    }
}

#[test]
fn a_socket_error_keeps_its_context() {
    let error = anyhow::Error::new(ConnectionError::Closed).context("inner").context("outer");
    let text = format!("{error:#}");
    let error = socket_error(error);
    assert_eq!(format!("{error:#}"), text);
    assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::UnexpectedEof);
}
