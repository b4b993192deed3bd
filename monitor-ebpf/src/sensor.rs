//! Reports each system call that changes a file, as it returns.
//!
//! The arguments are still in the saved registers then, and the result is known. So one program on
//! `sys_exit` is enough, and unlike the `syscalls:*` tracepoints it sees 32-bit calls.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, generated as helper};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use monitor_common::event::{Place, flag, kind, place};
use monitor_common::layout::Field;
use monitor_common::maps::Stance;
use monitor_common::syscall::{Syscall, last, shape};
use monitor_common::{Effect, Op, PATH_MAX};

use crate::bpf::{Flow, Source, Typed, member, read, read_user};
use crate::maps::REFUSED;
use crate::scratch::{Scratch, count_loss};
use crate::task::Task;
use crate::vfs::{self, Location};
use crate::{path, verdict, walk};

/// `O_WRONLY | O_RDWR | O_CREAT | O_TRUNC`.
const O_WRITES: u32 = 0o1103;
const O_NOFOLLOW: u32 = 0o400_000;
const O_PATH: u32 = 0o10_000_000;
const AT_FDCWD: u32 = -100i32 as u32;
const AT_SYMLINK_NOFOLLOW: u32 = 0x100;
const AT_REMOVEDIR: u32 = 0x200;
const AT_SYMLINK_FOLLOW: u32 = 0x400;
pub const RENAME_EXCHANGE: u32 = 2;
pub const FMODE_CREATED: u32 = 0x10_0000;
const AF_UNIX: u8 = 1;
/// The longest path in a `sockaddr_un`.
const SOCKET_PATH_MAX: usize = 108;
/// From here on an error means that the call will be made again.
const ERESTARTSYS: i64 = 512;
const SIGKILL: u32 = 9;

/// The call being reported.
pub struct State {
    call: Syscall,
    registers: u64,
    /// Cuts an argument to the width of the call's ABI.
    width: u64,
    flags: u32,
    /// The next path to resolve: the registers of its base and of its string.
    dir: u8,
    string: u8,
    /// A failed call whose file cannot even be named is not reported.
    nameless: u16,
}

#[btf_tracepoint(function = "sys_exit")]
pub fn sys_exit(context: BtfTracePointContext) -> i32 {
    sense(Typed::new(context.arg::<*const u8>(0)), context.arg(1));
    0
}

#[inline(always)]
fn sense(registers: Typed, result: i64) -> Option<()> {
    let task = Task::current();
    let call = task.syscall(registers)?;
    let (_, session) = task.session()?;
    let mut state = State::new(task, call, registers);
    if !state.changes_a_file() || result <= -ERESTARTSYS {
        return None;
    }
    if result < 0 && REFUSED.remove(bpf_get_current_pid_tgid() as u32).is_ok() {
        return None;
    }
    let reported = Scratch::with(session, |s| {
        s.sensor = state;
        task.begin(s, kind::WRITE);
        s.event.head.errno = (-result).max(0) as u16;
        report(s, result as u32);
    });
    if reported.is_none() {
        count_loss(session, kind::WRITE);
    }
    Some(())
}

impl State {
    #[inline(always)]
    pub fn new(task: Task, call: &Syscall, registers: Typed) -> Self {
        let width = if task.is_compat() { u32::MAX.into() } else { u64::MAX };
        let registers = registers.address();
        let state =
            Self { call: *call, registers, width, flags: 0, dir: 0, string: 0, nameless: 0 };
        Self { flags: state.argument(call.flags) as u32, ..state }
    }

    /// Where a path starts whose descriptor is in the register `dir`.
    #[inline(always)]
    pub fn base(&self, dir: u8) -> Location {
        let task = Task::current().0.address();
        match if dir == 0 { AT_FDCWD } else { self.argument(dir) as u32 } {
            AT_FDCWD => Location::of_task(task, Field::FsPwd),
            fd => Location::of_file(vfs::open_file(task, fd)),
        }
    }

    /// The argument in a register, or 0 if the call has none.
    #[inline(always)]
    fn argument(&self, register: u8) -> u64 {
        if register == 0 {
            0
        } else {
            read::<u64>(self.registers + u64::from(register)) & self.width
        }
    }

    /// Leaves out opens for reading, and sockets with no file.
    #[inline(always)]
    fn changes_a_file(&mut self) -> bool {
        match self.call.shape {
            shape::PATH => return true,
            shape::BIND => {
                let [family, _, first]: [u8; 3] = read_user(self.argument(self.call.path));
                return family == AF_UNIX && first != 0 && self.flags > 2;
            }
            shape::OPEN_HOW => self.flags = read_user(self.argument(self.call.flags)),
            // `creat` has no flags.
            _ if self.call.flags == 0 => return true,
            _ => {}
        }
        self.flags & O_WRITES != 0 && self.flags & O_PATH == 0
    }
}

