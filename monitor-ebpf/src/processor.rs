//! What differs between x86-64 and arm64: how a system call's registers are saved, and its numbers.

use monitor_common::layout::Field;

use crate::bpf::Typed;
use crate::task::Task;

const IS_ARM64: bool = cfg!(bpf_target_arch = "aarch64");

/// The same in a processor's 64-bit and 32-bit ABI.
pub const O_NOFOLLOW: u32 = if IS_ARM64 { 0o100_000 } else { 0o400_000 };

/// x86-64: `pt_regs.orig_ax`.
const ORIG_AX: u64 = 120;
/// x86-64: `thread_info.status` during a 32-bit system call.
const TS_COMPAT: u32 = 2;
/// x86-64: set in the number of an x32 call, which is otherwise that of the 64-bit call.
const X32_BIT: u32 = 0x4000_0000;
/// arm64: `pt_regs.pstate` and `pt_regs.syscallno`.
const PSTATE: u64 = 264;
const SYSCALLNO: u64 = 280;
/// arm64: set in `pstate` while a 32-bit program runs.
const PSR_MODE32_BIT: u64 = 0x10;

/// The number of the system call that `registers` are from.
#[inline(always)]
pub fn call_number(registers: Typed) -> u32 {
    if IS_ARM64 { registers.at(SYSCALLNO) } else { registers.at::<u64>(ORIG_AX) as u32 & !X32_BIT }
}

#[inline(always)]
pub fn is_32_bit_call(task: Task, registers: Typed) -> bool {
    if IS_ARM64 {
        registers.at::<u64>(PSTATE) & PSR_MODE32_BIT != 0
    } else {
        task.0.get::<u32>(Field::TaskStatus) & TS_COMPAT != 0
    }
}

/// The offset in `pt_regs` of a register that the table of system calls names.
#[inline(always)]
pub fn offset_of(register: u8) -> u64 {
    u64::from(register) * if IS_ARM64 { 8 } else { 1 }
}

/// Whether a system call number is that of a rename in the 64-bit or the 32-bit ABI. Every call on
/// the machine is tested, so this must not read a map.
#[inline(always)]
pub fn may_be_rename(number: u32) -> bool {
    if IS_ARM64 {
        matches!(number, 38 | 276 | 329 | 382)
    } else {
        matches!(number & 0xffff, 82 | 264 | 316 | 38 | 302 | 353)
    }
}
