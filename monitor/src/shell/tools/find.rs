//! `find`: walks the tree as it would, and follows its actions.

use std::iter::Peekable;
use std::slice::Iter;

use super::copy::base_name;
use crate::shell::interpret::{Shell, Status};
use crate::shell::limits::MAX_NESTING;
use crate::shell::pattern;
use crate::shell::text::{UNKNOWN, is_among, is_known};
use crate::shell::tree::PathKind;

const PLAIN_TESTS: &str = "-true -false -print -print0 -prune -delete -empty -depth -xdev -mount \
    -noleaf -follow -daystart -ls -quit -readable -writable -executable -nouser -nogroup";

enum FindExpr<'a> {
    Any(Vec<FindExpr<'a>>),
    All(Vec<FindExpr<'a>>),
    Not(Box<FindExpr<'a>>),
    /// A test or action, and its value.
    Primary(&'a str, &'a str),
    /// `-exec` or a variant of it, the command, and whether it ends in `+`.
    Run(&'a str, Vec<String>, bool),
}

type Words<'a> = Peekable<Iter<'a, String>>;

fn alternatives<'a>(words: &mut Words<'a>, depth: usize) -> Option<FindExpr<'a>> {
    let mut any = Vec::new();
    loop {
        let mut all = Vec::new();
        while let Some(word) = words.next_if(|word| !is_among(word, "-o -or )")) {
            if !is_among(word, "-a -and") {
                all.push(term(word, words, depth)?);
            }
        }
        any.push(FindExpr::All(all));
        if words.next().is_none_or(|word| word == ")") {
            return Some(FindExpr::Any(any));
        }
    }
}

fn term<'a>(word: &'a str, words: &mut Words<'a>, depth: usize) -> Option<FindExpr<'a>> {
    Some(match word {
        _ if depth > MAX_NESTING => return None,
        "(" => alternatives(words, depth + 1)?,
        "!" | "-not" => FindExpr::Not(term(words.next()?, words, depth + 1)?.into()),
        "-exec" | "-execdir" | "-ok" | "-okdir" => {
            let mut command: Vec<String> = Vec::new();
            loop {
                match words.next()?.as_str() {
                    ";" => break FindExpr::Run(word, command, false),
                    "+" if command.last().is_some_and(|it| it == "{}") => {
                        break FindExpr::Run(word, command, true);
                    }
                    argument => command.push(argument.to_owned()),
                }
            }
        }
        _ if is_among(word, PLAIN_TESTS) => FindExpr::Primary(word, ""),
        _ if word.starts_with('-') => FindExpr::Primary(word, words.next()?),
        _ => return None,
    })
}

/// One file under test.
struct Visit<'a> {
    name: &'a str,
    kind: PathKind,
    pruned: bool,
    /// An earlier test could not be decided, so it is unknown whether the next action applies.
    uncertain: bool,
}

