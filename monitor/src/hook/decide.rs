//! The decision: may a call with this intent go ahead?

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fs;
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow};
use jiff::Timestamp;

use super::caller::Position;
use super::own_commands::OwnCommand;
use super::project;
use crate::clients::Intent;
use crate::config::HostConfig;
use crate::policies::{FileGrants, Ruling};
use crate::records::{Class, Effect, Grant, Mode, Rules};
use crate::shell::Change;
use crate::sys::{BytePath, Instance, printable};

/// How many further paths a refusal names after the first.
const MAX_LISTED_PATHS: usize = 5;

/// Why a call may not go ahead.
#[derive(Debug)]
pub(crate) struct Refusal {
    /// The paths that it may not change. Empty if it is refused for another cause.
    pub paths: Vec<BytePath>,
    /// The cause and the way to proceed, for the agent.
    pub reason: String,
}

impl Refusal {
    /// The refusal of a call that may write and cannot be judged.
    pub(crate) fn undecided(error: &anyhow::Error) -> Self {
        let reason = format!("agentwatch cannot check this call, and so refuses it: {error:#}");
        Self { paths: Vec::new(), reason }
    }
}

/// Decides on tool calls for one caller.
pub(crate) struct Gate<'a> {
    instance: &'a Instance,
    caller: Position<'a>,
    cwd: &'a Path,
}

impl<'a> Gate<'a> {
    /// The gate for calls that `caller` makes in `cwd`.
    pub(crate) fn new(instance: &'a Instance, caller: Position<'a>, cwd: &'a Path) -> Self {
        Self { instance, caller, cwd }
    }

    /// `None` if the call may go ahead. Without rules to go by, only a call that reads may.
    pub(crate) fn decide(&self, intent: &Intent) -> Option<Refusal> {
        if intent.only_reads() && intent.seen.agentwatch.is_empty() {
            return None;
        }
        let commands = || {
            intent.seen.agentwatch.iter().filter_map(|words| OwnCommand::parse(words, self.caller))
        };
        if let Some(OwnCommand::UserOnly(name)) = commands().find(|it| *it != OwnCommand::Activate)
        {
            return Some(user_only_refusal(&name));
        }
        let judges = match self.judges(intent) {
            Ok(judges) => judges,
            Err(_) if intent.only_reads() => return None,
            Err(error) => return Some(Refusal::undecided(&error)),
        };
        judges.iter().find_map(|judge| {
            if judge.rules.user_activates && commands().next().is_some() {
                return Some(user_only_refusal("sentinel activate"));
            }
            judge.refusal(intent).unwrap_or_else(|error| Some(Refusal::undecided(&error)))
        })
    }

    /// For `check`: the strictest ruling on the path of each change that the intent shows.
    pub(crate) fn rulings(&self, intent: &Intent) -> Result<Vec<Ruling>> {
        let (judges, now) = (self.judges(intent)?, Timestamp::now());
        let strictest = intent.seen.changes.iter().map(|change| {
            let path = BytePath::from(change.path.as_path());
            let rulings = judges.iter().map(|Judge { rules, grants, .. }| {
                rules.judge(path.as_bytes(), effect_of(change, rules), false, grants, now)
            });
            rulings.min_by_key(|ruling| (ruling.allowed, ruling.class)).context("no rules apply")
        });
        strictest.collect()
    }

    /// Every set of rules that applies. Each of them must allow the call.
    fn judges(&self, intent: &Intent) -> Result<Vec<Judge<'a>>> {
        if let Position::InSession(sessions) = self.caller {
            let judges = sessions.iter().map(|session| Judge {
                rules: Cow::Borrowed(&session.rules),
                grants: Cow::Borrowed(&session.grants),
                refuse_outside: session.mode == Mode::Enforce,
                outside_session: false,
                hard_linked: OnceCell::new(),
            });
            return Ok(judges.collect());
        }
        let policy_error = |cause: anyhow::Error| {
            anyhow!(
                "the policy does not load: {cause:#}. The user can mend that in their own terminal, \
                 where `agentwatch check .` shows whether it is sound."
            )
        };
        let host = HostConfig::load(self.instance).map_err(policy_error)?.policy;
        let paths = intent.seen.changes.iter().chain(&intent.possible).map(|change| &*change.path);
        let projects =
            project::concerned(self.instance, &host, self.cwd, paths).map_err(policy_error)?;
        let file_grants = match self.caller {
            Position::Outside => FileGrants::read(self.instance, &host, &projects),
            // A session's processes can write the grant files, so the files count only outside one.
            _ => FileGrants::default(),
        };
        let judges = projects.into_iter().map(|rules| Judge {
            grants: file_grants.live(&rules).into(),
            rules: Cow::Owned(rules),
            refuse_outside: false,
            outside_session: matches!(self.caller, Position::Outside),
            hard_linked: OnceCell::new(),
        });
        Ok(judges.collect())
    }
}

/// One session's or project's rules, with the grants that count under them.
struct Judge<'a> {
    rules: Cow<'a, Rules>,
    grants: Cow<'a, [Grant]>,
    /// Paths outside the allowed set are refused too.
    refuse_outside: bool,
    outside_session: bool,
    hard_linked: OnceCell<Vec<(FileId, BytePath)>>,
}

/// A device and an inode.
type FileId = (u64, u64);

