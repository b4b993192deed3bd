//! The system calls that change files, on x86-64 and arm64 and in their 32-bit ABIs.

use monitor_common::Op;
use monitor_common::syscall::last::{FILE, FOLLOW, NAME};
use monitor_common::syscall::{NUMBERS, Syscall, shape};
use syscalls::{aarch64, arm, x86, x86_64};

/// One way into the kernel.
struct Abi {
    /// The number of the call with this name, if it has that call.
    number: fn(&str) -> Option<i32>,
    /// Where `pt_regs` has the arguments when a call returns.
    registers: [u8; 6],
}

/// The 64-bit ABI, then the 32-bit one.
const X86_64: [Abi; 2] = [
    Abi {
        number: |name| Some(name.parse::<x86_64::Sysno>().ok()?.id()),
        // rdi, rsi, rdx, r10, r8, r9.
        registers: [112, 104, 96, 56, 72, 64],
    },
    Abi {
        number: |name| Some(name.parse::<x86::Sysno>().ok()?.id()),
        // ebx, ecx, edx, esi, edi, ebp.
        registers: [40, 88, 96, 104, 112, 32],
    },
];

/// `orig_x0`, since x0 has the result by then, and x1 to x5.
const ARM_REGISTERS: [u8; 6] = [34, 1, 2, 3, 4, 5];

const ARM64: [Abi; 2] = [
    Abi {
        number: |name| Some(name.parse::<aarch64::Sysno>().ok()?.id()),
        registers: ARM_REGISTERS,
    },
    Abi { number: |name| Some(name.parse::<arm::Sysno>().ok()?.id()), registers: ARM_REGISTERS },
];

/// The names, the operation, what it does with the last component, and the arguments, a letter each:
/// `d` and `p` for the descriptor and path of the record, `D` and `P` for the second path, `f` for
/// flags, `h` for an `open_how`, `a` for a socket address, `-` for the rest.
type Row = (&'static str, Op, u8, &'static str);

#[rustfmt::skip]
const CALLS: &[Row] = &[
    ("open",                       Op::Open,     FOLLOW, "pf"),
    ("creat",                      Op::Open,     FOLLOW, "p"),
    ("openat",                     Op::Open,     FOLLOW, "dpf"),
    ("openat2",                    Op::Open,     FOLLOW, "dph"),
    ("open_by_handle_at",          Op::Open,     FOLLOW, "d-f"),
    ("truncate truncate64",        Op::Truncate, FOLLOW, "p"),
    ("ftruncate ftruncate64",      Op::Truncate, FOLLOW, "d"),
    ("fallocate",                  Op::Truncate, FOLLOW, "d"),
    ("unlink",                     Op::Unlink,   NAME,   "p"),
    ("unlinkat",                   Op::Unlink,   NAME,   "dpf"),
    ("rename",                     Op::Rename,   NAME,   "pP"),
    ("renameat",                   Op::Rename,   NAME,   "dpDP"),
    ("renameat2",                  Op::Rename,   NAME,   "dpDPf"),
    ("link",                       Op::Link,     NAME,   "Pp"),
    ("linkat",                     Op::Link,     NAME,   "DPdpf"),
    ("symlink",                    Op::Symlink,  FILE,   "Pp"),
    ("symlinkat",                  Op::Symlink,  FILE,   "Pdp"),
    ("mkdir",                      Op::Mkdir,    NAME,   "p"),
    ("mkdirat",                    Op::Mkdir,    NAME,   "dp"),
    ("rmdir",                      Op::Rmdir,    NAME,   "p"),
    ("mknod",                      Op::Mknod,    NAME,   "p"),
    ("mknodat",                    Op::Mknod,    NAME,   "dp"),
    ("bind",                       Op::Mknod,    NAME,   "-af"),
    ("chmod",                      Op::Chmod,    FOLLOW, "p"),
    ("fchmod",                     Op::Chmod,    FOLLOW, "d"),
    ("fchmodat",                   Op::Chmod,    FOLLOW, "dp"),
    ("fchmodat2",                  Op::Chmod,    FOLLOW, "dp-f"),
    ("chown chown32",              Op::Chown,    FOLLOW, "p"),
    ("fchown fchown32",            Op::Chown,    FOLLOW, "d"),
    ("lchown lchown32",            Op::Chown,    FILE,   "p"),
    ("fchownat",                   Op::Chown,    FOLLOW, "dp--f"),
    ("setxattr removexattr",       Op::Xattr,    FOLLOW, "p"),
    ("lsetxattr lremovexattr",     Op::Xattr,    FILE,   "p"),
    ("fsetxattr fremovexattr",     Op::Xattr,    FOLLOW, "d"),
    ("setxattrat removexattrat",   Op::Xattr,    FOLLOW, "dpf"),
    ("file_setattr",               Op::Xattr,    FOLLOW, "dp--f"),
    ("utime utimes",               Op::Utime,    FOLLOW, "p"),
    ("futimesat",                  Op::Utime,    FOLLOW, "dp"),
    ("utimensat utimensat_time64", Op::Utime,    FOLLOW, "dp-f"),
];

/// The calls that make or move a mount.
const MOUNT_CALLS: &str = "mount pivot_root move_mount fsconfig";

/// The entries of the programs' syscall table.
pub(crate) fn table() -> impl Iterator<Item = (u32, Syscall)> {
    table_for(if cfg!(target_arch = "aarch64") { &ARM64 } else { &X86_64 }).into_iter()
}

fn table_for(abis: &[Abi; 2]) -> Vec<(u32, Syscall)> {
    let mut table = Vec::new();
    for (abi, first) in abis.iter().zip([0, NUMBERS as u32]) {
        let mount =
            Syscall { shape: shape::MOUNT, op: 0, ..describe(abi, &("", Op::Open, NAME, "")) };
        let calls = CALLS.iter().map(|row| (row.0, describe(abi, row)));
        for (names, call) in calls.chain([(MOUNT_CALLS, mount)]) {
            let numbers = names.split(' ').filter_map(abi.number);
            table.extend(numbers.map(|number| (first + number.cast_unsigned(), call)));
        }
    }
    table
}

fn describe(abi: &Abi, &(_, op, last, arguments): &Row) -> Syscall {
    let register = |letters: &[char]| arguments.find(letters).map_or(0, |at| abi.registers[at]);
    Syscall {
        shape: match op {
            Op::Open if arguments.contains('h') => shape::OPEN_HOW,
            Op::Open => shape::OPEN,
            _ if arguments.contains('a') => shape::BIND,
            _ => shape::PATH,
        },
        op: op as u8,
        last,
        dir: register(&['d']),
        path: register(&['p', 'a']),
        other_dir: register(&['D']),
        other: register(&['P']),
        flags: register(&['f', 'h']),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_is_misspelt() {
        // 32-bit x86 has every call that any of the four has.
        for name in CALLS.iter().map(|row| row.0).chain([MOUNT_CALLS]).flat_map(|it| it.split(' '))
        {
            assert!((X86_64[1].number)(name).is_some(), "{name}");
        }
    }

    /// The programs have these numbers written out, in `may_be_rename`.
    #[test]
    fn renames_have_the_numbers_that_the_programs_expect() {
        let renames = |abis| {
            let calls = table_for(abis).into_iter().filter(|it| it.1.op == Op::Rename as u8);
            Vec::from_iter(calls.map(|(index, _)| index % NUMBERS as u32))
        };
        assert_eq!(renames(&X86_64), [82, 264, 316, 38, 302, 353]);
        assert_eq!(renames(&ARM64), [38, 276, 38, 329, 382]);
    }
}
