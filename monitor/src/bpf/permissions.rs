//! Finds out whether a file's own permissions would have refused a change that a layer refused first.

use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, accessat, fstat};
use rustix::io::Errno;

use crate::records::{Effect, Op, Write};
use crate::sys::{BytePath, ProcessRoot};

/// The last change that its permissions allowed. A refused loop mostly repeats one.
#[derive(Default)]
pub(crate) struct Permissions(Option<(Op, BytePath)>);

impl Permissions {
    pub(crate) fn are_known_to_allow(&self, write: &Write) -> bool {
        self.0.as_ref().is_some_and(|(op, path)| (*op, path) == (write.op, &write.path))
    }

    /// Notes what was found out about `write`.
    pub(crate) fn note(&mut self, write: &Write) {
        self.0 = write.harmless.is_none().then(|| (write.op, write.path.clone()));
    }
}

/// Whether they keep `uid` from making `write`. In doubt they do not. Call it with that user's rights.
pub(crate) fn refuse(root: &ProcessRoot, uid: u32, write: &Write) -> bool {
    [&write.path].into_iter().chain(&write.to).any(|path| refuse_at(root, uid, write.op, path))
}

fn refuse_at(root: &ProcessRoot, uid: u32, op: Op, path: &Path) -> bool {
    let lacks = |file: &std::fs::File, access| {
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
        accessat(CWD, path, access, AtFlags::EACCESS) == Err(Errno::ACCESS)
    };
    let in_dir = || {
        path.parent()
            .and_then(|dir| root.locate(dir).ok())
            .is_some_and(|dir| lacks(&dir, Access::WRITE_OK | Access::EXEC_OK))
    };
    match (root.locate(path), op.effect()) {
        (Err(error), _) if error.kind() == std::io::ErrorKind::PermissionDenied => true,
        (Ok(file), Effect::Content) => lacks(&file, Access::WRITE_OK),
        (Ok(file), Effect::Metadata) => {
            let is_others = fstat(&file).is_ok_and(|found| found.st_uid != uid);
            is_others && (matches!(op, Op::Chmod | Op::Chown) || lacks(&file, Access::WRITE_OK))
        }
        (Err(_), Effect::Metadata) => false,
        _ => in_dir(),
    }
}
