//! The session that an attached client gets. It comes from the client's own process, since a
//! project's settings can change the hook's environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};

use super::ancestry::Ancestry;
use super::hook_check::Chain;
use crate::clients::{self, Adapter};
use crate::daemon::helper::Task;
use crate::policies::{GateCommands, Given, SessionSpec, Starts, UserDirs, default_root_for};
use crate::protocol::ErrorCode::{Forbidden, Policy};
use crate::records::Client;
use crate::sys::path::resolve;
use crate::sys::{BytePath, Instance};

/// What `run` would have asked for in the client's place. Of `asked` it takes the root, for
/// [`CheckProject`], and the home directory if the client's environment has none.
pub(super) fn spec(ancestry: &Ancestry, asked: SessionSpec) -> Result<SessionSpec> {
    let (top, unreadable) = (ancestry.top(), "cannot examine the client's process");
    let environment = top.environment().context(unreadable)?;
    let mut places = UserDirs::from_variables(|name| environment.get(name).cloned());
    places.home = places.home.or(asked.places.home);
    places.cwd = Some(top.link("cwd").context(unreadable)?);
    places.program = ancestry.below[0].link("exe").ok();
    // Its other descriptors may be files that it has opened since it started.
    let outputs = top.outputs();
    Ok(SessionSpec { root: asked.root, outputs, places, ..SessionSpec::default() })
}

/// Checks that the project's settings ask for the client to be attached, and that they register its hook.
/// Finds the directories that the client's arguments give it.
#[derive(Serialize, Deserialize)]
pub(crate) struct CheckProject {
    pub(super) client: Client,
    pub(super) spec: SessionSpec,
    pub(super) chain: Chain,
    pub(super) arguments: Vec<BytePath>,
    pub(super) environment: BTreeMap<String, OsString>,
}

impl Task for CheckProject {
    const NAME: &str = "attach";
    type Answer = Given;

    fn perform(self, _: &Instance) -> Result<Given> {
        let Self { client, spec, chain, arguments, environment } = self;
        let (adapter, root) = (clients::adapter(client), &spec.root);
        check_root(adapter, &spec).map_err(|error| Forbidden.tag(error))?;
        let commands = GateCommands::read(adapter, root, &spec.places);
        ensure!(
            commands.opted_in,
            Policy.with(format!(
                "the settings of {root} do not ask for that: run `agentwatch init --attach` there"
            ))
        );
        chain.check_registered(&commands).map_err(|error| Forbidden.tag(error))?;
        let text = |it: &OsStr| it.to_string_lossy().into_owned();
        let words: Vec<_> = arguments.iter().map(|word| text(word.as_os_str())).collect();
        let environment =
            environment.into_iter().map(|(name, value)| (name, text(&value))).collect();
        Ok(Starts::of_process(&words, spec.places.cwd.as_ref().unwrap_or(root), environment)
            .given(root))
    }
}

/// Fails unless the hook's project is the one that the client's process works in. A client that
/// an editor has started elsewhere may serve any number of projects.
fn check_root(adapter: &Adapter, spec: &SessionSpec) -> Result<()> {
    let SessionSpec { root, places, .. } = spec;
    let cwd = places.cwd.as_ref().context("the client has no working directory")?;
    let advice = "start it in the project's directory";
    ensure!(
        default_root_for(cwd, places.home.as_deref())? == *root,
        "{} runs in {cwd} and this conversation is in {root}, so it may serve several projects: \
         {advice}",
        adapter.title
    );
    let holds_home = places.home.as_ref().is_some_and(|home| resolve(home).starts_with(root));
    ensure!(root.parent().is_some() && !holds_home, "{root} is not a project: {advice}");
    Ok(())
}
