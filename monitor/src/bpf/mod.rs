//! Loads the kernel programs, tells them about sessions, and turns their events into records.

mod attached;
mod btf;
mod canary;
mod checks;
mod events;
mod fetch;
mod fmod_ret;
mod hard_links;
mod holds;
mod hooks;
mod layout;
mod link;
mod lookup_thread;
mod losses;
mod maps;
mod members;
mod misses;
mod moved;
mod namespace;
mod object;
mod patterns;
mod permissions;
mod pins;
mod preemption;
mod processes;
mod programs;
mod queue;
mod raw;
mod requirements;
mod resolve;
mod ring;
mod sessions;
mod syscalls;
mod watch;
mod writes;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use aya::Btf;
use aya_log::EbpfLogger;
use jiff::Timestamp;

pub(crate) use monitor_common::maps::EnforcementMode;
use monitor_common::maps::Key;
use monitor_common::{Plain, role};

use self::attached::Attached;
use self::checks::Checks;
pub(crate) use self::checks::{LayerSettings, Mechanisms};
pub(crate) use self::fetch::Positions;
pub(crate) use self::hard_links::{HardLinks, LinkSearch};
pub(crate) use self::holds::{Holds, Wakeups};
use self::maps::{Map, Maps};
use self::misses::Misses;
pub(crate) use self::moved::MovedProcesses;
pub(crate) use self::namespace::Namespace;
use self::pins::Pins;
use self::processes::{ProcessCache, Reading};
use self::programs::Programs;
use self::queue::Queue;
use self::resolve::PathResolver;
use self::ring::Ring;
use self::sessions::{KernelSession, KernelSessions};
pub(crate) use self::watch::{SessionMounts, Watch};
use crate::policies::Table;

use crate::sys::budget::{Budget, Resource};
use crate::sys::{Instance, cgroup};

/// The key in the map of sessions for one whose mounts are being surveyed. No cgroup has this id.
const SURVEY_KEY: u64 = u64::MAX;
/// The pin of the map of processes, with the version of its format.
const PROCESSES_PIN: &str = "processes-v1";
/// The loaded programs. They are attached with the first session. The descriptor is readable when
/// [`Kernel::fetch`] has something.
pub(crate) struct Kernel {
    programs: Programs,
    checks: Checks,
    misses: Misses,
    moved: MovedProcesses,
    maps: Maps,
    ring: Ring,
    processes: ProcessCache,
    log: EbpfLogger<&'static dyn tracing::log::Log>,
    sessions: KernelSessions,
    attached: Attached,
    /// The host policy has watches, for which the programs stay attached.
    has_patterns: bool,
    /// The program for those is among the attached ones.
    sees_new_cgroups: bool,
    pins: Pins,
    unread_skips: Vec<(&'static str, u64)>,
    /// The last id given to a session or a table.
    last_id: u32,
}

impl Kernel {
    /// Fails with the cause and the fix when there is no privilege or no BTF.
    pub(crate) fn load(instance: &Instance, settings: &LayerSettings) -> Result<Self> {
        let (mut programs, kernel, btf) = requirements::checked(|| {
            let (kernel, btf) = (layout::describe()?, Btf::from_sys_fs()?);
            Ok((Programs::load(&kernel, &btf)?, kernel, btf))
        })?;
        let mut maps = Maps::take(&mut programs.ebpf)?;
        let checks = Checks::choose(&mut programs, &mut maps, (kernel, &btf), settings);
        let moves = maps::take(&mut programs.ebpf, "MOVES")?;
        Ok(Self {
            misses: programs.misses(checks.program_names())?,
            unread_skips: Vec::new(),
            checks,
            moved: MovedProcesses::new(maps.processes.try_clone()?, Some(moves)),
            ring: Ring::new(maps::take(&mut programs.ebpf, "EVENTS")?),
            processes: ProcessCache::default(),
            log: EbpfLogger::init(&mut programs.ebpf)?,
            programs,
            maps,
            sessions: KernelSessions::default(),
            attached: Attached::default(),
            has_patterns: false,
            sees_new_cgroups: false,
            pins: Pins::of(instance),
            last_id: 0,
        })
    }

    /// Which mechanism has refused a canary write, and why the other is not in use.
    pub(crate) fn mechanisms(&self) -> &Mechanisms {
        &self.checks.mechanisms
    }

    /// Why the kernel can skip the checks at this moment, if it can.
    pub(crate) fn why_skippable(&mut self) -> Option<String> {
        self.checks.preemption.as_mut()?.why_skippable(|at| self.programs.read_variable(at))
    }

