//! `agentwatch init`, and what `uninit` shares with it.

use std::env;
use std::os::unix::fs::MetadataExt as _;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser as _};
use serde_json::json;

use super::output::Output;
use crate::clients::{self, Adapter, SCRIPT_PATH};
use crate::hook::log;
use crate::install::{Launcher, Plan, Site};
use crate::policies::default_root;
use crate::sys::{BytePath, Instance, printable};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    #[arg(long, conflicts_with = "managed", help = format!(
        "Register {SCRIPT_PATH}, which finds agentwatch on PATH, so that the settings can be committed"
    ))]
    script: bool,
}

/// Where to register, or to unregister.
#[derive(clap::Args)]
pub(crate) struct Target {
    /// Only this client; can be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = client_parser())]
    pub client: Vec<&'static Adapter>,
    /// For every user of this host, in the settings that only root can change
    #[arg(long)]
    managed: bool,
    /// With --managed: take this directory for /, as when building an image
    #[arg(long, value_name = "DIR", requires = "managed")]
    prefix: Option<PathBuf>,
    /// Show the changes as a diff, and make none
    #[arg(long)]
    pub dry_run: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(Args { target, script }: Args) -> Result<ExitCode> {
    let site = target.site()?;
    let clients =
        if target.client.is_empty() { site.likely_clients() } else { target.client.clone() };
    let program = env::current_exe().context("cannot find this program's own path")?;
    let launcher = if script { Launcher::Script } else { Launcher::Program(program.clone()) };
    let mut plan = site.init(&clients, &launcher)?;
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
    target.carry_out(&plan, "The hook is registered already.")
}

impl Target {
    pub(crate) fn site(&self) -> Result<Site> {
        if self.managed {
            return Ok(Site::Host(path::absolute(self.prefix.as_deref().unwrap_or("/".as_ref()))?));
        }
        Ok(Site::Project(default_root(&env::current_dir()?)?.to_path_buf()))
    }

    /// Makes the plan's edits, or shows them. `idle` is what to say if it has none.
    pub(crate) fn carry_out(&self, plan: &Plan, idle: &str) -> Result<ExitCode> {
        let (made, failure) = match self.dry_run {
            true => (plan.edits.len(), Ok(())),
            false => plan.apply(),
        };
        // Only now, since a closed pipe ends the command.
        let mut out = Output::new();
        for edit in &plan.edits[..made] {
            let (path, action) = (BytePath::from(edit.path.as_path()), edit.action());
            if self.json {
                out.json(&json!({"path": path, "action": action, "done": !self.dry_run, "diff": edit.diff()}))?;
            } else if self.dry_run {
                for line in edit.diff().lines() {
                    let cells: Vec<_> =
                        line.split('\t').map(|it| printable(it.as_bytes())).collect();
                    out.line(cells.join("\t"))?;
                }
            } else {
                out.line(format_args!("{action}d {path}"))?;
            }
        }
        out.flush()?;
        if self.managed && !rustix::process::geteuid().is_root() {
            failure.context("--managed needs root: run it with sudo")?;
        } else {
            failure?;
        }
        let idle = plan.edits.is_empty().then_some(idle);
        for note in idle.into_iter().chain(plan.notes.iter().map(String::as_str)) {
            eprintln!("{}", printable(note.as_bytes()));
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn client_parser() -> impl clap::builder::TypedValueParser<Value = &'static Adapter> {
    PossibleValuesParser::new(clients::all().map(|adapter| adapter.program)).try_map(|name| {
        clients::all().find(|adapter| adapter.program == name).ok_or("no such client")
    })
}

fn only_root_can_replace(program: &Path) -> bool {
    let roots =
        |path: &Path| path.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0);
    program.ancestors().all(roots)
}
