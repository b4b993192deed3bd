//! Splits the matching of a path into passes, so that no automaton is huge.
//!
//! One automaton for `**/a/**/*.x`, `**/b/**/*.y` and so on must remember which of the directories it has
//! seen, so each glob doubles its states. A list with many such globs has them taken out of the main
//! automaton. A first pass then looks at how the path ends, to find those that can match. They get a
//! pass each, or one for several that differ in only one place. The main pass comes last, and is
//! placed once for each set of lists that the earlier ones can have matched.

use anyhow::{Result, ensure};
use monitor_common::matcher::Step;
use rustc_hash::FxHashMap;

use super::automaton::{Automaton, DfaState, Spent, TOO_TANGLED};
use super::layout::Layout;
use crate::policies::glob::{SLASH, Token};
use crate::policies::pattern::Pattern;

/// A list keeps its patterns in the main pass up to this weight.
const MAX_WEIGHT_IN_MAIN: usize = 64;
/// The weight of a pattern that doubles the states. One that only adds some weighs 1.
const DOUBLING_WEIGHT: usize = 24;
/// How many tokens of a pattern's end the first pass looks for.
const MAX_ENDING: usize = 12;
const MAX_PASSES: usize = 1024;
const MAX_MAIN_COPIES: usize = 64;
/// The most states that placing the side passes may go through.
const MAX_SIDE_WORK: usize = 4_000_000;

/// A pass for some patterns of one list.
struct SidePass {
    list: u32,
    /// The group of the first pass that a path must match to come here.
    ending: u32,
    states: Vec<DfaState>,
}

struct Compiler<'a> {
    verdict: &'a dyn Fn(&[u32]) -> Vec<u64>,
    main: &'a [DfaState],
    sides: &'a [SidePass],
    layout: Layout,
    /// The step for each choice of side passes still to run, and of lists matched so far.
    placed: FxHashMap<(Vec<usize>, Vec<u32>), Step>,
    main_copies: usize,
    side_work: usize,
}

/// The cells for `lists`. `verdict` gives those of the verdict on a path that is in some of them.
pub(super) fn compile(
    mut lists: Vec<Vec<Pattern>>,
    verdict: &dyn Fn(&[u32]) -> Vec<u64>,
    pause: &dyn Fn(),
) -> Result<Vec<u64>> {
    let mut spent = Spent::new(pause);
    let (endings, sides) = take_out(&mut lists, &mut spent)?;
    let main = states_of(lists, &mut spent)?;
    let (layout, placed) = (Layout::new(), FxHashMap::default());
    let mut compiler = Compiler {
        verdict,
        main: &main,
        sides: &sides,
        layout,
        placed,
        main_copies: 0,
        side_work: 0,
    };
    if sides.is_empty() {
        compiler.place(Vec::new(), Vec::new())?;
    } else {
        let first = states_of(endings, &mut spent)?;
        let exits = exits(&first, |groups| {
            let due = (0..sides.len()).filter(|&it| groups.contains(&sides[it].ending));
            compiler.place(due.collect(), Vec::new())
        })?;
        compiler.layout.pass(&first, &exits)?;
    }
    Ok(compiler.layout.into_cells())
}

impl Compiler<'_> {
    /// Places the side passes that are `due`, and then the main one.
    fn place(&mut self, mut due: Vec<usize>, matched: Vec<u32>) -> Result<Step> {
        due.retain(|&it| !matched.contains(&self.sides[it].list));
        let key = (due, matched);
        if let Some(&step) = self.placed.get(&key) {
            return Ok(step);
        }
        let (due, matched) = &key;
        let step = match due.split_last() {
            Some((&next, rest)) => {
                let SidePass { list, states, .. } = &self.sides[next];
                self.side_work += states.len() + due.len();
                ensure!(self.side_work <= MAX_SIDE_WORK, TOO_TANGLED);
                let exits = exits(states, |groups| {
                    let mut matched =
                        Vec::from_iter(groups.iter().map(|_| list).chain(matched).copied());
                    matched.sort_unstable();
                    self.place(rest.into(), matched)
                })?;
                self.layout.pass(states, &exits)?
            }
            None => {
                self.main_copies += 1;
                ensure!(self.main_copies <= MAX_MAIN_COPIES, TOO_TANGLED);
                let exits = exits(self.main, |groups| {
                    Ok(self.layout.verdict(&(self.verdict)(&[groups, matched].concat())))
                })?;
                self.layout.pass(self.main, &exits)?
            }
        };
        self.placed.insert(key, step);
        Ok(step)
    }
}

