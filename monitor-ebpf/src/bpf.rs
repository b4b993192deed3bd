//! Safe forms of the helpers and instructions that the programs use.

use core::arch::asm;
use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_xadd, atomic_xchg};
use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated as helper;
use monitor_common::Plain;
use monitor_common::facts::CAST_PLACEHOLDER;
use monitor_common::layout::Field;

use crate::globals::{offset, reads_directly};

/// Reads kernel memory at any address. A bad address gives zeroes.
#[inline(always)]
pub fn read<T: Plain>(address: u64) -> T {
    if reads_directly() {
        // SAFETY: a load through this pointer that faults gives zero, and any bits are a `T`.
        return unsafe { readable(address).cast::<T>().read() };
    }
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, with zeroes if it fails, and any bits are a `T`.
    unsafe {
        helper::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        value.assume_init()
    }
}

/// `bpf_rdonly_cast(address, 0)`, which the verifier turns into a move. Only for [`reads_directly`].
#[inline(always)]
fn readable(address: u64) -> *const u8 {
    let pointer;
    // SAFETY: the call changes only the registers that any call may.
    unsafe {
        asm!(
            "r0 = {}", const CAST_PLACEHOLDER, lateout("r0") pointer,
            inlateout("r1") address => _, inlateout("r2") 0u64 => _,
            lateout("r3") _, lateout("r4") _, lateout("r5") _,
            options(nomem, nostack),
        );
    }
    pointer
}

/// Reads `field` of the kernel struct at any address.
#[inline(always)]
pub fn member<T: Plain>(base: u64, field: Field) -> T {
    read(base + offset(field))
}

/// Reads the process's own memory. A bad address gives zeroes.
#[inline(always)]
pub fn read_user<T: Plain>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: as in `read`.
    unsafe {
        helper::bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
        value.assume_init()
    }
}

/// A kernel pointer whose type the verifier knows, so that it can be read with no helper call.
#[derive(Clone, Copy)]
pub struct Typed(*const u8);

impl Typed {
    /// A program's argument, or a helper's result.
    #[inline(always)]
    pub fn new<T>(pointer: *const T) -> Self {
        Self(pointer.cast())
    }

    /// Reads the value at a constant offset.
    #[inline(always)]
    pub fn at<T: Copy>(self, offset: u64) -> T {
        // SAFETY: the verifier checks the load against the kernel's BTF, and a fault gives zero.
        unsafe { core::ptr::read_volatile(self.0.add(offset as usize).cast()) }
    }

    /// Reads an integer member.
    #[inline(always)]
    pub fn get<T: Plain>(self, field: Field) -> T {
        self.at(offset(field))
    }

    /// Reads a pointer member.
    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        Self(self.at(offset(field)))
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }
}

/// `value` modulo `LIMIT`, a power of two, in a form that the compiler cannot optimise out of the
/// verifier's sight.
#[inline(always)]
pub fn bounded<const LIMIT: usize>(mut value: usize) -> usize {
    const { assert!(LIMIT.is_power_of_two()) };
    // SAFETY: the instruction changes only its own register.
    unsafe { asm!("{0} &= {1}", inout(reg) value, const LIMIT - 1, options(pure, nomem, nostack)) };
    value
}

/// The element at `index` modulo the length, with no check that could panic.
#[inline(always)]
pub fn element<T, const N: usize>(array: &[T; N], index: usize) -> &T {
    // SAFETY: the index is below `N`.
    unsafe { array.get_unchecked(bounded::<N>(index)) }
}

/// The same as [`element`], to write.
#[inline(always)]
pub fn element_mut<T, const N: usize>(array: &mut [T; N], index: usize) -> &mut T {
    // SAFETY: as in `element`.
    unsafe { array.get_unchecked_mut(bounded::<N>(index)) }
}

/// Whether a loop goes on.
pub enum Flow {
    Continue,
    Stop,
}

/// Runs `body` at most `times` times. Needs Linux 5.17.
#[inline(always)]
pub fn repeat<F: FnMut() -> Flow>(times: u32, mut body: F) {
    extern "C" fn callback<F: FnMut() -> Flow>(_index: u32, body: *mut F) -> i64 {
        // SAFETY: `bpf_loop` passes on the pointer below, and `body` outlives the call.
        unsafe { (*body)() as i64 }
    }
    // SAFETY: the callback has the signature that the helper expects.
    unsafe { helper::bpf_loop(times, callback::<F> as *mut c_void, (&raw mut body).cast(), 0) };
}

/// Stores `value` and returns what was there, in one step.
///
/// # Safety
///
/// `cell` must point into a map value.
#[inline(always)]
pub unsafe fn exchange(cell: *mut u64, value: u64) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { atomic_xchg::<_, { AtomicOrdering::SeqCst }>(cell, value) }
}

