//! Opening, closing and listing grants, wherever they are held.
//!
//! In a session only the daemon is asked. From outside, a project may have sessions and clients
//! with the gate alone at once, so the user's grants go both to the daemon and to a file.

mod file;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use file::GrantFile;
pub(crate) use file::Kept;
use jiff::Timestamp;
use rustix::process::geteuid;
use serde::Serialize;

use super::caller::{self, Caller};
use super::project;
use crate::instance::Instance;
use crate::policy::{Host, MANIFEST, Rules};
use crate::record::{Grant, GrantKind, Name, SessionId};
use crate::server::connection::Connection;
use crate::server::protocol::{Reply, Request, Scope};

const CUT_OFF: &str = "the daemon holds a session's grants, and does not answer: the user can \
                       restart it";

/// A grant, and where it holds.
#[derive(Debug, Serialize)]
pub struct Held {
    /// Its session, or `None` for clients with the gate alone.
    pub session: Option<SessionId>,
    /// The grant.
    #[serde(flatten)]
    pub grant: Grant,
}

/// The grants of a project, as seen from one directory in it.
pub struct Grants {
    instance: Instance,
    cwd: PathBuf,
}

impl Grants {
    /// Those of the project that `cwd` is in.
    pub fn new(instance: Instance, cwd: PathBuf) -> Self {
        Self { instance, cwd }
    }

    /// Opens a sentinel for the absolute globs `paths`.
    pub fn activate(&self, paths: &[Name], lifetime: Duration) -> Result<Vec<Held>> {
        let kind = GrantKind::Sentinel;
        let request = opening(kind, paths, lifetime, self.here());
        let daemon = match Caller::find(&self.instance) {
            Caller::InSession(mut daemon, _) => return ask(Some(&mut daemon), &request),
            Caller::CutOff => bail!(CUT_OFF),
            Caller::Outside(daemon) => daemon,
        };
        let by_user = caller::client_above().is_none() && caller::is_typed();
        let (rules, now) = (self.rules()?, Timestamp::now());
        let grant = rules.grant(kind, paths, lifetime, by_user, now)?;
        // An agent outside every session has no say in them.
        let mut held = ask(daemon.filter(|_| by_user).as_mut(), &request)?;
        GrantFile::sentinel(&rules).add(&self.instance, &grant, now, by_user, Vec::new())?;
        held.push(Held::in_file(grant));
        Ok(held)
    }

    /// Opens an unlock for the absolute globs `paths`, in one session or wherever it concerns.
    pub fn unlock(
        &self,
        paths: &[Name],
        lifetime: Duration,
        session: Option<SessionId>,
    ) -> Result<Vec<Held>> {
        let kind = GrantKind::Unlock;
        let mut daemon = caller::require_user(&self.instance, "unlock")?;
        ensure!(
            caller::is_typed(),
            "`unlock` needs a terminal: type it yourself, or run it as root"
        );
        if let Some(id) = session {
            let held =
                ask(daemon.as_mut(), &opening(kind, paths, lifetime, Scope::Session(id.clone())))?;
            ensure!(!held.is_empty(), "no session {id:?} is running: see `agentwatch sessions`");
            return Ok(held);
        }
        ensure!(
            !Host::load(&self.instance)?.unlock_root_only || geteuid().is_root(),
            "the host policy reserves `unlock` for root: run it with sudo"
        );
        let (rules, now) = (self.rules()?, Timestamp::now());
        let grant = rules.grant(kind, paths, lifetime, true, now)?;
        // The sessions here, or else where the paths are, or else, from no project at all, any.
        let mut scopes = vec![self.here()];
        scopes.extend(paths.first().cloned().map(Scope::Directory));
        let in_project = [MANIFEST, ".git"].iter().any(|name| rules.root.join(name).exists());
        scopes.extend((!in_project).then_some(Scope::All));
        let mut held = Vec::new();
        for scope in scopes.iter().cloned() {
            if held.is_empty() {
                held = ask(daemon.as_mut(), &opening(kind, paths, lifetime, scope))?;
            }
        }
        GrantFile::unlocks(&self.instance)?.add(&self.instance, &grant, now, true, scopes)?;
        held.push(Held::in_file(grant));
        Ok(held)
    }

