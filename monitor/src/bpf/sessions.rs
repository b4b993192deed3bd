//! The sessions that the programs know, and what each has in the maps.

use std::collections::BTreeSet;
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use monitor_common::event::PathInfo;
use monitor_common::maps::{self, EnforcementMode, Key, MAX_NESTING, PAGE_CELLS, SLOTS};
use monitor_common::matcher;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use super::hard_links::{HardLinkedFile, HardLinks};
use super::lookup_thread::LookupThread;
use super::losses::Losses;
use super::maps::Maps;
use super::permissions::Permissions;
use super::resolve::PathResolver;
use crate::clients::identity::ClientFile;
use crate::policies::{Table, TableAnswer};
use crate::records::{Body, Class, Effect, Helper, Process, ProcessEvent, Record, SessionId};
use crate::sys::budget::Charge;
use crate::sys::{Account, BytePath};

/// One watched session.
pub(crate) struct KernelSession {
    pub name: SessionId,
    pub directory: PathBuf,
    pub cgroup: u64,
    /// The id of the session around it.
    pub outer: Option<u32>,
    /// Its value in the map of sessions.
    pub entry: maps::Session,
    pub table: Arc<Table>,
    /// Its tables in the kernel, the one in force last. The one before it stays, since a program
    /// may still be reading it.
    pub uploaded: Vec<UploadedTable>,
    /// Its keys in the map of helpers.
    pub helpers: Vec<(u32, Helper)>,
    /// When this daemon began to watch it.
    pub began: Timestamp,
    pub lookups: LookupThread,
    pub resolver: PathResolver,
    pub permissions: Permissions,
    pub links: HardLinks,
    pub late_link: Arc<Notify>,
    pub losses: Losses,
    /// Whose queue its events go to: its owner's, or that of the session that it began in.
    pub queue: Account,
    /// Its owner's share of the kernel's maps: for its tables, for their hard links, and for the rest.
    pub table_bytes: Charge,
    pub link_entries: Charge,
    pub _other_entries: Charge,
}

/// A table in the kernel's map.
pub(crate) struct UploadedTable {
    id: u32,
    pages: usize,
    /// Its keys in the map of hard-linked files.
    linked: Vec<Key>,
}

impl KernelSession {
    pub(crate) fn account(&self) -> Account {
        self.table_bytes.budget().account
    }

    /// Puts `table` in force as table `id`. The switch is atomic for the programs: the session's entry
    /// names the table only once all its pages are there.
    pub(crate) fn publish(
        &mut self,
        maps: &mut Maps,
        table: Arc<Table>,
        id: u32,
        epoch: u64,
    ) -> Result<()> {
        // It pays for two like the larger, so that a grant can always be closed.
        let before = self.uploaded.last().map_or((0, 0), |it| (it.pages, it.linked.len()));
        let pages = table.cells().len().div_ceil(PAGE_CELLS).max(before.0);
        self.table_bytes.set(2 * pages * size_of::<[u64; PAGE_CELLS]>())?;
        self.link_entries.set(2 * self.links.existing.len().max(before.1))?;
        let pages = table.cells().chunks(PAGE_CELLS);
        let key = |file: &HardLinkedFile| Key { owner: id, device: file.device, item: file.inode };
        let linked = self.links.existing.iter().map(key).collect();
        self.uploaded.push(UploadedTable { id, pages: pages.len(), linked });
        let entry = maps::Session { table: id, epoch, ..self.entry };
        let upload = || -> Result<()> {
            for (index, cells) in pages.enumerate() {
                let mut page = [0; PAGE_CELLS];
                page[..cells.len()].copy_from_slice(cells);
                maps.tables.insert(Key::new(id, index as u64), page)?;
            }
            for file in &self.links.existing {
                let verdict = matcher::verdict(table.cells(), file.path.as_bytes());
                maps.linked.insert(key(file), verdict.context("the table is malformed")?)?;
            }
            Ok(maps.sessions.insert(self.cgroup, entry)?)
        };
        let result = upload().context("the kernel has no room for the session's rules");
        if result.is_err() {
            self.unload(maps, self.uploaded.len() - 1);
            return result;
        }
        (self.entry, self.table) = (entry, table);
        if self.uploaded.len() > 2 {
            self.unload(maps, 0);
        }
        Ok(())
    }

    /// Notes whether `process`, which has a client's name, is one by the `file` that was found for it.
    pub(crate) fn note_identity(&self, process: &mut Process, file: Option<&ClientFile>) {
        let Some(file) = file else { return process.impostor = true };
        if self.table.allows(file.path.as_bytes(), Effect::Content, false, Timestamp::now()) {
            process.impostor = !file.was_installed(self.began);
            process.packages = file.packages();
        }
    }

    /// Notes that the `file` at `existing` was given the name `new` at `time`.
    pub(crate) fn note_link(
        &mut self,
        file: &PathInfo,
        existing: &BytePath,
        new: &BytePath,
        time: Timestamp,
    ) {
        let answer =
            |path: &BytePath, time| self.table.answer(path.as_bytes(), Effect::Content, time);
        // A local clone links the shared objects, and its copies are its own.
        let is_forbidden = |answer: &TableAnswer| !answer.allowed && !answer.helpers.has_git();
        if file.linked != 0 && is_forbidden(&answer(existing, time)) {
            self.links.remember(file.file, existing);
        }
        for path in [existing, new] {
            let now = answer(path, Timestamp::now());
            // The kernel let it pass, so the name was open when the call began.
            let is_late = self.entry.stance == EnforcementMode::Refuse as u16 && is_forbidden(&now);
            if now.class == Class::Outside && (is_late || answer(path, time).allowed) {
                self.links.remember_granted(path);
            }
            if is_late {
                self.late_link.notify_one();
            }
        }
    }

