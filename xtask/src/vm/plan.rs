//! Which guests boot, and which tests each runs.

use super::disk::Disk;
use super::guest::Init::{Shell, Systemd};
use super::guest::Kernel::{V6_1, V6_12, V7};
use super::guest::Layer::{Landlock, Lsm, Override, PreemptedOverride};
use super::guest::{Boot, Init, Kernel, Layer};

/// The end-to-end tests that need a kernel without BPF LSM, which would refuse their changes.
pub const WITHOUT_LSM: &str = "respond::";

/// The tests under systemd that only `--long` runs.
pub const LONG: Tests = &["long::", "pressure::"];

// Each takes minutes under emulation.
const AUDIT: &str = "cases::audit";
const ENFORCE_AS_USER: &str = "cases::enforcement_meets_every_case_as_a_user";
const EXT4: &str = "matrix::on_ext4";

const DOCTOR: &str = "doctor::a_user_proves";
const HISTORY: &str = "history::";
const LOAD: &str = "skips::";
/// Of what must hold where the kernel can skip a check, the tests that do not rest on a refusal.
const WITH_SKIPS: Tests = &[LOAD, "doctor::"];

/// The tests of the real clients in [`Scope::Shared`]. This machine runs them all, but perhaps
/// with Landlock alone, which cannot refuse writes while a client's own sandbox works.
const SHARED_CLIENT_TESTS: Tests =
    &["matrix::sandboxed_root::claude_headless", "matrix::sandboxed_root::codex_headless"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Every layer, with the slowest tests shared out among the guests and the host.
    Shared,
    /// Every test on every kernel, with this layer.
    Only(Layer),
}

/// One boot, and its tests.
pub struct Plan {
    pub boot: Boot,
    /// If there are any, it runs only these.
    pub only: Tests,
    pub skip: Vec<&'static str>,
}

type Tests = &'static [&'static str];

/// A kernel, its init, its layer, the only tests that it runs if any are named, and those that it
/// leaves out.
type Row = (Kernel, Init, Layer, Tests, Tests);

/// Longest first, so that no long boot starts last. What reads the kernel's own structures (paths,
/// system calls, the matrix) runs on 6.1 and 6.12.
#[rustfmt::skip]
const SHARED: &[Row] = &[
    (V6_12, Shell, Lsm, &[], &[
        AUDIT, ENFORCE_AS_USER, "doctor::", "git::", "layers::", "moved::", "names::", "restart::", LOAD,
        HISTORY, "allow::", "upstream::", "detaching::a_program",
    ]),
    (V6_1, Shell, Override, &[
        ENFORCE_AS_USER, DOCTOR, EXT4, HISTORY, "git::a_linked", "git::hooks", "layers::a_refused",
        "layers::an_unlock", "layers::the_host", "moved::", "names::a_", "restart::a_session_survives_a_kill",
        "a_link_that_is_under_way", "even_root", "refusals_and_deadlines", "detaching::a_session",
    ], &[]),
    (V6_1, Shell, Lsm, &[], &[
        "cases::", "doctor::", "git::", "layers::", "moved::", "names::", "restart::", "sessions::", LOAD,
        "allow::", "quiet::", "upstream::", "watches::",
    ]),
    (V6_1, Shell, Landlock, &[DOCTOR, EXT4, HISTORY, WITHOUT_LSM, "restart::", "skips::the_model"], &[
        "respond::limits::many", "respond::doubt::a_change_whose_record",
    ]),
    (V6_1, Systemd, Lsm, &[], &["faults::a_restart", "logins::", "handoffs::", "units::"]),
    (V6_12, Systemd, Override, &[], &[
        "lifecycle::", "faults::an_upgrade", "faults::the_watchdog", "memory::", "units::",
    ]),
    (V6_1, Systemd, Override, &["units::"], &[]),
    (V6_12, Shell, Override, &[
        DOCTOR, EXT4, "skips::each", "allow::allow_by", "upstream::a_scripts", "upstream::other_contents",
    ], &[]),
    (V7, Shell, Override, &[DOCTOR, "newer_hooks::", "skips::each"], &[]),
    (V6_12, Shell, PreemptedOverride, &[DOCTOR, "skips::each"], &[]),
    (V7, Shell, Lsm, &[DOCTOR, "newer_hooks::"], &[]),
];

pub fn list(scope: Scope, kvm: bool) -> Vec<Plan> {
    let plan = |(kernel, init, layer, only, skip): Row| Plan {
        boot: Boot { kernel, init, layer, disk: None, kvm },
        only,
        skip: [skip, if layer == Lsm { &[WITHOUT_LSM] } else { &[] }].concat(),
    };
    let (rows, layer, client_tests) = match scope {
        Scope::Shared => (SHARED.to_vec(), Lsm, SHARED_CLIENT_TESTS),
        Scope::Only(layer) => (every_boot(layer), layer, &[][..]),
    };
    let mut clients = plan((V6_12, Shell, layer, client_tests, &[]));
    clients.boot.disk = Some(Disk::Clients);
    let mut tools = plan((V6_12, Shell, layer, &[], &[]));
    tools.boot.disk = Some(Disk::Tools);
    let mut plans = Vec::from_iter(rows.into_iter().map(plan));
    plans.insert(3, clients);
    plans.push(tools);
    plans
}

fn every_boot(layer: Layer) -> Vec<Row> {
    let can_skip = |kernel| layer == PreemptedOverride || layer == Override && kernel == V7;
    let shells = [V6_1, V6_12, V7].map(|kernel| {
        (kernel, Shell, layer, if can_skip(kernel) { WITH_SKIPS } else { &[] }, &[][..])
    });
    // The package's policy file is the default one, and the tests of systemd expect refusals.
    let systemds = [V6_1, V6_12].into_iter().filter(|_| matches!(layer, Lsm | Override));
    shells.into_iter().chain(systemds.map(|it| (it, Systemd, layer, &[][..], &[][..]))).collect()
}
