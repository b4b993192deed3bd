//! The page cache counts to the service's memory, and in time fills it.

use std::process::Command;

use agentwatch_tests::{Exec as _, Output, wait_until};

use crate::host::Host;

const CGROUP: &str = "/sys/fs/cgroup/system.slice/agentwatch.service";

/// Starts a session with large rules under lower `limits`, while the service's cgroup reads more than fits
/// in them, as it does for history. Also returns how often that has met `MemoryMax`.
fn start_beside_a_reader(host: &Host, limits: &str) -> (Output, u64) {
    let alice = host.user("alice");
    // Each `?` doubles the table.
    alice.sh(r#"printf '[harness]\nprotect = ["kept/*a??????????????"]' > agentwatch.toml"#).ok();
    host.root(&format!(
        "systemctl restart agentwatch; systemctl set-property --runtime agentwatch {limits}
         truncate -s 500M /var/lib/cached"
    ));
    let read = format!(
        "echo 0 > {CGROUP}/cgroup.procs
         while [ -e /var/lib/cached ]; do dd if=/var/lib/cached of=/dev/null bs=64K status=none; done"
    );
    let mut reader = Command::new("bash").args(["-ec", &read]).start();
    wait_until("a full cache", || {
        host.property("MemoryCurrent").parse::<u64>().unwrap() > 360 << 20
    });
    let run = alice.sh("agentwatch run --mode audit -- true");
    let times_full = host.root(&format!("sed -n 's/^max //p' {CGROUP}/memory.events"));
    host.root("rm /var/lib/cached; systemctl revert agentwatch; systemctl daemon-reload");
    reader.wait();
    (run, times_full.parse().unwrap())
}

#[test]
fn the_page_cache_gives_way_to_a_sessions_rules() {
    let (run, times_full) = start_beside_a_reader(&Host::take(), "MemoryMax=400M");
    run.ok();
    assert_ne!(times_full, 0);
}

#[test]
fn the_unit_keeps_memory_free_for_the_kernels_maps() {
    let host = Host::take();
    let [max, high] =
        ["MemoryMax", "MemoryHigh"].map(|it| host.property(it).parse::<u64>().unwrap());
    let limits = format!("MemoryMax=400M MemoryHigh={}", (400 << 20) - (max - high));
    let (run, times_full) = start_beside_a_reader(&host, &limits);
    run.ok();
    assert_eq!(times_full, 0);
}