    /// Takes everything of the session out of the maps.
    pub(crate) fn withdraw(mut self, maps: &mut Maps) {
        maps.sessions.remove(self.cgroup);
        while !self.uploaded.is_empty() {
            self.unload(maps, 0);
        }
        for &(key, _) in &self.helpers {
            maps.helpers.remove(Key::new(self.entry.id, key.into()));
        }
        let mut key = Key::new(self.entry.id, maps.slot(self.entry.slot).last_mount_key);
        while let Some(mount) = maps.mounts.get(key) {
            maps.mounts.remove(key);
            key.item = mount.previous_key;
        }
    }

    fn unload(&mut self, maps: &mut Maps, index: usize) {
        let UploadedTable { id, pages, linked } = self.uploaded.remove(index);
        for page in 0..pages {
            maps.tables.remove(Key::new(id, page as u64));
        }
        linked.into_iter().for_each(|key| maps.linked.remove(key));
    }
}

/// The watched sessions.
#[derive(Default)]
pub(crate) struct KernelSessions {
    pub by_id: FxHashMap<u32, KernelSession>,
}

impl KernelSessions {
    pub(crate) fn get(&mut self, id: u32) -> Option<&mut KernelSession> {
        self.by_id.get_mut(&id)
    }

    pub(crate) fn id_of(&self, name: &str) -> Result<u32> {
        let session = self.by_id.values().find(|session| *session.name == *name);
        Ok(session.with_context(|| format!("session {name} is not being watched"))?.entry.id)
    }

    /// The innermost session around `directory`.
    pub(crate) fn around(&self, directory: &Path) -> Option<&KernelSession> {
        let around = self.by_id.values().filter(|other| directory.starts_with(&other.directory));
        around.max_by_key(|other| other.directory.as_os_str().len())
    }

    /// The queues with the events of an account's sessions, and of the sessions inside those.
    pub(crate) fn queues_of(&self, account: Account) -> BTreeSet<Account> {
        let concerns = |session: &&KernelSession| {
            let mut upwards = iter::successors(Some(*session), |it| self.by_id.get(&it.outer?));
            upwards.any(|it| it.account() == account)
        };
        self.by_id.values().filter(concerns).map(|session| session.queue).collect()
    }

    /// A session around `directory` that does more than record.
    pub(crate) fn enforcing_around(&self, directory: &Path) -> Option<&KernelSession> {
        let mut enforcing = self
            .by_id
            .values()
            .filter(|other| other.entry.stance != EnforcementMode::Record as u16);
        enforcing.find(|other| directory.starts_with(&other.directory))
    }

    /// Checks that a cgroup can be a session, and gives it a free slot.
    pub(crate) fn admit(
        &self,
        directory: &Path,
        id: u32,
        enforcement: EnforcementMode,
    ) -> Result<maps::Session> {
        let around = self.by_id.values().filter(|other| directory.starts_with(&other.directory));
        ensure!(
            around.clone().all(|other| other.directory != directory),
            "{} is being watched already",
            directory.display()
        );
        ensure!(around.count() < MAX_NESTING as usize, "sessions nest at most {MAX_NESTING} deep");
        let mut taken = vec![false; SLOTS as usize];
        self.by_id.values().for_each(|session| taken[session.entry.slot as usize] = true);
        let slot = (1..SLOTS).find(|&slot| !taken[slot as usize]);
        Ok(maps::Session {
            outer: 0,
            epoch: 0,
            id,
            slot: slot.context("there are too many sessions: end some of them")?,
            table: 0,
            stances: enforcement.bit(),
            stance: enforcement as u16,
        })
    }

    /// Ties each session at or beneath `directory` to the innermost one around it.
    pub(crate) fn nest(&mut self, directory: &Path, maps: &mut Maps) -> Result<()> {
        let beneath =
            self.by_id.values().filter(|session| session.directory.starts_with(directory));
        let mut beneath: Vec<_> =
            beneath.map(|inner| (inner.directory.clone(), inner.entry.id)).collect();
        beneath.sort();
        for (directory, id) in beneath {
            let around = self.by_id.values().filter(|other| other.entry.id != id);
            let outer = around
                .filter(|other| directory.starts_with(&other.directory))
                .max_by_key(|other| other.directory.as_os_str().len())
                .map(|outer| (outer.entry, outer.cgroup));
            let Some(session) = self.get(id) else { continue };
            session.outer = outer.map(|(entry, _)| entry.id);
            session.entry.outer = outer.map_or(0, |(_, cgroup)| cgroup);
            session.entry.stances =
                1 << session.entry.stance | outer.map_or(0, |(entry, _)| entry.stances);
            maps.sessions.insert(session.cgroup, session.entry)?;
        }
        Ok(())
    }

    /// Gives a record to a session, and to each one around it.
    pub(crate) fn deliver(
        &self,
        id: u32,
        time: Timestamp,
        body: Body,
        sink: &mut impl FnMut(Record),
    ) {
        let Some(session) = self.by_id.get(&id) else { return };
        let left = matches!(&body, Body::Process(step) if step.event == ProcessEvent::Left);
        if let Some(outer) = session.outer.filter(|_| !left) {
            self.deliver(outer, time, body.clone(), sink);
        }
        sink(Record::new(time, session.name.clone(), body));
    }
}
