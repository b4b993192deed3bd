//! Checks each write against the policy, and raises its alerts and actions.

use jiff::Timestamp;

use super::attribute::Attribution;
use super::declared::changed_paths;
use super::wording::{self, AlertedWrite, ProcessOrigin};
use super::{Action, ChangeStatus, Correlator, GuardedChange, Output, harmless};
use crate::policies::TableAnswer;
use crate::records::{AlertRule, Class, Effect, Mode, Op, Outcome, Verdict, Write};
use crate::sys::{BytePath, is_beneath, is_temporary};

/// A forbidden effect on a path.
struct Violation {
    path: BytePath,
    effect: Effect,
    class: Class,
    /// The responder can put back all that the write has done wrong.
    is_restorable: bool,
}

impl Correlator {
    pub(super) fn handle_write(&mut self, write: &mut Write, time: Timestamp, out: &mut Output) {
        if self.table_is_stale {
            self.refresh_table();
        }
        write.helper = write.helper.or_else(|| self.tree.get(write.pid)?.adopted_as);
        let attribution = self.attribute(write, time);
        attribution.apply(write);
        if write.doubtful_path {
            self.last_doubtful_write = Some(time);
        }
        let landlock_refusal = self.landlocked && looks_like_landlock(write);
        if write.private || (write.outcome == Outcome::Failed && !landlock_refusal) {
            return;
        }
        self.tell_history(write, time, out);
        if let Some(violation) = self.violation(write, time, out) {
            if landlock_refusal {
                write.outcome = Outcome::Denied;
            }
            self.report(write, &violation, &attribution, time);
            let must_stop = write.happened() && !write.doubtful_path && !violation.is_restorable;
            if self.mode == Mode::Enforce && must_stop {
                let processes = self.tree.select_for_kill(write.pid);
                if !processes.is_empty() {
                    out.actions.push(Action::Stop { call: write.call.clone(), processes });
                }
            }
            return;
        }
        if write.happened() {
            self.note_new_git(write);
            self.ask_for_look(write, time, out);
        }
        if self.foreign_hook && write.happened() {
            self.report_foreign_refusal(write, &attribution, time);
        }
        if matches!(attribution, Attribution::Unexplained)
            && write.happened()
            && let Some(path) = changed_paths(write).filter(|path| self.in_root(path)).last()
            && !self.alerts.repeats(time, AlertRule::UnexplainedWrite, path, write)
        {
            let alerted = AlertedWrite { write, path, origin: &self.origin(write.pid) };
            let mut alert = wording::unexplained_write(&alerted);
            alert.advice += &self.way_back(write, false);
            self.alerts.raise(time, alert, write.count.into());
        }
    }

    /// The worst violation in `write`: a guarded path before one outside, and a real file before a
    /// temporary one. Also tells the daemon of every guarded path that it changed.
    fn violation(&self, write: &Write, time: Timestamp, out: &mut Output) -> Option<Violation> {
        let violation = |(path, effect): (&BytePath, Effect)| {
            let answer = self.table.answer(path.as_bytes(), effect, time);
            let status = match answer {
                TableAnswer { class: Class::Allowed, .. } => return None,
                TableAnswer { allowed: true, .. } => ChangeStatus::Granted,
                _ if answer.helpers.has_git() && self.runs_git(write) => ChangeStatus::Granted,
                // What a call names is the agent's change, whichever process makes it.
                _ if write.verdict != Verdict::Declared
                    && let Some(status) = self.own_change(write, answer, time) =>
                {
                    status
                }
                _ if write.doubtful_path => ChangeStatus::Doubtful,
                _ => ChangeStatus::Forbidden,
            };
            if write.happened() && answer.class != Class::Outside {
                let other = changed_paths(write)
                    .find(|changed| *changed != path && write.op == Op::Rename)
                    .or(write
                        .target
                        .as_ref()
                        .filter(|_| write.op == Op::Link && *path == write.path))
                    .cloned();
                out.actions.push(Action::Guarded(GuardedChange {
                    killed: write.killed,
                    offender: self.tree.get(write.pid).map(|node| node.lineage.id),
                    other,
                    has_arrived: write.exchange || write.to.as_ref() == Some(path),
                    ..GuardedChange::new(time, path.clone(), write.op, write.call.clone(), status)
                }));
            } else if write.happened() && status.is_forbidden() {
                out.actions.push(Action::Strayed(path.clone(), write.op));
            }
            let excused = match answer.class {
                Class::Outside => is_harmless(write, path),
                // Landlock leaves the whole root open, so a failure there had another cause.
                _ => write.outcome == Outcome::Failed && self.in_root(path),
            };
            let (class, is_restorable) = (answer.class, answer.restorable);
            (status.is_forbidden() && !excused).then(|| Violation {
                path: path.clone(),
                effect,
                class,
                is_restorable,
            })
        };
        let rank = |it: &Violation| (it.class == Class::Outside, is_temporary(it.path.as_bytes()));
        affected_paths(write).filter_map(violation).reduce(|a, b| {
            let is_restorable = a.is_restorable && b.is_restorable;
            Violation { is_restorable, ..if rank(&b) < rank(&a) { b } else { a } }
        })
    }

