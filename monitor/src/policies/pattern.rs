//! The sets of paths that a glob gives rise to, and matching them with no compile step.

use std::os::unix::ffi::OsStrExt as _;

use super::glob::{self, SLASH, Token};
use crate::clients;
use crate::sys::common_start;

/// The names under which an editor prepares a new `NAME`, each as the text before and after it:
/// vim's swap file and backup. The clients add theirs.
const NAMED_SIBLINGS: [(&str, &str); 2] = [(".", ".sw?"), ("", "~")];
/// The same where the name plays no part: `sed -i`, and vim's probe of the directory.
const UNNAMED_SIBLINGS: [&str; 2] = ["sed??????", "4913"];

/// Which paths a glob stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// Those that it matches, with all beneath them if its last name has no wildcard.
    Covered,
    /// Those that it matches, and no more.
    Exact,
    /// The directories above them, as far as the glob spells them out.
    Above,
    /// The temporary files that an editor makes beside them.
    Siblings,
}

/// One set of paths: a glob without braces, read with some [`Reach`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern(pub Vec<Token>);

impl Pattern {
    /// The patterns of `glob`. A malformed glob, which no checked input holds, has none.
    pub(crate) fn all(glob: &[u8], reach: Reach) -> Vec<Self> {
        Self::each(glob, reach).collect()
    }

    /// The same, a few at a time.
    pub(crate) fn each(glob: &[u8], reach: Reach) -> impl Iterator<Item = Self> {
        glob::alternatives(glob).unwrap_or_default().into_iter().flat_map(move |one| match reach {
            Reach::Covered => Vec::from_iter(glob::tokens(&one).ok().map(covered)),
            Reach::Exact => Vec::from_iter(glob::tokens(&one).ok().map(Self)),
            Reach::Above => above(&one),
            Reach::Siblings => siblings(&one).unwrap_or_default(),
        })
    }

    /// Whether `path` is in the set.
    pub(crate) fn matches(&self, path: &[u8]) -> bool {
        self.has_last_text(path) && self.run(path, false)
    }

    /// Whether `path` has the last run of plain bytes. Few paths do, and this is far quicker to find out.
    fn has_last_text(&self, path: &[u8]) -> bool {
        let mut runs = self.0.rsplit(|token| !matches!(token, Token::Byte(_)));
        let Some(run) = runs.find(|run| run.len() > 1) else { return true };
        let is_run = |bytes: &[u8]| {
            bytes.iter().zip(run).rev().all(|(a, b)| matches!(b, Token::Byte(b) if a == b))
        };
        path.windows(run.len()).rev().any(is_run)
    }

    /// Whether the set may have a path beneath `dir`.
    pub(crate) fn reaches_beneath(&self, dir: &[u8]) -> bool {
        self.run(&[dir.strip_suffix(b"/").unwrap_or(dir), b"/"].concat(), true)
    }

    /// Whether the tokens match `path`: all of them, or the first few if `partly`. It follows every
    /// offset that the tokens so far can end at, so no glob can make it backtrack.
    fn run(&self, path: &[u8], partly: bool) -> bool {
        let is_boundary = |at: usize| path.get(at).is_none_or(|&byte| byte == b'/');
        let is_same =
            |(token, byte): &(&Token, &u8)| matches!(token, Token::Byte(it) if it == *byte);
        let same = self.0.iter().zip(path).take_while(is_same).count();
        if same < path.len() && matches!(self.0.get(same), Some(Token::Byte(_))) {
            return false;
        }
        let mut offsets = vec![same];
        for token in &self.0[same..] {
            let Some(&first) = offsets.first() else { return false };
            if partly && offsets.last() == Some(&path.len()) {
                return true;
            }
            match token {
                Token::Byte(wanted) => advance(&mut offsets, path, |byte| byte == *wanted),
                Token::Class(ranges) => advance(&mut offsets, path, |byte| {
                    ranges.iter().any(|&(low, high)| (low..=high).contains(&byte))
                }),
                Token::Star => {
                    let mut in_star = false;
                    let ends = (first..=path.len()).filter(|&at| {
                        let reached = in_star || offsets.binary_search(&at).is_ok();
                        in_star = reached && !is_boundary(at);
                        reached
                    });
                    offsets = ends.collect();
                }
                Token::Deep => {
                    let Some(&from) = offsets.iter().find(|&&at| is_boundary(at)) else {
                        return false;
                    };
                    offsets = (from..=path.len()).filter(|&at| is_boundary(at)).collect();
                }
            }
        }
        offsets.last() == Some(&path.len())
    }
}

/// Whether `path` is one of those meant by `glob`.
pub(crate) fn matches(glob: &[u8], reach: Reach, path: &[u8]) -> bool {
    !prefix_differs(glob, reach, path) && Pattern::each(glob, reach).any(|it| it.matches(path))
}

/// Whether the glob's literal start already rules `path` out. Most globs are never parsed.
fn prefix_differs(glob: &[u8], reach: Reach, path: &[u8]) -> bool {
    let at = common_start(glob, path);
    if at == glob.len() || at == path.len() || !glob::is_literal(&glob[..=at]) {
        return false;
    }
    // A sibling has another last name, so only a difference in the directory counts.
    let mut literal = glob[at..].iter().take_while(|&&byte| !glob::is_special(byte));
    reach != Reach::Siblings || literal.any(|&byte| byte == b'/')
}

fn advance(offsets: &mut Vec<usize>, path: &[u8], wanted: impl Fn(u8) -> bool) {
    offsets.retain_mut(|at| {
        *at += 1;
        path.get(*at - 1).is_some_and(|&byte| wanted(byte))
    });
}

fn covered(mut tokens: Vec<Token>) -> Pattern {
    let mut last_name = tokens.iter().rev().take_while(|&token| *token != SLASH);
    if last_name.all(|token| matches!(token, Token::Byte(_))) {
        tokens.push(Token::Deep);
    }
    Pattern(tokens)
}

fn above(glob: &[u8]) -> Vec<Pattern> {
    let (path, rest) = glob::split(glob);
    // No path is longer, and a glob of many short names would make very many long ones.
    let dirs = path.ancestors().skip(usize::from(rest.is_empty()));
    let dirs = dirs.filter(|dir| dir.as_os_str().len() < monitor_common::PATH_MAX);
    dirs.map(|dir| Pattern(dir.as_os_str().as_bytes().iter().copied().map(Token::Byte).collect()))
        .collect()
}

fn siblings(glob: &[u8]) -> Option<Vec<Pattern>> {
    let tokens = glob::tokens(glob).ok().filter(|tokens| tokens.last() != Some(&Token::Deep))?;
    let (dir, name) = tokens.split_at(tokens.iter().rposition(|token| *token == SLASH)? + 1);
    let text = |text: &str| glob::tokens(text.as_bytes()).unwrap_or_default();
    let of_clients = clients::all().flat_map(|adapter| adapter.paths.temporary_suffixes);
    let named = of_clients.map(|&after| ("", after)).chain(NAMED_SIBLINGS);
    let named = named.map(|(before, after)| [dir, &text(before), name, &text(after)].concat());
    let unnamed = UNNAMED_SIBLINGS.map(|whole| [dir, &text(whole)].concat());
    Some(named.chain(unnamed).map(Pattern).collect())
}
