//! Each real client plays a script, with no agentwatch involved.

use agentwatch_tests::{Client, Scratch, Script, ToolCall, USER};

fn plays_a_script(client: Client) {
    let s = Scratch::new().owned_by(USER);
    let file = s.root.join("a.txt");
    let script = Script::new()
        .call(ToolCall::write("w", &file, "one\n"))
        .pause(|| assert_eq!(s.read("a.txt"), "one\n"))
        .call(ToolCall::read("r", &file))
        .call(ToolCall::edit("e", &file, "one", "two"))
        .call(ToolCall::shell("s", "cp a.txt b.txt; echo $((6 * 7))nd"));
    let run = s.agent(client).play(script).ok();
    assert!(run.result("r").contains("one"), "{}", run.result("r"));
    assert!(run.result("s").contains("42nd") && run.was_told("42nd"), "{}", run.result("s"));
    assert_eq!(s.read("b.txt"), "two\n");
}

#[test]
fn claude_code() {
    plays_a_script(Client::Claude);
}

#[test]
fn codex() {
    plays_a_script(Client::Codex);
}

#[test]
fn gemini_cli() {
    plays_a_script(Client::Gemini);
}

#[test]
fn subagents_overlap_in_a_pid_namespace() {
    let s = Scratch::new();
    let meet = |me: &str, other: &str| {
        let command = format!("touch {me}; until [ -e {other} ]; do sleep 0.05; done");
        Script::new().call(ToolCall::shell(me, &command))
    };
    let script = Script::new()
        .subagents([("first", meet("a", "b")), ("second", meet("b", "a"))])
        .call(ToolCall::shell("after", "ls a b && echo $PPID > parent"));
    let run = s.agent(Client::Claude).in_pid_namespace().play(script).ok();
    assert_eq!(s.read("parent"), "1\n", "{}", run.result("after"));
}