    /// The programs that are attached while a session exists.
    pub(crate) fn program_names(&self) -> impl Iterator<Item = &'static str> {
        self.checks.program_names()
    }

    pub(crate) fn moved_processes(&self) -> MovedProcesses {
        self.moved.clone()
    }

    /// The same for each earlier daemon whose programs are still attached.
    pub(crate) fn earlier_processes(&self) -> Vec<MovedProcesses> {
        self.usable_earlier_maps(PROCESSES_PIN).map(|map| MovedProcesses::new(map, None)).collect()
    }

    fn earlier_maps<K: Plain, V: Plain>(&self, pin: &str) -> Vec<Result<Map<K, V>>> {
        let open = |pin: PathBuf| {
            Map::from_pin(&pin)
                .with_context(|| format!("cannot open an earlier daemon's {}", pin.display()))
        };
        self.pins.earlier(pin).into_iter().map(open).collect()
    }

    /// A pin that cannot be opened must not keep the daemon from starting.
    fn usable_earlier_maps<K: Plain, V: Plain>(
        &self,
        pin: &str,
    ) -> impl Iterator<Item = Map<K, V>> {
        let maps = self.earlier_maps(pin).into_iter();
        maps.filter_map(|map| map.inspect_err(|error| tracing::warn!("{error:#}")).ok())
    }

    /// What it takes to search a session's files for hard links again.
    pub(crate) fn link_search(&mut self, session: &str) -> Option<LinkSearch> {
        let session = self.sessions.get(self.sessions.id_of(session).ok()?)?;
        let namespace = session.lookups.namespace.clone();
        let budget = session.table_bytes.budget().clone();
        Some(LinkSearch { namespace, outside: session.links.linked_by_session(), budget })
    }

    /// The mount namespace that a session at `cgroup` must use, if a session around it enforces.
    /// With mounts of its own, it could present any path to the outer session's rules.
    pub(crate) fn namespace_around(&self, cgroup: &Path) -> Option<Arc<Namespace>> {
        Some(self.sessions.enforcing_around(cgroup)?.lookups.namespace.clone())
    }

    /// Starts watching. While a session exists the programs are pinned, so dropping the `Kernel`,
    /// or `kill -9`, leaves them refusing.
    pub(crate) fn add(&mut self, watch: Watch<'_>) -> Result<()> {
        self.check_available(watch.enforcement)?;
        let id = self.next_id();
        let entry = self.sessions.admit(watch.cgroup, id, watch.enforcement)?;
        let budget = Budget::of(watch.mounts.lookups.uid());
        let queue = self.sessions.around(watch.cgroup).map_or(budget.account, |outer| outer.queue);
        // The survey adds two keys for each mount.
        let entries = watch.helpers.len() + 2 * watch.mounts.lookups.namespace.mounts.len();
        let session = KernelSession {
            name: watch.session.clone(),
            directory: watch.cgroup.into(),
            cgroup: cgroup::id(watch.cgroup)?,
            outer: None,
            entry,
            table: watch.table,
            uploaded: Vec::new(),
            helpers: watch.helpers.into(),
            began: Timestamp::now(),
            links: watch.mounts.links,
            late_link: watch.late_link,
            lookups: watch.mounts.lookups,
            resolver: PathResolver::default(),
            losses: Default::default(),
            queue,
            table_bytes: budget.open(Resource::Tables),
            link_entries: budget.open(Resource::Entries),
            _other_entries: budget.take(Resource::Entries, entries)?,
            permissions: Default::default(),
        };
        self.maps.open_slot(entry.slot, budget.account)?;
        self.ring.queues.entry(queue).or_insert_with(|| Queue::new(&budget));
        self.sessions.by_id.insert(id, session);
        let started = self.start(id, watch.mounts.earlier);
        if started.is_err() {
            self.remove(&watch.session)?;
            self.detach_if_idle()?;
        }
        started
    }

    /// Changes what the programs do about a session's forbidden changes.
    pub(crate) fn enforce(&mut self, session: &str, enforcement: EnforcementMode) -> Result<()> {
        self.check_available(enforcement)?;
        let id = self.sessions.id_of(session)?;
        let session = self.sessions.get(id).context("the session has gone")?;
        session.entry.stance = enforcement as u16;
        let directory = session.directory.clone();
        self.sessions.nest(&directory, &mut self.maps)
    }

    fn check_available(&self, enforcement: EnforcementMode) -> Result<()> {
        ensure!(
            enforcement != EnforcementMode::Refuse || !self.checks.hooks.is_empty(),
            "BPF LSM is not available, nor is bpf-override"
        );
        Ok(())
    }

