//! Loads the embedded programs, and attaches them while they are needed.

use std::collections::HashMap;
use std::os::fd::{AsFd as _, AsRawFd as _, BorrowedFd, OwnedFd};

use anyhow::{Context as _, Result, anyhow, bail};
use aya::maps::Map;
use aya::programs::{BtfTracePoint, Lsm, Program, ProgramError, RawTracePoint};
use aya::programs::{RawTracePointRunOptions, TestRun as _};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use monitor_common::call_id::CallIdVariables;
use monitor_common::layout::Layout;
use monitor_common::maps::{RING_BYTES, SCRATCH_PER_CPU, SCRATCH_TRIES};

use super::hooks::Mechanism;
use super::layout::Description;
use super::link::Link;
use super::maps::Raw;
use super::misses::Misses;
use super::object::Object;
use super::{fmod_ret, syscalls};
use crate::clients::processes::{call_id_variables, tool_variables};

/// Each program has the name of its tracepoint.
pub(crate) const TRACEPOINTS: &[&str] = &[
    "sched_process_exit",
    "sched_process_fork",
    "sched_process_exec",
    "cgroup_attach_task",
    "sys_enter",
    "sys_exit",
];

/// It is loaded only if the host policy has watches.
pub(crate) const NEW_CGROUPS: &str = "cgroup_mkdir";

/// The loaded object.
pub(crate) struct Programs {
    pub ebpf: Ebpf,
    /// See [`Description::cast`].
    cast: Option<u32>,
    /// A descriptor of each map, for the programs that aya does not load.
    map_fds: HashMap<String, OwnedFd>,
    /// The hooks' programs, where they are loaded as `fmod_ret` programs.
    overrides: HashMap<&'static str, OwnedFd>,
}

/// What it takes to load the hooks' programs as one type.
pub(crate) enum HookLoader<'a> {
    Lsm(&'a Btf),
    Override(Box<fmod_ret::Loader>),
}

impl Programs {
    /// Makes the maps, and loads all but the hooks' programs.
    pub(crate) fn load(kernel: &Description, btf: &Btf) -> Result<Self> {
        // A kernel that has the function still refuses to call it without its JIT compiler.
        let direct = kernel.cast.map(|id| Self::load_with(kernel.layout, Some(id), btf));
        match direct {
            Some(Ok(programs)) => return Ok(programs),
            Some(Err(error)) => {
                tracing::warn!("the programs must read through helpers, which is slower: {error:#}")
            }
            None => {}
        }
        Self::load_with(kernel.layout, None, btf)
    }

    fn load_with(layout: Layout, cast: Option<u32>, btf: &Btf) -> Result<Self> {
        let with_ids = call_id_variables().count() as u64;
        let call_id_variables =
            CallIdVariables::new(call_id_variables().chain(tool_variables()))
                .context("the clients' call id variables do not fit in the kernel programs")?;
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("LAYOUT", &Raw(layout), true)
            .override_global("CALL_ID_VARIABLES", &Raw(call_id_variables), true)
            .override_global("VARIABLES_WITH_IDS", &with_ids, true)
            .override_global("READS_DIRECTLY", &u64::from(cast.is_some()), true)
            .map_max_entries("EVENTS", RING_BYTES)
            .map_max_entries("PROCESSES", most_processes())
            .map_max_entries("SCRATCH", cpus * SCRATCH_PER_CPU + SCRATCH_TRIES)
            .load(Object::new(cast).bytes())
            .context(
                "the kernel refused agentwatch's maps: run as root on the host, not in a container \
                 or under a lockdown that forbids eBPF",
            )?;
        let mut map_fds = HashMap::new();
        for (name, map) in ebpf.maps() {
            if let Map::Array(it) | Map::HashMap(it) | Map::LruHashMap(it) | Map::RingBuf(it) = map
            {
                map_fds.insert(name.to_owned(), it.fd().as_fd().try_clone_to_owned()?);
            }
        }
        // It stays in the object: the programs that are loaded later name it by its descriptor.
        let table =
            ebpf.map_mut("SYSCALLS").context("the programs have no table of system calls")?;
        let mut table = aya::maps::Array::try_from(table)?;
        for (index, call) in syscalls::table() {
            table.set(index, Raw(call), 0)?;
        }
        let refused = |name| format!("the kernel refused the program {name}: {REQUIREMENTS}");
        for &name in TRACEPOINTS {
            let loaded = program::<BtfTracePoint>(&mut ebpf, name)?.load(name, btf);
            loaded.with_context(|| refused(name))?;
        }
        for name in ["survey", "read_variable"] {
            program::<RawTracePoint>(&mut ebpf, name)?.load().with_context(|| refused(name))?;
        }
        Ok(Self { ebpf, cast, map_fds, overrides: HashMap::new() })
    }

