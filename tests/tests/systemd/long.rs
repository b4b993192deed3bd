//! The tests of hosts that only `cargo xtask vm --long` runs. They run in the order of their names.

use std::{fs, thread};

use agentwatch_tests::{json, wait_until};

use crate::handoffs::expect_noticed;
use crate::host::{ADDED_POLICY, Host, INSTALL};
use crate::units::{self, WATCH};

/// The guest has no network, and no tools for AppArmor.
const DOCKER_RUN: &str = "docker run --rm --net none --security-opt apparmor=unconfined";

/// The guest runs the tests anew after each boot, so this one counts on disk.
#[test]
fn a_unit_is_guarded_in_each_of_ten_boots() {
    const BOOTS: usize = 10;
    let host = Host::take();
    let boots = fs::read("/srv/boots").map_or(0, |marks| marks.len());
    if boots == 0 {
        units::install(&host, "boot");
        fs::write(ADDED_POLICY, WATCH).unwrap();
        host.root("systemctl enable agent@boot");
    } else {
        units::expect_log("boot", &("started stopped ".repeat(boots - 1) + "started"));
        let denied = json!({"rule": "protected-write", "write": {"outcome": "denied"}});
        let sessions = || {
            std::collections::BTreeSet::from_iter(
                host.reads("alerts")
                    .matching(denied.clone())
                    .field("session")
                    .into_iter()
                    .map(String::from),
            )
        };
        wait_until("an alert from each boot", || sessions().len() == boots);
        host.reads("alerts").expect_none(json!({"rule": "not-guarded"}));
    }
    if boots < BOOTS {
        host.root("printf . >> /srv/boots; systemctl reboot");
        loop {
            thread::park();
        }
    }
    host.root(&format!(
        "systemctl disable --now agent@boot; rm {ADDED_POLICY}; systemctl reload agentwatch"
    ));
}

#[test]
fn docker_containers_are_watched_by_name_and_work_handed_to_docker_is_noticed() {
    let host = Host::take();
    let alice = host.user("alice");
    host.root(
        r#"mkdir -p /etc/docker; echo '{"bridge":"none","iptables":false}' > /etc/docker/daemon.json
           systemctl start docker; usermod -aG docker alice
           mkdir -p /srv/image/bin; cp /bin/busybox /srv/image/bin/sh; tar -C /srv/image -c . | docker import - box"#,
    );
    units::install(&host, "box");
    let _policy = host.add_policy("[[watch]]\ncontainer = 'agent-*'\nroot = '/work'\n");
    let run = |name: &str, script: &str| {
        host.root(&format!(
            "{DOCKER_RUN} --name {name} -v /srv/agents/box:/work -w /work box sh -c '{script}'"
        ))
    };
    run("agent-1", "echo x >> harness/rules; echo started >> log");
    units::expect_log("box", "started");
    host.reads("alerts").expect(json!({"rule": "protected-write", "path": "/work/harness/rules"}));
    run("other", "echo x >> harness/rules");
    expect_noticed(
        &alice,
        "Docker",
        &format!("{DOCKER_RUN} -v /home:/home box sh -c \"$CHANGE\""),
        || {},
    );
    host.root("agentwatch health; systemctl stop docker.socket docker containerd");
}

#[test]
fn the_rpm_installs_a_working_service_and_removes_it() {
    let host = Host::take();
    // The guest's own files are in no database of rpm's.
    host.root(
        "dpkg --purge agentwatch; rpm --install --nodeps --force-debian /packages/agentwatch.rpm",
    );
    let mut agent = host.user("alice").start_agent();
    host.root("rpm --upgrade --replacepkgs --nodeps --force-debian /packages/agentwatch.rpm");
    agent.expect_fenced();
    agent.finish();
    host.root("systemctl is-enabled agentwatch.socket; rpm --erase --force-debian agentwatch");
    assert_eq!(host.root("find /etc /usr -name '*agentwatch*' -not -name agentwatch-guest"), "");
}

#[test]
fn upgrading_from_the_first_release_keeps_the_store_the_policy_the_grants_and_the_sessions() {
    const POLICY: &str = "/etc/agentwatch/policy.toml";
    let host = Host::take();
    let alice = host.user("alice");
    host.root(&format!(
        "dpkg --purge agentwatch; rm -r /var/lib/agentwatch; dpkg -i /packages/old.deb
         sed -i 's|^#allow = .*|allow = [\"~/by-policy/**\"]|' {POLICY}; systemctl restart agentwatch"
    ));
    let policy = fs::read_to_string(POLICY).unwrap();
    alice.sh("mkdir -p ~/by-policy; agentwatch run -- touch ~/earlier");
    let mut agent = alice.start_agent();
    let session = agent.session.clone();
    alice.types(&format!("agentwatch unlock harness/open --for 1h --session {session}")).ok();
    assert!(agent.does("agentwatch sentinel activate --path harness/own --ttl 1h"));
    assert!(agent.does("until [ -e stop ]; do touch ~/outside; sleep 0.2; done 2> /dev/null &"));
    let alerts = alice.reads("alerts");
    alerts.expect(json!({"path": "/home/alice/earlier"}));

    host.root(&format!(
        "{INSTALL} < /dev/null; agentwatch health; systemctl is-active agentwatch.socket"
    ));
    assert!(agent.does("touch stop ~/by-policy/file harness/open harness/own"));
    agent.expect_fenced();
    agent.expect_harness_kept();
    agent.finish();
    assert_eq!(fs::read_to_string(POLICY).unwrap(), policy);
    let now = alice.reads("alerts");
    alerts.iter().for_each(|it| _ = now.expect(json!({"id": it["id"], "path": it["path"]})));
    now.expect(json!({"session": session, "rule": "protected-write"}));
    alice.sh("agentwatch run --fail-on alert -- touch ~/by-policy/new").ok();
    host.root("systemctl is-enabled agentwatch.socket");
}