/// A path that a change may not touch.
struct RefusedChange<'a> {
    change: &'a Change,
    path: BytePath,
    ruling: Ruling,
}

impl Judge<'_> {
    fn refusal(&self, intent: &Intent) -> Result<Option<Refusal>> {
        let seen = intent.seen.changes.iter().map(|change| (change, self.refuse_outside));
        let mut refused_changes = Vec::new();
        for (change, refuse_outside) in
            seen.chain(intent.possible.iter().map(|change| (change, false)))
        {
            let found = self.refused_path(change, refuse_outside)?;
            refused_changes.extend(found.map(|(path, ruling)| RefusedChange {
                change,
                path,
                ruling,
            }));
        }
        Ok(self.explain(&refused_changes))
    }

    /// The change's own path, or else a guarded file that it reaches: beneath it, or by a hard link.
    fn refused_path(
        &self,
        change: &Change,
        refuse_outside: bool,
    ) -> Result<Option<(BytePath, Ruling)>> {
        // `git clean` and the like remove the sentinel's file, which only closes the sentinel.
        if change.sweep && self.holds_at_most_the_sentinel(&change.path) {
            return Ok(None);
        }
        let now = Timestamp::now();
        let effect = effect_of(change, &self.rules);
        let refuse = |path: BytePath| {
            let ruling = self.rules.judge(path.as_bytes(), effect, false, &self.grants, now);
            (!ruling.allowed && (refuse_outside || ruling.class != Class::Outside))
                .then_some((path, ruling))
        };
        if let Some(refused) = refuse(change.path.as_path().into()) {
            return Ok(Some(refused));
        }
        let Ok(found) = fs::symlink_metadata(&change.path) else { return Ok(None) };
        if found.is_dir() && change.recursive {
            return Ok(self.rules.guarded_beneath(&change.path, change.effect, &self.grants, now));
        }
        if !found.is_file() || found.nlink() == 1 || change.effect == Effect::Entry {
            return Ok(None);
        }
        let file = (found.dev(), found.ino());
        let links = self.hard_linked_files()?.iter().filter(|(id, _)| *id == file);
        Ok(links.map(|(_, path)| path.clone()).find_map(refuse))
    }

    /// Whether `path` is the sentinel's file, outside a session, or its directory with no other file.
    fn holds_at_most_the_sentinel(&self, path: &Path) -> bool {
        let is_sentinel = |path: &Path| self.outside_session && *path == *self.rules.sentinel;
        let only_sentinel =
            |mut entries: fs::ReadDir| entries.all(|it| it.is_ok_and(|it| is_sentinel(&it.path())));
        is_sentinel(path)
            || self.rules.sentinel.parent() == Some(path)
                && fs::read_dir(path).is_ok_and(only_sentinel)
    }

    /// The guarded files that have more than one hard link.
    fn hard_linked_files(&self) -> Result<&[(FileId, BytePath)]> {
        if let Some(hard_linked) = self.hard_linked.get() {
            return Ok(hard_linked);
        }
        let hard_linked = self.rules.guarded_files()?.into_iter().filter_map(|path| {
            let found = fs::symlink_metadata(&path).ok()?;
            (found.is_file() && found.nlink() > 1).then(|| ((found.dev(), found.ino()), path))
        });
        Ok(self.hard_linked.get_or_init(|| hard_linked.collect()))
    }

    fn explain(&self, refused_changes: &[RefusedChange]) -> Option<Refusal> {
        // Name a locked path first if there is one: advice to open a sentinel would not be enough.
        let locked = refused_changes.iter().find(|refused| refused.ruling.class == Class::Locked);
        let RefusedChange { change, path, ruling } = locked.or(refused_changes.first())?;
        let mut paths: Vec<_> =
            refused_changes.iter().map(|refused| refused.path.clone()).collect();
        paths.sort();
        paths.dedup();

        let class = match ruling.class {
            Class::Locked => "locked",
            Class::Protected => "protected",
            Class::Allowed | Class::Outside => "not this session's to write",
        };
        let mut reason =
            format!("agentwatch: `{}` would change {path}", printable(change.by.as_bytes()));
        if **path != change.path {
            reason += &format!(" through {}", BytePath::from(change.path.as_path()));
        }
        reason += &format!(", which is {class}. The rule: {}.", ruling.rule);
        let others: Vec<_> = paths.iter().filter(|other| *other != path).collect();
        if !others.is_empty() {
            let named: Vec<_> =
                others.iter().take(MAX_LISTED_PATHS).map(ToString::to_string).collect();
            let more = if others.len() > MAX_LISTED_PATHS { ", and more" } else { "" };
            reason += &format!(" Also refused: {}{more}.", named.join(", "));
        }
        if change.git {
            reason += " The git command is refused whole, and nothing has moved. Run it again once \
                       those paths are open, or ask the user to run it in their own terminal.";
        }
        Some(Refusal { reason: format!("{reason} {}", self.rules.advice(path, ruling)), paths })
    }
}

fn user_only_refusal(name: &str) -> Refusal {
    let reason = format!(
        "agentwatch: only the user may run `agentwatch {name}` here. Tell them what you need and \
         why, and ask them to run it in their own terminal."
    );
    Refusal { paths: Vec::new(), reason }
}

fn effect_of(change: &Change, rules: &Rules) -> Effect {
    if change.recursive { rules.effect_on_tree(&change.path, change.effect) } else { change.effect }
}
