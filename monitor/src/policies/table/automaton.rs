//! Turns patterns into one deterministic automaton, by the subset construction.

use anyhow::ensure;
use rustc_hash::FxHashMap;

use crate::policies::glob::{NAME_BYTES, Token};
use crate::policies::pattern::Pattern;

pub(super) const TOO_TANGLED: &str = "the rules are too tangled to compile: use fewer globs that have \
    several wildcards each, such as `**/*a*b*`";
pub(super) const TOO_LARGE: &str = "the rules are too large to compile: use fewer globs";
/// The most states that are built for one table before compiling fails.
const MAX_STATES: usize = 200_000;
/// The most NFA nodes in all the subsets together, which bounds time and memory.
const MAX_WORK: usize = 8_000_000;
/// The most bytes of subsets and edges, the most comparisons of a byte with an edge, and the most nodes
/// of one trie and of one NFA.
const MAX_BYTES: usize = 64 << 20;
const MAX_COMPARISONS: usize = 1 << 30;
const MAX_NODES: usize = 2 * MAX_STATES;
const STATES_BETWEEN_PAUSES: usize = 256;

const SLASH: (u8, u8) = (b'/', b'/');
const ANY_BYTE: (u8, u8) = (1, u8::MAX);

/// What the automata of one table have taken so far.
pub(super) struct Spent<'a> {
    states: usize,
    work: usize,
    bytes: usize,
    comparisons: usize,
    /// Called every millisecond or so. It may block.
    pause: &'a dyn Fn(),
}

impl<'a> Spent<'a> {
    pub(super) fn new(pause: &'a dyn Fn()) -> Self {
        Self { states: 0, work: 0, bytes: 0, comparisons: 0, pause }
    }
}

/// A state of the deterministic automaton. The first is the start.
pub(crate) struct DfaState {
    /// The groups that match a path which ends here, in rising order.
    pub groups: Vec<u32>,
    /// The next state for each inclusive range of bytes. Together they cover all but NUL, in order.
    pub edges: Vec<(u8, u8, u32)>,
}

/// Numbered groups of patterns, as a nondeterministic automaton (NFA). The patterns of a group
/// share their common prefixes, which keeps the subsets small, and their common suffixes, which
/// keeps them few.
#[derive(Default)]
pub(crate) struct Automaton {
    nodes: Vec<NfaNode>,
    groups: Vec<PatternGroup>,
}

struct PatternGroup {
    start: u32,
    /// Reached once the group matches whatever follows.
    settled: u32,
}

#[derive(Default)]
struct NfaNode {
    group: u32,
    accepts: bool,
    edges: Vec<((u8, u8), u32)>,
    /// The nodes that are reached with no byte.
    epsilon: Vec<u32>,
}

/// The position after a token, in the trie of a group's patterns.
#[derive(Default, PartialEq, Eq, Hash)]
struct TrieNode {
    /// `None` at the start.
    token: Option<Token>,
    /// A pattern ends here.
    ends: bool,
    /// A pattern ends here with `/**`.
    covers: bool,
    children: Vec<usize>,
}

/// The patterns as a trie, in which every parent comes before its children.
fn build_trie(patterns: impl Iterator<Item = Pattern>) -> anyhow::Result<Vec<TrieNode>> {
    let mut trie = vec![TrieNode::default()];
    for Pattern(mut tokens) in patterns {
        let covers = tokens.pop_if(|token| *token == Token::Deep).is_some();
        let mut at = 0;
        for token in tokens.into_iter().map(Some) {
            let known = trie[at].children.iter().copied().find(|&child| trie[child].token == token);
            at = known.unwrap_or_else(|| {
                let child = trie.len();
                trie[at].children.push(child);
                trie.push(TrieNode { token, ..TrieNode::default() });
                child
            });
        }
        trie[at].ends = true;
        trie[at].covers |= covers;
        ensure!(trie.len() <= MAX_NODES, TOO_LARGE);
    }
    Ok(trie)
}

