//! Rules and grants as the cells that the kernel runs.

mod automaton;
mod layout;
mod passes;

use std::sync::Arc;

use anyhow::Context as _;
use jiff::Timestamp;
use monitor_common::Effect;
use monitor_common::matcher::{self, NEVER, VERDICT_CELLS};
use monitor_common::role::{self, RIGHTS_CELL};
use rustc_hash::FxHashSet;

use self::automaton::TOO_LARGE;
use super::glob;
use super::judge::{GlobSet, InSet, Policy, nanoseconds};
use super::pattern::{Pattern, Reach};
use crate::records::{Class, Glob, Grant, Guard, Helper, Probe, Rules};
use crate::sys::budget::Charge;

/// The most tokens in all the patterns of a table.
const MAX_TOKENS: usize = 2 << 20;

/// The deadlines, a cell of notes, and the helpers' rights. The notes have a byte for the [`Class`]
/// under each effect, one with the bits below, and the bits from [`matcher::RESTORABLE_BIT`], which
/// alone the kernel reads.
type VerdictCells = [u64; STRIDE];
const STRIDE: usize = RIGHTS_CELL + 1;
const BOOKKEEPING_BIT: u32 = 32;
/// The kernel is told that it can be restored, only so that it leaves the killing to the daemon.
const SPARED_BIT: u32 = 33;
/// The first of a bit for each effect: its deadline only tells the kernel to let the change through.
const COMPARED_BIT: u32 = 36;

/// A [`Ruling`](super::Ruling) without the rule's description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TableAnswer {
    /// The path's class, whether or not a grant opens it.
    pub class: Class,
    /// The change may go ahead.
    pub allowed: bool,
    /// It may if the client process makes it.
    pub allowed_for_client: bool,
    /// The path is one of a client's own bookkeeping files.
    pub bookkeeping: bool,
    /// The kernel lets the change through though it is not allowed, and its contents decide.
    pub compared: bool,
    /// The baseline holds what the change would destroy.
    pub restorable: bool,
    /// The helpers that may make the change in any case.
    pub helpers: Helpers,
}

/// A set of helpers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Helpers(u64);

impl Helpers {
    /// Whether any process may make the change while it runs git.
    pub(crate) fn has_git(self) -> bool {
        self.0 & role::right(role::RUNS_GIT, 0) != 0
    }

    pub(crate) fn is_empty(self) -> bool {
        !self.has_git() && !Helper::ALL.into_iter().any(|helper| self.contains(helper))
    }

    pub(crate) fn contains(self, helper: Helper) -> bool {
        self.0 & role::right(helper as u16, 0) != 0
    }
}

/// Rules and grants compiled to the automaton of [`monitor_common::matcher`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Table(Vec<u64>, Option<Arc<Charge>>);

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Table {
    /// Fails if the globs are so tangled that the automaton would be huge.
    pub(crate) fn compile(rules: &Rules, grants: &[Grant]) -> anyhow::Result<Self> {
        Self::compile_for(rules, grants, true)
    }

    /// Without `has_baseline` nothing counts as restorable, so every offender is killed.
    pub(crate) fn compile_for(
        rules: &Rules,
        grants: &[Grant],
        has_baseline: bool,
    ) -> anyhow::Result<Self> {
        Self::compile_with_pauses(rules, grants, has_baseline, &|| ())
    }

    /// The same, with a call of `pause` now and then.
    pub(crate) fn compile_with_pauses(
        rules: &Rules,
        grants: &[Grant],
        has_baseline: bool,
        pause: &dyn Fn(),
    ) -> anyhow::Result<Self> {
        let (guards, probes) = (merged(&rules.guards), vec![spared(&rules.probes)]);
        let rules = Rules { guards, probes, ..rules.under(grants).into_owned() };
        let policy = Policy { rules: &rules, grants };
        let mut queries = policy.queries();
        queries.extend(
            (!rules.probes[0].globs.is_empty()).then_some((GlobSet::Probe(0), Reach::Covered)),
        );
        queries.sort_unstable();
        let mut room = MAX_TOKENS;
        let patterns =
            queries.iter().map(|&(set, reach)| patterns(policy.globs(set), reach, &mut room));
        let patterns = patterns.collect::<anyhow::Result<_>>()?;
        let verdict_on = |matched: &[u32]| {
            let in_set =
                |set, reach| matched.iter().any(|&it| queries[it as usize] == (set, reach));
            verdict(&policy, &in_set, has_baseline).to_vec()
        };
        passes::compile(patterns, &verdict_on, pause).map(|cells| Self(cells, None))
    }

    /// Has `charge` last for as long as anything holds the table.
    pub(crate) fn paid_by(mut self, charge: Charge) -> Self {
        self.1 = Some(charge.into());
        self
    }

    /// The cells, for the kernel's map.
    pub(crate) fn cells(&self) -> &[u64] {
        &self.0
    }

    /// The same answer as `Rules::judge(..).allowed`, fast.
    pub(crate) fn allows(&self, path: &[u8], effect: Effect, client: bool, now: Timestamp) -> bool {
        let answer = self.answer(path, effect, now);
        if client { answer.allowed_for_client } else { answer.allowed }
    }

    /// Judges a change as [`Rules::judge`] does, in one match and with no allocation.
    pub(crate) fn answer(&self, path: &[u8], effect: Effect, now: Timestamp) -> TableAnswer {
        let cells = matcher::verdict(&self.0, path).and_then(|at| self.0.get(at as usize..));
        let verdict = cells.and_then(<[u64]>::first_chunk).unwrap_or(&[NEVER; STRIDE]);
        let now = nanoseconds(now);
        let has = |bit: u32| verdict[VERDICT_CELLS] >> bit & 1 != 0;
        let [tool, client] =
            [false, true].map(|it| verdict[matcher::deadline_cell(0, effect, it) as usize]);
        let is_compared = has(COMPARED_BIT + effect as u32);
        let classes = [Class::Locked, Class::Protected, Class::Allowed, Class::Outside];
        TableAnswer {
            class: classes[usize::from(verdict[VERDICT_CELLS].to_le_bytes()[effect as usize] & 3)],
            allowed: now < tool && !is_compared,
            allowed_for_client: now < client && !(is_compared && client == tool),
            bookkeeping: has(BOOKKEEPING_BIT),
            compared: now < tool && is_compared,
            restorable: has(matcher::RESTORABLE_BIT + effect as u32) && !has(SPARED_BIT),
            helpers: Helpers(verdict[RIGHTS_CELL] >> effect as u32),
        }
    }
}

