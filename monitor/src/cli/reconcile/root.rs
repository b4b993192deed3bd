//! The project and the policy for events that do not hold their own.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context as _, Result};

use crate::config::HostConfig;
use crate::policies::default_root;
use crate::records::{Body, Record, Rules, Session};
use crate::sys::{BytePath, Instance};

/// Works out the project root from `--root`, the records and the working directory.
pub(crate) struct RootFinder {
    given: Option<BytePath>,
    /// The project in the working directory, unless that is gone.
    here: Option<BytePath>,
    /// Some record names a path in that project.
    named_here: bool,
    /// Some call names a path.
    declared: bool,
    /// What was assumed, if anything had to be.
    pub note: Option<String>,
}

impl RootFinder {
    /// `given` is `--root`.
    pub(crate) fn new(given: Option<&Path>) -> Result<Self> {
        let whole = |root| fs::canonicalize(root).or_else(|_| std::path::absolute(root));
        let given = given.map(whole).transpose()?.map(BytePath::from);
        let here = env::current_dir().ok().and_then(|cwd| default_root(&cwd).ok());
        Ok(Self { given, here, named_here: false, declared: false, note: None })
    }

    /// Learns from a record that is still to come.
    pub(crate) fn preview(&mut self, record: &Record) {
        let paths = match &record.body {
            Body::Write(write) => std::slice::from_ref(&write.path),
            Body::Call(call) => &call.paths,
            _ => return,
        };
        self.declared |= matches!(record.body, Body::Call(_)) && !paths.is_empty();
        let is_here =
            |path: &BytePath| self.here.as_ref().is_some_and(|here| path.starts_with(here));
        self.named_here = self.named_here || paths.iter().any(is_here);
    }

    /// The policy of this machine for the session that began with `start`.
    pub(crate) fn rules(&mut self, start: &Session) -> Result<Rules> {
        let recorded = Some(&start.root).filter(|root| root.is_absolute());
        let root = self.given.as_ref().or(recorded).cloned().unwrap_or_else(|| self.assume());
        let instance = Instance::from_env();
        Rules::of_plain_run(&instance, &HostConfig::load(&instance)?.policy, root.clone())
            .with_context(|| {
                format!("the events hold no policy, and that of {root} cannot be read")
            })
    }

    /// The current project, unless the records show that they are about another.
    fn assume(&mut self) -> BytePath {
        let here = self.here.clone().filter(|_| self.named_here || !self.declared);
        let assumed = here.as_ref().map_or("no write counts as outside it".into(), |root| {
            format!("it is taken to be {root}")
        });
        self.note = Some(format!("the events name no root, so {assumed}: give it with --root"));
        here.unwrap_or_else(|| "/".into())
    }
}
