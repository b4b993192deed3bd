//! Checks each write against the policy, and says what the daemon must do about it.

use jiff::{SignedDuration, Timestamp};

use super::attribute::Attribution;
use super::declared::changed_paths;
use super::held::{Finding, Violation};
use super::{Action, ChangeStatus, Correlator, GuardedChange, Output, harmless};
use crate::policies::TableAnswer;
use crate::records::{Class, Effect, Harmless, Mode, Op, Outcome, Verdict, Write};
use crate::sys::{BytePath, is_beneath, is_temporary};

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
            write.harmless = None;
            return;
        }
        self.tell_history(write, time, out);
        let mut violations = self.violations(write, time, out);
        let is_tried =
            |it: &Violation| self.rules.is_probe(write.exe.base_name(), it.path.as_bytes());
        let is_spared = violations.iter().all(|it| it.is_restorable || is_tried(it));
        let mut harmless = None;
        let mut is_excused = |it: &Violation| {
            self.why_harmless(write, &it.path, time).inspect(|&why| harmless = Some(why)).is_some()
        };
        violations.retain(|it| !is_excused(it));
        write.harmless = harmless.filter(|_| violations.is_empty());
        if !violations.is_empty() || write.harmless == Some(Harmless::Canary) {
            if landlock_refusal {
                write.outcome = Outcome::Denied;
            }
            self.report_or_hold(write, violations, &attribution, time);
            if self.mode == Mode::Enforce && write.happened() && !write.doubtful_path && !is_spared
            {
                let processes = self.tree.select_for_kill(write.pid);
                if !processes.is_empty() {
                    out.actions.push(Action::Stop { call: write.call.clone(), processes });
                }
            }
        } else if write.happened() {
            self.note_new_git(write);
            self.note_made(write, out);
            self.ask_for_look(write, time, out);
            if harmless::writes_shared_package(write) {
                self.report_shared_package(write, time);
            }
            if self.foreign_hook {
                self.report_foreign_refusal(write, &attribution, time);
            }
            if matches!(attribution, Attribution::Unexplained) {
                self.report_unexplained(write, time);
            }
        }
    }

    /// The violations in `write`, the worst first: a guarded path before one outside, and a real file
    /// before a temporary one. Also tells the daemon of every guarded path that it changed.
    fn violations(&self, write: &Write, time: Timestamp, out: &mut Output) -> Vec<Violation> {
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
            let wait = (status.is_forbidden() && write.happened())
                .then(|| self.wait_for(write, path, answer))
                .flatten();
            if write.happened() && (answer.class != Class::Outside || answer.restorable) {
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
                    wait,
                    has_arrived: write.exchange || write.to.as_ref() == Some(path),
                    ..GuardedChange::new(time, path.clone(), write.op, write.call.clone(), status)
                }));
            } else if write.happened() && status.is_forbidden() {
                out.actions.push(Action::Strayed(path.clone(), write.op));
            }
            // Landlock leaves the whole root open, so a failure there had another cause.
            let has_failed = answer.class != Class::Outside
                && write.outcome == Outcome::Failed
                && self.in_root(path);
            (status.is_forbidden() && !has_failed).then(|| Violation {
                path: path.clone(),
                effect,
                class: answer.class,
                is_restorable: answer.restorable,
                wait: wait
                    .map_or(SignedDuration::ZERO, |it| it.longest.try_into().unwrap_or_default()),
            })
        };
        let mut violations = Vec::from_iter(affected_paths(write).filter_map(violation));
        violations.sort_by_key(|it| (it.class == Class::Outside, is_temporary(it.path.as_bytes())));
        violations
    }

    /// Raises the alerts for the worst violation. If the responder will compare the files, it has them
    /// all wait for that.
    fn report_or_hold(
        &mut self,
        write: &Write,
        violations: Vec<Violation>,
        attribution: &Attribution,
        time: Timestamp,
    ) {
        let is_restored = write.happened() && violations.iter().all(|it| it.is_restorable);
        let is_held = self.compares && is_restored && !write.doubtful_path;
        let reported = if is_held { violations.len() } else { 1 };
        for (index, violation) in violations.into_iter().take(reported).enumerate() {
            let finding = Finding {
                time,
                count: if index == 0 { write.count.into() } else { 0 },
                cause: self.cause(write, &violation.path, violation.class),
                call: attribution.call().cloned(),
                refused: self.calls.refused_for(violation.path.as_bytes()).cloned(),
                writer: self.tree.get(write.pid).map(|node| node.lineage.clone()),
                is_restored: is_restored && self.mode == Mode::Enforce,
                write: write.clone(),
                violation,
            };
            let due = if is_held { self.held.hold(finding) } else { Some(finding) };
            due.into_iter().for_each(|finding| self.report(&finding));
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
