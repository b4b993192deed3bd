//! Loads the kernel programs, tells them about sessions, and turns their events into records.

mod btf;
mod canary;
mod checks;
mod events;
mod fmod_ret;
mod hard_links;
mod holds;
mod hooks;
mod layout;
mod link;
mod lookup_thread;
mod losses;
mod maps;
mod misses;
mod moved;
mod namespace;
mod permissions;
mod pins;
mod preemption;
mod processes;
mod programs;
mod queue;
mod requirements;
mod resolve;
mod ring;
mod sessions;
mod syscalls;
mod watch;
mod writes;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use aya::Btf;
use aya_log::EbpfLogger;
use jiff::Timestamp;
use monitor_common::event::process_key;
pub(crate) use monitor_common::maps::EnforcementMode;
use monitor_common::maps::{Key, Process};
use monitor_common::{Plain, role};

use self::checks::Checks;
pub(crate) use self::checks::{LayerSettings, Mechanisms};
pub(crate) use self::hard_links::{HardLinks, LinkSearch};
use self::holds::{AWAITED_PIN, HELD_PIN};
pub(crate) use self::holds::{Holds, Wakeups};
use self::link::Link;
use self::maps::{Map, Maps};
use self::misses::Misses;
pub(crate) use self::moved::MovedProcesses;
pub(crate) use self::namespace::Namespace;
use self::pins::Pins;
use self::processes::{ProcessCache, Reading};
use self::programs::{NEW_CGROUPS, Programs, TRACEPOINTS};
use self::queue::{Item, Queue};
use self::resolve::PathResolver;
use self::ring::Ring;
use self::sessions::{KernelSession, KernelSessions};
pub(crate) use self::watch::{SessionMounts, Watch};
use crate::policies::Table;
use crate::records::Record;
use crate::sys::budget::{Budget, Resource};
use crate::sys::{Account, Instance, ProcessId, cgroup};

/// The key in the map of sessions for one whose mounts are being surveyed. No cgroup has this id.
const SURVEY_KEY: u64 = u64::MAX;
/// The pin of the map of processes, with the version of its format.
const PROCESSES_PIN: &str = "processes-v1";
/// How often an earlier daemon's map is read again, for moved processes that were born meanwhile.
const MAX_IMPORT_ROUNDS: usize = 16;
/// How long the engine waits for the arguments of a process that a worker has just read too, and how long
/// if none has.
const REREAD_TIMEOUT: Duration = Duration::from_millis(100);
const READ_TIMEOUT: Duration = Duration::from_secs(1);

