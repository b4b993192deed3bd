//! Compares today's JSON with that of version 0.1.0.

use std::collections::HashSet;
use std::sync::LazyLock;

use agentwatch_tests::{Value, json};

/// Each record type with each field that it has in the released store. A record leaves out a field
/// that is empty, so if one of these appears, its value has changed.
static RELEASED_FIELDS: LazyLock<HashSet<(String, String)>> = LazyLock::new(|| {
    let mut fields = HashSet::new();
    for record in super::old_records().iter() {
        let names = record.as_object().unwrap().keys();
        fields.extend(names.map(|name| (record["type"].to_string(), name.clone())));
    }
    fields
});

/// Expects `new` to hold all that `old` does. Objects may have gained fields, at any depth. A field
/// named in `varying` must still be there, with any value.
#[track_caller]
pub fn assert_kept(what: &str, old: &Value, new: &Value, varying: &[&str]) {
    match (old, new) {
        (Value::Object(old_fields), Value::Object(new_fields)) => {
            for (name, old_field) in old_fields {
                let Some(new_field) = new_fields.get(name) else {
                    panic!("{what} has lost `{name}`\nwas: {old}\nnow: {new}");
                };
                if !varying.contains(&name.as_str()) {
                    assert_kept(&format!("{what}.{name}"), old_field, new_field, varying);
                }
            }
            for name in new_fields.keys().filter(|name| !old_fields.contains_key(*name)) {
                let was_empty = RELEASED_FIELDS.contains(&(old["type"].to_string(), name.clone()));
                assert!(!was_empty, "{what} had no `{name}`\nwas: {old}\nnow: {new}");
            }
        }
        (Value::Array(old_items), Value::Array(new_items)) => {
            for (index, (old, new)) in old_items.iter().zip(new_items).enumerate() {
                assert_kept(&format!("{what}[{index}]"), old, new, varying);
            }
            assert_eq!(old_items.len(), new_items.len(), "the length of {what} has changed");
        }
        _ => assert_eq!(old, new, "{what} has changed"),
    }
}

#[test]
fn only_a_new_field_passes() {
    let old = json!([{"type": "write", "path": "/a", "time": 1}]);
    let passes =
        |new: Value| std::panic::catch_unwind(|| assert_kept("", &old, &new, &["time"])).is_ok();
    assert!(passes(json!([{"type": "write", "path": "/a", "time": 2, "novel": true}])));
    assert!(!passes(json!([{"type": "write", "path": "/b", "time": 1}])));
    assert!(!passes(json!([{"type": "write", "path": "/a"}])));
    assert!(!passes(json!([{"type": "write", "path": "/a", "time": 1, "killed": true}])));
    assert!(!passes(json!([])));
}
