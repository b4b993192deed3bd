//! `test`, `[` and `[[`, where their answer is plain.

use super::expand::is_blank;
use super::{Shell, Status};
use crate::shell::pattern;
use crate::shell::text::is_known;
use crate::shell::tree::PathKind;

/// Whether `[[` takes the word after `operator` as a pattern.
pub(super) fn is_match(operator: &str) -> bool {
    matches!(operator, "=" | "==" | "!=")
}

impl Shell<'_> {
    pub(super) fn test(&self, name: &str, arguments: &[String]) -> Status {
        let mut words: Vec<_> = arguments.iter().map(String::as_str).collect();
        if name != "test" {
            words.pop();
        }
        match &words[..] {
            ["!", rest @ ..] if !rest.is_empty() => self.holds(name, rest).map(|holds| !holds),
            words => self.holds(name, words),
        }
    }

    fn holds(&self, program: &str, words: &[&str]) -> Status {
        let is_empty = |text: &str| is_blank(&[text.to_owned()], true);
        match *words {
            [] => Some(false),
            [text] | ["-n", text] => is_empty(text).map(|empty| !empty),
            ["-z", text] => is_empty(text),
            [test, name] if self.is_tree_certain() => {
                let kind = self.tree.kind(&self.locate(name, !matches!(test, "-L" | "-h"))?);
                match test {
                    "-e" => Some(kind != PathKind::Missing),
                    "-f" => Some(kind == PathKind::File),
                    "-d" => Some(kind == PathKind::Directory),
                    "-L" | "-h" => Some(kind == PathKind::Link),
                    "-r" | "-w" | "-x" | "-s" if kind == PathKind::Missing => Some(false),
                    _ => None,
                }
            }
            [left, test, right] if is_match(test) && is_known(left) && is_known(right) => {
                let equal = match program {
                    // An extended pattern, which is not worked out.
                    "[[" if right.contains('(') => return None,
                    "[[" => pattern::matches(right, left),
                    _ => left == right,
                };
                Some(equal == (test != "!="))
            }
            [left, test, right] => {
                let order = left.parse::<i64>().ok()?.cmp(&right.parse().ok()?);
                match test {
                    "-eq" => Some(order.is_eq()),
                    "-ne" => Some(order.is_ne()),
                    "-lt" => Some(order.is_lt()),
                    "-le" => Some(order.is_le()),
                    "-gt" => Some(order.is_gt()),
                    "-ge" => Some(order.is_ge()),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
