//! `agentwatch init`.

use std::env;
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, Result};

use super::registration::RegistrationArgs;
use crate::clients::SCRIPT_PATH;
use crate::hook::log;
use crate::install::{Companions, Launcher, Site};
use crate::policies::UserDirs;
use crate::sys::Instance;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: RegistrationArgs,
    #[arg(long, conflicts_with = "managed", help = format!(
        "Register {SCRIPT_PATH}, which finds agentwatch on PATH, so that the settings can be committed"
    ))]
    script: bool,
    /// Make a session of a client that starts without `run`, at its first hook call
    #[arg(long)]
    attach: bool,
    /// Stop attaching [default: keep what is registered]
    #[arg(long, conflicts_with = "attach")]
    no_attach: bool,
}

pub(crate) fn main(Args { target, script, attach, no_attach }: Args) -> Result<ExitCode> {
    let site = target.site()?;
    let clients =
        if target.client.is_empty() { site.likely_clients() } else { target.client.clone() };
    let program = env::current_exe().context("cannot find this program's own path")?;
    let launcher = if script { Launcher::Script } else { Launcher::Program(program.clone()) };
    let mut plan = site.init(&clients, &launcher, (attach || no_attach).then_some(attach))?;
    if let Site::Project(root) = &site {
        let companions = Companions { root, user_dirs: &UserDirs::from_env() };
        for adapter in &clients {
            if let Err(error) = companions.add(&mut plan, adapter, &program) {
                plan.notes.push(format!(
                    "{} runs no hook when it starts in a subdirectory: {error:#}. Mend that, and \
                     run `agentwatch init` again.",
                    adapter.title
                ));
            }
        }
    }
    if target.managed && !only_root_can_replace(&program) {
        plan.notes.push(format!(
            "Users other than root can replace {}, which every agent will run. Install it in \
             /usr/local/bin, and run this again from there.",
            program.display()
        ));
    }
    if let (Site::Project(_), Ok(log)) = (site, log::allow_log(&Instance::from_env())) {
        plan.notes.push(format!("Outside a session, decisions are logged in {}.", log.display()));
    }
    target.apply_plan(&plan, "The hook is registered already.")
}

fn only_root_can_replace(program: &Path) -> bool {
    let is_root_only =
        |path: &Path| path.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0);
    program.ancestors().all(is_root_only)
}
