//! The first half of a round: reads what has changed, and renews the baseline by [`Records::fate`].

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::offence::Offence;
use super::round::{Exposure, Fate, LOST_RECORDS, Reading, Records};
use super::{Worker, hook_entries};
use crate::clients::settings::HookEntries;
use crate::files::{FileState, open_for_writing, wait_for_threads};
use crate::records::Effect;
use crate::responder::Report;
use crate::responder::baseline::{BaselineEntries, BaselineEntry};
use crate::sys::is_temporary;
use crate::sys::path::beneath;

impl Worker {
    /// The order of its steps is what `round` relies on.
    pub(super) fn renew_baseline(&mut self) {
        // Before the files are read: what is not open now has all that its writer will write to it.
        let open = if self.of_others.is_empty() { HashSet::new() } else { open_for_writing() };
        let finished: Vec<_> =
            self.of_others.keys().filter(|it| !open.contains(*it)).cloned().collect();
        self.has_heard_others = false;
        let after_gap = mem::take(&mut self.gap);
        let (readings, found) = self.read_changes(after_gap);
        // A new time alone is no difference, but it may be an offender's, and a restore sets times.
        let is_retimed = |(path, new): (&PathBuf, &BaselineEntry)| {
            let old = self.baseline.entries.get(path).filter(|_| !new.node.is_dir());
            old.is_some_and(|old| old.node.modified != new.node.modified)
        };
        let differs = readings.values().any(|it| it.is_new) || found.iter().any(is_retimed);
        if differs || !self.offences.is_empty() {
            self.drain();
        }
        let all = [&mut self.offences, &mut self.of_others, &mut self.git_configs];
        all.into_iter().flat_map(BTreeMap::values_mut).for_each(|it| it.precedes_reading = true);
        if differs {
            wait_for_threads((self.setup.sessions_of_owner)().iter().flat_map(|it| it.threads()));
            self.drain();
        }
        // Records were lost meanwhile. The next round reads everything, knowing that.
        if self.gap && !after_gap {
            return;
        }
        let has_gap = after_gap || self.rounds_after_skip > 0;
        self.rounds_after_skip = self.rounds_after_skip.saturating_sub(1);
        self.due |= self.rounds_after_skip > 0;
        self.decide(&readings, &found, has_gap);
        if !self.has_heard_others {
            finished.iter().for_each(|path| drop(self.of_others.remove(path)));
        }
    }

    pub(super) fn drain(&mut self) {
        (self.setup.drain)();
        self.receive();
    }

    fn read_changes(&mut self, after_gap: bool) -> (BTreeMap<PathBuf, Reading>, BaselineEntries) {
        let changes = self.baseline.watcher.take();
        for (path, activity) in changes.paths.into_entries() {
            self.pending.entry(path).or_default().add(activity);
        }
        if changes.overflowed || after_gap {
            for (path, entry) in &self.baseline.entries {
                self.pending.entry(path.clone()).or_default().deep |= entry.complete;
            }
        }
        for path in self.of_others.keys().filter(|path| self.baseline.covers(path)) {
            self.pending.entry(path.clone()).or_default().deep = true;
        }
        let tops = || self.pending.iter().map(|(path, activity)| (&**path, activity.deep));
        let found = self.baseline.scan(tops());
        let torn: HashSet<_> = self
            .baseline
            .watcher
            .with_changes(|later| later.paths.iter().map(|(path, _)| path.clone()).collect());
        let known = tops()
            .filter(|(_, deep)| *deep)
            .flat_map(|(top, _)| beneath(&self.baseline.entries, top));
        let paths: BTreeSet<_> =
            known.map(|(path, _)| path).chain(found.keys()).chain(self.pending.keys()).collect();
        let reading = |path: &PathBuf| {
            let [old, now] =
                [&self.baseline.entries, &found].map(|it| it.get(path).map(|entry| &entry.node));
            let both = old.zip(now);
            let reading = Reading {
                is_absent: now.is_none(),
                is_new: both.map_or(old.or(now).is_some(), |(old, now)| !old.same(now)),
                is_empty: now.and_then(FileState::size).is_none_or(|size| size == 0),
                has_new_attributes: both.is_none_or(|(old, now)| old.attributes != now.attributes),
                is_torn: torn.contains(path),
                was_rejected: self
                    .rejected
                    .get(path)
                    .is_some_and(|it| it.as_ref() == now.map(|now| &now.kind)),
                is_explained: false,
            };
            (path.clone(), reading)
        };
        (paths.into_iter().map(reading).collect(), found)
    }

