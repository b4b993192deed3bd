//! Decodes a system call from the registers that the kernel saved at its entry.

use monitor_common::layout::Field;
use monitor_common::syscall::{NUMBERS, Syscall, shape};

use crate::bpf::{Typed, read};
use crate::maps::SYSCALLS;
use crate::processor::{call_number, is_32_bit_call, offset_of};
use crate::task::Task;
use crate::vfs::{self, Location};

const AT_FDCWD: u32 = -100i32 as u32;

/// The system call that `registers` are from, if it can change a file.
#[inline(always)]
pub fn lookup(task: Task, registers: Typed) -> Option<&'static Syscall> {
    let number = call_number(registers);
    if number >= NUMBERS as u32 {
        return None;
    }
    let index = number + if is_32_bit_call(task, registers) { NUMBERS as u32 } else { 0 };
    SYSCALLS.get(index).filter(|call| call.shape != shape::NONE)
}

/// A system call of the current task, and how far its paths have been read.
pub struct CurrentSyscall {
    pub call: Syscall,
    /// The address of the `pt_regs`.
    registers: u64,
    /// Cuts an argument to the width of the call's ABI.
    width_mask: u64,
    /// The value of the flags argument.
    pub flags: u32,
    /// The next path to resolve: the registers of its directory descriptor and of its string.
    pub dir: u8,
    pub string: u8,
    /// 1 if a path's string or directory could not be read.
    pub unreadable: u16,
}

impl CurrentSyscall {
    #[inline(always)]
    pub fn new(task: Task, call: &Syscall, registers: Typed) -> Self {
        let width_mask = if is_32_bit_call(task, registers) { u32::MAX.into() } else { u64::MAX };
        let registers = registers.address();
        let syscall =
            Self { call: *call, registers, width_mask, flags: 0, dir: 0, string: 0, unreadable: 0 };
        Self { flags: syscall.argument(call.flags) as u32, ..syscall }
    }

    /// Where a relative path starts: at the descriptor in the register `dir`, or at the working
    /// directory.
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
    pub fn argument(&self, register: u8) -> u64 {
        if register == 0 {
            0
        } else {
            read::<u64>(self.registers + offset_of(register)) & self.width_mask
        }
    }
}
