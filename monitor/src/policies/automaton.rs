//! Turns patterns into one deterministic automaton, by the subset construction.

use anyhow::ensure;
use rustc_hash::FxHashMap;

use super::glob::{NAME_BYTES, Token};
use super::pattern::Pattern;

/// The most states that are built before the patterns count as too tangled.
const MAX_STATES: usize = 200_000;
/// The same for the sum of their sizes, which bounds time and memory.
const MAX_WORK: usize = 8_000_000;

const SLASH: (u8, u8) = (b'/', b'/');
const ANY_BYTE: (u8, u8) = (1, u8::MAX);

/// A state of the deterministic automaton. The first is the start.
pub(crate) struct State {
    /// The groups that match a path which ends here, in rising order.
    pub groups: Vec<u32>,
    /// The next state for each inclusive range of bytes. Together they cover all but NUL, in order.
    pub edges: Vec<(u8, u8, u32)>,
}

/// Numbered groups of patterns, as a nondeterministic automaton. The patterns of a group share
/// their common starts, which keeps the subsets small, and their common ends, which keeps them few.
#[derive(Default)]
pub(crate) struct Automaton {
    nodes: Vec<Node>,
    groups: Vec<Group>,
}

struct Group {
    start: u32,
    /// Reached once the group matches whatever follows.
    settled: u32,
}

#[derive(Default)]
struct Node {
    group: u32,
    accepts: bool,
    edges: Vec<((u8, u8), u32)>,
    /// The nodes that are reached with no byte.
    free: Vec<u32>,
}

/// The place after a token, in the tree of a group's patterns.
#[derive(Default, PartialEq, Eq, Hash)]
struct Fork {
    /// `None` at the start.
    token: Option<Token>,
    /// A pattern ends here.
    ends: bool,
    /// A pattern ends here with `/**`.
    covers: bool,
    children: Vec<usize>,
}

/// The patterns as a tree, in which every parent comes before its children.
fn tree(patterns: impl Iterator<Item = Pattern>) -> Vec<Fork> {
    let mut forks = vec![Fork::default()];
    for Pattern(mut tokens) in patterns {
        let covers = tokens.pop_if(|token| *token == Token::Deep).is_some();
        let mut at = 0;
        for token in tokens.into_iter().map(Some) {
            let known =
                forks[at].children.iter().copied().find(|&child| forks[child].token == token);
            at = known.unwrap_or_else(|| {
                let child = forks.len();
                forks[at].children.push(child);
                forks.push(Fork { token, ..Fork::default() });
                child
            });
        }
        forks[at].ends = true;
        forks[at].covers |= covers;
    }
    forks
}

impl Automaton {
    /// Adds the next group.
    pub(crate) fn add(&mut self, patterns: impl Iterator<Item = Pattern>) {
        let settled = self.node();
        self.at(settled).accepts = true;
        self.at(settled).edges.push((ANY_BYTE, settled));

        let forks = tree(patterns);
        // The token and node of each fork that differs from all others, and each fork's place there.
        let mut distinct: Vec<(Option<Token>, u32)> = Vec::new();
        let mut place_of = vec![0; forks.len()];
        let mut places = FxHashMap::default();
        for (index, mut fork) in forks.into_iter().enumerate().rev() {
            fork.children.iter_mut().for_each(|child| *child = place_of[*child]);
            place_of[index] = *places.entry(fork).or_insert_with_key(|fork| {
                let node = self.node();
                self.at(node).accepts = fork.ends;
                self.at(node).edges.extend(fork.covers.then_some((SLASH, settled)));
                if fork.token == Some(Token::Star) {
                    self.at(node).edges.extend(NAME_BYTES.map(|range| (range, node)));
                } else if fork.token == Some(Token::Deep) {
                    // The node after this one stands for being among the names of the `**`.
                    let within = self.node();
                    self.at(within).edges.push((ANY_BYTE, within));
                    self.at(within).free.push(node);
                }
                for (token, child) in fork.children.iter().map(|&child| &distinct[child]) {
                    token.iter().for_each(|token| self.connect(node, token, *child));
                }
                distinct.push((fork.token.clone(), node));
                distinct.len() - 1
            });
        }
        self.groups.push(Group { start: distinct[place_of[0]].1, settled });
    }

    fn at(&mut self, node: u32) -> &mut Node {
        &mut self.nodes[node as usize]
    }

    fn node(&mut self) -> u32 {
        self.nodes.push(Node { group: self.groups.len() as u32, ..Node::default() });
        self.nodes.len() as u32 - 1
    }

    fn connect(&mut self, parent: u32, token: &Token, child: u32) {
        match token {
            &Token::Byte(byte) => self.at(parent).edges.push(((byte, byte), child)),
            Token::Class(ranges) => {
                self.at(parent).edges.extend(ranges.iter().map(|&r| (r, child)))
            }
            Token::Star => self.at(parent).free.push(child),
            Token::Deep => {
                self.at(parent).free.push(child);
                self.at(parent).edges.push((SLASH, child + 1));
            }
        }
    }

    /// The deterministic states.
    pub(crate) fn states(&self) -> anyhow::Result<Vec<State>> {
        let mut subset: Vec<u32> = self.groups.iter().map(|group| group.start).collect();
        self.complete(&mut subset);
        let mut numbers = FxHashMap::from_iter([(subset.clone(), 0)]);
        let mut subsets = vec![subset.clone()];
        let (mut states, mut work) = (Vec::new(), 0);
        let (mut moves, mut bounds) = (Vec::new(), Vec::new());
        while let Some(members) = subsets.get_mut(states.len()).map(std::mem::take) {
            work += members.len();
            ensure!(
                subsets.len() <= MAX_STATES && work <= MAX_WORK,
                "the rules are too tangled to compile: use fewer globs that have several wildcards \
                 each, such as `**/*a*b*`"
            );
            let members = || members.iter().map(|&node| &self.nodes[node as usize]);
            moves.clear();
            moves.extend(members().flat_map(|node| &node.edges).copied());
            bounds.clear();
            bounds.extend([1, 256]);
            bounds.extend(
                moves.iter().flat_map(|&((low, high), _)| [low.into(), u16::from(high) + 1]),
            );
            bounds.sort_unstable();
            bounds.dedup();

            let mut edges = Vec::with_capacity(bounds.len() - 1);
            for pair in bounds.windows(2) {
                let (low, high) = (pair[0] as u8, (pair[1] - 1) as u8);
                let taken = moves.iter().filter(|((from, to), _)| (*from..=*to).contains(&low));
                subset.clear();
                subset.extend(taken.map(|&(_, node)| node));
                self.complete(&mut subset);
                let next = numbers.get(&subset).copied().unwrap_or_else(|| {
                    numbers.insert(subset.clone(), subsets.len() as u32);
                    subsets.push(subset.clone());
                    subsets.len() as u32 - 1
                });
                edges.push((low, high, next));
            }
            let mut groups: Vec<_> = members().filter(|n| n.accepts).map(|n| n.group).collect();
            groups.dedup();
            states.push(State { groups, edges });
        }
        Ok(states)
    }

    /// Adds the nodes that are reached with no byte, and drops those whose group has settled.
    fn complete(&self, subset: &mut Vec<u32>) {
        let mut at = 0;
        while let Some(&node) = subset.get(at) {
            subset.extend(&self.nodes[node as usize].free);
            at += 1;
        }
        subset.sort_unstable();
        // A group's nodes are numbered in one run, from its settled node on. So sorting puts
        // that node first among them.
        subset.dedup_by(|node, kept| {
            node == kept || self.groups[self.nodes[*node as usize].group as usize].settled == *kept
        });
    }
}
