// A program that uses every public item of version 0.1.0. It must go on passing unedited.
#![allow(deprecated)]

use monitor_common::event::{self, Event, FileId, Head, Place, flag, kind, place};
use monitor_common::layout::{Field, Layout, NEIGHBOURS};
use monitor_common::maps::{self, Attachment, Key, Mount, Process, Role, Session, Slot, Stance};
use monitor_common::matcher::{self, Step, Test};
use monitor_common::syscall::{self, Syscall, last, shape};
use monitor_common::{Effect, Op, PATH_MAX, Plain};

/// Checks that an enum has exactly these variants, with discriminants that rise from `$first`.
macro_rules! variants {
    ($enum:ident from $first:literal: $($name:ident)*) => {
        for (index, value) in [$($enum::$name),*].into_iter().enumerate() {
            let name = match value { $($enum::$name => stringify!($name)),* };
            assert_eq!((value as usize, format!("{value:?}")), ($first + index, name.into()));
        }
    };
}

/// Checks that a struct has exactly these fields, with these types and in this order.
macro_rules! fields {
    ($struct:ident: $($name:ident: $type:ty),*) => {
        let _ = |$struct { $($name),* }: $struct| size_of_plain(&$struct { $($name),* });
        let _ = |$($name: $type),*| $struct { $($name),* };
        assert!([$(std::mem::offset_of!($struct, $name)),*].is_sorted());
    };
}

fn size_of_plain<T: Plain>(_: &T) -> usize {
    size_of::<T>()
}

fn main() {
    events();
    map_entries();
    operations();
    system_calls();
    kernel_layout();
    matching();
    monitor_common::plain! {
        struct Own {
            words: [u32; 2],
        }
    }
    assert_eq!(size_of_plain(&Own { words: [0; 2] }), 8);
}

fn events() {
    fields!(Head: time: u64, process: u64, branch: u64, session: u32, parent: u32, kind: u8, op: u8,
        flags: u16, errno: u16, execs: u16);
    fields!(FileId: inode: u64, device: u32, generation: u32);
    fields!(Place: file: FileId, length: u16, resolved: u16, flags: u16, linked: u16);
    fields!(Event: head: Head, path: Place, other: Place);
    assert!(Place::default().file == FileId::default());
    assert_eq!((PATH_MAX, event::ARGS_MAX), (4096, 16384));
    assert_eq!(event::process_key(7, 3), 3 << 22 | 7);
    assert_eq!(event::split_process_key(3 << 22 | 7), (7, 3));
    assert_eq!([kind::WRITE, kind::FORK, kind::EXEC, kind::EXIT, kind::LEFT], [0u8, 1, 2, 3, 4]);
    let bits = [1u16, 2, 4, 8, 16, 32];
    use flag::{CREATED, CUT, DENIED, EXCHANGE, KILLED, PERMITTED};
    assert_eq!([DENIED, PERMITTED, CREATED, EXCHANGE, KILLED, CUT], bits);
    use place::*;
    assert_eq!([DOUBTFUL, PRIVATE, PARTIAL, AT_LINK, FOLLOW, PATHLESS], bits);
    assert!(matches!(4, place::PARTIAL));
}

fn map_entries() {
    fields!(Session: outer: u64, epoch: u64, id: u32, slot: u32, table: u32, stances: u16,
        stance: u16);
    fields!(Slot: lost_writes: u64, lost_processes: u64, root_mount: u64, root_dentry: u64,
        namespace: u64, last_mount_key: u64);
    fields!(Process: key: u64, branch: u64, cgroup: u64, session: u32, role: u16, execs: u16);
    fields!(Key: owner: u32, device: u32, item: u64);
    fields!(Attachment: parent: u64, point: u64, root: u64);
    fields!(Mount: mount: u64, attachment: Attachment, previous_key: u64);
    variants!(Stance from 0: Record Kill Refuse);
    variants!(Role from 1: Client Spared);
    use monitor_common::maps::Stance::{Kill, Record, Refuse};
    assert_eq!([Record, Kill, Refuse].map(Stance::bit), [1, 2, 4]);
    assert!(matches!(Key::new(1, 2), Key { owner: 1, device: 0, item: 2 }));
    assert_eq!(Slot::default().lost_writes + Process::default().branch, 0);
    assert!(Attachment::default() == Attachment { parent: 0, point: 0, root: 0 });
    assert_eq!((maps::SLOTS, maps::MAX_NESTING, maps::PAGE_CELLS), (4096u32, 8u32, 256usize));
    assert_eq!((maps::SCRATCH_TRIES, maps::SCRATCH_PER_CPU), (8u32, 2u32));
}

