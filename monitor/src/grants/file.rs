//! Changing the grant files.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use rustix::process::geteuid;

use crate::hook::log;
use crate::policies::{GrantFile, StoredGrant};
use crate::records::{Body, Grant, GrantChange, GrantEvent, GrantKind};
use crate::sys::file::lock_parent;
use crate::sys::{BytePath, Instance};

/// Adds a grant to `file`, and to the log.
pub(crate) fn add(file: &GrantFile, instance: &Instance, stored: StoredGrant) -> Result<()> {
    let grant = stored.grant.clone();
    let write = || {
        let _lock = lock_parent(&file.path)?;
        if file.kind == GrantKind::Sentinel {
            keep_out_of_git(&file.path)?;
        }
        let mut grants = file.running(stored.from);
        grants.push(stored);
        file.save(grants)
    };
    write().with_context(|| format!("cannot write {}", file.path.display()))?;
    log_change(instance, GrantEvent::Opened, &grant);
    Ok(())
}

/// Removes `file`. Returns the grants that this ends.
pub(crate) fn clear(file: &GrantFile, instance: &Instance) -> Result<Vec<Grant>> {
    let ended: Vec<_> = file.running(Timestamp::now()).into_iter().map(|it| it.grant).collect();
    if fs::symlink_metadata(&file.path).is_ok() {
        fs::remove_file(&file.path)
            .with_context(|| format!("cannot remove {}", file.path.display()))?;
    }
    ended.iter().for_each(|grant| log_change(instance, GrantEvent::Closed, grant));
    Ok(ended)
}

fn log_change(instance: &Instance, event: GrantEvent, grant: &Grant) {
    let change = GrantChange { event, grant: grant.clone(), uid: geteuid().as_raw() };
    if let Err(error) = log::append(instance, Body::Grant(Box::new(change))) {
        eprintln!("agentwatch: this grant is not on the record: {error:#}");
    }
}

/// Lists the file in its repository's `info/exclude`, which is not committed, unless it is ignored.
fn keep_out_of_git(path: &Path) -> io::Result<()> {
    let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let git = |arguments: &[&std::ffi::OsStr]| {
        let output =
            Command::new("git").args(arguments).current_dir(dir).stderr(Stdio::null()).output();
        output.ok().filter(|output| output.status.success()).map(|output| output.stdout)
    };
    if git(&["check-ignore".as_ref(), "--".as_ref(), name]).is_some() {
        return Ok(());
    }
    let Some(found) =
        git(&["rev-parse", "--show-prefix", "--git-path", "info/exclude"].map(AsRef::as_ref))
    else {
        return Ok(());
    };
    let mut lines = found.split(|&byte| byte == b'\n');
    let (Some(prefix), Some(exclude)) = (lines.next(), lines.next()) else { return Ok(()) };
    let mut pattern = b"\n/".to_vec();
    for &byte in prefix.iter().chain(name.as_encoded_bytes()) {
        pattern.extend(b"*?[\\ ".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
    }
    pattern.push(b'\n');
    let exclude = dir.join(BytePath::from(exclude));
    exclude.parent().map(fs::create_dir_all).transpose()?;
    File::options().append(true).create(true).open(exclude)?.write_all(&pattern)
}
