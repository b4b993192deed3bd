//! The decision on one path. [`Rules::judge`] and the compiled table both take it from here.

use jiff::Timestamp;
use monitor_common::Effect;
use monitor_common::matcher::{ALWAYS, NEVER};

use super::glob;
use super::pattern::{self, Reach};
use crate::records::{AncestorProtection, AreaKind, Class, Grant, GrantKind, Rules};
use crate::sys::BytePath;

/// The answer for one path.
#[derive(Clone, Debug)]
pub(crate) struct Ruling {
    /// Its standing. A directory above a guarded path shares that path's, for a change that could
    /// displace it.
    pub class: Class,
    /// May the change go ahead now?
    pub allowed: bool,
    /// The rule in words: its glob and where it comes from.
    pub rule: String,
    /// The path is one of a client's own bookkeeping files.
    pub bookkeeping: bool,
}

/// A list of globs in the policy, by its index where there are several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Set {
    Guard(usize),
    Except(usize),
    Anchors(usize),
    Movable,
    Area(usize),
    Withheld,
    Settings,
    Window(usize),
    Grant(usize),
}

/// Says whether the path in question is one of those that a set reaches.
pub(super) trait Holds: Fn(Set, Reach) -> bool {}
impl<F: Fn(Set, Reach) -> bool> Holds for F {}

/// What decided a change.
#[derive(Clone, Copy)]
pub(super) struct Finding {
    /// The change is allowed before this time.
    pub deadline: u64,
    pub class: Class,
    /// The set that gives the path its class.
    cause: Option<(Set, Reach)>,
    /// The set that opens it nonetheless.
    opener: Option<Set>,
}

/// Rules with their grants.
pub(super) struct Policy<'a> {
    pub rules: &'a Rules,
    pub grants: &'a [Grant],
}

/// A time as the matcher counts it. It is always below [`ALWAYS`].
pub(super) fn nanoseconds(time: Timestamp) -> u64 {
    time.as_nanosecond().clamp(NEVER.into(), (ALWAYS - 1).into()) as u64
}