fn operations() {
    variants!(Op from 0: Open Truncate Unlink Rename Link Symlink Mkdir Rmdir Mknod Chmod Chown
        Xattr Utime);
    variants!(Effect from 0: Content Metadata EmptyDirectory Entry);
    assert_eq!(Op::ALL.map(Op::name), Op::ALL.map(|op| format!("{op:?}").to_lowercase()));
    assert_eq!(Op::ALL.map(|op| op.effect() as u8), [0, 0, 3, 3, 3, 3, 2, 2, 3, 1, 1, 1, 1]);
    assert_eq!(Effect::ALL.map(|effect| effect as u8), [0, 1, 2, 3]);
}

fn system_calls() {
    fields!(Syscall: shape: u8, op: u8, last: u8, dir: u8, path: u8, other_dir: u8, other: u8,
        flags: u8);
    assert_eq!(syscall::NUMBERS, 512usize);
    use shape::{BIND, NONE, OPEN, OPEN_HOW, PATH};
    assert_eq!([NONE, PATH, OPEN, OPEN_HOW, BIND], [0u8, 1, 2, 3, 4]);
    assert_eq!([last::NAME, last::FILE, last::FOLLOW], [0u8, 1, 2]);
}

fn kernel_layout() {
    fields!(Layout: daemon: u64, pid_namespace: u32, mounted_flag: u32, setattr_has_idmap: u32,
        offsets: [u32; Field::ALL.len() | 1]);
    variants!(Field from 0:
        TaskStatus TaskFlags TaskTgid TaskLeader TaskParent TaskStart TaskPid TaskPidLinks TaskMm
        TaskFs TaskFiles TaskCgroups TaskSignal TaskCred TaskRealCred SignalLive PidLevel PidTasks
        PidNumbers PidNamespaceInode MmExe MmArgStart MmArgEnd MmEnvStart MmEnvEnd FsRoot FsPwd
        FilesTable FdTableSize FdTableFiles FilePath FileMode FileFlags DentryFlags DentryHashed
        DentryParent DentryName DentryInode DentrySuper DentryChildren DentrySibling MountParent
        MountPoint MountVfs MountRoot MountChildren MountSibling MountNamespace MountId InodeMode
        InodeNumber InodeLinks InodeGeneration InodeText InodeSuper SuperMagic SuperDevice
        ProcInodeVfs ProcInodePid CssSetCgroup CgroupNode CgroupParent CssCgroup NodeId AttrValid
        FsContextType FsTypeName);
    assert_eq!(Field::DentrySibling.spellings(), ["dentry.d_sib", "dentry.d_child"]);
    assert!(matches!(NEIGHBOURS, [(Field::DentryHashed, Field::DentryParent, 8), ..]));
}

fn matching() {
    assert_eq!((matcher::NEVER, matcher::ALWAYS), (0, u64::MAX));
    assert_eq!((matcher::VERDICT_CELLS, matcher::MAX_CELLS), (8, 1 << 22));
    assert_eq!(matcher::MAX_TESTS_PER_BYTE, 9);
    let cell =
        Test { low: b'a', high: b'z', inside: Step::Next(0), outside: Step::Verdict(1) }.pack();
    match matcher::step(cell, b'k') {
        Step::Next(next) => assert_eq!(next, 0),
        Step::Retry(_) | Step::Verdict(_) => panic!("the byte is in the range"),
    }
    assert_eq!(matcher::verdict(&[cell], b"abc"), Some(1));
    assert_eq!(matcher::deadline_cell(1, Effect::Entry, true), 8);
}