#[inline(never)]
fn report(s: &mut Scratch, result: u32) {
    let State { call, flags, .. } = s.sensor;
    let is = |op: Op| call.op == op as u8;
    s.event.head.op =
        if is(Op::Unlink) && flags & AT_REMOVEDIR != 0 { Op::Rmdir as u8 } else { call.op };
    if is(Op::Open) && s.event.head.errno == 0 {
        opened(s, result);
    } else {
        let no_follow = if is(Op::Open) { O_NOFOLLOW } else { AT_SYMLINK_NOFOLLOW };
        let stays = call.last == last::FOLLOW && flags & no_follow != 0;
        s.walk.last = if stays { last::FILE } else { call.last }.into();
        (s.sensor.dir, s.sensor.string) = (call.dir, call.path);
        s.repeat(2, next_path);
        if s.sensor.nameless != 0 && s.event.head.errno != 0 {
            return;
        }
    }
    if s.event.path.flags & place::PATHLESS != 0 {
        return;
    }
    if s.event.head.op == Op::Rename as u8 && flags & RENAME_EXCHANGE != 0 {
        s.event.head.flags |= flag::EXCHANGE;
    }
    if s.session.stances & Stance::Kill.bit() != 0 && s.event.head.errno == 0 && s.role == 0 {
        s.repeat(1, stop_offender);
    }
    s.submit();
}

/// Names the file behind a new descriptor.
#[inline(always)]
fn opened(s: &mut Scratch, fd: u32) {
    let file = vfs::open_file(Task::current().0.address(), fd);
    if member::<u32>(file, Field::FileMode) & FMODE_CREATED != 0 {
        s.event.head.flags |= flag::CREATED;
    }
    s.event.path = path::of_file(s, Location::of_file(file));
}

/// Adds the call's first path to the event, then its second.
fn next_path(s: &mut Scratch) -> Flow {
    let is_second = s.sensor.string == s.sensor.call.other && s.sensor.string != 0;
    s.place = Place::default();
    if is_second && s.sensor.call.op == Op::Symlink as u8 {
        let text = Source::User(s.sensor.argument(s.sensor.string));
        s.place.length = s.data.copy_string(s.used, text, PATH_MAX).unwrap_or(0) as u16;
        s.used += usize::from(s.place.length);
    } else {
        load_path(s);
        walk::append(s);
    }
    let State { call, flags, .. } = s.sensor;
    if s.sensor.string == call.other && call.other != 0 {
        s.event.other = s.place;
        return Flow::Stop;
    }
    s.event.path = s.place;
    (s.sensor.dir, s.sensor.string) = (call.other_dir, call.other);
    s.walk.last = match (call.op == Op::Link as u8, flags & AT_SYMLINK_FOLLOW != 0) {
        (false, _) => last::NAME,
        (true, false) => last::FILE,
        (true, true) => last::FOLLOW,
    }
    .into();
    if call.other == 0 { Flow::Stop } else { Flow::Continue }
}

/// Sets the walk up with a path's base and string. A call with no string acts on the base itself.
#[inline(always)]
fn load_path(s: &mut Scratch) {
    let state = &s.sensor;
    s.walk.at = state.base(state.dir);
    let (string, size) = match (state.call.shape, state.argument(state.string)) {
        (shape::BIND, address) => {
            (address + 2, (state.flags as usize - 2).min(SOCKET_PATH_MAX) + 1)
        }
        (_, string) => (string, PATH_MAX),
    };
    let length = s.walk.text.copy_string(walk::ORIGIN, Source::User(string), size);
    s.walk.length = walk::ORIGIN + length.unwrap_or(0);
    s.walk.text.set(s.walk.length, 0);
    let unreadable = length.is_none() && (string != 0 || state.call.op == Op::Open as u8);
    if unreadable || s.walk.at.dentry == 0 && s.walk.text.byte(walk::ORIGIN) != b'/' {
        s.place.flags |= place::DOUBTFUL;
        s.sensor.nameless = 1;
    }
}

/// Kills the process if the change was certainly forbidden. That cannot undo the call, but the
/// process never returns from it to make another.
///
/// The existing file of a hard link is left to the daemon: tools link out of their caches.
fn stop_offender(s: &mut Scratch) -> Flow {
    let op = s.event.head.op;
    if (s.event.path.flags | s.event.other.flags) & (place::DOUBTFUL | place::PARTIAL) != 0 {
        return Flow::Stop;
    }
    let forbidden = verdict::forbids(s, Stance::Kill, false, verdict::effect_of(op))
        || op == Op::Rename as u8 && verdict::forbids(s, Stance::Kill, true, Effect::Entry as u32);
    // SAFETY: the helper takes a plain number, and acts on the current process.
    if forbidden && unsafe { helper::bpf_send_signal(SIGKILL) } == 0 {
        s.event.head.flags |= flag::KILLED;
    }
    Flow::Stop
}
