//! The other monitors, each set to do the same job: log the opens for writing of one workload, with
//! process and path, to a file.

use std::fs;
use std::os::unix::fs::MetadataExt as _;

use agentwatch_tests::{Cgroup, Exec as _, Signal, wait_until};

use crate::bench::{Bench, figure};

/// Runs `job` while `monitor` writes to `$S/peer.log`, once that shows that it sees opens.
fn beside(bench: &Bench, monitor: &str, job: impl Fn(&[&str]) -> f64, args: &[&str]) -> f64 {
    let log = bench.s.dir.join("peer.log");
    let _ = fs::remove_file(&log);
    let mut monitor = bench.s.command("unshare").args(["-m", "bash", "-ec", monitor]).start();
    monitor.wait_until("the peer's first line", |_| {
        job(&["open", "1000", "build/"]);
        fs::read_to_string(&log).is_ok_and(|text| text.contains("file-"))
    });
    let time = job(args);
    monitor.signal(Signal::INT);
    monitor.wait();
    time
}

/// It filters in the kernel, by cgroup and flags, and prints the path as the process spelt it.
pub fn bpftrace(bench: &Bench, job: &[&str]) -> f64 {
    let cgroup = Cgroup::new();
    let monitor = format!(
        r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs x /sys/kernel/tracing
        mountpoint -q /sys/kernel/debug || mount -t debugfs x /sys/kernel/debug || true
        exec bpftrace -o $S/peer.log -e 'tracepoint:syscalls:sys_enter_openat
            /cgroup == {} && (args->flags & 3)/ {{ printf("%d %s %s\n", pid, comm, str(args->filename)) }}'"#,
        cgroup.path.metadata().unwrap().ino()
    );
    beside(bench, &monitor, |job| figure(cgroup.enter(&mut bench.job(&[], job)).finish()), job)
}

/// It watches the project's filesystem alone, and merges events when it falls behind.
pub fn fatrace(bench: &Bench, job: &[&str]) -> f64 {
    beside(
        bench,
        "exec fatrace --current-mount --filter=W -o $S/peer.log",
        |job| bench.bare(job),
        job,
    )
}

/// A seccomp filter keeps it from stopping at other calls.
pub fn strace(bench: &Bench, job: &[&str]) -> f64 {
    figure(
        bench
            .job(&["strace", "-fy", "--seccomp-bpf", "--trace=openat", "-o../peer.log"], job)
            .finish(),
    )
}

/// A watch on the project, with Debian's settings. It must run in a guest.
pub fn auditd(bench: &Bench, job: &[&str]) -> f64 {
    let mut auditd = bench.s.command("auditd").arg("-n").start();
    wait_until("auditd", || !bench.s.sh("auditctl -s").stdout.contains("pid 0"));
    bench.s.sh("auditctl -e 1 -b 8192; auditctl -w $S/wt -p wa");
    let time = bench.bare(job);
    bench.s.sh("auditctl -D; grep -q file- /var/log/audit/audit.log*");
    auditd.signal(Signal::TERM);
    auditd.wait();
    bench.s.sh("auditctl -e 0");
    time
}
