//! One user at every limit, beside another at work.

use std::fs;
use std::time::Instant;

use agentwatch_tests::pressure::{self, Presser, make_calls};

use crate::host::Host;

#[test]
fn a_user_at_every_limit_takes_nothing_from_another() {
    let host = Host::take();
    let (alice, bob) = (host.user("alice"), host.user("bob"));
    let _policy = host.add_policy(pressure::POLICY);
    let (daemon, mut agent) = (host.property("MainPID"), alice.start_agent_with("--history"));
    let mut presser = Presser {
        socket: "/run/agentwatch/agentwatch.sock".into(),
        uid: bob.uid(),
        root: bob.root.clone(),
        shell: bob.log_in("bash"),
    };
    let idle = make_calls(&mut agent.shell, "idle");
    let busy = presser.while_busy(|| make_calls(&mut agent.shell, "busy"));
    agent.finish();
    let (start, pressed, agent, disk) = presser.during(|| {
        let asked = Instant::now();
        let mut agent = alice.start_agent_with("--history");
        let (start, pressed) = (asked.elapsed(), make_calls(&mut agent.shell, "pressed"));
        (start, pressed, agent, pressure::disk_mib("/var/lib/agentwatch".as_ref()))
    });
    let (session, memory) = (agent.session.clone(), pressure::peak_mib(&daemon));
    agent.finish();
    // Past the test harness, which shows only what failed.
    let figures =
        format!("hook, median and longest ms: idle {idle:?}, busy {busy:?}, pressed {pressed:?}");
    let figures = format!("{figures}; start {start:.0?}, memory {memory} MiB, disk {disk} MiB\n");
    fs::write("/dev/console", figures).unwrap();

    pressure::expect_calls(&alice.records_of(&session), &alice.root, "pressed");
    assert!(memory <= pressure::MAX_MEMORY_MIB && disk <= pressure::MAX_DISK_MIB);
    assert_eq!(
        (host.property("MainPID"), host.property("MemoryMax")),
        (daemon, (2_u64 << 30).to_string())
    );
    bob.sh("agentwatch run -- true").ok();
}
