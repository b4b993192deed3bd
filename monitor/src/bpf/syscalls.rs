//! The system calls that change files, on x86-64 and in its 32-bit ABI.

use monitor_common::Op;
use monitor_common::syscall::last::{FILE, FOLLOW, NAME};
use monitor_common::syscall::{NUMBERS, Syscall, shape};

/// The offsets in `pt_regs` of the arguments: rdi, rsi, rdx, r10, r8, r9.
const REGISTERS_64: [u8; 6] = [112, 104, 96, 56, 72, 64];
/// ebx, ecx, edx, esi, edi, ebp.
const REGISTERS_32: [u8; 6] = [40, 88, 96, 104, 112, 32];

/// The 64-bit numbers, the 32-bit numbers, the operation, what it does with the last component, and the
/// arguments, a letter each: `d` and `p` for the descriptor and path of the record, `D` and `P` for
/// the second path, `f` for flags, `h` for an `open_how`, `a` for a socket address, `-` for the rest.
type Row = (&'static [usize], &'static [usize], Op, u8, &'static str);

#[rustfmt::skip]
const CALLS: &[Row] = &[
    (&[2],        &[5],           Op::Open,     FOLLOW, "pf"),    // open
    (&[85],       &[8],           Op::Open,     FOLLOW, "p"),     // creat
    (&[257],      &[295],         Op::Open,     FOLLOW, "dpf"),   // openat
    (&[437],      &[437],         Op::Open,     FOLLOW, "dph"),   // openat2
    (&[304],      &[342],         Op::Open,     FOLLOW, "d-f"),   // open_by_handle_at
    (&[76],       &[92, 193],     Op::Truncate, FOLLOW, "p"),     // truncate, truncate64
    (&[77],       &[93, 194],     Op::Truncate, FOLLOW, "d"),     // ftruncate, ftruncate64
    (&[285],      &[324],         Op::Truncate, FOLLOW, "d"),     // fallocate
    (&[87],       &[10],          Op::Unlink,   NAME,   "p"),     // unlink
    (&[263],      &[301],         Op::Unlink,   NAME,   "dpf"),   // unlinkat
    (&[82],       &[38],          Op::Rename,   NAME,   "pP"),    // rename
    (&[264],      &[302],         Op::Rename,   NAME,   "dpDP"),  // renameat
    (&[316],      &[353],         Op::Rename,   NAME,   "dpDPf"), // renameat2
    (&[86],       &[9],           Op::Link,     NAME,   "Pp"),    // link
    (&[265],      &[303],         Op::Link,     NAME,   "DPdpf"), // linkat
    (&[88],       &[83],          Op::Symlink,  FILE,   "Pp"),    // symlink
    (&[266],      &[304],         Op::Symlink,  FILE,   "Pdp"),   // symlinkat
    (&[83],       &[39],          Op::Mkdir,    NAME,   "p"),     // mkdir
    (&[258],      &[296],         Op::Mkdir,    NAME,   "dp"),    // mkdirat
    (&[84],       &[40],          Op::Rmdir,    NAME,   "p"),     // rmdir
    (&[133],      &[14],          Op::Mknod,    NAME,   "p"),     // mknod
    (&[259],      &[297],         Op::Mknod,    NAME,   "dp"),    // mknodat
    (&[49],       &[361],         Op::Mknod,    NAME,   "-af"),   // bind
    (&[90],       &[15],          Op::Chmod,    FOLLOW, "p"),     // chmod
    (&[91],       &[94],          Op::Chmod,    FOLLOW, "d"),     // fchmod
    (&[268],      &[306],         Op::Chmod,    FOLLOW, "dp"),    // fchmodat
    (&[452],      &[452],         Op::Chmod,    FOLLOW, "dp-f"),  // fchmodat2
    (&[92],       &[182, 212],    Op::Chown,    FOLLOW, "p"),     // chown, chown32
    (&[93],       &[95, 207],     Op::Chown,    FOLLOW, "d"),     // fchown, fchown32
    (&[94],       &[16, 198],     Op::Chown,    FILE,   "p"),     // lchown, lchown32
    (&[260],      &[298],         Op::Chown,    FOLLOW, "dp--f"), // fchownat
    (&[188, 197], &[226, 235],    Op::Xattr,    FOLLOW, "p"),     // setxattr, removexattr
    (&[189, 198], &[227, 236],    Op::Xattr,    FILE,   "p"),     // lsetxattr, lremovexattr
    (&[190, 199], &[228, 237],    Op::Xattr,    FOLLOW, "d"),     // fsetxattr, fremovexattr
    (&[463, 466], &[463, 466],    Op::Xattr,    FOLLOW, "dpf"),   // setxattrat, removexattrat
    (&[469],      &[469],         Op::Xattr,    FOLLOW, "dp--f"), // file_setattr
    (&[132, 235], &[30, 271],     Op::Utime,    FOLLOW, "p"),     // utime, utimes
    (&[261],      &[299],         Op::Utime,    FOLLOW, "dp"),    // futimesat
    (&[280],      &[320, 412],    Op::Utime,    FOLLOW, "dp-f"),  // utimensat, utimensat_time64
];

/// The calls that make or move a mount, by their 64-bit and 32-bit numbers: mount, pivot_root,
/// move_mount and fsconfig.
const MOUNT_CALLS: [(usize, usize); 4] = [(165, 21), (155, 217), (429, 429), (431, 431)];

/// The entries of the programs' syscall table.
pub(crate) fn table() -> impl Iterator<Item = (u32, Syscall)> {
    let mount = Syscall {
        shape: shape::MOUNT,
        op: 0,
        last: 0,
        dir: 0,
        path: 0,
        other_dir: 0,
        other: 0,
        flags: 0,
    };
    let mounts = MOUNT_CALLS.into_iter().flat_map(|(wide, narrow)| [wide, NUMBERS + narrow]);
    file_calls().chain(mounts.map(move |index| (index as u32, mount)))
}

fn file_calls() -> impl Iterator<Item = (u32, Syscall)> {
    CALLS.iter().flat_map(|&(numbers_64, numbers_32, op, last, arguments)| {
        let describe = move |registers: [u8; 6]| {
            let register = |letters: &[char]| arguments.find(letters).map_or(0, |at| registers[at]);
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
        };
        let calls_64 =
            numbers_64.iter().map(move |&number| (number as u32, describe(REGISTERS_64)));
        let calls_32 = numbers_32
            .iter()
            .map(move |number| ((NUMBERS + number) as u32, describe(REGISTERS_32)));
        calls_64.chain(calls_32)
    })
}
