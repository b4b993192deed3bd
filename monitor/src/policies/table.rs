//! Rules and grants as the cells that the kernel runs.

use anyhow::ensure;
use jiff::Timestamp;
use monitor_common::Effect;
use monitor_common::matcher::{self, MAX_CELLS, NEVER, Step, Test, VERDICT_CELLS};
use monitor_common::role::{self, RIGHTS_CELL};
use rustc_hash::FxHashMap;

use super::automaton::{Automaton, DfaState};
use super::judge::{GlobSet, Policy, nanoseconds};
use super::pattern::Pattern;
use crate::records::{Class, Grant, Helper, Rules};

/// The deadlines, a cell of notes, and the helpers' rights. The notes have a byte for the [`Class`]
/// under each effect, one that is set for a client's bookkeeping, and the bits from
/// [`matcher::RESTORABLE_BIT`], which alone the kernel reads.
type VerdictCells = [u64; STRIDE];
const STRIDE: usize = RIGHTS_CELL + 1;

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
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Table(Vec<u64>);

/// Where a byte leads, before the cells have their offsets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Destination {
    State(u32),
    Verdict(u32),
}

/// An inclusive range of bytes, and where they lead.
#[derive(Clone, Copy)]
struct ByteRange {
    low: u8,
    high: u8,
    to: Destination,
}

/// Where one state leads: one destination for most bytes, and the ranges that differ from it.
struct Transitions {
    default: Destination,
    others: Vec<ByteRange>,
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
        let policy = Policy { rules, grants };
        let mut queries = policy.queries();
        queries.sort_unstable();
        let mut automaton = Automaton::default();
        for &(set, reach) in &queries {
            let globs = policy.globs(set).iter();
            automaton.add(globs.flat_map(|glob| Pattern::all(glob.as_bytes(), reach)));
        }
        let states = automaton.states()?;

        let mut verdicts: Vec<VerdictCells> = Vec::new();
        let mut known = FxHashMap::<&[u32], u32>::default();
        let mut verdict_of = Vec::with_capacity(states.len());
        for DfaState { groups, .. } in &states {
            verdict_of.push(*known.entry(groups).or_insert_with(|| {
                let in_set =
                    |set, reach| groups.iter().any(|&g| queries[g as usize] == (set, reach));
                let mut verdict = [NEVER; STRIDE];
                for (effect, client) in
                    Effect::ALL.into_iter().flat_map(|e| [(e, false), (e, true)])
                {
                    verdict[matcher::deadline_cell(0, effect, client) as usize] =
                        policy.decide(&in_set, effect, client).deadline;
                }
                let closed = |set, reach| {
                    !matches!(set, GlobSet::Grant(_) | GlobSet::Window(_)) && in_set(set, reach)
                };
                let judgements = Effect::ALL.map(|e| policy.decide(&closed, e, false));
                let [a, b, c, d] = judgements.map(|it| it.class as u8);
                let bookkeeping = policy.is_bookkeeping(&in_set).into();
                verdict[VERDICT_CELLS] = u64::from_le_bytes([a, b, c, d, bookkeeping, 0, 0, 0]);
                for (bit, judgement) in (matcher::RESTORABLE_BIT..).zip(&judgements) {
                    verdict[VERDICT_CELLS] |=
                        u64::from(has_baseline && policy.is_restorable(judgement)) << bit;
                }
                verdict[RIGHTS_CELL] = Effect::ALL.iter().map(|&e| policy.rights(&in_set, e)).sum();
                verdicts.iter().position(|same| *same == verdict).unwrap_or_else(|| {
                    verdicts.push(verdict);
                    verdicts.len() - 1
                }) as u32
            }));
        }
        lay_out(&states, &verdict_of, &verdicts).map(Self)
    }

    /// The cells, for the kernel's map.
    pub(crate) fn cells(&self) -> &[u64] {
        &self.0
    }

    /// The same answer as `Rules::judge(..).allowed`, fast.
    pub(crate) fn allows(&self, path: &[u8], effect: Effect, client: bool, now: Timestamp) -> bool {
        matcher::verdict(&self.0, path)
            .and_then(|verdict| {
                self.0.get(matcher::deadline_cell(verdict, effect, client) as usize)
            })
            .is_some_and(|&deadline| nanoseconds(now) < deadline)
    }

    /// Judges a change as [`Rules::judge`] does, in one match and with no allocation.
    pub(crate) fn answer(&self, path: &[u8], effect: Effect, now: Timestamp) -> TableAnswer {
        let cells = matcher::verdict(&self.0, path).and_then(|at| self.0.get(at as usize..));
        let verdict = cells.and_then(<[u64]>::first_chunk).unwrap_or(&[NEVER; STRIDE]);
        let now = nanoseconds(now);
        let allows = |client| now < verdict[matcher::deadline_cell(0, effect, client) as usize];
        let notes = verdict[VERDICT_CELLS].to_le_bytes();
        let classes = [Class::Locked, Class::Protected, Class::Allowed, Class::Outside];
        TableAnswer {
            class: classes[usize::from(notes[effect as usize] & 3)],
            allowed: allows(false),
            allowed_for_client: allows(true),
            bookkeeping: notes[Effect::ALL.len()] != 0,
            restorable: verdict[VERDICT_CELLS] >> (matcher::RESTORABLE_BIT + effect as u32) & 1
                != 0,
            helpers: Helpers(verdict[RIGHTS_CELL] >> effect as u32),
        }
    }
}

