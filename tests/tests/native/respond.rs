//! Stopping a real client's tool call, on a kernel with no BPF LSM to refuse the change first.

use agentwatch_tests::{Client, Scratch, Script, ToolCall, USER, has_bpf_lsm, json};

#[test]
#[ignore = "slow: a real client"]
fn the_whole_tool_call_is_stopped_and_the_client_goes_on() {
    assert!(!has_bpf_lsm(), "this test needs a kernel without BPF LSM");
    let s = Scratch::with_fixture().without_override().owned_by(USER);
    let _daemon = s.daemon();
    s.sh("agentwatch init --client claude");
    s.write("offend.sh", "echo x >> .claude/hooks/gate.sh; chmod 700 ../outside");
    let script = Script::new()
        .call(ToolCall::shell("bad", "setsid sleep 600 & sh offend.sh; sleep 600"))
        .call(ToolCall::shell("next", "touch after"));
    let run = s.agent(Client::Claude).watched(&[]).play(script).ok();
    run.events.expect(json!({"action": "stopped", "call": "bad"}));
    run.events.expect(json!({"action": "restored", "call": "bad"}));
    assert_eq!(run.session()["survivors"], json!([]));
    assert!(s.root.join("after").exists());
}
