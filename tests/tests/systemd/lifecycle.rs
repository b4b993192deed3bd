//! Installing, configuring and removing.

use std::{fs, thread};

use agentwatch_tests::{Exec as _, Output, Value, json, wait_until};

use crate::host::{Host, User};

const POLICY: &str = "/etc/agentwatch/policy.toml";
const MANAGED: &str = "/etc/claude-code/managed-settings.d/agentwatch.json";

/// The command that Claude Code's settings at `file` run before a tool call.
fn registered(file: impl AsRef<std::path::Path>) -> String {
    let settings: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap().to_owned()
}

/// What a hook command answers when the agent wants to write a protected file.
fn ask(user: &User, hook: &str) -> Output {
    let payload = json!({
        "session_id": "s", "cwd": user.root, "hook_event_name": "PreToolUse", "tool_use_id": "t",
        "tool_name": "Write", "tool_input": {"file_path": user.root.join("harness/rules")},
    });
    user.command(hook).feed(payload.to_string())
}

/// The pins, kernel programs and session cgroups on the machine.
fn leftovers(host: &Host) -> String {
    host.root(
        "find /sys/fs/bpf /sys/fs/cgroup -path '*/agentwatch*' -not -path '*/agentwatch.s[eo]*'
         find /run -maxdepth 1 -name agentwatch
         bpftool prog show | grep -E '^[0-9]+: (lsm|tracing|raw_tracepoint) ' | grep -v restrict_file || true",
    )
}

#[test]
fn the_package_enables_a_hardened_service_and_brings_its_manuals() {
    let host = Host::take();
    assert_eq!(host.property("UnitFileState"), "enabled");
    assert_eq!(host.root("systemd-analyze verify --man=no agentwatch.{service,socket} 2>&1"), "");
    host.root("systemd-analyze security --threshold=50 agentwatch.service");
    assert!(host.root("zcat /usr/share/man/man1/agentwatch-run.1.gz").contains("events"));
    let completion = host.root(". /usr/share/bash-completion/completions/agentwatch; complete -p");
    assert!(completion.ends_with("agentwatch"), "{completion}");
    assert_eq!(
        host.root("ss --no-header --listening --tcp --udp --processes | grep agentwatch || true"),
        ""
    );
}

#[test]
fn a_reload_takes_a_good_policy_and_keeps_it_over_a_broken_one() {
    let host = Host::take();
    let (alice, daemon) = (host.user("alice"), host.property("MainPID"));
    let original = fs::read(POLICY).unwrap();
    fs::write(POLICY, "allow = ['~/by-policy']").unwrap();
    host.root("systemctl reload agentwatch");
    host.wait_for_journal("reloaded");
    fs::write(POLICY, "alow = []").unwrap();
    host.root("! systemctl reload agentwatch");
    host.wait_for_journal("alow");
    assert!(alice.sh("! agentwatch health").ok().stdout.contains("does not load"));
    fs::write(POLICY, original).unwrap();

    alice.sh("mkdir ~/by-policy; agentwatch run --fail-on alert -- touch ~/by-policy/file").ok();
    assert_eq!(host.property("MainPID"), daemon);
    host.root("systemctl reload agentwatch; agentwatch health");
}

#[test]
fn a_managed_hook_guards_every_project_and_is_not_the_users_to_remove() {
    let host = Host::take();
    let alice = host.user("alice");
    host.root("agentwatch init --managed");
    assert_ne!(alice.types("agentwatch uninit --managed").status, 0);
    assert!(ask(&alice, &registered(MANAGED)).ok().stdout.contains("\"deny\""));
    host.root("agentwatch uninit --managed");
    assert!(!fs::exists(MANAGED).unwrap());
}

#[test]
fn removal_leaves_nothing_that_blocks_a_client() {
    let host = Host::take();
    let alice = host.user("alice");
    host.root("agentwatch init --managed");
    alice.sh("agentwatch init").ok();
    let mut agent = alice.start_agent();
    assert_ne!(leftovers(&host), "");

    host.root("dpkg --remove agentwatch");
    wait_until("the kernel to let go", || leftovers(&host).is_empty());
    assert_eq!(host.root("grep -rs agentwatch /etc/{claude-code,codex,gemini-cli} || true"), "");
    assert_eq!(ask(&alice, &registered(alice.root.join(".claude/settings.json"))).ok().stdout, "");
    assert!(agent.does("echo free > harness/rules"));
    agent.finish();

    host.root("dpkg --purge agentwatch");
    assert_eq!(host.root("find /etc /usr -name '*agentwatch*' -not -name agentwatch-guest"), "");
}

#[test]
fn the_tarball_installs_a_working_service_and_removes_it() {
    let host = Host::take();
    host.root("dpkg --purge agentwatch; tar -C /opt -xf /packages/agentwatch.tar.gz");
    host.root("/opt/agentwatch-*/install.sh");
    let mut agent = host.user("alice").start_agent();
    agent.expect_fenced();
    agent.finish();
    host.root(&format!("/opt/agentwatch-*/install.sh --remove; rm {POLICY}"));
    assert_eq!(host.root("find /etc/systemd /usr -name '*agentwatch*'"), "");
}

#[test]
fn the_helper_of_a_user_who_has_asked_for_little_goes_ahead() {
    let host = Host::take();
    let (alice, daemon) = (host.user("alice"), host.property("MainPID"));
    let is_ahead = || {
        let children = host.root(&format!("ps --ppid {daemon} -o ni=,args= || true"));
        children.lines().any(|line| line.trim().starts_with("-10 agentwatch daemon --helper"))
    };
    wait_until("a helper with the priority of its thread", || {
        thread::scope(|scope| {
            let run = scope.spawn(|| alice.sh("agentwatch run -- true").ok());
            (0..).take_while(|_| !run.is_finished()).any(|_| is_ahead())
        })
    });
}
