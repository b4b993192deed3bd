//! Raises the alerts about writes.

use std::path::Path;

use jiff::Timestamp;

use super::alerts::OWN_ID;
use super::attribute::Attribution;
use super::declared::changed_paths;
use super::held::Finding;
use super::rights::is_named_git;
use super::wording::{self, Advice, AlertedWrite, ProcessOrigin};
use super::{Correlator, Output};
use crate::records::{Alert, AlertRule, Class, GrantKind, Response, ResponseKind, Write};
use crate::sys::BytePath;

impl Correlator {
    /// Raises the alerts for a finding. A repeat is only counted, which keeps a flood cheap.
    pub(super) fn report(&mut self, finding: &Finding) {
        let Finding { violation, time, write, count, cause, call, refused, .. } = finding;
        // The alert is about the file that was being saved, not about its temporary sibling.
        let bytes = violation.path.as_bytes();
        let path = call
            .as_ref()
            .and_then(|call| call.paths.target_of_temporary(bytes))
            .unwrap_or(&violation.path);
        let rule = match violation.class {
            Class::Outside => AlertRule::OutsideRoot,
            _ => AlertRule::ProtectedWrite,
        };
        let after_deny = refused.as_ref().map(|call| (AlertRule::AfterDeny, Some(call)));
        for (rule, refused) in [(rule, None)].into_iter().chain(after_deny) {
            if self.alerts.repeats(*time, rule, path, (write, cause), *count) {
                continue;
            }
            let chain = finding.writer.as_ref().map(|writer| writer.chain()).unwrap_or_default();
            let alerted =
                AlertedWrite { write, path, origin: &ProcessOrigin { call: call.clone(), chain } };
            let removals = Vec::from_iter(
                self.grants.iter().filter(|it| it.kind == GrantKind::Disallow).cloned(),
            );
            let ruling = self.rules.judge(bytes, violation.effect, false, &removals, *time);
            let advice = self.advice_on(finding, path, ruling.class);
            let alert = match refused {
                None => wording::forbidden_write(&alerted, rule, &ruling, advice),
                Some(refused) => wording::after_deny(&alerted, &ruling.rule, advice, &refused.call),
            };
            let mut cause = cause.clone();
            cause
                .places
                .extend((violation.class != Class::Outside).then(|| ruling.rule.as_str().into()));
            self.alerts.raise_for(*time, alert, &cause, *count);
        }
    }

    /// What to do about a change to `path`.
    pub(super) fn advice(&self, path: &Path, class: Class) -> Advice {
        let person = self.rules.advice_to_person(path, class, Some(&format!("--alert {OWN_ID}")));
        Advice { person, agent: self.rules.advice(path, class) }
    }

    fn advice_on(
        &self,
        Finding { write, is_restored, .. }: &Finding,
        path: &BytePath,
        class: Class,
    ) -> Advice {
        let Advice { person, agent } = self.advice(path, class);
        let way_back = self.way_back(write, *is_restored);
        let of_git = match is_named_git(&write.exe) && self.in_root(path) && class != Class::Outside
        {
            true if *is_restored => wording::GIT_FINISHED.into(),
            true if !write.happened() => wording::git_refused(self.undo_command(write)),
            _ => String::new(),
        };
        Advice { person: person + &way_back, agent: agent + &way_back + &of_git }
    }

    /// Raises the alerts that waited for this response, or else forgets them.
    pub(super) fn handle_response(&mut self, response: &Response, out: &mut Output) {
        match (response.action, &response.path, response.through) {
            (ResponseKind::Harmless, Some(path), Some(through)) => self.held.dismiss(path, through),
            (ResponseKind::Restored | ResponseKind::Conflict, Some(path), _) => {
                self.answered(path, out)
            }
            _ => {}
        }
    }

    /// The responder has dealt with a change to `path` that was not harmless.
    pub(crate) fn answered(&mut self, path: &Path, out: &mut Output) {
        self.held.take_beneath(path).iter().for_each(|finding| self.report(finding));
        self.emit_alerts(out);
    }

    pub(super) fn report_overdue(&mut self, now: Timestamp) {
        self.held.take_due(now).iter().for_each(|finding| self.report(finding));
        self.report_missing_shells(now);
    }

    pub(super) fn report_unexplained(&mut self, write: &Write, time: Timestamp) {
        if let Some(path) = changed_paths(write).filter(|path| self.in_root(path)).last() {
            let way_back = self.way_back(write, false);
            self.raise(AlertRule::UnexplainedWrite, write, path, time, |it| {
                wording::unexplained_write(it, &way_back)
            });
        }
    }

    pub(super) fn report_shared_package(&mut self, write: &Write, time: Timestamp) {
        self.raise(AlertRule::OutsideRoot, write, &write.path, time, wording::shared_package);
    }

    /// Another team's hook has rules of its own, which show only in what it refused.
    pub(super) fn report_foreign_refusal(
        &mut self,
        write: &Write,
        attribution: &Attribution,
        time: Timestamp,
    ) {
        let Some(refused) = self.calls.still_refusing(write).cloned() else { return };
        let named = changed_paths(write).find(|changed| refused.paths.touches(changed.as_bytes()));
        let person = format!("Review the change.{}", self.way_back(write, false));
        self.raise(AlertRule::AfterDeny, write, named.unwrap_or(&write.path), time, |alerted| {
            let origin = &ProcessOrigin {
                call: attribution.call().cloned(),
                chain: alerted.origin.chain.clone(),
            };
            let advice = Advice { person, agent: "Do not try another route: ask the user.".into() };
            wording::after_deny(
                &AlertedWrite { origin, ..*alerted },
                "a refusal in the allow log",
                advice,
                &refused.call,
            )
        });
    }

    /// Raises the alert that `word` makes, unless it repeats one.
    pub(super) fn raise(
        &mut self,
        rule: AlertRule,
        write: &Write,
        path: &BytePath,
        time: Timestamp,
        word: impl FnOnce(&AlertedWrite<'_>) -> Alert,
    ) {
        let (cause, count) = (self.cause(write, path, Class::Allowed), write.count.into());
        if !self.alerts.repeats(time, rule, path, (write, &cause), count) {
            let alert = word(&AlertedWrite { write, path, origin: &self.origin(write.pid) });
            self.alerts.raise_for(time, alert, &cause, count);
        }
    }
}
