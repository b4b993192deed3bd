//! Places automata and their verdicts in a table's cells.

use anyhow::ensure;
use monitor_common::matcher::{self, MAX_CELLS, Step, Test};
use rustc_hash::FxHashMap;

use super::automaton::{DfaState, TOO_LARGE};

/// The cells so far. What a pass leads to is placed before it, and the first cell leads to the last pass.
pub(super) struct Layout {
    cells: Vec<u64>,
    verdicts: FxHashMap<Vec<u64>, Step>,
}

/// Where a byte leads, before the cells have their offsets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Destination {
    State(u32),
    /// A verdict, or another pass.
    Exit(Step),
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

impl Layout {
    pub(super) fn new() -> Self {
        Self { cells: vec![0], verdicts: FxHashMap::default() }
    }

    /// The step to a verdict with these cells.
    pub(super) fn verdict(&mut self, cells: &[u64]) -> Step {
        *self.verdicts.entry(cells.into()).or_insert_with(|| {
            self.cells.extend(cells);
            Step::Verdict((self.cells.len() - cells.len()) as u32)
        })
    }

    /// The step to a pass over the path, in which a path that ends in a state takes that state's exit.
    /// The states are placed depth first, so that a literal path is a run of neighbouring cells.
    pub(super) fn pass(&mut self, states: &[DfaState], exits: &[Step]) -> anyhow::Result<Step> {
        let open = undecided(states, exits);
        let target = |state: u32| match open[state as usize] {
            true => Destination::State(state),
            false => Destination::Exit(exits[state as usize]),
        };
        let first = self.cells.len();
        let mut offsets = vec![None; states.len()];
        let mut placed = Vec::new();
        let mut size = first + 1;
        let mut pending = vec![0];
        while let Some(state) = pending.pop() {
            if offsets[state].is_some() {
                continue;
            }
            // A NUL ends the path.
            let end = ByteRange { low: 0, high: 0, to: Destination::Exit(exits[state]) };
            let edges = states[state].edges.iter();
            let edges = edges.map(|&(low, high, next)| ByteRange { low, high, to: target(next) });
            let transitions = Transitions::among([end].into_iter().chain(edges));
            let others = transitions.others.iter().map(|other| other.to);
            for to in [transitions.default].into_iter().chain(others) {
                if let Destination::State(next) = to {
                    pending.push(next as usize);
                }
            }
            offsets[state] = Some(size as u32);
            size += cells_for(transitions.others.len());
            placed.push(transitions);
        }
        ensure!(size <= MAX_CELLS, TOO_LARGE);

        let step = |to| match to {
            Destination::State(state) => Step::Next(offsets[state as usize].unwrap_or_default()),
            Destination::Exit(step) => step,
        };
        self.cells[0] = matcher::rewind(first as u32 + 1);
        self.cells.push(self.cells[0]);
        for Transitions { default, others } in &placed {
            emit(&mut self.cells, others, step(*default), &step);
        }
        Ok(Step::Retry(first as u32))
    }

    pub(super) fn into_cells(self) -> Vec<u64> {
        self.cells
    }
}

/// For each state, whether the rest of the path can still change its exit.
fn undecided(states: &[DfaState], exits: &[Step]) -> Vec<bool> {
    // For each state, a linked list in `sources` of those that lead to it.
    let (mut last_source, mut sources) = (vec![None; states.len()], Vec::new());
    let mut pending = Vec::new();
    for (from, state) in states.iter().enumerate() {
        for &(.., to) in &state.edges {
            if exits[from] == exits[to as usize] {
                sources.push((from as u32, last_source[to as usize].replace(sources.len() as u32)));
            } else {
                pending.push(from);
            }
        }
    }
    let mut open = vec![false; states.len()];
    while let Some(state) = pending.pop() {
        open[state] = true;
        while let Some(index) = last_source[state] {
            let (from, earlier) = sources[index as usize];
            pending.push(from as usize);
            last_source[state] = earlier;
        }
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
        let default = widest.map_or(Destination::Exit(Step::Verdict(0)), |range| range.to);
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
