//! Which guests boot, and which tests each leaves out.

use super::guest::Init::{Shell, Systemd};
use super::guest::Kernel::{V6_1, V6_12};
use super::guest::{Boot, Init, Kernel};

/// The end-to-end tests that need a kernel without BPF LSM, which would refuse their changes.
pub const WITHOUT_LSM: &str = "respond::";

/// The kernel tests that only audit, or depend on no refusing layer.
const SAME_WITHOUT_LSM: &[&str] = &["accounting::", AUDIT, "paths::", "syscalls::"];

// Each takes minutes under emulation.
const AUDIT: &str = "cases::audit";
const ENFORCE_AS_ROOT: &str = "cases::enforcement_meets_every_case_as_root";
const ENFORCE_AS_USER: &str = "cases::enforcement_meets_every_case_as_a_user";

const BTRFS: &str = "matrix::on_btrfs";
const OVERLAYFS: &str = "matrix::on_overlayfs";
const TMPFS: &str = "matrix::on_tmpfs";

/// The tests of the real clients in [`Scope::Shared`]. This machine runs them all, but perhaps
/// without BPF LSM, and only BPF LSM refuses writes while a client's own sandbox works.
const SHARED_CLIENT_TESTS: &[&str] =
    &["matrix::sandboxed_root::claude_headless", "matrix::sandboxed_root::codex_headless"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Every test wherever it can give a result of its own.
    Everything,
    /// The same boots, with the slowest tests shared out among them and the host. What reads the
    /// kernel's own structures (paths, system calls, the matrix) still runs on both kernels.
    Shared,
    /// Every test on both kernels, with BPF LSM inactive.
    WithoutLsm,
}

/// One boot, and the tests that it leaves out.
pub struct Plan {
    pub boot: Boot,
    /// If there are any, it runs only these.
    pub only: &'static [&'static str],
    pub skip: Vec<&'static str>,
}

type Tests = &'static [&'static str];

/// A kernel, its init, whether BPF LSM is active, the tests that it always leaves out, and those
/// that it leaves to the other boots in [`Scope::Shared`].
type Row = (Kernel, Init, bool, Tests, Tests);

/// Longest first, so that no long boot starts last.
const USUAL: &[Row] = &[
    (V6_1, Shell, true, &[WITHOUT_LSM], &[AUDIT, ENFORCE_AS_USER, "sessions::"]),
    (V6_12, Shell, true, &[WITHOUT_LSM], &[AUDIT, ENFORCE_AS_ROOT, "doctor::", "restart::"]),
    (
        V6_1,
        Shell,
        false,
        SAME_WITHOUT_LSM,
        &[ENFORCE_AS_ROOT, "sessions::", BTRFS, OVERLAYFS, TMPFS],
    ),
    (V6_1, Systemd, true, &[], &["faults::a_restart"]),
    (V6_12, Systemd, false, &[], &["lifecycle::", "faults::an_upgrade", "faults::the_watchdog"]),
];

const ALL_WITHOUT_LSM: &[Row] = &[
    (V6_1, Shell, false, &[], &[]),
    (V6_12, Shell, false, &[], &[]),
    (V6_1, Systemd, false, &[], &[]),
    (V6_12, Systemd, false, &[], &[]),
];

pub fn list(scope: Scope, kvm: bool) -> Vec<Plan> {
    let rows = if scope == Scope::WithoutLsm { ALL_WITHOUT_LSM } else { USUAL };
    let plan = |&(kernel, init, bpf_lsm, always, shared): &Row| Plan {
        boot: Boot { kernel, init, bpf_lsm, clients: false, kvm },
        only: &[],
        skip: [always, if scope == Scope::Shared { shared } else { &[] }].concat(),
    };
    let bpf_lsm = scope != Scope::WithoutLsm;
    let clients = Plan {
        boot: Boot { kernel: V6_12, init: Shell, bpf_lsm, clients: true, kvm },
        only: if scope == Scope::Shared { SHARED_CLIENT_TESTS } else { &[] },
        skip: Vec::new(),
    };
    rows.iter().map(plan).chain([clients]).collect()
}