impl Policy<'_> {
    pub(crate) fn globs(&self, set: Set) -> &[BytePath] {
        match set {
            Set::Guard(index) => &self.rules.guards[index].globs,
            Set::Except(index) => &self.rules.guards[index].except,
            Set::Anchors(index) => &self.rules.guards[index].anchors,
            Set::Area(index) => &self.rules.areas[index].globs,
            Set::Movable => &self.rules.movable,
            Set::Withheld => &self.rules.withheld,
            Set::Settings => &self.rules.settings,
            Set::Window(index) => &self.rules.bootstrap[index].paths,
            Set::Grant(index) => &self.grants[index].paths,
        }
    }

    /// Everything that [`Self::decide`] can ask about a path.
    pub(crate) fn questions(&self) -> Vec<(Set, Reach)> {
        use Reach::{Above, Covered, Siblings};
        let mut all = vec![
            (Set::Movable, Above),
            (Set::Withheld, Covered),
            (Set::Settings, Covered),
            (Set::Settings, Above),
        ];
        for (index, guard) in self.rules.guards.iter().enumerate() {
            if guard.ancestors == AncestorProtection::Metadata {
                all.push((Set::Guard(index), Reach::Exact));
                continue;
            }
            all.extend([(Set::Guard(index), Covered), (Set::Guard(index), Above)]);
            all.extend([(Set::Except(index), Covered), (Set::Anchors(index), Above)]);
        }
        for (index, area) in self.rules.areas.iter().enumerate() {
            all.extend([(Set::Area(index), Covered), (Set::Area(index), Above)]);
            all.extend(area.kind.is_asked_for().then_some((Set::Area(index), Siblings)));
        }
        let windows = (0..self.rules.bootstrap.len()).map(Set::Window);
        for set in windows.chain((0..self.grants.len()).map(Set::Grant)) {
            all.extend([Covered, Above, Siblings].map(|reach| (set, reach)));
        }
        all.retain(|&(set, _)| !self.globs(set).is_empty());
        all
    }

    /// A change must pass the boundary of the allowed set and every guard, so that nothing in a
    /// manifest can widen the former. The first of them to close is the finding.
    pub(crate) fn decide(&self, holds: &impl Holds, effect: Effect, client: bool) -> Finding {
        let boundary = match self.area(holds, effect) {
            cause @ Some(_) => {
                Finding { deadline: ALWAYS, class: Class::Allowed, cause, opener: None }
            }
            None => self.opening(holds, effect, Class::Outside, None, &[]),
        };
        let guards = self.rules.guards.iter().enumerate().filter_map(|(index, guard)| {
            let cause = self.guarded(holds, index, effect)?;
            Some(self.opening(holds, effect, guard.class, Some(cause), &guard.windows))
        });
        let first = guards.chain([boundary]).min_by_key(|found| (found.deadline, found.class));
        let found = first.unwrap_or(boundary);
        let saves = || {
            holds(Set::Settings, Reach::Covered)
                || effect == Effect::EmptyDirectory && holds(Set::Settings, Reach::Above)
        };
        if client && found.deadline != ALWAYS && saves() {
            return Finding { deadline: ALWAYS, opener: Some(Set::Settings), ..found };
        }
        found
    }

    pub(crate) fn is_bookkeeping(&self, holds: &impl Holds) -> bool {
        self.rules.areas.iter().enumerate().any(|(index, area)| {
            area.kind == AreaKind::Bookkeeping && holds(Set::Area(index), Reach::Covered)
        })
    }

    /// How the guard at `index` applies to the change, if it does.
    fn guarded(&self, holds: &impl Holds, index: usize, effect: Effect) -> Option<(Set, Reach)> {
        // To write a directory is to put a file where it is missing.
        let displaces = matches!(effect, Effect::Entry | Effect::Content);
        let above = [(Set::Guard(index), Reach::Above), (Set::Anchors(index), Reach::Above)];
        let above: &[_] = match self.rules.guards[index].ancestors {
            AncestorProtection::Fixed | AncestorProtection::State
                if displaces && !holds(Set::Movable, Reach::Above) =>
            {
                &above
            }
            AncestorProtection::Metadata => {
                let way = (Set::Guard(index), Reach::Exact);
                return (effect == Effect::Metadata && holds(way.0, way.1)).then_some(way);
            }
            _ => &[],
        };
        let mut ways =
            [(Set::Guard(index), Reach::Covered)].into_iter().chain(above.iter().copied());
        let way = ways.find(|&(set, reach)| holds(set, reach))?;
        (!holds(Set::Except(index), Reach::Covered)).then_some(way)
    }

    /// The part of the allowed set that the change is in.
    fn area(&self, holds: &impl Holds, effect: Effect) -> Option<(Set, Reach)> {
        self.rules.areas.iter().enumerate().find_map(|(index, area)| {
            let (set, asked) = (Set::Area(index), area.kind.is_asked_for());
            let reach = match (area.kind, effect) {
                (AreaKind::Output, Effect::Content) => Reach::Covered,
                (AreaKind::Output, _) => return None,
                (AreaKind::Device, Effect::Entry | Effect::EmptyDirectory) => return None,
                _ if holds(set, Reach::Covered) => Reach::Covered,
                (_, Effect::EmptyDirectory) => Reach::Above,
                _ if asked => Reach::Siblings,
                _ => return None,
            };
            let named = asked || area.kind == AreaKind::Output;
            (holds(set, reach) && (named || !holds(Set::Withheld, Reach::Covered)))
                .then_some((set, reach))
        })
    }

    /// Finds what keeps a path of this class open for longest.
    fn opening(
        &self,
        holds: &impl Holds,
        effect: Effect,
        class: Class,
        cause: Option<(Set, Reach)>,
        windows: &[usize],
    ) -> Finding {
        let grants = self.grants.iter().enumerate();
        let grants = grants
            .filter(|(_, grant)| grant.kind == GrantKind::Unlock || class == Class::Protected);
        let sets = grants.map(|(index, _)| Set::Grant(index));
        let beside = if effect == Effect::EmptyDirectory { Reach::Above } else { Reach::Siblings };
        let opener = sets
            .chain(windows.iter().copied().map(Set::Window))
            .filter(|&set| holds(set, Reach::Covered) || holds(set, beside))
            .max_by_key(|&set| self.deadline(set));
        Finding { deadline: opener.map_or(NEVER, |set| self.deadline(set)), class, cause, opener }
    }

    /// Until when a set counts.
    fn deadline(&self, set: Set) -> u64 {
        match set {
            Set::Grant(index) => nanoseconds(self.grants[index].until),
            Set::Window(index) if self.rules.bootstrap[index].too_long => NEVER,
            Set::Window(index) => nanoseconds(self.rules.bootstrap[index].until),
            _ => ALWAYS,
        }
    }

    /// The rule behind a finding, in words.
    fn explain(&self, found: &Finding, path: &[u8]) -> String {
        let rule = match found.cause {
            None => format!("outside the root {} and the rest of the allowed set", self.rules.root),
            Some((set, reach)) => {
                let source = match set {
                    Set::Area(index) => self.rules.areas[index].kind.describe(),
                    Set::Guard(index) | Set::Anchors(index) => &self.rules.guards[index].source,
                    _ => "",
                };
                let how = match reach {
                    Reach::Covered | Reach::Exact => "",
                    Reach::Above => "a directory above ",
                    Reach::Siblings => "a temporary file beside ",
                };
                format!("{how}{} ({source})", self.glob_for(set, reach, path))
            }
        };
        match found.opener {
            Some(Set::Grant(index)) => {
                let Grant { kind, until, .. } = &self.grants[index];
                let by = if *kind == GrantKind::Unlock { "an unlock" } else { "the sentinel" };
                format!("{rule}, opened by {by} until {until:.0}")
            }
            Some(Set::Window(index)) => {
                let until = self.rules.bootstrap[index].until;
                format!("{rule}, opened by the bootstrap window until {until:.0}")
            }
            Some(_) => format!("{rule}, which the client itself may save"),
            None => rule,
        }
    }

    /// The one glob of a set that reaches `path`, relative to the root where it lies beneath.
    fn glob_for(&self, set: Set, reach: Reach, path: &[u8]) -> BytePath {
        let reaches = |glob: &BytePath| pattern::matches(glob.as_bytes(), reach, path);
        let globs = self.globs(set).iter().filter(|glob| reaches(glob));
        let glob = globs.flat_map(glob::expand).find(reaches).unwrap_or_default();
        match glob.strip_prefix(glob::escape(&self.rules.root)) {
            Ok(relative) if !matches!(set, Set::Area(_)) => relative.into(),
            _ => glob,
        }
    }
}

impl Rules {
    /// Judges a change to the canonical `path`. `client` is true for the client process itself,
    /// which may save its own settings.
    pub(crate) fn judge(
        &self,
        path: &[u8],
        effect: Effect,
        client: bool,
        grants: &[Grant],
        now: Timestamp,
    ) -> Ruling {
        let (policy, now) = (Policy { rules: self, grants }, nanoseconds(now));
        let holds = |set, reach| {
            now < policy.deadline(set)
                && policy
                    .globs(set)
                    .iter()
                    .any(|glob| pattern::matches(glob.as_bytes(), reach, path))
        };
        let found = policy.decide(&holds, effect, client);
        Ruling {
            class: found.class,
            allowed: now < found.deadline,
            rule: policy.explain(&found, path),
            bookkeeping: policy.is_bookkeeping(&holds),
        }
    }
}