/// How far each of some queues must get.
pub(crate) type Positions = Vec<(Account, u64)>;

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
    attached: Vec<Link>,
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
            Ok((Programs::load(kernel.layout, &btf)?, kernel, btf))
        })?;
        let mut maps = Maps::take(&mut programs.ebpf)?;
        let checks = Checks::choose(&mut programs, &mut maps, (kernel, &btf), settings);
        let moves = maps::take(&mut programs.ebpf, "MOVES")?;
        Ok(Self {
            misses: programs.misses(&checks.hooks)?,
            unread_skips: Vec::new(),
            checks,
            moved: MovedProcesses::new(maps.processes.try_clone()?, Some(moves)),
            ring: Ring::new(maps::take(&mut programs.ebpf, "EVENTS")?),
            processes: ProcessCache::default(),
            log: EbpfLogger::init(&mut programs.ebpf)?,
            programs,
            maps,
            sessions: KernelSessions::default(),
            attached: Vec::new(),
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
        TRACEPOINTS.iter().chain(&self.checks.hooks).copied()
    }

    pub(crate) fn moved_processes(&self) -> MovedProcesses {
        self.moved.clone()
    }

    /// The same for each earlier daemon whose programs are still attached.
    pub(crate) fn earlier_processes(&self) -> Vec<MovedProcesses> {
        self.earlier_maps(PROCESSES_PIN).map(|map| MovedProcesses::new(map, None)).collect()
    }

    fn earlier_maps<K: Plain, V: Plain>(&self, pin: &str) -> impl Iterator<Item = Map<K, V>> {
        self.pins.earlier(pin).into_iter().flat_map(|pin| Map::from_pin(&pin))
    }

    /// Call it once, and before [`Self::take_over`].
    pub(crate) fn take_holds(&mut self) -> Result<(Holds, Wakeups)> {
        let awaited = [self.maps.awaited.try_clone()?]
            .into_iter()
            .chain(self.earlier_maps(AWAITED_PIN))
            .collect();
        let held =
            [self.maps.held.try_clone()?].into_iter().chain(self.earlier_maps(HELD_PIN)).collect();
        Ok((Holds { awaited, held }, Wakeups(maps::take(&mut self.programs.ebpf, "WAKEUPS")?)))
    }

    /// From now on, each new cgroup that matches one of `patterns` beneath `mount` waits for its session.
    pub(crate) fn set_patterns(&mut self, mount: &Path, patterns: &[String]) -> Result<()> {
        if !patterns.is_empty() {
            self.programs.load_for_watches()?;
        }
        self.maps.set_patterns(cgroup::id(mount)?, patterns)?;
        self.has_patterns = !patterns.is_empty();
        if !self.has_patterns || self.sees_new_cgroups {
            return Ok(());
        }

        if self.attached.is_empty() {
            self.attach()?;
        }
        let link = self.programs.attach(NEW_CGROUPS)?;
        self.attached.push(self.pins.pin(NEW_CGROUPS, |at| link.pin(at))?);
        self.sees_new_cgroups = true;
        self.pins.pin(AWAITED_PIN, |at| self.maps.awaited.pin(at))?;
        self.pins.pin(HELD_PIN, |at| self.maps.held.pin(at))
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

    /// Takes its role from each process that has a client's name, and was not marked as one.
    pub(crate) fn dismiss_starting(&mut self) {
        for id in std::mem::take(&mut self.processes.starting) {
            if self.process_entry(id).role == role::STARTING {
                // The entry is there, so replacing it needs no room.
                let _ = self.mark(id, role::NONE, None);
            }
        }
    }

    /// Gives a process one of [`role`], and perhaps the head of its subtree.
    pub(crate) fn mark(
        &mut self,
        process: ProcessId,
        role: u16,
        head: Option<ProcessId>,
    ) -> Result<()> {
        let before = self.process_entry(process);
        // A helper with no entry has exited, and nothing would remove a new one.
        if head.is_some() && before.session == 0 {
            return Ok(());
        }
        let branch = head.map_or(before.branch, |head| process_key(head.pid, head.start));
        let entry = Process { role, branch, ..before };
        self.maps
            .processes
            .insert(process.pid, entry)
            .context("the sessions have too many processes")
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
        self.attached.clear();
        self.sees_new_cgroups = false;
        self.pins.remove_own()
    }

    /// Detaches what an earlier daemon left pinned. Call it once the surviving sessions are added.
    pub(crate) fn take_over(&mut self) -> Result<()> {
        self.pins.remove_earlier()
    }

    /// Moves every event up to this moment into its user's queue. It ends even while writers go on, and
    /// returns their number.
    pub(crate) fn fetch(&mut self) -> usize {
        let skipped = || {
            let skipped = self.misses.take_new();
            self.unread_skips.extend(&skipped);
            skipped
        };
        self.processes.sweep(|pid| self.maps.processes.get(pid).is_some());
        self.ring.fetch(&mut self.maps, &mut self.sessions, skipped)
    }

    /// Where the fetched events end that concern the sessions of `account`.
    pub(crate) fn ends(&self, account: Account) -> Positions {
        let queues = self.sessions.queues_of(account).into_iter();
        queues.filter_map(|it| Some((it, self.ring.queues.get(&it)?.end()))).collect()
    }

    pub(crate) fn has_reached(&self, positions: &Positions) -> bool {
        positions
            .iter()
            .all(|(it, end)| self.ring.queues.get(it).is_none_or(|it| it.position() >= *end))
    }

    /// The queues that have events.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = Account> {
        self.ring.queues.iter().filter(|(_, it)| it.behind_since().is_some()).map(|(&it, _)| it)
    }

    /// The time of the earliest event that concerns the sessions of `account`, and is still in a queue.
    pub(crate) fn behind_since(&self, account: Account) -> Option<Timestamp> {
        self.waiting().next()?;
        let queues = self.sessions.queues_of(account).into_iter();
        queues.filter_map(|it| self.ring.queues.get(&it)?.behind_since()).min()
    }

    /// Hands over, in order, the write, process and loss records of one queue, up to a position or a time.
    pub(crate) fn decode(
        &mut self,
        queue: Account,
        until: (u64, Instant),
        sink: &mut impl FnMut(Record),
    ) {
        if let Some(queue) = self.ring.queues.get_mut(&queue) {
            queue.decode(until, &mut self.sessions, &mut self.processes, sink);
        }
    }

    /// The same for all that has happened up to this moment. Returns the number of records.
    pub(crate) fn drain(&mut self, sink: &mut dyn FnMut(Record)) -> usize {
        self.fetch();
        let mut count = 0;
        while let Some(queue) = { self.waiting().next() } {
            self.decode(queue, (u64::MAX, Instant::now() + READ_TIMEOUT), &mut |record| {
                count += 1;
                sink(record);
            });
        }
        count
    }

    /// The skipped runs that fetches have found since the last call, by program.
    pub(crate) fn take_skips(&mut self) -> Vec<(&'static str, u64)> {
        std::mem::take(&mut self.unread_skips)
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
        if self.attached.is_empty() {
            self.attach()?;
        }

        let session = self.sessions.get(id).context("the session has gone")?;
        session.publish(&mut self.maps, session.table.clone(), id, self.ring.epoch())?;
        self.sessions.nest(&directory, &mut self.maps)?;
        self.add_processes(id, cgroup::processes(&directory), earlier)?;
        self.import_moved(id)
    }

    fn attach(&mut self) -> Result<()> {
        let hooks = &self.checks.hooks;
        let pin = !hooks.is_empty() || !self.pins.needs_mount() || self.has_patterns;
        for name in TRACEPOINTS.iter().chain(hooks) {
            let link = self.programs.attach(name)?;
            self.attached.push(if pin { self.pins.pin(name, |at| link.pin(at))? } else { link });
        }
        if pin {
            self.pins.pin(PROCESSES_PIN, |at| self.maps.processes.pin(at))?;
        }
        Ok(())
    }

    /// Adds the processes outside a session's cgroup that an earlier daemon's programs kept in it.
    fn import_moved(&mut self, id: u32) -> Result<()> {
        let session = self.sessions.get(id).context("the session has gone")?;
        let (directory, cgroup) = (session.directory.clone(), session.cgroup);
        for earlier in Vec::from_iter(self.earlier_maps(PROCESSES_PIN)) {
            for _ in 0..MAX_IMPORT_ROUNDS {
                let mut new = moved::outside(&earlier, &directory);
                new.retain(|&it| self.process_entry(it).cgroup != cgroup);
                if new.is_empty() {
                    break;
                }
                self.add_processes(id, new.iter().map(|it| it.pid).collect(), Vec::new())?;
            }
        }
        Ok(())
    }

    /// Adds processes that were running before the programs knew of their session. An `earlier`
    /// reading stands for one that has exited since.
    fn add_processes(&mut self, id: u32, pids: Vec<u32>, mut earlier: Vec<Reading>) -> Result<()> {
        let session = self.sessions.get(id).context("the session has gone")?;
        let timeout = if earlier.is_empty() { READ_TIMEOUT } else { REREAD_TIMEOUT };
        let (cgroup, queue) = (session.cgroup, session.queue);
        let mut found = processes::read_all(pids, &mut session.lookups, timeout);
        // One that only sets the cgroup up joins the session with its `exec`.
        for readings in [&mut found, &mut earlier] {
            readings.retain(|(it, _)| self.process_entry(it.id).role != role::ENTERING);
        }
        for (process, _) in &found {
            let entry = Process { cgroup, session: id, ..self.process_entry(process.id) };
            self.maps.processes.insert(process.id.pid, entry)?;
        }
        for (mut process, file) in processes::merge_readings(earlier, found) {
            if let (Some(file), Some(session)) = (file, self.sessions.get(id)) {
                session.note_identity(&mut process, file.as_ref());
            }
            let execs = self.process_entry(process.id).execs;
            let seen = Item::Seen { session: id, execs, process: process.into() };
            self.ring.queues.entry(queue).and_modify(|queue| queue.push(seen));
        }
        Ok(())
    }

    /// What the programs keep about a process; only its key if they keep nothing.
    fn process_entry(&self, id: ProcessId) -> Process {
        let key = process_key(id.pid, id.start);
        let known = self.maps.processes.get(id.pid).filter(|process| process.key == key);
        known.unwrap_or(Process { key, ..Process::default() })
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
