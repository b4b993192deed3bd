//! Loads the embedded programs, and attaches them while they are needed.

use std::fs::File;
use std::os::fd::{AsFd as _, AsRawFd as _, BorrowedFd};
use std::os::unix::fs::FileExt as _;

use anyhow::{Context as _, Result, bail, ensure};
use aya::programs::links::FdLink;
use aya::programs::{BtfTracePoint, Lsm, Program, ProgramError, RawTracePoint};
use aya::programs::{RawTracePointRunOptions, TestRun as _};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use monitor_common::call_id::CallIdVariables;
use monitor_common::maps::{SCRATCH_PER_CPU, SCRATCH_TRIES};
use rustix::thread::{CapabilitySet, capabilities};

use super::maps::{Raw, take};
use super::{layout, syscalls};
use crate::clients::processes::call_id_variables;

static OBJECT: &[u8] = aya::include_bytes_aligned!(env!("AGENTWATCH_PROGRAMS"));

/// Holds about 50,000 events. It is mapped twice, so it counts double in the daemon's resident size.
const RING_BYTES: u32 = 8 << 20;

/// Each program has the name of its tracepoint.
pub(crate) const TRACEPOINTS: &[&str] = &[
    "sched_process_exit",
    "sched_process_fork",
    "sched_process_exec",
    "cgroup_attach_task",
    "sys_enter",
    SENSOR,
];
const SENSOR: &str = "sys_exit";

/// Each program has the name of its LSM hook.
const HOOKS: &[&str] = &[
    "file_open",
    "path_mknod",
    "path_mkdir",
    "path_rmdir",
    "path_unlink",
    "path_symlink",
    "path_link",
    "path_rename",
    "path_truncate",
    "file_truncate",
    "path_chmod",
    "path_chown",
    "inode_setattr",
    "inode_setxattr",
    "inode_removexattr",
    "inode_set_acl",
    "inode_remove_acl",
    "task_kill",
    "task_alloc",
    "ptrace_access_check",
    "sb_mount",
    "fs_context_parse_param",
];

/// The hooks that Linux 6.1 lacks, and does not need.
const NEWER_HOOKS: &[&str] = &["file_truncate", "inode_set_acl", "inode_remove_acl"];

/// The loaded object.
pub(crate) struct Programs {
    pub ebpf: Ebpf,
    /// The LSM programs that are loaded, or why there are none.
    pub hooks: Result<Vec<&'static str>, String>,
    /// The sensor's `fdinfo`, which counts its skipped runs.
    sensor_info: File,
}

impl Programs {
    pub(crate) fn load() -> Result<Self> {
        let rights = capabilities(None)?.effective;
        ensure!(
            rights.contains(CapabilitySet::SYS_ADMIN)
                || rights.contains(CapabilitySet::BPF | CapabilitySet::PERFMON),
            "loading eBPF programs needs root: run this with sudo, or start the agentwatch service"
        );
        let (layout, hooks) = layout::describe(HOOKS)?;
        let call_id_variables = CallIdVariables::new(call_id_variables())
            .context("the clients' call id variables do not fit in the kernel programs")?;
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("LAYOUT", &Raw(layout), true)
            .override_global("CALL_ID_VARIABLES", &Raw(call_id_variables), true)
            .map_max_entries("EVENTS", RING_BYTES)
            .map_max_entries("SCRATCH", cpus * SCRATCH_PER_CPU + SCRATCH_TRIES)
            .load(OBJECT)
            .context(
                "the kernel refused agentwatch's maps: run as root on the host, not in a container \
                 or under a lockdown that forbids eBPF",
            )?;
        let mut table: aya::maps::Array<_, _> = take(&mut ebpf, "SYSCALLS")?;
        let btf = Btf::from_sys_fs()?;
        for (index, call) in syscalls::table() {
            table.set(index, Raw(call), 0)?;
        }
        let refused = |name| format!("the kernel refused the program {name}: {REQUIREMENTS}");
        for name in TRACEPOINTS {
            program::<BtfTracePoint>(&mut ebpf, name)?
                .load(name, &btf)
                .with_context(|| refused(*name))?;
        }
        program::<RawTracePoint>(&mut ebpf, "survey")?.load().with_context(|| refused("survey"))?;
        let sensor = program::<BtfTracePoint>(&mut ebpf, SENSOR)?.fd()?.as_fd().as_raw_fd();
        let sensor_info = File::open(format!("/proc/self/fdinfo/{sensor}"))?;
        let hooks = load_hooks(&mut ebpf, &btf, hooks).map_err(|error| format!("{error:#}"));
        Ok(Self { ebpf, hooks, sensor_info })
    }

    /// Attaches one program until the link is dropped.
    pub(crate) fn attach(&mut self, name: &str) -> Result<FdLink> {
        let link = match self.ebpf.program_mut(name) {
            Some(Program::Lsm(hook)) => {
                hook.attach().and_then(|id| hook.take_link(id)).map(Into::into)
            }
            Some(Program::BtfTracePoint(point)) => {
                point.attach().and_then(|id| point.take_link(id)).map(Into::into)
            }
            _ => bail!("there is no program {name}"),
        };
        link.with_context(|| format!("cannot attach the program {name}"))
    }

    /// Has the kernel note the mounts beneath `root` for the session of `cgroup`.
    pub(crate) fn survey(&mut self, cgroup: u64, root: BorrowedFd<'_>) -> Result<()> {
        let mut options = RawTracePointRunOptions::default();
        options.args[..2].copy_from_slice(&[cgroup, root.as_raw_fd() as u64]);
        let result = program::<RawTracePoint>(&mut self.ebpf, "survey")?.test_run(options)?;
        ensure!(result.return_value == 0, "the sessions have too many mounts: end some of them");
        Ok(())
    }

    /// How often the kernel has skipped the sensor. It does so on a CPU where the sensor has been
    /// preempted, which only fully preemptible kernels from Linux 7.0 allow.
    pub(crate) fn skipped(&self) -> u64 {
        let mut text = [0; 512];
        let length = self.sensor_info.read_at(&mut text, 0).unwrap_or(0);
        let mut lines = str::from_utf8(&text[..length]).unwrap_or_default().lines();
        let count = lines.find_map(|line| line.strip_prefix("recursion_misses:"));
        count.and_then(|count| count.trim().parse().ok()).unwrap_or(0)
    }
}

const REQUIREMENTS: &str =
    "agentwatch needs Linux 6.1 or later, outside any lockdown that forbids eBPF";

fn load_hooks(ebpf: &mut Ebpf, btf: &Btf, present: Vec<&'static str>) -> Result<Vec<&'static str>> {
    ensure!(!present.is_empty(), "this kernel was built without CONFIG_BPF_LSM");
    if let Some(hook) = HOOKS.iter().find(|h| !present.contains(h) && !NEWER_HOOKS.contains(h)) {
        bail!("this kernel has no {hook} hook; it needs CONFIG_SECURITY_PATH");
    }
    for hook in &present {
        match program::<Lsm>(ebpf, hook)?.load(hook, btf) {
            Err(ProgramError::LoadError { io_error, verifier_log }) => {
                if !verifier_log.to_string().is_empty() {
                    tracing::warn!(hook, %verifier_log, "the verifier refused an LSM program");
                }
                bail!("the kernel refuses to load BPF LSM programs ({hook}: {io_error})");
            }
            loaded => loaded?,
        }
    }
    Ok(present)
}

fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf.program_mut(name).with_context(|| format!("there is no program {name}"))?.try_into()?)
}
