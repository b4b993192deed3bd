//! Holds each write against the policy, and raises its alerts and actions.

use jiff::Timestamp;

use super::attribute::Account;
use super::named::{is_beneath, is_temporary, names, split};
use super::tree::Place;
use super::wording::{self, Deed};
use super::{Action, Correlator, Output, Standing, happened, harmless};
use crate::policy::{Class, Effect, Ruling};
use crate::record::{Mode, Name, Op, Outcome, Verdict, Write};

/// Later than every grant's deadline: a change that is still allowed then owes nothing to a grant.
const AFTER_EVERY_GRANT: Timestamp = Timestamp::constant(8_000_000_000, 0);

impl Correlator {
    pub(super) fn write(&mut self, write: &mut Write, time: Timestamp, out: &mut Output) {
        let account = self.account(write, time);
        account.apply(write);
        if write.doubtful_path {
            self.doubtful_write = Some(time);
        }
        if write.private {
            return;
        }
        let ordinary = touched(write).all(|(path, effect)| {
            self.table.allows(path.as_bytes(), effect, false, AFTER_EVERY_GRANT)
        });
        let forbidden = !ordinary && self.judge(write, &account, time, out);
        if !forbidden
            && matches!(account, Account::Unexplained)
            && happened(write)
            && self.in_root(write)
        {
            let origin = self.origin(write.pid);
            let root = self.rules.root.as_bytes();
            let path = write.to.as_ref().filter(|to| is_beneath(to.as_bytes(), root));
            let deed = Deed { write, path: path.unwrap_or(&write.path), origin: &origin };
            self.alerts.raise(time, wording::unexplained_write(&deed), write.count.into());
        }
    }

    /// The slow path, for a write that touches anything but plainly allowed paths. Returns whether
    /// it was forbidden.
    fn judge(
        &mut self,
        write: &mut Write,
        account: &Account,
        time: Timestamp,
        out: &mut Output,
    ) -> bool {
        let refusal = self.landlocked && looks_like_landlock(write);
        if write.outcome == Outcome::Failed && !refusal {
            return false;
        }
        let own = write.verdict != Verdict::Declared
            && self.tree.get(write.pid).is_some_and(|node| node.place == Place::Client);
        let mut breaches = Vec::new();
        for (path, effect) in touched(write) {
            let judge =
                |client| self.rules.judge(path.as_bytes(), effect, client, &self.grants, time);
            let ruling = judge(false);
            let standing = if ruling.allowed {
                Standing::Granted
            } else if own && judge(true).allowed {
                Standing::ClientSaved
            } else if write.doubtful_path {
                Standing::Doubtful
            } else {
                Standing::Forbidden
            };
            if happened(write) && matches!(ruling.class, Class::Locked | Class::Protected) {
                let other =
                    names(write).find(|name| *name != path && write.op == Op::Rename).cloned();
                let (path, call) = (path.clone(), write.call.clone());
                let Write { op, killed, .. } = *write;
                out.actions.push(Action::Guarded { time, path, op, killed, other, call, standing });
            }
            // Landlock leaves the whole root open, so a failure there had another cause.
            let unfenced = refusal && is_beneath(path.as_bytes(), self.rules.root.as_bytes());
            let forbidden = matches!(standing, Standing::Forbidden | Standing::Doubtful);
            if forbidden && !unfenced && !is_excused(write, path, &ruling) {
                breaches.push((path.clone(), ruling));
            }
        }
        let rank = |(path, ruling): &(Name, Ruling)| {
            (ruling.class == Class::Outside, is_temporary(split(path.as_bytes()).1))
        };
        let Some((path, ruling)) = breaches.into_iter().min_by_key(rank) else { return false };
        if refusal {
            write.outcome = Outcome::Denied;
        }
        self.report(write, &path, &ruling, account, time);
        if self.mode == Mode::Enforce && happened(write) && !write.doubtful_path {
            let processes = self.tree.condemn(write.pid);
            if !processes.is_empty() {
                out.actions.push(Action::Stop { call: write.call.clone(), processes });
            }
        }
        true
    }

    fn report(
        &mut self,
        write: &Write,
        path: &Name,
        ruling: &Ruling,
        account: &Account,
        time: Timestamp,
    ) {
        let mut origin = self.origin(write.pid);
        if let Account::Call(binding) = account {
            origin.call = Some(binding.call.clone());
        }
        // The alert is about the file that was being saved, not about its temporary sibling.
        let saved = origin.call.as_ref().and_then(|call| call.paths.saved_through(path.as_bytes()));
        let deed = Deed { write, path: saved.unwrap_or(path), origin: &origin };
        let advice = self.rules.advice(deed.path, ruling);
        let count = write.count.into();
        self.alerts.raise(time, wording::forbidden_write(&deed, ruling, advice.clone()), count);
        if let Some(refused) = self.calls.refused_for(path.as_bytes()) {
            self.alerts.raise(
                time,
                wording::after_deny(&deed, ruling, advice, &refused.call),
                count,
            );
        }
    }
}

/// Every path that `write` has an effect on.
fn touched(write: &Write) -> impl Iterator<Item = (&Name, Effect)> {
    let effect = write.op.effect();
    let linked = write.target.as_ref().filter(|_| write.op == Op::Link);
    // Removing or moving one name of a file leaves its other names as they are.
    let same = write.same_as.as_ref().filter(|_| effect != Effect::Entry);
    (names(write).chain(same).map(move |path| (path, effect))).chain(
        linked
            .or(write.same_as.as_ref().filter(|_| write.op == Op::Link))
            .map(|path| (path, Effect::Content)),
    )
}

/// Whether the error is one that Landlock gives, for an operation that it controls.
fn looks_like_landlock(write: &Write) -> bool {
    write.outcome == Outcome::Failed
        && write.op.effect() != Effect::Metadata
        && matches!(write.errno, Some(libc::EACCES | libc::EXDEV | libc::EPERM))
}

fn is_excused(write: &Write, path: &Name, ruling: &Ruling) -> bool {
    let through_link = names(write).all(|name| name != path);
    ruling.class == Class::Outside
        && !write.killed
        && (harmless::is_probe(write) || (through_link && harmless::shares_from_store(write, path)))
}
