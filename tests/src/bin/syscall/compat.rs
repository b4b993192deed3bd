//! 32-bit system calls, and memory that they can reach.

use std::io::Write as _;
use std::os::fd::AsRawFd as _;
use std::os::unix::process::CommandExt as _;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, ptr, slice};

use rustix::fs::{MemfdFlags, memfd_create};

/// Where that memory starts, and the steps in which it is handed out: the largest size of a page.
const START: usize = 0x1000_0000;
const PAGE: usize = 0x1_0000;

static END: AtomicUsize = AtomicUsize::new(START);

/// Copies bytes to zeroed memory that a 32-bit call can reach.
pub fn place(bytes: &[u8]) -> i64 {
    let length = (bytes.len() + 4096).next_multiple_of(PAGE);
    let wanted = END.fetch_add(length, Ordering::Relaxed) as *mut libc::c_void;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the mapping is new, and longer than `bytes`.
    unsafe {
        let memory = libc::mmap(wanted, length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        assert_eq!(memory, wanted);
        ptr::copy_nonoverlapping(bytes.as_ptr(), memory.cast(), bytes.len());
        memory as i64
    }
}

/// The result, or the negated error number.
pub fn make(number: i64, args: [i64; 6]) -> i64 {
    #[cfg(target_arch = "x86_64")]
    return interrupt(number, args);
    #[cfg(target_arch = "aarch64")]
    become_arm_program(number, args)
}

#[cfg(target_arch = "x86_64")]
fn interrupt(number: i64, [a, b, c, d, e, f]: [i64; 6]) -> i64 {
    let result: i32;
    // SAFETY: the test that wrote the plan answers for what the call does to this process. The
    // compiler's own two registers are restored.
    unsafe {
        std::arch::asm!(
            "push rbx", "push rbp", "mov rbx, r12", "mov rbp, r13", "int 0x80", "pop rbp", "pop rbx",
            inlateout("eax") number as i32 => result,
            in("r12") a, in("rcx") b, in("rdx") c, in("rsi") d, in("rdi") e, in("r13") f,
            lateout("r8") _, lateout("r9") _, lateout("r10") _, lateout("r11") _,
        );
    }
    result.into()
}

/// On arm64 only a 32-bit program makes such calls. This one has the memory of [`place`], makes the
/// call, and exits with its error number.
#[cfg_attr(target_arch = "x86_64", expect(dead_code, reason = "it is linted there too"))]
fn become_arm_program(number: i64, args: [i64; 6]) -> ! {
    const CODE: [u32; 8] = [
        0xe28f_8018, // add r8, pc, #24: the words after the code
        0xe898_00bf, // ldm r8, {r0-r5, r7}
        0xef00_0000, // svc #0
        0xe350_0000, // cmp r0, #0
        0xb260_0000, // rsblt r0, r0, #0
        0xa3a0_0000, // movge r0, #0
        0xe3a0_7001, // mov r7, #1: exit
        0xef00_0000, // svc #0
    ];
    let (base, used) = ((START - PAGE) as u32, END.load(Ordering::Relaxed) - START);
    let size = (PAGE + used) as u32;
    // An executable for ARM's EABI, with one segment: the whole file, with all rights.
    let header =
        [0x464c_457f, 0x1_0101, 0, 0, 0x28_0002, 1, base + 84, 52, 0, 0x500_0000, 0x20_0034, 1, 0];
    let segment = [1, 0, base, base, size, size, 7, PAGE as u32];
    let registers = args.into_iter().chain([number]).map(|value| value as u32);
    let words = header.into_iter().chain(segment).chain(CODE).chain(registers);
    let mut program = Vec::from_iter(words.flat_map(u32::to_le_bytes));
    program.resize(PAGE, 0);
    // SAFETY: `place` has mapped all of it.
    program.extend(unsafe { slice::from_raw_parts(START as *const u8, used) });
    let mut file = fs::File::from(memfd_create("arm", MemfdFlags::empty()).unwrap());
    file.write_all(&program).unwrap();
    let error = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd())).exec();
    panic!("this machine cannot run a 32-bit program: {error}");
}