    /// Ends the project's sentinels, and returns them.
    pub fn deactivate(&self) -> Result<Vec<Held>> {
        self.close(GrantKind::Sentinel, self.here(), || Ok(GrantFile::sentinel(&self.rules()?)))
    }

    /// Ends the unlocks of one session, or all of this user's, and returns them.
    pub fn lock(&self, session: Option<SessionId>) -> Result<Vec<Held>> {
        let scope = session.map_or(Scope::All, Scope::Session);
        self.close(GrantKind::Unlock, scope, || GrantFile::unlocks(&self.instance))
    }

    fn close(
        &self,
        kind: GrantKind,
        scope: Scope,
        file: impl Fn() -> Result<GrantFile>,
    ) -> Result<Vec<Held>> {
        let one_session = matches!(scope, Scope::Session(_));
        let request = Request::Revoke { kind: Some(kind), scope };
        let daemon = match Caller::find(&self.instance) {
            Caller::InSession(mut daemon, _) => return ask(Some(&mut daemon), &request),
            Caller::CutOff => bail!(CUT_OFF),
            Caller::Outside(daemon) => daemon,
        };
        let mut held = ask(daemon.filter(|_| caller::client_above().is_none()).as_mut(), &request)?;
        if !one_session {
            held.extend(file()?.clear(&self.instance)?.into_iter().map(Held::in_file));
        }
        Ok(held)
    }

    /// The live grants of both kinds, and what is wrong with the sentinel file, if anything is.
    pub fn list(&self) -> Result<(Vec<Held>, Option<anyhow::Error>)> {
        let request = Request::Grants { scope: self.here() };
        let mut held = match Caller::find(&self.instance) {
            Caller::InSession(mut daemon, _) => {
                return Ok((ask(Some(&mut daemon), &request)?, None));
            }
            Caller::CutOff => bail!(CUT_OFF),
            Caller::Outside(mut daemon) => ask(daemon.as_mut(), &request)?,
        };
        let host = Host::load(&self.instance)?;
        let rules = project::rules(&self.instance, &host, &self.cwd)?;
        let kept = Kept::read(&self.instance, &host, std::slice::from_ref(&rules));
        held.extend(kept.live(&rules).into_iter().map(Held::in_file));
        Ok((held, GrantFile::sentinel(&rules).check().err()))
    }

    fn here(&self) -> Scope {
        Scope::Directory(self.cwd.as_path().into())
    }

    fn rules(&self) -> Result<Rules> {
        project::rules(&self.instance, &Host::load(&self.instance)?, &self.cwd)
    }
}

impl Held {
    fn in_file(grant: Grant) -> Self {
        Self { session: None, grant }
    }
}

fn opening(kind: GrantKind, paths: &[Name], lifetime: Duration, scope: Scope) -> Request {
    let millis = lifetime.as_millis().try_into().unwrap_or(u64::MAX);
    Request::Grant { kind, paths: paths.to_vec(), millis, scope }
}

/// The grants with which the daemon answers. With no daemon there are none.
fn ask(daemon: Option<&mut Connection>, request: &Request) -> Result<Vec<Held>> {
    let Some(daemon) = daemon else { return Ok(Vec::new()) };
    // Giving a grant compiles the session's rules anew, which can outlast a hook's patience.
    daemon.set_timeout(Some(Duration::from_secs(30)))?;
    let Reply::Grants { grants, .. } = daemon.ask(request)? else {
        bail!("the daemon gave an answer of the wrong kind: restart it after an upgrade");
    };
    Ok(grants.into_iter().map(|(session, grant)| Held { session: Some(session), grant }).collect())
}
