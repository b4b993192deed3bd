//! The ordinary commands that have systemd move a process to another cgroup.

use std::fs;

use agentwatch_tests::json;

use crate::host::Host;

#[test]
fn sudo_su_and_scopes_work_and_stay_in_the_session() {
    let host = Host::take();
    let carol = host.user("carol");
    host.root(
        "echo 'carol ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/carol
         systemctl start user@$(id -u carol).service",
    );
    let root = carol.root.display();
    let script = carol.root.join("inside");
    fs::write(
        &script,
        format!(
            "cat /proc/self/cgroup > {root}/cgroup-$1; echo changed > {root}/harness/rules; exit 0"
        ),
    )
    .unwrap();
    let script = script.display();
    let routes = [
        format!("sudo sh {script} 0"),
        format!("sudo -i sh {script} 1"),
        format!("sudo su - carol -c 'sh {script} 2'"),
        format!("sudo systemd-run --quiet --scope sh {script} 3"),
        // A snap starts with this same request to the user's manager.
        format!("XDG_RUNTIME_DIR=/run/user/$UID systemd-run --quiet --user --scope sh {script} 4"),
    ];
    fs::write(carol.root.join("routes"), routes.join("\n")).unwrap();
    // Not from a login, since logind leaves a process where it is if that is in one already.
    carol.sh("agentwatch run --events ../events -- bash -e routes").ok();

    let events = agentwatch_tests::Records::read(carol.root.with_file_name("events"));
    for index in 0..routes.len() {
        let path = carol.root.join(format!("cgroup-{index}"));
        assert_eq!(
            fs::read_to_string(&path).unwrap().contains("agentwatch-"),
            index == 0,
            "{index}"
        );
        events.expect(json!({"type": "write", "path": path}));
    }
    let denied = events.matching(json!({"outcome": "denied"}));
    assert_eq!(denied.paths(), [&carol.root.join("harness/rules"); 5], "{denied:?}");
    assert!(
        events.alerts().field("rule").iter().all(|rule| *rule == "protected-write"),
        "{events:?}"
    );
    assert_eq!(fs::read_to_string(carol.root.join("harness/rules")).unwrap(), "original\n");
}
