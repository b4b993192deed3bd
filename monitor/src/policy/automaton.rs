//! Turns patterns into one deterministic automaton, by the subset construction.

use anyhow::ensure;
use rustc_hash::FxHashMap;

use super::glob::{self, Token};
use super::pattern::Pattern;

/// The most states that are built before the patterns count as too tangled.
const MAX_STATES: usize = 300_000;
/// The same for the sum of their sizes, which bounds time and memory.
const MAX_WORK: usize = 8_000_000;

const SLASH: (u8, u8) = (b'/', b'/');
const ANY_BYTE: (u8, u8) = (1, u8::MAX);

/// A state of the deterministic automaton. The first is the start.
pub struct State {
    /// The groups that match a path which ends here, in rising order.
    pub groups: Vec<u32>,
    /// The next state for each inclusive range of bytes. Together they cover all but NUL, in order.
    pub edges: Vec<(u8, u8, u32)>,
}

/// Numbered groups of patterns, as a nondeterministic automaton. The patterns of a group share
/// their common starts, which keeps the subsets small however many there are.
#[derive(Default)]
pub struct Automaton {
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
    children: Vec<(Token, u32)>,
}

impl Automaton {
    /// Adds the next group.
    pub fn add(&mut self, patterns: impl Iterator<Item = Pattern>) {
        let (start, settled) = (self.node(), self.node());
        self.at(settled).accepts = true;
        self.at(settled).edges.push((ANY_BYTE, settled));
        for Pattern(mut tokens) in patterns {
            let covers = tokens.pop_if(|token| *token == Token::Deep).is_some();
            let end = tokens.into_iter().fold(start, |node, token| self.child(node, token));
            self.at(end).accepts = true;
            if covers {
                self.at(end).edges.push((SLASH, settled));
            }
        }
        self.groups.push(Group { start, settled });
    }

    fn at(&mut self, node: u32) -> &mut Node {
        &mut self.nodes[node as usize]
    }

    fn node(&mut self) -> u32 {
        self.nodes.push(Node { group: self.groups.len() as u32, ..Node::default() });
        self.nodes.len() as u32 - 1
    }

    fn child(&mut self, parent: u32, token: Token) -> u32 {
        if let Some(&(_, child)) = self.at(parent).children.iter().find(|(by, _)| *by == token) {
            return child;
        }
        let child = self.node();
        match &token {
            &Token::Byte(byte) => self.at(parent).edges.push(((byte, byte), child)),
            Token::Class(ranges) => {
                self.at(parent).edges.extend(ranges.iter().map(|&r| (r, child)))
            }
            Token::Star => {
                self.at(parent).free.push(child);
                let ranges = glob::name_bytes(|_| true);
                self.at(child).edges.extend(ranges.into_iter().map(|range| (range, child)));
            }
            Token::Deep => {
                let within = self.node();
                self.at(parent).free.push(child);
                self.at(parent).edges.push((SLASH, within));
                self.at(within).edges.push((ANY_BYTE, within));
                self.at(within).free.push(child);
            }
        }
        self.at(parent).children.push((token, child));
        child
    }

    /// The deterministic states.
    pub fn states(&self) -> anyhow::Result<Vec<State>> {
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
        // A group's nodes are numbered in one run, with its settled node before all that a byte
        // leads to. So sorting puts that node first among them.
        subset.dedup_by(|node, kept| {
            node == kept || self.groups[self.nodes[*node as usize].group as usize].settled == *kept
        });
    }
}