/// The different patterns of `globs`, unless they have more tokens than there is `room` for.
fn patterns(globs: &[Glob], reach: Reach, room: &mut usize) -> anyhow::Result<Vec<Pattern>> {
    let (mut patterns, mut seen) = (Vec::new(), FxHashSet::default());
    // Globs in one directory have the same directories above them.
    let mut dirs = FxHashSet::default();
    let mut is_new = |glob: &Glob| {
        let (path, rest) = glob::split(glob.as_bytes());
        reach != Reach::Above
            || rest.contains(&b'{')
            || dirs.insert(if rest.is_empty() { path.parent().map(Glob::from) } else { Some(path) })
    };
    let globs = globs.iter().filter(|glob| is_new(glob));
    for pattern in globs.flat_map(|glob| Pattern::each(glob.as_bytes(), reach)) {
        // Only the directories above repeat much.
        if reach != Reach::Above || seen.insert(pattern.clone()) {
            *room = room.checked_sub(pattern.0.len() + 2).context(TOO_LARGE)?;
            patterns.push(pattern);
        }
    }
    Ok(patterns)
}

/// The guards, with those that treat their paths alike made one. Each set that a path can be in or not
/// doubles the states.
fn merged(guards: &[Guard]) -> Vec<Guard> {
    let mut merged: Vec<Guard> = Vec::new();
    for guard in guards {
        let is_alike = |it: &&mut Guard| {
            (it.class, it.ancestors, it.open_to_git, &it.windows, &it.except)
                == (guard.class, guard.ancestors, guard.open_to_git, &guard.windows, &guard.except)
        };
        let Some(alike) = merged.iter_mut().find(is_alike) else {
            merged.push(guard.clone());
            continue;
        };
        alike.globs.extend_from_slice(&guard.globs);
        alike.anchors.extend_from_slice(&guard.anchors);
        alike.fixed.extend_from_slice(&guard.fixed);
    }
    merged
}

/// The paths at which a tool's try, if it gets through, does not have the kernel kill it. Those that may
/// be anywhere would multiply the states, and only the ones that any program tries are worth that.
fn spared(probes: &[Probe]) -> Probe {
    let globs = probes.iter().flat_map(|Probe { programs, globs }| {
        globs.iter().filter(|glob| programs.is_empty() || !glob.as_bytes().starts_with(b"/**"))
    });
    Probe { programs: Vec::new(), globs: globs.cloned().collect() }
}

fn verdict(policy: &Policy, in_set: &impl InSet, has_baseline: bool) -> VerdictCells {
    let closed = |set: GlobSet, reach| !set.is_timed() && in_set(set, reach);
    let mut cells = [NEVER; STRIDE];
    let mut notes = u64::from(policy.is_bookkeeping(in_set)) << BOOKKEEPING_BIT;
    for effect in Effect::ALL {
        let judgement = policy.decide(&closed, effect, false);
        let is_restorable = has_baseline && policy.is_restorable(&judgement);
        let [tool, client] = [false, true].map(|it| policy.decide(in_set, effect, it).deadline);
        let compared =
            policy.compared_until(in_set, effect).filter(|_| is_restorable && tool == NEVER);
        let [tool, client] = [tool, client].map(|it| it.max(compared.unwrap_or(NEVER)));
        cells[matcher::deadline_cell(0, effect, false) as usize] = tool;
        cells[matcher::deadline_cell(0, effect, true) as usize] = client;
        notes |= (judgement.class as u64) << (8 * effect as u32)
            | u64::from(compared.is_some()) << (COMPARED_BIT + effect as u32)
            | u64::from(is_restorable) << (matcher::RESTORABLE_BIT + effect as u32);
        cells[RIGHTS_CELL] |= policy.rights(in_set, effect);
    }
    let all_restorable = ((1 << Effect::ALL.len()) - 1) << matcher::RESTORABLE_BIT;
    let is_outside = || policy.decide(&closed, Effect::Content, false).class == Class::Outside;
    if has_baseline
        && notes & all_restorable == 0
        && in_set(GlobSet::Probe(0), Reach::Covered)
        && is_outside()
    {
        notes |= all_restorable | 1 << SPARED_BIT;
    }
    cells[VERDICT_CELLS] = notes;
    cells
}