/// Places the states depth first, so that a literal path is a run of neighbouring cells.
fn lay_out(
    states: &[DfaState],
    verdict_of: &[u32],
    verdicts: &[VerdictCells],
) -> anyhow::Result<Vec<u64>> {
    let open = undecided(states, verdict_of);
    let target = |state: u32| match open[state as usize] {
        true => Destination::State(state),
        false => Destination::Verdict(verdict_of[state as usize]),
    };
    let mut offsets = vec![None; states.len()];
    let mut placed = Vec::new();
    let mut size = 0;
    let mut pending = vec![0];
    while let Some(state) = pending.pop() {
        if offsets[state].is_some() {
            continue;
        }
        // A NUL ends the path.
        let end = ByteRange { low: 0, high: 0, to: Destination::Verdict(verdict_of[state]) };
        let edges = states[state].edges.iter().map(|&(low, high, next)| ByteRange {
            low,
            high,
            to: target(next),
        });
        let transitions = Transitions::among([end].into_iter().chain(edges));
        for to in
            [transitions.default].into_iter().chain(transitions.others.iter().map(|other| other.to))
        {
            if let Destination::State(next) = to {
                pending.push(next as usize);
            }
        }
        offsets[state] = Some(size as u32);
        size += cells_for(transitions.others.len());
        placed.push(transitions);
    }
    let total = size + verdicts.len() * STRIDE;
    ensure!(total <= MAX_CELLS, "the rules are too large to compile: use fewer globs");

    let step = |to| match to {
        Destination::State(state) => Step::Next(offsets[state as usize].unwrap_or_default()),
        Destination::Verdict(verdict) => Step::Verdict((size + verdict as usize * STRIDE) as u32),
    };
    let mut cells = Vec::with_capacity(total);
    for Transitions { default, others } in &placed {
        emit(&mut cells, others, step(*default), &step);
    }
    cells.extend(verdicts.as_flattened());
    Ok(cells)
}

/// For each state, whether the rest of the path can still change the verdict.
fn undecided(states: &[DfaState], verdict_of: &[u32]) -> Vec<bool> {
    let mut sources = vec![Vec::new(); states.len()];
    let mut pending = Vec::new();
    for (from, state) in states.iter().enumerate() {
        for &(.., to) in &state.edges {
            if verdict_of[from] == verdict_of[to as usize] {
                sources[to as usize].push(from);
            } else {
                pending.push(from);
            }
        }
    }
    let mut open = vec![false; states.len()];
    while let Some(state) = pending.pop() {
        open[state] = true;
        pending.append(&mut sources[state]);
    }
    open
}

impl Transitions {
    /// `ranges` cover every byte, in order.
    fn among(ranges: impl Iterator<Item = ByteRange>) -> Self {
        let mut others: Vec<_> = ranges.collect();
        others.dedup_by(|next, kept| {
            if next.to == kept.to {
                kept.high = next.high;
            }
            next.to == kept.to
        });
        let widest = others.iter().max_by_key(|range| range.high - range.low);
        let default = widest.map_or(Destination::Verdict(0), |range| range.to);
        others.retain(|range| range.to != default);
        Self { default, others }
    }
}

/// The cells that [`emit`] writes for this many ranges.
fn cells_for(ranges: usize) -> usize {
    match ranges {
        0..=2 => ranges.max(1),
        _ => 1 + cells_for(ranges / 2) + cells_for(ranges - ranges / 2),
    }
}

/// Writes a balanced tree of tests over `ranges`.
fn emit(
    cells: &mut Vec<u64>,
    ranges: &[ByteRange],
    default: Step,
    step: &impl Fn(Destination) -> Step,
) {
    let after = |skipped: usize| Step::Retry((cells.len() + 1 + skipped) as u32);
    let (lower, upper) = ranges.split_at(ranges.len() / 2);
    let (test, rest): (_, [&[_]; 2]) = match *ranges {
        [] => (Test { low: 0, high: 0, inside: default, outside: default }, [&[], &[]]),
        [ByteRange { low, high, to }] => {
            (Test { low, high, inside: step(to), outside: default }, [&[], &[]])
        }
        [ByteRange { low, high, to }, _] => {
            (Test { low, high, inside: step(to), outside: after(0) }, [&[], upper])
        }
        _ => {
            let outside = after(cells_for(lower.len()));
            (Test { low: 0, high: upper[0].low - 1, inside: after(0), outside }, [lower, upper])
        }
    };
    cells.push(test.pack());
    for half in rest.into_iter().filter(|half| !half.is_empty()) {
        emit(cells, half, default, step);
    }
}
