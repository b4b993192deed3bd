//! Holds each write against the policy, and raises its alerts and actions.

use jiff::Timestamp;

use super::attribute::Attribution;
use super::named::names;
use super::tree::ProcessRole;
use super::wording::{self, Incident, Origin};
use super::{Action, ChangeStatus, Correlator, Output, harmless};
use crate::policies::TableAnswer;
use crate::records::{AlertRule, Class, Effect, Mode, Op, Outcome, Verdict, Write};
use crate::sys::{BytePath, is_beneath, is_temporary};

/// A forbidden effect on a path.
struct Breach {
    path: BytePath,
    effect: Effect,
    class: Class,
}

impl Correlator {
    pub(super) fn write(&mut self, write: &mut Write, time: Timestamp, out: &mut Output) {
        if self.table_is_stale {
            self.refresh_table();
        }
        let account = self.account(write, time);
        account.apply(write);
        if write.doubtful_path {
            self.doubtful_write = Some(time);
        }
        let refusal = self.landlocked && looks_like_landlock(write);
        if write.private || (write.outcome == Outcome::Failed && !refusal) {
            return;
        }
        if let Some(breach) = self.breach(write, time, out) {
            if refusal {
                write.outcome = Outcome::Denied;
            }
            self.report(write, &breach, &account, time);
            if self.mode == Mode::Enforce && write.happened() && !write.doubtful_path {
                let processes = self.tree.condemn(write.pid);
                if !processes.is_empty() {
                    out.actions.push(Action::Stop { call: write.call.clone(), processes });
                }
            }
            return;
        }
        if self.foreign_hook && write.happened() {
            self.report_foreign_refusal(write, &account, time);
        }
        if matches!(account, Attribution::Unexplained)
            && write.happened()
            && let Some(path) = names(write).filter(|path| self.in_root(path)).last()
            && !self.alerts.repeats(time, AlertRule::UnexplainedWrite, path, write)
        {
            let incident = Incident { write, path, origin: &self.origin(write.pid) };
            self.alerts.raise(time, wording::unexplained_write(&incident), write.count.into());
        }
    }

    /// The gravest thing that `write` does against the policy. Tells the daemon of every guarded
    /// path that it changed.
    fn breach(&self, write: &Write, time: Timestamp, out: &mut Output) -> Option<Breach> {
        let own = || {
            write.verdict != Verdict::Declared
                && self.tree.get(write.pid).is_some_and(|node| node.place == ProcessRole::Client)
        };
        let breach = |(path, effect): (&BytePath, Effect)| {
            let answer = self.table.answer(path.as_bytes(), effect, time);
            let standing = match answer {
                TableAnswer { class: Class::Allowed, .. } => return None,
                TableAnswer { allowed: true, .. } => ChangeStatus::Granted,
                TableAnswer { allowed_for_client: true, .. } if own() => ChangeStatus::ClientSaved,
                _ if write.doubtful_path => ChangeStatus::Doubtful,
                _ => ChangeStatus::Forbidden,
            };
            if write.happened() && answer.class != Class::Outside {
                let other =
                    names(write).find(|name| *name != path && write.op == Op::Rename).cloned();
                let (path, call) = (path.clone(), write.call.clone());
                let Write { op, killed, .. } = *write;
                out.actions.push(Action::Guarded { time, path, op, killed, other, call, standing });
            }
            let excused = match answer.class {
                Class::Outside => is_harmless(write, path),
                // Landlock leaves the whole root open, so a failure there had another cause.
                _ => write.outcome == Outcome::Failed && self.in_root(path),
            };
            (matches!(standing, ChangeStatus::Forbidden | ChangeStatus::Doubtful) && !excused)
                .then(|| Breach { path: path.clone(), effect, class: answer.class })
        };
        touched(write).filter_map(breach).min_by_key(|breach| {
            (breach.class == Class::Outside, is_temporary(breach.path.as_bytes()))
        })
    }

    /// Raises the alerts for a breach. A repeat is only counted, which keeps a storm cheap.
    fn report(&mut self, write: &Write, breach: &Breach, account: &Attribution, time: Timestamp) {
        let call = account.call();
        // The alert is about the file that was being saved, not about its temporary sibling.
        let bytes = breach.path.as_bytes();
        let path = call.and_then(|call| call.paths.saved_through(bytes)).unwrap_or(&breach.path);
        let rule = match breach.class {
            Class::Outside => AlertRule::OutsideRoot,
            _ => AlertRule::ProtectedWrite,
        };
        let refused = self.calls.refused_for(bytes).cloned();
        for (rule, refused) in
            [(rule, None)].into_iter().chain(refused.map(|it| (AlertRule::AfterDeny, Some(it))))
        {
            if self.alerts.repeats(time, rule, path, write) {
                continue;
            }
            let origin = Origin { call: call.cloned(), ..self.origin(write.pid) };
            let incident = Incident { write, path, origin: &origin };
            let ruling = self.rules.judge(bytes, breach.effect, false, &self.grants, time);
            let advice = self.rules.advice(path, &ruling);
            let alert = match refused {
                None => wording::forbidden_write(&incident, rule, &ruling, advice),
                Some(refused) => {
                    wording::after_deny(&incident, &ruling.rule, advice, &refused.call)
                }
            };
            self.alerts.raise(time, alert, write.count.into());
        }
    }

    /// Another team's hook has rules of its own, which show only in what it refused.
    fn report_foreign_refusal(&mut self, write: &Write, account: &Attribution, time: Timestamp) {
        let Some(refused) = self.calls.still_refusing(write).cloned() else { return };
        let named = names(write).find(|name| refused.paths.touch(name.as_bytes()));
        let path = named.unwrap_or(&write.path);
        if !self.alerts.repeats(time, AlertRule::AfterDeny, path, write) {
            let origin = Origin { call: account.call().cloned(), ..self.origin(write.pid) };
            let incident = Incident { write, path, origin: &origin };
            let (rule, advice) = ("a refusal in the allow log", "Review the change.".into());
            let alert = wording::after_deny(&incident, rule, advice, &refused.call);
            self.alerts.raise(time, alert, write.count.into());
        }
    }

    pub(super) fn in_root(&self, path: &BytePath) -> bool {
        is_beneath(path.as_bytes(), self.rules.root.as_bytes())
    }
}

/// Every path that `write` has an effect on.
fn touched(write: &Write) -> impl Iterator<Item = (&BytePath, Effect)> {
    let effect = write.op.effect();
    let original = match write.op {
        Op::Link => [&write.target, &write.same_as].map(Option::as_ref),
        // Removing or moving one name of a file leaves its other names as they are.
        _ if effect == Effect::Entry => [None, None],
        _ => [write.same_as.as_ref(), None],
    };
    let through_link = if write.op == Op::Link { Effect::Content } else { effect };
    let originals = original.into_iter().flatten().map(move |path| (path, through_link));
    names(write).map(move |path| (path, effect)).chain(originals)
}

/// Whether the error is one that Landlock gives, for an operation that it controls.
fn looks_like_landlock(write: &Write) -> bool {
    write.outcome == Outcome::Failed
        && write.op.effect() != Effect::Metadata
        && matches!(write.errno, Some(libc::EACCES | libc::EXDEV | libc::EPERM))
}

fn is_harmless(write: &Write, path: &BytePath) -> bool {
    let through_link = names(write).all(|name| name != path);
    !write.killed
        && (harmless::is_probe(write) || (through_link && harmless::shares_from_store(write, path)))
}
