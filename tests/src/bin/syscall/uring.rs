//! One operation through a ring of its own.

use agentwatch_tests::syscall::Entry;

use crate::place;

/// Where `struct io_uring_params` has the offsets of the submission tail and of the completions.
const SQ_TAIL: usize = 11;
const CQES: usize = 25;
const OFF_SQES: i64 = 0x1000_0000;
const REGISTER_PERSONALITY: i64 = 9;
const ENTER_GETEVENTS: i64 = 1;

/// The result, or the negated error number.
pub fn make(
    opcode: u8,
    [fd, address, length, offset, flags, address3]: [i64; 6],
    as_other: bool,
) -> i64 {
    let call = |number, args| crate::make(Entry::Native, number, args);
    let parameters = place(&[]);
    let ring = call(libc::SYS_io_uring_setup, [1, parameters, 0, 0, 0, 0]);
    if ring < 0 {
        return ring;
    }
    let mut personality = 0;
    if as_other {
        personality = call(libc::SYS_io_uring_register, [ring, REGISTER_PERSONALITY, 0, 0, 0, 0]);
        // Any change gives the process a new set of credentials.
        let changed = call(libc::SYS_prctl, [libc::PR_SET_KEEPCAPS.into(), 1, 0, 0, 0, 0]);
        assert!(personality > 0 && changed == 0);
    }
    let rights = (libc::PROT_READ | libc::PROT_WRITE).into();
    let map =
        |offset| call(libc::SYS_mmap, [0, 4096, rights, libc::MAP_SHARED.into(), ring, offset]);
    let (queues, entry) = (map(0) as *mut u8, map(OFF_SQES) as *mut [i64; 7]);
    // SAFETY: the kernel has said where in the two mappings these lie, and reads them only below.
    unsafe {
        let member = |index| queues.add((parameters as *const u32).add(index).read() as usize);
        let length_and_flags = length & 0xffff_ffff | flags << 32;
        entry.write([
            i64::from(opcode) | fd << 32,
            offset,
            address,
            length_and_flags,
            0,
            personality << 16,
            address3,
        ]);
        member(SQ_TAIL).cast::<u32>().write_volatile(1);
        assert_eq!(call(libc::SYS_io_uring_enter, [ring, 1, 1, ENTER_GETEVENTS, 0, 0]), 1);
        member(CQES).add(8).cast::<i32>().read_volatile().into()
    }
}
