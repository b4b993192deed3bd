use std::collections::HashMap;
use std::os::unix::net::UnixDatagram;

use agentwatch_tests::{Scratch, wait_for};

use super::{raise_alert, set_policy};

/// Reads an entry whose fields all have the protocol's form with a length.
fn fields(mut entry: &[u8]) -> HashMap<String, String> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let mut fields = HashMap::new();
    while let Some(end) = entry.iter().position(|byte| *byte == b'\n') {
        let (length, rest) = entry[end + 1..].split_first_chunk().unwrap();
        let (value, rest) = rest.split_at(u64::from_le_bytes(*length) as usize);
        assert!(fields.insert(text(&entry[..end]), text(value)).is_none());
        entry = rest.strip_prefix(b"\n").unwrap();
    }
    fields
}

#[test]
fn an_alert_waits_for_the_journal_and_a_name_cannot_forge_a_field() {
    let s = Scratch::new();
    let socket = s.dir.join("journal");
    set_policy(&s, &format!("[export.journal]\nsocket = {socket:?}"));
    let mut daemon = s.daemon();
    let path = raise_alert(&s, "a\nPRIORITY=0");
    daemon.wait_for_output("the journal export failed");
    let journal = UnixDatagram::bind(socket).unwrap();
    journal.set_nonblocking(true).unwrap();
    let mut entry = [0; 65536];
    let length = wait_for("the entry", || journal.recv(&mut entry).ok());
    let fields = fields(&entry[..length]);
    assert_eq!(fields["AGENTWATCH_RULE"], "outside-root");
    assert_eq!(fields["AGENTWATCH_PATH"], path.to_str().unwrap());
    assert_eq!(fields["PRIORITY"], "4");
    let origin =
        ["USER", "PROJECT", "MODE", "LAYERS"].map(|name| &*fields[&format!("AGENTWATCH_{name}")]);
    assert_eq!(origin, ["root", s.root.to_str().unwrap(), "audit", "tracepoints"]);
    assert!(fields["MESSAGE"].starts_with("outside-root: ") && !fields["MESSAGE"].contains('\n'));
}
