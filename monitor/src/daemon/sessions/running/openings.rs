//! The grants that nobody asks for by name: those of the user policy, and those for one call's git.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;

use super::RunningSession;
use crate::config::HostConfig;
use crate::daemon::saved::SessionInfo;
use crate::daemon::sessions::parts;
use crate::daemon::tasks::{FencedOff, FollowPolicy};
use crate::policies::escape;
use crate::records::{CallId, Glob, Grant, GrantKind, Layer, Opening};
use crate::sys::lock;

/// How long git's opening lasts if its call never ends, as when the user declines it.
const GIT_LIFETIME: Duration = Duration::from_mins(10);
/// The most earlier versions that the hook is told of.
const MAX_EARLIER: usize = 256;

impl RunningSession {
    /// Allows what the user policy allows now. Returns whether that changed anything, and the globs
    /// that its Landlock fence keeps closed.
    pub(crate) async fn follow_user_policy(
        &self,
        config: Arc<HostConfig>,
    ) -> Result<(bool, Vec<Glob>)> {
        let SessionInfo { rules, places, start, .. } = &*self.info;
        let task = FollowPolicy {
            host: config.policy.clone(),
            rules: rules.clone(),
            places: places.clone().context("an older version of agentwatch started it")?,
            is_fenced: start.layers.contains(&Layer::Landlock),
        };
        let (wanted, left_out) = parts::read_files(&self.services, &self.info, task).await?;
        let is_of_policy =
            |grant: &Grant| matches!(grant.kind, GrantKind::Allow | GrantKind::Disallow);
        let present = self.grants();
        let added = Vec::from_iter(wanted.iter().filter(|grant| !present.contains(grant)).cloned());
        let has_added = !added.is_empty();
        let closes = |grant: &Grant| is_of_policy(grant) && !wanted.contains(grant);
        let closed = self.change_grants(self.info.owner.uid, closes, added).await?;
        Ok((has_added || !closed.is_empty(), left_out))
    }

    /// Those of `globs` that its Landlock fence keeps closed, if it has one.
    pub(crate) async fn fenced_off(&self, globs: Vec<Glob>) -> Result<Vec<Glob>> {
        if globs.is_empty() || !self.info.start.layers.contains(&Layer::Landlock) {
            return Ok(Vec::new());
        }
        self.quota.short_turn().await;
        let (rules, first_grants) = (self.info.rules.clone(), self.info.first_grants.clone());
        parts::read_files(&self.services, &self.info, FencedOff { rules, first_grants, globs })
            .await
    }

    /// Lets the git of `call` write these files. A session that only audits compares nothing, so there they
    /// are simply open.
    pub(crate) async fn open_for_git(&self, call: CallId, openings: &[Opening]) -> Result<()> {
        self.note_earlier(openings);
        let kind = if self.enforces() { GrantKind::Git } else { GrantKind::Sentinel };
        let paths = openings.iter().map(|it| escape(&it.path)).collect();
        let grant = Grant { kind, paths, until: Timestamp::now() + GIT_LIFETIME };
        self.change_grants(self.info.owner.uid, |_| false, vec![grant.clone()]).await?;
        let mut open = lock(&self.git_grants);
        open.retain(|(_, grant)| grant.until > Timestamp::now());
        open.push((call, grant));
        Ok(())
    }

    fn note_earlier(&self, openings: &[Opening]) {
        let mut earlier = lock(&self.earlier);
        for version in openings.iter().filter_map(|it| Some((it.path.clone(), it.before.clone()?)))
        {
            earlier.retain(|it| *it != version);
            earlier.push(version);
        }
        let excess = earlier.len().saturating_sub(MAX_EARLIER);
        earlier.drain(..excess);
    }

    pub(crate) async fn close_for_git(&self, call: &CallId) -> Result<()> {
        let ended = Vec::from_iter(
            lock(&self.git_grants).extract_if(.., |(of, _)| of == call).map(|(_, grant)| grant),
        );
        if !ended.is_empty() {
            self.change_grants(self.info.owner.uid, |grant| ended.contains(grant), Vec::new())
                .await?;
        }
        Ok(())
    }
}
