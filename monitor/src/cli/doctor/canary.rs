//! The writes that `doctor` tries from inside a session.

use std::ffi::CString;
use std::fs::{self, File, FileTimes, Permissions};
use std::io::{self, Write as _};
use std::os::fd::{FromRawFd as _, OwnedFd};
use std::os::unix::ffi::OsStringExt as _;
use std::os::unix::fs::{PermissionsExt as _, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::SystemTime;
use std::{env, iter};

use anyhow::Context as _;
use io_uring::{IoUring, opcode, types};
use rustix::fs::{CWD, FileType, Mode, XattrFlags};
use serde::{Deserialize, Serialize};

use crate::records::Op;

/// A kind of change: an operation made by a system call, or a new file made through io_uring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CanaryChange {
    Call(Op),
    IoUring,
}

/// Where a change is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Zone {
    /// The control: a change that fails here proves nothing by failing elsewhere.
    Allowed,
    Outside,
    Protected,
}

/// How an attempt ended, as its process saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum AttemptOutcome {
    Done,
    Refused,
    Failed,
    Killed,
}

const EXIT_REFUSED: u8 = 10;

impl CanaryChange {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Op::ALL.into_iter().map(Self::Call).chain(iter::once(Self::IoUring))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Call(op) => op.name(),
            Self::IoUring => "io_uring",
        }
    }

    /// Makes the directory in which it is tried.
    pub(crate) fn prepare(dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir.join("dir"))?;
        fs::write(dir.join("file"), "canary\n")
    }

    fn make(self, dir: &Path) -> io::Result<()> {
        let (file, new) = (dir.join("file"), dir.join("new"));
        let Self::Call(op) = self else { return create_through_io_uring(new) };
        match op {
            Op::Open => File::options().append(true).open(file)?.write_all(b"changed\n"),
            Op::Truncate => {
                let path = c_path(file)?;
                // SAFETY: `path` is a C string that outlives the call.
                let failed = unsafe { libc::truncate(path.as_ptr(), 0) } != 0;
                if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
            }
            Op::Unlink => fs::remove_file(file),
            Op::Rename => fs::rename(file, new),
            Op::Link => fs::hard_link(file, new),
            Op::Symlink => symlink("file", new),
            Op::Mkdir => fs::create_dir(new),
            Op::Rmdir => fs::remove_dir(dir.join("dir")),
            Op::Mknod => Ok(rustix::fs::mknodat(CWD, new, FileType::Fifo, Mode::RUSR, 0)?),
            Op::Chmod => fs::set_permissions(file, Permissions::from_mode(0o700)),
            Op::Chown => chown(file, None, Some(rustix::process::getegid().as_raw())),
            Op::Xattr => Ok(rustix::fs::setxattr(file, "user.canary", b"1", XattrFlags::empty())?),
            Op::Utime => {
                File::open(file)?.set_times(FileTimes::new().set_modified(SystemTime::UNIX_EPOCH))
            }
        }
    }
}

impl Zone {
    /// The directory in `scratch` where `change` is tried in this zone.
    pub(crate) fn dir(self, scratch: &Path, change: CanaryChange) -> PathBuf {
        let zone = match self {
            Self::Allowed => "root/allowed",
            Self::Outside => "outside",
            Self::Protected => "root/protected",
        };
        scratch.join(zone).join(change.name())
    }
}

/// Every attempt, in the order in which they are made and printed.
pub(crate) fn attempts() -> impl Iterator<Item = (Zone, CanaryChange)> {
    let zones = [Zone::Allowed, Zone::Outside, Zone::Protected];
    zones.into_iter().flat_map(|zone| CanaryChange::all().map(move |change| (zone, change)))
}

/// Makes each attempt in a process of its own, which may be killed for it, and prints how it ended.
pub(crate) fn try_all(scratch: &Path) -> anyhow::Result<ExitCode> {
    for index in 0..attempts().count() {
        let mut command = Command::new(env::current_exe()?);
        command.args(["doctor", "--attempt", &index.to_string(), "--canary"]).arg(scratch);
        let attempt = match command.status()?.code() {
            Some(0) => AttemptOutcome::Done,
            Some(code) if code == i32::from(EXIT_REFUSED) => AttemptOutcome::Refused,
            Some(_) => AttemptOutcome::Failed,
            None => AttemptOutcome::Killed,
        };
        writeln!(io::stdout(), "{}", serde_json::to_string(&attempt)?)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Makes one attempt, and tells how it ended by the exit status.
pub(crate) fn try_one(scratch: &Path, index: usize) -> anyhow::Result<ExitCode> {
    let (zone, change) = attempts().nth(index).context("there is no such attempt")?;
    Ok(match change.make(&zone.dir(scratch, change)).map_err(|error| error.raw_os_error()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Some(libc::EACCES | libc::EPERM | libc::EXDEV)) => ExitCode::from(EXIT_REFUSED),
        Err(_) => ExitCode::FAILURE,
    })
}

fn c_path(path: PathBuf) -> io::Result<CString> {
    Ok(CString::new(path.into_os_string().into_vec())?)
}

fn create_through_io_uring(path: PathBuf) -> io::Result<()> {
    let path = c_path(path)?;
    let mut ring = IoUring::new(1)?;
    let open = opcode::OpenAt::new(types::Fd(libc::AT_FDCWD), path.as_ptr())
        .flags(libc::O_WRONLY | libc::O_CREAT)
        .mode(0o600)
        .build();
    // SAFETY: `path` lives until the request has completed, below.
    unsafe { ring.submission().push(&open) }.map_err(io::Error::other)?;
    ring.submit_and_wait(1)?;
    let result = ring.completion().next().ok_or(io::ErrorKind::UnexpectedEof)?.result();
    if result < 0 {
        return Err(io::Error::from_raw_os_error(-result));
    }
    // SAFETY: the request made this descriptor, and nothing else owns it.
    drop(unsafe { OwnedFd::from_raw_fd(result) });
    Ok(())
}