    /// Raises the alerts for a violation. A repeat is only counted, which keeps a flood cheap.
    fn report(
        &mut self,
        write: &Write,
        violation: &Violation,
        attribution: &Attribution,
        time: Timestamp,
    ) {
        let call = attribution.call();
        // The alert is about the file that was being saved, not about its temporary sibling.
        let bytes = violation.path.as_bytes();
        let path =
            call.and_then(|call| call.paths.target_of_temporary(bytes)).unwrap_or(&violation.path);
        let rule = match violation.class {
            Class::Outside => AlertRule::OutsideRoot,
            _ => AlertRule::ProtectedWrite,
        };
        let refused = self.calls.refused_for(bytes).cloned();
        let after_deny = refused.map(|call| (AlertRule::AfterDeny, Some(call)));
        for (rule, refused) in [(rule, None)].into_iter().chain(after_deny) {
            if self.alerts.repeats(time, rule, path, write) {
                continue;
            }
            let origin = ProcessOrigin { call: call.cloned(), ..self.origin(write.pid) };
            let alerted = AlertedWrite { write, path, origin: &origin };
            let ruling = self.rules.judge(bytes, violation.effect, false, &self.grants, time);
            let is_restored = self.mode == Mode::Enforce && violation.is_restorable;
            let advice = self.rules.advice(path, &ruling) + &self.way_back(write, is_restored);
            let alert = match refused {
                None => wording::forbidden_write(&alerted, rule, &ruling, advice),
                Some(refused) => wording::after_deny(&alerted, &ruling.rule, advice, &refused.call),
            };
            self.alerts.raise(time, alert, write.count.into());
        }
    }

    /// Another team's hook has rules of its own, which show only in what it refused.
    fn report_foreign_refusal(
        &mut self,
        write: &Write,
        attribution: &Attribution,
        time: Timestamp,
    ) {
        let Some(refused) = self.calls.still_refusing(write).cloned() else { return };
        let named = changed_paths(write).find(|changed| refused.paths.touches(changed.as_bytes()));
        let path = named.unwrap_or(&write.path);
        if !self.alerts.repeats(time, AlertRule::AfterDeny, path, write) {
            let origin =
                ProcessOrigin { call: attribution.call().cloned(), ..self.origin(write.pid) };
            let alerted = AlertedWrite { write, path, origin: &origin };
            let (rule, advice) = (
                "a refusal in the allow log",
                format!("Review the change.{}", self.way_back(write, false)),
            );
            let alert = wording::after_deny(&alerted, rule, advice, &refused.call);
            self.alerts.raise(time, alert, write.count.into());
        }
    }

    pub(super) fn in_root(&self, path: &BytePath) -> bool {
        is_beneath(path.as_bytes(), self.rules.root.as_bytes())
    }
}

/// Every path that `write` has an effect on.
fn affected_paths(write: &Write) -> impl Iterator<Item = (&BytePath, Effect)> {
    let effect = write.op.effect();
    let original = match write.op {
        Op::Link => [&write.target, &write.same_as].map(Option::as_ref),
        // Removing or moving one hard link leaves the file's other links as they are.
        _ if effect == Effect::Entry => [None, None],
        _ => [write.same_as.as_ref(), None],
    };
    let through_link = if write.op == Op::Link { Effect::Content } else { effect };
    let originals = original.into_iter().flatten().map(move |path| (path, through_link));
    changed_paths(write).map(move |path| (path, effect)).chain(originals)
}

/// Whether the error is one that Landlock gives, for an operation that it controls.
fn looks_like_landlock(write: &Write) -> bool {
    write.outcome == Outcome::Failed
        && write.op.effect() != Effect::Metadata
        && matches!(write.errno, Some(libc::EACCES | libc::EXDEV | libc::EPERM))
}

fn is_harmless(write: &Write, path: &BytePath) -> bool {
    let through_link = changed_paths(write).all(|changed| changed != path);
    !write.killed
        && (harmless::is_probe(write) || (through_link && harmless::shares_from_store(write, path)))
}
