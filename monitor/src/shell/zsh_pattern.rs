//! What zsh's patterns add to those of `pattern`: `(a|b)` and ranges of numbers such as `<1-9>`.

use std::cell::Cell;
use std::ops::Range;

use super::pattern::{self, unquoted};

/// How many partial matches one analysis may try.
const MAX_STEPS: usize = 1_000_000;
/// The most groups and ranges in one pattern. Matching recurses on each.
const MAX_PARTS: usize = 16;

/// The pattern is not well formed, or matching it is too much work.
pub(crate) struct Undecided;

/// Matches patterns, within a limit on the work for all of them together.
#[derive(Default)]
pub(crate) struct Matcher {
    steps: Cell<usize>,
}

impl Matcher {
    /// If all of `text` matches `pattern`, the text of each group. Wildcards take as much as they can.
    pub(crate) fn groups<'t>(
        &self,
        pattern: &str,
        text: &'t str,
    ) -> Result<Option<Vec<&'t str>>, Undecided> {
        let parts = unquoted(pattern).filter(|(_, c)| matches!(c, '(' | '<')).count();
        if parts > MAX_PARTS {
            return Err(Undecided);
        }
        let Some(part) = first_part(pattern)? else {
            return Ok(self.matches(pattern, text)?.then(Vec::new));
        };
        let (before, after) = (&pattern[..part.start], &pattern[part.end..]);
        let cuts =
            |text: &'t str| (0..=text.len()).rev().filter_map(|at| text.split_at_checked(at));
        for (front, rest) in cuts(text) {
            if !self.matches(before, front)? {
                continue;
            }
            for (middle, back) in cuts(rest) {
                if let Some(groups) = self.part(&pattern[part.clone()], middle)?
                    && let Some(later) = self.groups(after, back)?
                {
                    return Ok(Some([groups, later].concat()));
                }
            }
        }
        Ok(None)
    }

    /// The same for one group or range.
    fn part<'t>(&self, part: &str, text: &'t str) -> Result<Option<Vec<&'t str>>, Undecided> {
        let inside = &part[1..part.len() - 1];
        if part.starts_with('<') {
            self.step()?;
            let (low, high) = inside.split_once('-').ok_or(Undecided)?;
            let range = low.parse().unwrap_or(0)..=high.parse().unwrap_or(u128::MAX);
            let number = text.parse().ok().filter(|_| !text.starts_with('+'));
            return Ok(number.is_some_and(|number| range.contains(&number)).then(Vec::new));
        }
        let bars = outermost(inside).filter(|(_, c)| *c == '|').map(|(at, _)| at);
        let mut start = 0;
        for end in bars.chain([inside.len()]) {
            if let Some(inner) = self.groups(&inside[start..end], text)? {
                return Ok(Some([vec![text], inner].concat()));
            }
            start = end + 1;
        }
        Ok(None)
    }

    fn matches(&self, pattern: &str, text: &str) -> Result<bool, Undecided> {
        self.step().map(|()| pattern::matches(pattern, text))
    }

    fn step(&self) -> Result<(), Undecided> {
        if self.steps.replace(self.steps.get() + 1) < MAX_STEPS { Ok(()) } else { Err(Undecided) }
    }
}

/// The unquoted characters that are in no group, and the brackets of the outermost groups.
fn outermost(pattern: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0;
    unquoted(pattern).filter(move |(_, c)| {
        depth -= i32::from(*c == ')');
        let is_outermost = depth == 0;
        depth += i32::from(*c == '(');
        is_outermost
    })
}

/// Where the first group or range is.
fn first_part(pattern: &str) -> Result<Option<Range<usize>>, Undecided> {
    let mut chars = outermost(pattern);
    let Some((start, open)) = chars.find(|(_, c)| matches!(c, '(' | '<')) else { return Ok(None) };
    let close = if open == '(' { ')' } else { '>' };
    let (end, _) = chars.find(|(_, c)| *c == close).ok_or(Undecided)?;
    Ok(Some(start..end + 1))
}

/// Whether `pattern` has a group or a range.
pub(crate) fn is_special(pattern: &str) -> bool {
    unquoted(pattern).any(|(_, c)| matches!(c, '(' | '<'))
}

/// Whether `pattern` starts with a group in which a choice starts with a dot.
pub(crate) fn offers_dot(pattern: &str) -> bool {
    let first = pattern.strip_prefix('(').and_then(|rest| rest.split(')').next());
    first.is_some_and(|choices| choices.split('|').any(|choice| choice.starts_with('.')))
}

/// The pattern before its glob qualifiers, and those: `*` and `.N` for `*(.N)`.
pub(crate) fn split_qualifiers(pattern: &str) -> (&str, &str) {
    let brackets = unquoted(pattern).filter(|(_, c)| matches!(c, '(' | '|' | ')'));
    match brackets.collect::<Vec<_>>()[..] {
        [.., (open, '('), (close, ')')] if close + 1 == pattern.len() => {
            (&pattern[..open], &pattern[open + 1..close])
        }
        _ => (pattern, ""),
    }
}

/// Whether `group` may hold the qualifier `e:CODE:` or `+FUNCTION`.
pub(crate) fn may_run_code(group: &str) -> bool {
    group.as_bytes().windows(2).any(|pair| match pair[0] {
        b'e' => pair[1].is_ascii_punctuation() && !b"|)*._-".contains(&pair[1]),
        b'+' => pair[1].is_ascii_alphabetic() || pair[1] == b'_',
        _ => false,
    })
}
