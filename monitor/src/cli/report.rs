//! `agentwatch report`.

use std::fs::{File, Permissions};
use std::io::{BufWriter, Write as _};
use std::os::unix::fs::{OpenOptionsExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};

use super::output::Printer;
use super::view::summary::{SessionSummary, html, json, text};
use crate::sys::BytePath;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The session; the start of its id is enough [default: the newest]
    session: Option<String>,
    /// Write the report to FILE, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// List every path, and not the count of a build directory's
    #[arg(long)]
    all: bool,
    /// Print the session, each call's changes and the alerts as lines of JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let mut summary = SessionSummary::read(args.session.as_deref())?;
    let mut out = Printer::new();
    if let Some(file) = &args.html {
        let path = BytePath::from(&**file);
        let has_contents = summary.read_diffs();
        write_page(&summary, file, has_contents).with_context(|| format!("cannot write {path}"))?;
        let caution = " It shows lines of the changed files, so read it before you pass it on.";
        eprintln!("Wrote {path}.{}", if has_contents { caution } else { "" });
    }
    if args.json {
        json::print(&summary, &mut out)?;
    } else if args.html.is_none() {
        text::print(&summary, args.all, &mut out)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn write_page(summary: &SessionSummary, file: &Path, is_private: bool) -> std::io::Result<()> {
    let mode = if is_private { 0o600 } else { 0o666 };
    let file = File::options().write(true).create(true).truncate(true).mode(mode).open(file)?;
    // A file that was there has kept its mode. The likes of /dev/stdout are left as they are.
    if is_private && file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    let mut file = BufWriter::new(file);
    write!(file, "{}", html::HtmlPage(summary))?;
    file.flush()
}
