//! Lists, pipelines, conditionals, loops and function calls.

use std::mem;
use std::rc::Rc;

use brush_parser::ast::{self, AndOr, Command, CompoundCommand, CompoundList, SeparatorOperator};

use super::scope::{Jump, ShellScope};
use super::{Shell, Status, Stdin};
use crate::shell::text::{UNKNOWN, is_known};
use crate::shell::{pattern, tools};

/// How often a loop is followed before its remaining rounds count as one unknown round.
const MAX_ROUNDS: usize = 1024;

impl Shell<'_> {
    pub(super) fn list(&mut self, list: &CompoundList) -> Status {
        let mut status = Some(true);
        for ast::CompoundListItem(chain, separator) in &list.0 {
            if self.scope.jump.is_some() || self.too_complex.is_some() {
                return None;
            }
            status = match separator {
                SeparatorOperator::Sequence => self.chain(chain),
                SeparatorOperator::Async => {
                    self.subshell(|shell| shell.chain(chain));
                    Some(true)
                }
            };
        }
        status
    }

    /// `a && b || c`. What follows it is read as if it succeeded.
    fn chain(&mut self, chain: &ast::AndOrList) -> Status {
        let mut status = self.pipeline(&chain.first);
        if chain.additional.is_empty() {
            return status;
        }
        // The scope after failure and after success, where each is possible.
        let mut outcomes: [Option<ShellScope>; 2] = [None, None];
        let mut rest = chain.additional.iter();
        loop {
            for (outcome, succeeded) in outcomes.iter_mut().zip([false, true]) {
                if self.scope.jump.is_none() && status != Some(!succeeded) {
                    let scope = self.scope.clone();
                    *outcome = Some(match outcome.take() {
                        Some(earlier) => scope.merge(earlier),
                        None => scope,
                    });
                }
            }
            let next = rest.find_map(|link| match link {
                AndOr::Or(pipeline) => Some((outcomes[0].take()?, pipeline)),
                AndOr::And(pipeline) => Some((outcomes[1].take()?, pipeline)),
            });
            let Some((scope, pipeline)) = next else { break };
            self.scope = scope;
            status = self.pipeline(pipeline);
        }
        let [failed, succeeded] = outcomes;
        let status = (failed.is_some() != succeeded.is_some()).then_some(succeeded.is_some());
        if let Some(scope) = succeeded.or(failed) {
            self.scope = scope;
        }
        status
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline) -> Status {
        let status = match &pipeline.seq[..] {
            [] => Some(true),
            [only] => self.command(only),
            [first @ .., last] => {
                let outer = self.input.clone();
                let last_consumer = pipeline.seq.iter().rposition(may_act_on_input);
                for (at, stage) in first.iter().enumerate() {
                    let wanted = self.is_output_used() || last_consumer > Some(at);
                    let follow = |shell: &mut Self| {
                        shell.subshell(|shell| {
                            shell.scope.piped_at = Some(shell.depth);
                            shell.command(stage)
                        })
                    };
                    self.input = Stdin::Text(self.capture(wanted, follow).1);
                }
                let status = if self.is_zsh() {
                    self.command(last)
                } else {
                    self.subshell(|shell| shell.command(last))
                };
                self.input = outer;
                // With `pipefail`, any stage can fail it.
                status.filter(|succeeded| !succeeded)
            }
        };
        status.map(|succeeded| succeeded != pipeline.bang)
    }

    fn command(&mut self, command: &Command) -> Status {
        self.spend_work(1);
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, redirects) => self.block(compound, redirects.as_ref()),
            Command::Function(function) if self.spend_work(self.scope.functions.len()) => {
                let (name, body) = (function.fname.value.as_str(), function.body.clone());
                Rc::make_mut(&mut self.scope.functions).insert(name.into(), body.into());
                Some(true)
            }
            Command::Function(_) | Command::ExtendedTest(..) => self.mark_opaque(),
        }
    }

    fn block(&mut self, block: &CompoundCommand, redirects: Option<&ast::RedirectList>) -> Status {
        let redirects = redirects.into_iter().flat_map(|list| &list.0);
        self.redirected(redirects, |shell| shell.nested(|shell| shell.compound(block)))
    }

    fn compound(&mut self, compound: &CompoundCommand) -> Status {
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(group) => self.subshell(|shell| shell.list(&group.list)),
            CompoundCommand::Coprocess(job) => self.subshell(|shell| shell.command(&job.body)),
            CompoundCommand::Arithmetic(arithmetic) => {
                self.text(&arithmetic.expr.value);
                None
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                if let Some(header) = &clause.initializer {
                    self.text(&header.value);
                }
                self.uncertain_loop(&clause.body.list)
            }
            CompoundCommand::ForClause(clause) => self.for_loop(clause),
            CompoundCommand::WhileClause(clause) => self.while_loop(clause, true),
            CompoundCommand::UntilClause(clause) => self.while_loop(clause, false),
            CompoundCommand::IfClause(clause) => {
                let others = clause.elses.iter().flatten();
                let others = others.map(|other| (other.condition.as_ref(), Some(&other.body)));
                let arms = [(Some(&clause.condition), Some(&clause.then))].into_iter();
                self.choose(arms.chain(others), |shell, condition| {
                    condition.map_or(Some(true), |condition| shell.list(condition))
                })
            }
            CompoundCommand::CaseClause(clause) => {
                let value = self.text(&clause.value.value);
                let arms = clause.cases.iter().map(|case| (&case.patterns, case.cmd.as_ref()));
                self.choose(arms, |shell, words| {
                    let patterns: Vec<_> =
                        words.iter().map(|it| shell.pattern(&it.value)).collect();
                    (is_known(&value) && patterns.iter().all(|it| is_known(it)))
                        .then(|| patterns.iter().any(|it| pattern::matches(it, &value)))
                })
            }
        }
    }

    /// Follows each arm that may be the first whose condition holds.
    fn choose<'l, C>(
        &mut self,
        arms: impl Iterator<Item = (C, Option<&'l CompoundList>)>,
        holds: impl Fn(&mut Self, C) -> Status,
    ) -> Status {
        let mut outcomes = Vec::new();
        for (condition, body) in arms {
            let holds = holds(self, condition);
            if holds == Some(false) {
                continue;
            }
            let before = self.scope.clone();
            let changes = self.analysis.changes.len();
            body.map(|body| self.list(body));
            if holds == Some(true) {
                break;
            }
            self.tree_uncertain |= self.analysis.changes.len() > changes;
            self.print(UNKNOWN);
            outcomes.push(mem::replace(&mut self.scope, before));
        }
        self.scope = outcomes.into_iter().fold(self.scope.clone(), ShellScope::merge);
        None
    }

    /// Follows the body of a loop that may run any number of times.
    fn uncertain_loop(&mut self, body: &CompoundList) -> Status {
        let before = self.scope.clone();
        self.round(body);
        self.print(UNKNOWN);
        self.scope = before.merge(self.scope.clone());
        None
    }

    /// One round of a loop. Says whether another may follow.
    fn round(&mut self, body: &CompoundList) -> bool {
        self.list(body);
        let jump = self.scope.jump.take_if(|jump| matches!(jump, Jump::Break | Jump::Continue));
        jump != Some(Jump::Break) && self.scope.jump.is_none()
    }

    fn for_loop(&mut self, clause: &ast::ForClauseCommand) -> Status {
        let values = match &clause.values {
            Some(words) => words.iter().flat_map(|word| self.fields(&word.value)).collect(),
            None => self.scope.arguments.get(1..).unwrap_or_default().to_vec(),
        };
        for (round, value) in values.iter().enumerate() {
            let gives_up = round == MAX_ROUNDS || !self.spend_work(1);
            self.set(&clause.variable_name, if gives_up { UNKNOWN } else { value });
            if !self.round(&clause.body.list) || gives_up {
                break;
            }
        }
        None
    }

    fn while_loop(&mut self, clause: &ast::WhileOrUntilClauseCommand, wanted: bool) -> Status {
        for _ in 0..MAX_ROUNDS {
            let before = (self.scope.variables.clone(), self.scope.arguments.clone());
            match self.list(&clause.0) {
                None => return self.uncertain_loop(&clause.1.list),
                Some(holds) if holds != wanted || !self.round(&clause.1.list) => return None,
                Some(_) if !self.spend_work(1) => break,
                // Nothing changed in this round, so only something outside the script can end the
                // loop.
                Some(_)
                    if before == (self.scope.variables.clone(), self.scope.arguments.clone()) =>
                {
                    break;
                }
                Some(_) => {}
            }
        }
        self.mark_opaque()
    }

    /// Calls the function `name`. Recursion is not followed.
    pub(super) fn call(&mut self, name: &str, body: &ast::FunctionBody, rest: &[String]) -> Status {
        if self.scope.calls.iter().any(|(running, _)| **running == *name) || !self.spend_work(1) {
            return self.mark_opaque();
        }
        let arguments = self.scope.arguments.iter().take(1).chain(rest).cloned().collect();
        let outer = mem::replace(&mut self.scope.arguments, arguments);
        self.scope.calls.push((name.into(), Vec::new()));
        self.block(&body.0, body.1.as_ref());
        let shadowed = self.scope.calls.pop().map(|(_, shadowed)| shadowed).unwrap_or_default();
        for (name, old) in shadowed.into_iter().rev() {
            self.scope.restore(&name, old);
        }
        self.scope.arguments = outer;
        self.scope.jump.take_if(|jump| *jump != Jump::Exit);
        None
    }
}

/// Whether what a pipeline's stage reads could decide what it changes.
fn may_act_on_input(stage: &Command) -> bool {
    let Command::Simple(simple) = stage else { return true };
    !simple.word_or_name.as_ref().is_some_and(|name| tools::only_reads(&name.value))
}
