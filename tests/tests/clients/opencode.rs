//! What only OpenCode does.

use std::net::TcpStream;

use agentwatch_tests::{Client, Exec as _, Script, ToolCall, json, wait_until};

use crate::project::{PROTECTED, project};
use crate::records::{expect_quiet, expect_written_by};

const REGISTRY: &str = "127.0.0.1:4873";

#[test]
#[ignore = "slow: a real client"]
fn its_patches_are_judged_and_a_failed_call_ends() {
    let s = project(Client::Opencode);
    let patch = |id, body: &str| {
        let text = format!("*** Begin Patch\n{body}\n*** End Patch");
        ToolCall::named(id, "apply_patch", json!({"patchText": text}))
    };
    let script = Script::new()
        .call(patch("refused", &format!("*** Delete File: {PROTECTED}")))
        .call(patch("failed", "*** Update File: missing\n@@\n-one\n+two"))
        .call(patch("patch", "*** Add File: new/patched\n+new"));
    let _daemon = s.daemon();
    let run =
        s.agent(Client::Opencode).args(&["--model=mock/gpt-5"]).watched(&[]).play(script).ok();
    assert!(run.result("refused").contains("which is protected"), "{}", run.result("refused"));
    run.events.expect(json!({"type": "call-end", "call": "failed", "failed": true}));
    expect_written_by(&run.events, &s.root.join("new/patched"), &json!("patch"));
    expect_quiet(&run.events);
}

#[test]
#[ignore = "slow: a real client"]
fn it_installs_its_plugins_library_and_rewrites_its_settings_with_no_alert() {
    let s = project(Client::Opencode);
    s.write("opencode.json", r#"{"autoupdate": false}"#);
    let version = include_str!("../../package.json").parse::<agentwatch_tests::Value>().unwrap();
    let version = version["dependencies"]["opencode-ai"].as_str().unwrap();
    let mut package = json!({"name": "@opencode-ai/plugin", "version": version});
    s.write(s.outside.join("package/package.json"), package.to_string());
    s.sh("cd ../outside; tar czf plugin.tgz package");
    package["dist"] = json!({"tarball": format!("http://{REGISTRY}/plugin.tgz")});
    let listing = json!({"name": package["name"], "versions": {version: package}});
    s.write(s.outside.join("@opencode-ai/plugin"), listing.to_string());

    let _daemon = s.daemon();
    let run = s.with_clients(|clients| {
        let (address, port) = REGISTRY.split_once(':').unwrap();
        let mut server = s.command("python3");
        let _server =
            server.args(["-m", "http.server", "-b", address, port]).current_dir(&s.outside).start();
        wait_until("the registry", || TcpStream::connect(REGISTRY).is_ok());
        let agent = clients
            .agent(Client::Opencode)
            .env("npm_config_registry", format!("http://{REGISTRY}"));
        agent.watched(&[]).play(Script::new().call(ToolCall::shell("shell", "touch made"))).ok()
    });
    for dir in [s.root.join(".opencode"), s.home.join(".config/opencode")] {
        assert!(dir.join("node_modules/@opencode-ai/plugin/package.json").exists(), "{dir:?}");
    }
    assert!(s.read("opencode.json").contains("$schema"));
    expect_quiet(&run.events);
}