impl Shell<'_> {
    pub(super) fn find(&mut self, arguments: &[String]) {
        let arguments =
            &arguments[arguments.iter().take_while(|it| is_among(it, "-H -L -P")).count()..];
        let is_start = |word: &&String| !word.starts_with('-') && !is_among(word, "( !");
        let (starts, expression) =
            arguments.split_at(arguments.iter().take_while(is_start).count());
        let has = |words| expression.iter().any(|word| is_among(word, words));
        let value = |option| expression.windows(2).find(|it| it[0] == option).map(|it| &it[1]);
        let depth = |option| value(option).and_then(|depth| depth.parse::<usize>().ok());
        for output in ["-fprint", "-fprint0", "-fprintf", "-fls"].into_iter().filter_map(value) {
            self.write(output);
        }
        let acts = has("-delete -exec -execdir -ok -okdir");
        if !acts && !self.is_output_used() {
            return;
        }
        let Some(mut test) = alternatives(&mut expression.iter().peekable(), 0) else {
            self.mark_opaque();
            return;
        };
        if !acts && !has("-print -print0 -printf -ls -fprint -fprint0 -fprintf -fls") {
            test = FindExpr::All(vec![test, FindExpr::Primary("-print", "")]);
        }
        let starts = if starts.is_empty() { &[".".to_owned()] } else { starts };
        // Each path with its depth, and whether its children have been visited.
        let mut waiting: Vec<_> =
            starts.iter().rev().map(|name| (name.clone(), 0, false)).collect();
        let (min_depth, max_depth, depth_first) =
            (depth("-mindepth"), depth("-maxdepth"), has("-delete -depth"));
        while let Some((name, level, children_visited)) = waiting.pop() {
            let path =
                self.locate(&name, false).filter(|_| self.spend_work(1 + expression.len() / 8));
            let Some(path) = path else {
                self.give_up_find(acts);
                continue;
            };
            let kind = self.tree.kind(&path);
            let mut visit = Visit { name: &name, kind, pruned: false, uncertain: false };
            let descends = kind == PathKind::Directory
                && !children_visited
                && max_depth.is_none_or(|max_depth| level < max_depth);
            if depth_first && descends {
                waiting.push((name.clone(), level, true));
            } else if kind != PathKind::Missing && level >= min_depth.unwrap_or(0) {
                self.evaluate(&test, &mut visit);
            }
            if descends && !visit.pruned {
                let Some(names) = self.tree.list(&path) else { return self.give_up_find(acts) };
                let directory = name.strip_suffix('/').unwrap_or(&name);
                waiting.extend(
                    names.iter().rev().map(|it| (format!("{directory}/{it}"), level + 1, false)),
                );
            }
        }
    }

    fn give_up_find(&mut self, acts: bool) {
        self.print("\0\n");
        if acts {
            self.mark_opaque();
        }
    }

    fn evaluate(&mut self, term: &FindExpr, visit: &mut Visit) -> Status {
        match term {
            FindExpr::Not(term) => self.evaluate(term, visit).map(|holds| !holds),
            FindExpr::Any(terms) | FindExpr::All(terms) => {
                let decides = matches!(term, FindExpr::Any(_));
                let (uncertain, mut result) = (visit.uncertain, Some(!decides));
                for term in terms {
                    match self.evaluate(term, visit) {
                        None => (visit.uncertain, result) = (true, None),
                        Some(holds) if holds == decides => {
                            result = Some(decides);
                            break;
                        }
                        Some(_) => {}
                    }
                }
                visit.uncertain = uncertain;
                result
            }
            FindExpr::Primary(primary, value) => self.primary(primary, value, visit),
            FindExpr::Run(action, command, batched) => {
                let name = if visit.uncertain { UNKNOWN } else { visit.name };
                self.subshell(|shell| match name.trim_end_matches('/').rsplit_once('/') {
                    Some((directory, base)) if action.ends_with("dir") => {
                        shell.enter(&format!("{directory}/"));
                        shell.run_with(command, "{}", &format!("./{base}"))
                    }
                    _ => shell.run_with(command, "{}", name),
                })
                .or(batched.then_some(true))
            }
        }
    }

    fn primary(&mut self, primary: &str, value: &str, visit: &mut Visit) -> Status {
        let name = if visit.uncertain { UNKNOWN } else { visit.name };
        let folded = |text: &str| pattern::matches(&value.to_lowercase(), &text.to_lowercase());
        match primary {
            _ if !is_known(value) => return None,
            "-name" => return Some(pattern::matches(value, base_name(visit.name))),
            "-path" | "-wholename" => return Some(pattern::matches(value, visit.name)),
            "-iname" => return Some(folded(base_name(visit.name))),
            "-ipath" => return Some(folded(visit.name)),
            "-type" => {
                return match visit.kind {
                    PathKind::File => Some(value.contains('f')),
                    PathKind::Directory => Some(value.contains('d')),
                    PathKind::Link => Some(value.contains('l')),
                    _ if value.contains(['b', 'c', 'p', 's']) => None,
                    _ => Some(false),
                };
            }
            "-empty" if visit.kind == PathKind::Directory => {
                return Some(self.tree.list(&self.locate(visit.name, false)?)?.is_empty());
            }
            "-false" => return Some(false),
            "-prune" => visit.pruned = true,
            "-print" | "-print0" => self.print(&format!("{name}\n")),
            "-printf" | "-ls" => self.print(UNKNOWN),
            "-delete" => {
                self.set_tool("find -delete");
                match visit.kind {
                    PathKind::Directory if name == "." => {}
                    PathKind::Directory => self.remove_if_empty(name),
                    _ => self.rm("rm", &["--".into(), name.into()]),
                }
            }
            "-true" | "-maxdepth" | "-mindepth" | "-depth" | "-xdev" | "-mount" | "-noleaf" => {}
            _ => return None,
        }
        Some(true)
    }
}
