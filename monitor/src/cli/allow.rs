//! `agentwatch allow`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use serde_json::json;

use super::grants::absolute_globs;
use super::output::Printer;
use crate::config::HostConfig;
use crate::hook::caller;
use crate::launcher::sudo::Invoker;
use crate::policies::{UserDirs, UserPolicy};
use crate::records::VERSION;
use crate::shell::quote;
use crate::sys::file::{lock_parent, save};
use crate::sys::path::resolve;
use crate::sys::{BytePath, Instance, printable};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Files, directories or globs, from the working directory
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<OsString>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let instance = Instance::from_env();
    caller::require_user(&instance, "allow")?;
    let host = HostConfig::load(&instance)?.policy;
    // `sudo agentwatch run` reads the invoking user's policy, so that is the one to change.
    if let Some(invoker) = Invoker::find()? {
        // SAFETY: `allow` starts no thread.
        unsafe { invoker.restore_environment() };
        invoker.become_them()?;
    }
    let (user_dirs, globs) = (UserDirs::from_env(), absolute_globs(&args.paths)?);
    let file = BytePath::from(UserPolicy::open(&host, &user_dirs)?.path);
    let unwritable = || format!("cannot write {file}");
    let _lock = lock_parent(&file).with_context(unwritable)?;
    let mut policy = UserPolicy::open(&host, &user_dirs)?;
    let entries = globs.iter().map(|glob| policy.allow(glob)).collect::<Result<Vec<_>>>()?;
    if entries.iter().any(|(_, added)| *added) {
        save(&resolve(&file), &policy.text(), 0o644).with_context(unwritable)?;
    }

    let mut out = Printer::new();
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
        let words: Vec<_> = globs.iter().map(|glob| quote(&glob.to_string())).collect();
        out.line(format_args!(
            "This applies to new sessions, and opens nothing that is protected or locked.\n\
             Restart a running session. One without Landlock can go on after: agentwatch unlock {}",
            words.join(" ")
        ))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
