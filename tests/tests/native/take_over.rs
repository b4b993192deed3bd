//! Sessions that a new daemon cannot take over as they were.

use std::fs;

use agentwatch_tests::{Exec as _, Scratch, Signal, USER, json, wait_until, with_private_mounts};

#[test]
fn a_session_whose_saved_state_is_damaged_is_frozen_until_it_is_stopped() {
    let s = Scratch::new().owned_by(USER);
    let daemon = s.daemon();
    let (damaged, mut whole) = (s.shell(&[]), s.shell(&[]));
    let id = damaged.session();
    daemon.stop(Signal::KILL);
    fs::write(s.state.join(format!("running/{id}.json")), "{\"v\":1,").unwrap();
    let events = s.cgroup.path.join(format!("agentwatch-{id}/cgroup.events"));
    s.daemon().stop(Signal::KILL);
    let _daemon = s.daemon();
    s.wait_for_alert(json!({"rule": "not-guarded", "session": id}));
    wait_until("the frost", || fs::read_to_string(&events).unwrap().contains("frozen 1"));
    assert!(s.agentwatch_as(0, &["health"]).finish().stdout.contains(&format!("{id} is frozen")));
    whole.ok("touch work");

    s.agentwatch(&["stop", &id]).finish().ok();
    assert!(!events.exists());
    s.agentwatch(&["health"]).finish().ok();
}

#[test]
#[ignore = "slow: waits for a 10 s timeout"]
fn sessions_on_a_stuck_filesystem_stay_guarded_and_delay_no_other() {
    let s = Scratch::new().owned_by(USER);
    s.write("stuck/agentwatch.toml", "[harness]\nprotect = ['harness/**']\n");
    s.write("stuck/harness/rules", "original\n");
    s.write("fine/file", "");
    with_private_mounts(|| {
        let daemon = s.daemon();
        let mut stuck = Vec::from_iter((0..5).map(|_| s.shell(&["--root", "stuck"])));
        let mut theirs = s.agentwatch_as(0, &["run", "--root", "fine", "--", "bash"]);
        let mut theirs = agentwatch_tests::Shell::start(&mut theirs, "".into());
        daemon.stop(Signal::KILL);
        // Nobody serves it.
        let hang = "exec 7<> /dev/fuse; o=fd=7,rootmode=40000,user_id=0,group_id=0,allow_other
            mount -i -t fuse -o $o stuck stuck/harness; echo mounted; exec sleep 600";
        let mut server = s.command_as(0, "bash").args(["-ec", hang]).start();
        server.wait_for_output("mounted");

        let mut daemon = s.agentwatch_as(0, &["daemon"]).start();
        daemon.wait_for_output("is taken over");
        theirs.ok("agentwatch sentinel status");
        assert_eq!(daemon.stderr().matches("is taken over").count(), 1, "{daemon:?}");
        daemon.wait_for_output(" ready on ");
        for (index, shell) in stuck.iter_mut().enumerate() {
            s.wait_for_alert(json!({"rule": "not-guarded", "session": shell.session()}));
            assert_ne!(shell.run(&format!("mkdir $S/outside/{index}")), 0);
            s.wait_for_alert(
                json!({"rule": "outside-root", "path": s.outside.join(index.to_string())}),
            );
        }
        server.signal(Signal::KILL);
        stuck.into_iter().chain([theirs]).for_each(|shell| drop(shell.exit(0)));
        daemon.signal(Signal::TERM);
        daemon.wait().ok();
    });
}
