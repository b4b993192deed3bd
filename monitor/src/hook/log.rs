//! The logs that the gate keeps outside a session: its decisions, and the grants kept in files.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use jiff::Timestamp;

use super::caller::client_above;
use super::repeats;
use crate::clients::has_identity;
use crate::policies::UserDirs;
use crate::records::{Body, Call, Record};
use crate::sys::Instance;

/// The size at which a log becomes `NAME.1`, replacing the one before it.
const MAX_LOG_BYTES: u64 = 4 << 20;

/// The allow log: a `call` record for every decision made outside a session.
pub(crate) fn allow_log(instance: &Instance) -> Result<PathBuf> {
    Ok(UserDirs::from_env().writable_state_dir(instance)?.join("allow.jsonl"))
}

/// Adds a `call` or `grant` record to its log.
pub(crate) fn append(instance: &Instance, body: Body) -> Result<()> {
    append_beside(allow_log(instance)?, body)
}

fn append_beside(mut path: PathBuf, body: Body) -> Result<()> {
    if matches!(body, Body::Grant(_)) {
        path.set_file_name("grants.jsonl");
    }
    let mut line = serde_json::to_vec(&Record::new(Timestamp::now(), "".into(), body))?;
    line.push(b'\n');
    append_line(&path, &line, MAX_LOG_BYTES)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Adds a `call` record, unless another run of the hook has just added the same for that call.
pub(crate) fn append_once(instance: &Instance, call: Box<Call>) -> Result<()> {
    let log = allow_log(instance)?;
    let recent = log.with_extension("recent");
    let _ = recent.parent().map(make_dir);
    let Call { call: id, client_session, client_time, command, reason, paths, .. } = &*call;
    let identity = (id, client_session, client_time, command, reason, paths);
    // In doubt, two records are better than none. Any program but a client may repeat an id.
    let is_repeat = has_identity(&call)
        && repeats::is_repeat(&recent, identity).unwrap_or(false)
        && client_above().is_some();
    if is_repeat { Ok(()) } else { append_beside(log, Body::Call(call)) }
}

fn make_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(dir)
}

/// The kernel keeps one appending write whole, so writers take no lock and never wait.
fn append_line(path: &Path, line: &[u8], rotate_at: u64) -> io::Result<()> {
    let mut options = File::options();
    options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let mut file = options.open(path).or_else(|_| {
        make_dir(path.parent().unwrap_or(path))?;
        options.open(path)
    })?;
    file.write_all(line)?;
    let ours = file.metadata()?;
    // Of the writers that find the log full, one gets the lock. Another may have rotated the file
    // before that, so compare inodes.
    if ours.len() >= rotate_at
        && file.try_lock().is_ok()
        && fs::metadata(path).is_ok_and(|current| current.ino() == ours.ino())
    {
        fs::rename(path, path.with_added_extension("1"))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concurrent_writers_rotate_once_and_lose_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("new/log");
        std::thread::scope(|scope| {
            for writer in 0..8 {
                let path = &path;
                scope.spawn(move || {
                    for n in 0..100 {
                        let line = format!("{writer}{n:02}{}\n", "x".repeat(96));
                        append_line(path, line.as_bytes(), 50_000).unwrap();
                    }
                });
            }
        });
        let old = fs::read_to_string(path.with_added_extension("1")).unwrap();
        let all = old + &fs::read_to_string(&path).unwrap_or_default();
        let lines: std::collections::BTreeSet<_> = all.lines().collect();
        assert_eq!(lines.len(), 800);
        assert!(lines.iter().all(|line| line.len() == 99));
    }
}