    pub(crate) fn load_for_watches(&mut self) -> Result<()> {
        let program = program::<BtfTracePoint>(&mut self.ebpf, NEW_CGROUPS)?;
        if program.fd().is_err() {
            let loaded = program.load(NEW_CGROUPS, &Btf::from_sys_fs()?);
            loaded.with_context(|| format!("the kernel refused the program {NEW_CGROUPS}"))?;
        }
        Ok(())
    }

    pub(crate) fn hook_loader<'a>(&self, how: Mechanism, btf: &'a Btf) -> Result<HookLoader<'a>> {
        Ok(match how {
            Mechanism::Lsm => HookLoader::Lsm(btf),
            Mechanism::Override => HookLoader::Override(
                fmod_ret::Loader::new(Object::new(self.cast).bytes(), &self.map_fds)?.into(),
            ),
        })
    }

    /// Loads a hook's program for the function with this BTF id.
    pub(crate) fn load_hook(
        &mut self,
        loader: &HookLoader<'_>,
        hook: &'static str,
        function: u32,
    ) -> Result<()> {
        let refusal =
            |kind, error| anyhow!("the kernel refuses to load {kind} programs ({hook}: {error})");
        match loader {
            HookLoader::Override(loader) => {
                let loaded = loader.load(hook, function).map_err(|it| refusal("fmod_ret", it))?;
                self.overrides.insert(hook, loaded);
                Ok(())
            }
            HookLoader::Lsm(btf) => match program::<Lsm>(&mut self.ebpf, hook)?.load(hook, btf) {
                Err(ProgramError::LoadError { io_error, verifier_log }) => {
                    if !verifier_log.to_string().is_empty() {
                        tracing::warn!(hook, %verifier_log, "the verifier refused an LSM program");
                    }
                    Err(refusal("BPF LSM", io_error))
                }
                loaded => Ok(loaded?),
            },
        }
    }

    /// The miss counters of these programs.
    pub(crate) fn misses(&self, names: impl Iterator<Item = &'static str>) -> Result<Misses> {
        let mut misses = Misses::default();
        for name in names {
            let fd = match (self.overrides.get(name), self.ebpf.program(name)) {
                (Some(fd), _) => fd.as_fd(),
                (None, Some(program)) => program.fd()?.as_fd(),
                (None, None) => bail!("there is no program {name}"),
            };
            misses.add(name, fd)?;
        }
        Ok(misses)
    }

    /// Attaches one program until the link is dropped.
    pub(crate) fn attach(&mut self, name: &str) -> Result<Link> {
        let failed = || format!("cannot attach the program {name}");
        if let Some(program) = self.overrides.get(name) {
            return fmod_ret::attach(program).map(Link::FmodRet).with_context(failed);
        }
        let link = match self.ebpf.program_mut(name) {
            Some(Program::Lsm(hook)) => {
                hook.attach().and_then(|id| hook.take_link(id)).map(Into::into)
            }
            Some(Program::BtfTracePoint(point)) => {
                point.attach().and_then(|id| point.take_link(id)).map(Into::into)
            }
            _ => bail!("there is no program {name}"),
        };
        link.map(Link::Aya).with_context(failed)
    }

    /// Has the kernel note the mounts beneath `root` for the session of `cgroup`.
    pub(crate) fn survey(&mut self, cgroup: u64, root: BorrowedFd<'_>) -> Result<()> {
        match self.run("survey", &[cgroup, root.as_raw_fd() as u64])? {
            0 => Ok(()),
            _ => bail!(
                "the kernel has no room for the session's mounts: end some sessions, or free memory"
            ),
        }
    }

    /// The `int` at a kernel address, unless it is negative or cannot be read.
    pub(crate) fn read_variable(&mut self, address: u64) -> Option<u32> {
        self.run("read_variable", &[address]).ok()?.checked_sub(1)
    }

    fn run(&mut self, name: &str, arguments: &[u64]) -> Result<u32> {
        let mut options = RawTracePointRunOptions::default();
        options.args[..arguments.len()].copy_from_slice(arguments);
        Ok(program::<RawTracePoint>(&mut self.ebpf, name)?.test_run(options)?.return_value)
    }
}

/// How many processes the machine can have, so that no user can take another's room in the map of them.
/// An empty entry costs 16 bytes, hence the upper bound.
fn most_processes() -> u32 {
    let pids = procfs::sys::kernel::pid_max().map_or(u32::MAX, i32::cast_unsigned);
    procfs::sys::kernel::threads_max().unwrap_or(u32::MAX).min(pids).clamp(1 << 15, 1 << 20)
}

const REQUIREMENTS: &str =
    "agentwatch needs Linux 6.1 or later, outside any lockdown that forbids eBPF";

fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf.program_mut(name).with_context(|| format!("there is no program {name}"))?.try_into()?)
}
