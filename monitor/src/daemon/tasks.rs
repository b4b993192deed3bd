//! What a helper process reads of a session's files.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::helper::Task;
use crate::policies::{HostPolicy, SessionSpec, UserDirs};
use crate::protocol::ErrorCode::Policy;
use crate::records::{Glob, Grant, Mode, Rules};
use crate::sys::path::{is_shared, remembering_missing, resolve};
use crate::sys::{BytePath, Instance};

#[derive(Serialize, Deserialize)]
pub(crate) struct DefaultMode(pub HostPolicy, pub UserDirs);

impl Task for DefaultMode {
    const NAME: &str = "mode";
    type Answer = Mode;

    fn perform(self, _: &Instance) -> Result<Mode> {
        self.0.default_mode(&self.1).map_err(|error| Policy.tag(error))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LoadRules {
    pub host: HostPolicy,
    pub spec: SessionSpec,
    /// The policy files choose the mode.
    pub default_mode: bool,
    /// The root is as it was written, and not yet canonical.
    pub resolve_root: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Loaded {
    pub rules: Rules,
    pub mode: Mode,
    /// The root holds the home directory, or is shared like `/tmp`.
    pub is_too_wide: bool,
}

impl Task for LoadRules {
    const NAME: &str = "rules";
    type Answer = Loaded;

    fn perform(self, instance: &Instance) -> Result<Loaded> {
        let Self { host, mut spec, default_mode, resolve_root } = self;
        if default_mode {
            spec.mode = DefaultMode(host.clone(), spec.places.clone()).perform(instance)?;
        }
        if resolve_root {
            spec.root = resolve(&spec.root).into();
        }
        let rules = Rules::load(instance, &host, &spec).map_err(|error| Policy.tag(error))?;
        let home = spec.places.home.as_deref().map_or("/".into(), resolve);
        let is_too_wide = home.starts_with(&rules.root) || is_shared(&rules.root);
        Ok(Loaded { rules, mode: spec.mode, is_too_wide })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GuardedFiles(pub Rules);

impl Task for GuardedFiles {
    const NAME: &str = "guarded";
    type Answer = Vec<BytePath>;

    fn perform(self, _: &Instance) -> Result<Self::Answer> {
        remembering_missing(|| self.0.guarded_files())
    }
}

/// See [`Rules::follow_user_policy`].
#[derive(Serialize, Deserialize)]
pub(crate) struct FollowPolicy {
    pub host: HostPolicy,
    pub rules: Rules,
    pub places: UserDirs,
    pub is_fenced: bool,
}

impl Task for FollowPolicy {
    const NAME: &str = "follow";
    type Answer = (Vec<Grant>, Vec<Glob>);

    fn perform(self, _: &Instance) -> Result<Self::Answer> {
        let Self { host, rules, places, is_fenced } = self;
        let spec = SessionSpec { root: rules.root.clone(), places, ..SessionSpec::default() };
        Ok(rules.follow_user_policy(&Rules::requested(&host, &spec)?, is_fenced))
    }
}

/// Those of `globs` that a session's Landlock fence keeps closed.
#[derive(Serialize, Deserialize)]
pub(crate) struct FencedOff {
    pub rules: Rules,
    pub first_grants: Vec<Grant>,
    pub globs: Vec<Glob>,
}

impl Task for FencedOff {
    const NAME: &str = "fenced";
    type Answer = Vec<Glob>;

    fn perform(self, _: &Instance) -> Result<Self::Answer> {
        let is_open = self.rules.open_in_fence(&self.first_grants);
        Ok(self.globs.into_iter().filter(|glob| !is_open(glob)).collect())
    }
}
