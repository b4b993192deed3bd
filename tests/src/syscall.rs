//! Raw system calls, described here and made by the `syscall` helper inside a session.

use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Run, Scratch};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Arg {
    Int(i64),
    /// A pointer to these bytes and a NUL.
    Bytes(Vec<u8>),
    /// The result of the step this many back.
    Back(usize),
    /// A pointer to the file handle of a path.
    Handle(PathBuf),
    /// A pointer to the first path. A second thread changes it to the second path during the call,
    /// after the kernel has read it. The two are equally long, and differ before their last part.
    Swapped(PathBuf, PathBuf),
}

impl From<i32> for Arg {
    fn from(number: i32) -> Self {
        Self::Int(number.into())
    }
}

impl From<&str> for Arg {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<&Path> for Arg {
    fn from(path: &Path) -> Self {
        Self::Bytes(path.as_os_str().as_bytes().into())
    }
}

impl From<PathBuf> for Arg {
    fn from(path: PathBuf) -> Self {
        path.as_path().into()
    }
}

/// How a step enters the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// The processor's own instruction.
    Native,
    /// With the 32-bit numbers. On arm64 the process becomes a 32-bit program, so it is the last step.
    Compat,
    /// io_uring. The number is an opcode, and the arguments are the submission's `fd`, `addr`,
    /// `len`, `off`, operation flags and `addr3`.
    Uring,
    /// The same, with credentials that the process registered and has since left behind.
    UringAsOther,
}

impl Entry {
    /// The number of the system call with this name, if there is one by this entry.
    pub fn number(self, name: &str) -> Option<i64> {
        let number = match (self, cfg!(target_arch = "aarch64")) {
            (Self::Native, _) => name.parse::<syscalls::Sysno>().ok()?.id(),
            (Self::Compat, false) => name.parse::<syscalls::x86::Sysno>().ok()?.id(),
            (Self::Compat, true) => name.parse::<syscalls::arm::Sysno>().ok()?.id(),
            (Self::Uring | Self::UringAsOther, _) => return None,
        };
        Some(number.into())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub entry: Entry,
    /// The system call number, or the io_uring opcode.
    pub number: i64,
    /// Its arguments; the rest are 0.
    pub args: Vec<Arg>,
}

/// A [`Step`]: `step!(libc::SYS_chdir, "d")`, or `step!(Entry::Uring => 36, AT_FDCWD, "f")`.
#[macro_export]
macro_rules! step {
    ($entry:expr => $number:expr $(, $arg:expr)*) => {
        $crate::syscall::Step { entry: $entry, number: $number, args: vec![$($arg.into()),*] }
    };
    ($number:expr $(, $arg:expr)*) => {
        $crate::step!($crate::syscall::Entry::Native => $number $(, $arg)*)
    };
}

/// The same by a call's name, for the old calls that arm64 lacks: `call!("mkdir", "d", 0o755)`.
#[macro_export]
macro_rules! call {
    ($entry:expr => $name:literal $(, $arg:expr)*) => {
        $crate::syscall::Step::named($entry, $name, vec![$($arg.into()),*])
    };
    ($name:literal $(, $arg:expr)*) => {
        $crate::call!($crate::syscall::Entry::Native => $name $(, $arg)*)
    };
}

impl Step {
    /// Where the entry has no call of that name, this is the one that the C library makes for it.
    pub fn named(entry: Entry, name: &str, mut args: Vec<Arg>) -> Self {
        if let Some(number) = entry.number(name) {
            return Self { entry, number, args };
        }
        let (newer, paths, flags): (_, &[usize], _) = match name {
            "creat" => {
                args.insert(1, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC).into());
                ("openat", &[0], None)
            }
            "open" => ("openat", &[0], None),
            "unlink" => ("unlinkat", &[0], None),
            "rmdir" => ("unlinkat", &[0], Some(libc::AT_REMOVEDIR)),
            "rename" => ("renameat", &[1, 0], None),
            "link" => ("linkat", &[1, 0], None),
            "symlink" => ("symlinkat", &[1], None),
            "mkdir" => ("mkdirat", &[0], None),
            "mknod" => ("mknodat", &[0], None),
            "chmod" => ("fchmodat", &[0], None),
            "chown" => ("fchownat", &[0], None),
            "lchown" => ("fchownat", &[0], Some(libc::AT_SYMLINK_NOFOLLOW)),
            "utimes" => ("utimensat", &[0], None),
            "dup2" => ("dup3", &[], None),
            _ => panic!("{entry:?} has no call {name}"),
        };
        paths.iter().for_each(|&at| args.insert(at, libc::AT_FDCWD.into()));
        args.extend(flags.map(Arg::from));
        Self::named(entry, newer, args)
    }
}

/// How one list of steps ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// The process that made them.
    pub pid: u32,
    /// 0, the error number of the step that failed, or the negated signal that killed it.
    pub status: i32,
}

impl Scratch {
    /// Makes each list of steps in a process of its own, one after the other, in one session.
    /// `helper` is `env!("CARGO_BIN_EXE_syscall")`.
    #[track_caller]
    pub fn syscalls(
        &self,
        helper: &str,
        flags: &[&str],
        lists: &[Vec<Step>],
    ) -> (Run, Vec<Ending>) {
        let program = self.bin.with_file_name("syscall");
        if !program.exists() {
            self.install(helper);
        }
        let plan = self.write(self.dir.join("plan.json"), serde_json::to_vec(lists).unwrap());
        let run = self.run(flags, &["syscall", plan.to_str().unwrap()]).ok();
        let endings: Vec<Ending> = serde_json::from_str(&run.stdout).unwrap();
        assert_eq!(endings.len(), lists.len());
        (run, endings)
    }
}