/// The exit of each state. `exit` is asked once for each set of groups.
fn exits(states: &[DfaState], mut exit: impl FnMut(&[u32]) -> Result<Step>) -> Result<Vec<Step>> {
    let mut known = FxHashMap::<&[u32], Step>::default();
    let mut exits = Vec::with_capacity(states.len());
    for DfaState { groups, .. } in states {
        let step = known.get(&groups[..]).map_or_else(|| exit(groups), |&step| Ok(step))?;
        known.insert(groups, step);
        exits.push(step);
    }
    Ok(exits)
}

fn states_of(groups: Vec<Vec<Pattern>>, spent: &mut Spent) -> Result<Vec<DfaState>> {
    let mut automaton = Automaton::default();
    groups.into_iter().try_for_each(|patterns| automaton.add(patterns.into_iter()))?;
    automaton.states(spent)
}

/// Takes the heavy patterns out of the heavy lists. Returns the groups of the first pass, and the side
/// passes. The first group is for all the patterns that end in a wildcard.
fn take_out(
    lists: &mut [Vec<Pattern>],
    spent: &mut Spent,
) -> Result<(Vec<Vec<Pattern>>, Vec<SidePass>)> {
    let (mut endings, mut sides) = (vec![Vec::new()], Vec::new());
    let mut group_of = FxHashMap::default();
    for (list, patterns) in (0..).zip(lists) {
        if patterns.iter().map(weight).sum::<usize>() <= MAX_WEIGHT_IN_MAIN {
            continue;
        }
        let mut by_ending = FxHashMap::<u32, Vec<Pattern>>::default();
        for pattern in patterns.extract_if(.., |it| weight(it) > 0) {
            let (ending, is_open) = ending(&pattern);
            let new = endings.len();
            let group = if is_open { 0 } else { *group_of.entry(ending.0.clone()).or_insert(new) };
            endings.resize_with(new.max(group + 1), Vec::new);
            endings[group].push(ending);
            by_ending.entry(group as u32).or_default().push(pattern);
        }
        for (ending, patterns) in by_ending {
            for alike in alike(&patterns) {
                ensure!(sides.len() < MAX_PASSES, TOO_TANGLED);
                sides.push(SidePass { list, ending, states: states_of(vec![alike], spent)? });
            }
        }
    }
    // They are run from the last, so those that many paths share come last and are placed once.
    sides.sort_by_key(|side| side.ending);
    Ok((endings, sides))
}

/// The tokens before a final `/**`.
fn body(Pattern(tokens): &Pattern) -> &[Token] {
    tokens.strip_suffix(&[Token::Deep]).unwrap_or(tokens)
}

fn weight(pattern: &Pattern) -> usize {
    let count = |tokens: &[Token], wanted| tokens.iter().filter(|&token| *token == wanted).count();
    let mut names = body(pattern).split(|token| *token == SLASH);
    let has_two_stars =
        names.any(|name| count(name.split_last().map_or(name, |it| it.1), Token::Star) > 1);
    match count(body(pattern), Token::Deep) {
        depth @ 0..=1 if !has_two_stars => depth,
        _ => DOUBLING_WEIGHT,
    }
}

/// A pattern for the paths that end as a match must, and whether anything may follow that end.
fn ending(pattern: &Pattern) -> (Pattern, bool) {
    let mut tokens = &pattern.0[..];
    while let [rest @ .., Token::Star | Token::Deep | Token::Byte(b'/')] = tokens {
        tokens = rest;
    }
    let is_open = tokens.len() < pattern.0.len();
    let is_plain = |token: &&Token| matches!(token, Token::Byte(byte) if *byte != b'/');
    let length = tokens.iter().rev().take(MAX_ENDING).take_while(is_plain).count();
    let rest: &[_] = if is_open { &[Token::Star, Token::Deep] } else { &[] };
    let any_start = [Token::Deep, SLASH, Token::Star];
    (Pattern([&any_start, &tokens[tokens.len() - length..], rest].concat()), is_open)
}

/// Groups patterns that are the same either up to their last `**`, or from there on.
fn alike(patterns: &[Pattern]) -> Vec<Vec<Pattern>> {
    fn halves(pattern: &Pattern) -> [(bool, &[Token]); 2] {
        let at = body(pattern).iter().rposition(|token| *token == Token::Deep).unwrap_or(0);
        [(false, &pattern.0[..at]), (true, &pattern.0[at..])]
    }
    let mut counts = FxHashMap::<_, usize>::default();
    for half in patterns.iter().flat_map(halves).filter(|(_, half)| !half.is_empty()) {
        *counts.entry(half).or_default() += 1;
    }
    let mut groups = FxHashMap::<_, Vec<Pattern>>::default();
    for pattern in patterns {
        let shared = halves(pattern).into_iter().max_by_key(|half| counts.get(half));
        groups.entry(shared).or_default().push(pattern.clone());
    }
    groups.into_values().collect()
}
