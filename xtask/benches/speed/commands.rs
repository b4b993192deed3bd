//! What it costs to start the hook and `run`.

use agentwatch_tests::json;

use crate::bench::Bench;
use crate::figures::{compare, target};

pub fn hook() {
    let b = &Bench::new();
    let edit =
        json!({"file_path": b.s.root.join("src/main.rs"), "old_string": "a", "new_string": "b"});
    let shell =
        json!({"command": "cargo test --workspace 2>&1 | tail -n 20 > test.log && git status"});
    for (tool, input) in [("Edit", edit), ("Bash", shell)] {
        let payload = json!({
            "session_id": "bench", "cwd": b.s.root, "hook_event_name": "PreToolUse",
            "tool_name": tool, "tool_input": input, "tool_use_id": "toolu_bench",
        });
        b.s.write("../payload.json", payload.to_string());
        let cat = &["spawn", "300", "../payload.json", "/bin/cat"];
        let hook = &["spawn", "300", "../payload.json", b.s.bin.to_str().unwrap(), "hook"];
        let [cat, alone, cat_within, within] = compare(
            &format!("One {tool} hook call (µs)"),
            7,
            [
                ("cat", &|| b.bare(cat)),
                ("the hook, outside a session", &|| b.bare(hook)),
                ("cat, in a session", &|| b.watched(cat)),
                ("the hook, in a session", &|| b.watched(hook)),
            ],
        );
        target("outside, over cat", alone / cat, 2.);
        target("in a session, over cat there", within / cat_within, 2.);
    }
}

pub fn start() {
    let b = &Bench::new();
    let run = |times: &str, mode: &str| {
        let program = b.s.bin.to_str().unwrap();
        b.bare(&["spawn", times, "/dev/null", program, "run", "-q", mode, "--", "/bin/true"])
    };
    let [bare, _, in_a_row, alone] = compare(
        "Starting a command and waiting for it (µs)",
        7,
        [
            ("true", &|| b.bare(&["spawn", "200", "/dev/null", "/bin/true"])),
            ("run -- true, auditing, 50 in a row", &|| run("50", "--mode=audit")),
            ("run -- true, enforcing, 50 in a row", &|| run("50", "--mode=enforce")),
            ("run -- true, enforcing, after a pause", &|| run("1", "--mode=enforce")),
        ],
    );
    target("in a row, over true", in_a_row / bare, 30.);
    target("after a pause, over true", alone / bare, 30.);
}