    fn decide(
        &mut self,
        readings: &BTreeMap<PathBuf, Reading>,
        found: &BaselineEntries,
        has_gap: bool,
    ) {
        let allowed = mem::take(&mut self.allowed);
        let is_explained = |path: &Path| {
            path.ancestors().any(|at| allowed.get(at).is_some_and(|&deep| deep || at == path))
        };
        if has_gap && self.setup.restore {
            let changed = self
                .setup
                .rules
                .git_configs
                .iter()
                .filter(|it| readings.get(&***it).is_some_and(|it| it.is_new));
            for config in changed.filter(|it| {
                !self.setup.rules.opens_git_programs(it, &self.grants, Timestamp::now())
            }) {
                let change =
                    Offence { precedes_reading: true, ..Offence::new(Timestamp::now(), None) };
                self.git_configs.entry(config.to_path_buf()).or_insert(change);
            }
        }
        for (path, &reading) in readings {
            let Self { offences, of_others, git_configs, .. } = &*self;
            let records = Records {
                offences,
                of_others,
                git_configs,
                has_gap: has_gap && self.setup.restore,
            };
            let now = found.get(path).map(|entry| &entry.node);
            let reading = Reading { is_explained: is_explained(path), ..reading };
            match records.fate(path, reading, || self.exposure(path, now, self.setup.refuses_all)) {
                Fate::Defer => continue,
                Fate::Adopt => {
                    let is_outsiders =
                        self.baseline.hears_all && reading.is_new && !reading.is_explained;
                    if is_outsiders
                        && !is_temporary(path.as_os_str().as_encoded_bytes())
                        && self.exposure(path, now, false) == Exposure::Exposed
                    {
                        (self.setup.report)(Report::ChangedOutside(path.as_path().into()));
                    }
                    self.baseline.adopt(path, found);
                    self.rejected.remove(path);
                    self.note_unsaved(reading.is_new);
                }
                Fate::Reject => self.reject(path, now),
                Fate::RejectInDoubt => {
                    self.conflict(path, None, LOST_RECORDS);
                    self.reject(path, now);
                }
                Fate::RestoreInDoubt => {
                    let offence = Offence::new(Timestamp::now(), None);
                    let (doubt, precedes_reading) = (Some(LOST_RECORDS), true);
                    self.offences.insert(
                        path.clone(),
                        Offence { doubt, precedes_reading, replaced: true, ..offence },
                    );
                    continue;
                }
            }
            self.pending.remove(path);
        }
        // A record may have come too late for this reading.
        self.allowed.extend(
            allowed.into_iter().filter(|(path, _)| {
                self.pending.contains_key(path) || !readings.contains_key(path)
            }),
        );
    }

    pub(super) fn reject(&mut self, path: &Path, now: Option<&FileState>) {
        self.rejected.insert(path.into(), now.map(|now| now.kind.clone()));
    }

    /// `is_refused`: the kernel refuses the writer every forbidden change.
    fn exposure(&self, path: &Path, now: Option<&FileState>, is_refused: bool) -> Exposure {
        let rules = &self.setup.rules;
        let old = self.baseline.entries.get(path).map(|entry| &entry.node);
        let is_dir = old.iter().chain(&now).all(|it| it.is_dir());
        let effect =
            if is_dir && old.is_some() && now.is_some() { Effect::Metadata } else { Effect::Entry };
        let (bytes, time) = (path.as_os_str().as_encoded_bytes(), Timestamp::now());
        let answer = self.table.answer(bytes, effect, time);
        let in_git = rules
            .git_configs
            .first()
            .and_then(|it| it.parent())
            .is_some_and(|dir| path.starts_with(dir));
        let has_new_hooks = || {
            let [old, now] = [old, now].map(|node| hook_entries(&self.baseline, node));
            HookEntries::can_be_in(path) && rules.is_client_settings(path) && old != now
        };
        let is_new_way = is_dir
            && old.is_none()
            && self.table.allows(bytes, Effect::EmptyDirectory, false, time);
        // Where all is refused, only a directory that is moved in can bring a guarded path.
        if answer.allowed || is_new_way || is_refused && old.is_some() && !answer.compared {
            Exposure::Safe
        } else if has_new_hooks() {
            Exposure::Exposed
        } else if answer.allowed_for_client
            || !answer.helpers.is_empty()
            || !(path.starts_with(&rules.root) || in_git)
        {
            Exposure::Shared
        } else {
            Exposure::Exposed
        }
    }
}