    /// Swaps in the table of a session whose grants changed, and any `links` that were found anew.
    pub(crate) fn set_table(
        &mut self,
        session: &str,
        table: Arc<Table>,
        links: Option<HardLinks>,
    ) -> Result<()> {
        let table_id = self.next_id();
        let id = self.sessions.id_of(session)?;
        let session = self.sessions.get(id).context("the session has gone")?;
        let before = links.map(|links| session.links.update(links));
        let result = session.publish(&mut self.maps, table, table_id, self.ring.epoch());
        if let Some(before) = before.filter(|_| result.is_err()) {
            // Or a flood of links would keep every later grant from opening or closing.
            session.links.existing = before;
        }
        result
    }

    /// Stops watching. Drain first.
    pub(crate) fn remove(&mut self, session: &str) -> Result<()> {
        let id = self.sessions.id_of(session)?;
        let session = self.sessions.by_id.remove(&id).context("the session has gone")?;
        let directory = session.directory.clone();
        session.withdraw(&mut self.maps);
        // The whole map may be large. An entry that is missed names no session, and goes with its process.
        for pid in self.processes.forget(id) {
            if self.maps.processes.get(pid).is_some_and(|process| process.session == id) {
                self.maps.processes.remove(pid);
            }
        }
        if self.sessions.by_id.is_empty() {
            self.maps.processes.retain(|it| it.role == role::ENTERING);
        }
        self.sessions.nest(&directory, &mut self.maps)
    }

    /// Whether the programs are attached though no session needs them.
    pub(crate) fn is_idle(&self) -> bool {
        self.sessions.by_id.is_empty() && !self.attached.is_empty() && !self.has_patterns
    }

    /// Detaches the programs, unless a session needs them.
    pub(crate) fn detach_if_idle(&mut self) -> Result<()> {
        if !self.is_idle() {
            return Ok(());
        }
        self.sees_new_cgroups = false;
        self.attached.detach(&self.pins)
    }

    /// Detaches what an earlier daemon left pinned. Call it once the surviving sessions are added.
    pub(crate) fn take_over(&mut self) -> Result<()> {
        self.pins.remove_earlier()
    }

    /// Makes the programs act on a session that has just been admitted.
    fn start(&mut self, id: u32, earlier: Vec<Reading>) -> Result<()> {
        let session = self.sessions.get(id).context("the session has gone")?;
        let namespace = &session.lookups.namespace;
        let aliases = &namespace.aliases;
        for &mount in aliases {
            self.maps.aliases.insert(Key::new(id, mount), 0)?;
        }
        // The survey finds the session under a key that no cgroup has, so that the programs do not
        // meet it before its mounts are known.
        self.maps.sessions.insert(SURVEY_KEY, session.entry)?;
        let surveyed = self.programs.survey(SURVEY_KEY, namespace.root.as_fd());
        self.maps.sessions.remove(SURVEY_KEY);
        aliases.iter().for_each(|&mount| self.maps.aliases.remove(Key::new(id, mount)));
        self.log.flush();
        surveyed?;
        for &(key, helper) in &session.helpers {
            let added = self.maps.helpers.insert(Key::new(id, key.into()), helper as u16);
            added.context("the kernel has no room for the session's hooks and servers")?;
        }
        let directory = session.directory.clone();
        self.attach()?;

        let session = self.sessions.get(id).context("the session has gone")?;
        session.publish(&mut self.maps, session.table.clone(), id, self.ring.epoch())?;
        self.sessions.nest(&directory, &mut self.maps)?;
        self.add_processes(id, cgroup::processes(&directory), earlier)?;
        self.import_moved(id)
    }

    /// Sees that all the programs that a session needs are attached. If it fails, none is.
    fn attach(&mut self) -> Result<()> {
        if !self.attached.is_empty() {
            return Ok(());
        }
        let attached = self.attach_each();
        if attached.is_err()
            && let Err(error) = self.attached.detach(&self.pins)
        {
            tracing::warn!("{error:#}");
        }
        attached
    }

    fn attach_each(&mut self) -> Result<()> {
        let pin = !self.checks.hooks.is_empty() || !self.pins.needs_mount() || self.has_patterns;
        for name in self.checks.program_names() {
            self.attached.add(&mut self.programs, name, pin.then_some(&self.pins))?;
        }
        if pin {
            self.pins.pin(PROCESSES_PIN, |at| self.maps.processes.pin(at))?;
        }
        Ok(())
    }

    fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }
}

impl AsFd for Kernel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