impl Automaton {
    /// Adds the next group.
    pub(crate) fn add(&mut self, patterns: impl Iterator<Item = Pattern>) -> anyhow::Result<()> {
        let settled = self.node();
        self.at(settled).accepts = true;
        self.at(settled).edges.push((ANY_BYTE, settled));

        let trie = build_trie(patterns)?;
        // Equal subtries share one NFA node. `distinct` holds the token and node of each different
        // one, and `distinct_index` maps a trie node to its entry there. Going backwards merges the
        // children before their parent.
        let mut distinct: Vec<(Option<Token>, u32)> = Vec::new();
        let mut distinct_index = vec![0; trie.len()];
        let mut index_of = FxHashMap::default();
        for (index, mut trie_node) in trie.into_iter().enumerate().rev() {
            trie_node.children.iter_mut().for_each(|child| *child = distinct_index[*child]);
            distinct_index[index] = *index_of.entry(trie_node).or_insert_with_key(|trie_node| {
                let node = self.node();
                self.at(node).accepts = trie_node.ends;
                self.at(node).edges.extend(trie_node.covers.then_some((SLASH, settled)));
                if trie_node.token == Some(Token::Star) {
                    self.at(node).edges.extend(NAME_BYTES.map(|range| (range, node)));
                } else if trie_node.token == Some(Token::Deep) {
                    // Node `node + 1` stands for being inside the components that the `**` matches.
                    let within = self.node();
                    self.at(within).edges.push((ANY_BYTE, within));
                    self.at(within).epsilon.push(node);
                }
                for (token, child) in trie_node.children.iter().map(|&child| &distinct[child]) {
                    token.iter().for_each(|token| self.connect(node, token, *child));
                }
                distinct.push((trie_node.token.clone(), node));
                distinct.len() - 1
            });
        }
        let (_, start) = distinct[distinct_index[0]];
        self.groups.push(PatternGroup { start, settled });
        ensure!(self.nodes.len() <= MAX_NODES, TOO_LARGE);
        Ok(())
    }

    fn at(&mut self, node: u32) -> &mut NfaNode {
        &mut self.nodes[node as usize]
    }

    fn node(&mut self) -> u32 {
        self.nodes.push(NfaNode { group: self.groups.len() as u32, ..NfaNode::default() });
        self.nodes.len() as u32 - 1
    }

    fn connect(&mut self, parent: u32, token: &Token, child: u32) {
        match token {
            &Token::Byte(byte) => self.at(parent).edges.push(((byte, byte), child)),
            Token::Class(ranges) => {
                self.at(parent).edges.extend(ranges.iter().map(|&r| (r, child)))
            }
            Token::Star => self.at(parent).epsilon.push(child),
            Token::Deep => {
                self.at(parent).epsilon.push(child);
                self.at(parent).edges.push((SLASH, child + 1));
            }
        }
    }

    /// The deterministic states.
    pub(super) fn states(&self, spent: &mut Spent) -> anyhow::Result<Vec<DfaState>> {
        let mut subset: Vec<u32> = self.groups.iter().map(|group| group.start).collect();
        self.close_over_epsilon(&mut subset);
        let mut state_ids = FxHashMap::from_iter([(subset.clone(), 0)]);
        let mut subsets = vec![subset.clone()];
        let mut states = Vec::new();
        let mut moves = Vec::new();
        let (mut bounds, mut first_taken) = (Vec::new(), Vec::new());
        while let Some(members) = subsets.get_mut(states.len()).map(std::mem::take) {
            if states.len() % STATES_BETWEEN_PAUSES == 0 {
                (spent.pause)();
            }
            spent.work += members.len();
            ensure!(
                spent.states + subsets.len() <= MAX_STATES && spent.work <= MAX_WORK,
                TOO_TANGLED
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
            spent.comparisons += moves.len() * bounds.len();
            spent.bytes += bounds.len() * size_of::<(u8, u8, u32)>();
            ensure!(spent.comparisons <= MAX_COMPARISONS && spent.bytes <= MAX_BYTES, TOO_TANGLED);

            let mut edges = Vec::<(u8, u8, u32)>::with_capacity(bounds.len() - 1);
            for pair in bounds.windows(2) {
                let (low, high) = (pair[0] as u8, (pair[1] - 1) as u8);
                let taken = moves.iter().filter(|((from, to), _)| (*from..=*to).contains(&low));
                subset.clear();
                subset.extend(taken.map(|&(_, node)| node));
                // Most ranges lie between the bytes that the patterns name, and lead to one state.
                if let Some(&(.., next)) = edges.first().filter(|_| subset == first_taken) {
                    edges.push((low, high, next));
                    continue;
                }
                if edges.is_empty() {
                    first_taken.clone_from(&subset);
                }
                self.close_over_epsilon(&mut subset);
                let next = state_ids.get(&subset).copied().unwrap_or_else(|| {
                    spent.bytes += size_of_val(&subset[..]);
                    state_ids.insert(subset.clone(), subsets.len() as u32);
                    subsets.push(subset.clone());
                    subsets.len() as u32 - 1
                });
                edges.push((low, high, next));
            }
            let mut groups: Vec<_> = members().filter(|n| n.accepts).map(|n| n.group).collect();
            groups.dedup();
            states.push(DfaState { groups, edges });
        }
        spent.states += states.len();
        Ok(states)
    }

    /// Adds the nodes that are reached with no byte, and drops those whose group has settled.
    fn close_over_epsilon(&self, subset: &mut Vec<u32>) {
        let mut at = 0;
        while let Some(&node) = subset.get(at) {
            subset.extend(&self.nodes[node as usize].epsilon);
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