/// Adds one, in one step.
///
/// # Safety
///
/// `counter` must point into a map value.
#[inline(always)]
pub unsafe fn increment(counter: *mut u64) {
    // SAFETY: the caller's promise.
    unsafe { atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(counter, 1u64) };
}

/// Nanoseconds since boot, suspend included.
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_ktime_get_boot_ns() }
}

/// A byte buffer in a map value, addressed modulo `N`. It has `ROOM` spare bytes at its end, so that
/// a copy of fewer than `ROOM` bytes is in bounds wherever it starts. Both are powers of two.
#[repr(C, align(8))]
pub struct Buffer<const N: usize, const ROOM: usize>([u8; N], [u8; ROOM]);

impl<const N: usize, const ROOM: usize> Buffer<N, ROOM> {
    #[inline(always)]
    fn pointer(&mut self, at: usize) -> *mut u8 {
        (&raw mut *self).cast::<u8>().wrapping_add(bounded::<N>(at))
    }

    /// The kernel address of a byte, to copy from.
    #[inline(always)]
    pub fn address(&mut self, at: usize) -> u64 {
        self.pointer(at) as u64
    }

    #[inline(always)]
    pub fn byte(&self, at: usize) -> u8 {
        *element(&self.0, at)
    }

    #[inline(always)]
    pub fn set(&mut self, at: usize, byte: u8) {
        // SAFETY: the pointer is within the buffer.
        unsafe { *self.pointer(at) = byte };
    }

    /// The eight bytes from `at`, the first one lowest. Neither processor minds the alignment.
    #[inline(always)]
    pub fn word(&mut self, at: usize) -> u64 {
        // SAFETY: the spare bytes keep the load in bounds.
        unsafe { load_word::<0>(self.pointer(at)) }
    }

    /// Copies a dentry's name so that it ends before `end`. The bytes before it may be overwritten.
    #[inline(always)]
    pub fn copy_name_before(&mut self, end: usize, name: u64, length: usize) {
        const SHORT: usize = 16;
        if !reads_directly() || length > SHORT {
            return self.copy(end - length, name, length);
        }
        // The kernel keeps more than `SHORT` bytes of other members in front of every name.
        let from = readable(name + length as u64 - SHORT as u64);
        // SAFETY: loads that fault give zero, and the spare bytes keep the stores in bounds.
        unsafe {
            let words = [load_word::<0>(from), load_word::<8>(from)];
            asm!(
                "*(u64 *)({0} + 0) = {1}", "*(u64 *)({0} + 8) = {2}",
                in(reg) self.pointer(end - SHORT), in(reg) words[0], in(reg) words[1],
                options(nostack),
            );
        }
    }

    /// Copies from kernel memory.
    #[inline(always)]
    pub fn copy(&mut self, at: usize, from: u64, length: usize) {
        let length = bounded::<ROOM>(length) as u32;
        // SAFETY: the spare bytes keep the copy in bounds.
        unsafe { helper::bpf_probe_read_kernel(self.pointer(at).cast(), length, from as _) };
    }

    /// Copies from the process's memory, and says whether that worked.
    #[inline(always)]
    pub fn copy_user(&mut self, at: usize, from: u64, length: usize) -> bool {
        let length = bounded::<ROOM>(length) as u32;
        // SAFETY: as in `copy`.
        unsafe { helper::bpf_probe_read_user(self.pointer(at).cast(), length, from as _) == 0 }
    }

    /// Copies a string of at most `size` bytes, its NUL included, and returns its length without.
    #[inline(always)]
    pub fn copy_string(&mut self, at: usize, from: Source, size: usize) -> Option<usize> {
        let (to, size) = (self.pointer(at).cast(), bounded::<ROOM>(size - 1) as u32 + 1);
        // SAFETY: as in `copy`.
        let copied = unsafe {
            match from {
                Source::Kernel(from) => helper::bpf_probe_read_kernel_str(to, size, from as _),
                Source::User(from) => helper::bpf_probe_read_user_str(to, size, from as _),
            }
        };
        // Older kernels, 6.12 among them, give 0 and not 1 for a process's empty string.
        (copied >= 0).then(|| copied.max(1) as usize - 1)
    }
}

/// In assembly, because the compiler would split an unaligned load into bytes.
///
/// # Safety
///
/// The eight bytes at `OFFSET` from `pointer` must be readable.
#[inline(always)]
unsafe fn load_word<const OFFSET: usize>(pointer: *const u8) -> u64 {
    let word;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("{0} = *(u64 *)({1} + {2})", lateout(reg) word, in(reg) pointer, const OFFSET, options(readonly, nostack));
    }
    word
}

/// The address of a string.
pub enum Source {
    Kernel(u64),
    User(u64),
}

/// Up to eight bytes as [`Buffer::word`] reads them.
pub const fn word(text: &[u8]) -> u64 {
    let mut bytes = [0; 8];
    bytes.split_at_mut(text.len()).0.copy_from_slice(text);
    u64::from_le_bytes(bytes)
}
