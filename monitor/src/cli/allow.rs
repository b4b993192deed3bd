//! `agentwatch allow`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use serde_json::json;

use super::grants::absolute;
use super::output::Output;
use crate::gate::{caller, install};
use crate::instance::Instance;
use crate::policy::{Host, Places, UserPolicy, resolve, shell_word};
use crate::record::{Name, VERSION, printable};
use crate::session::sudo::Invoker;

#[derive(clap::Args)]
pub struct Args {
    /// Files, directories or globs, from the working directory
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<OsString>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let instance = Instance::from_env();
    caller::require_user(&instance, "allow")?;
    let host = Host::load(&instance)?;
    // `sudo agentwatch run` reads the invoking user's policy, so that is the one to change.
    if let Some(invoker) = Invoker::find()? {
        // SAFETY: `allow` starts no thread.
        unsafe { invoker.restore_environment() };
        invoker.become_them()?;
    }
    let (places, globs) = (Places::from_env(), absolute(&args.paths)?);
    let file = Name::from(UserPolicy::open(&host, &places)?.path);
    let unwritable = || format!("cannot write {file}");
    let _turn = install::take_turn(&file).with_context(unwritable)?;
    let mut policy = UserPolicy::open(&host, &places)?;
    let entries = globs.iter().map(|glob| policy.allow(glob)).collect::<Result<Vec<_>>>()?;
    if entries.iter().any(|(_, added)| *added) {
        install::save(&resolve(&file), &policy.text(), 0o644).with_context(unwritable)?;
    }

    let mut out = Output::new();
    for (glob, (entry, added)) in globs.iter().zip(entries) {
        if args.json {
            out.json(
                &json!({"v": VERSION, "type": "allow", "path": glob, "file": file, "added": added}),
            )?;
        } else {
            let state = if added { "is now" } else { "was already" };
            out.line(format_args!("{} {state} allowed in {file}", printable(entry.as_bytes())))?;
        }
    }
    if !args.json {
        let words: Vec<_> = globs.iter().map(|glob| shell_word(&glob.to_string())).collect();
        out.line(format_args!(
            "This applies to new sessions, and opens nothing that is protected or locked.\n\
             Restart a running session. One with BPF LSM can go on after: agentwatch unlock {}",
            words.join(" ")
        ))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
