//! The types that cross the kernel boundary, and the logic that both sides run.
#![no_std]

pub mod call_id;
mod compat;
pub mod event;
pub mod facts;
pub mod layout;
pub mod maps;
pub mod matcher;
mod op;
pub mod role;
pub mod syscall;
pub mod watch;

pub use op::{Effect, Op};

/// The kernel's limit on a path, its closing NUL included.
pub const PATH_MAX: usize = 4096;

/// A `repr(C)` type of integers alone, which crosses the kernel boundary as its bytes.
///
/// # Safety
///
/// The type must have no padding, and every bit pattern must be a valid value.
pub unsafe trait Plain: Copy + 'static {}

// SAFETY: integers have no padding and no invalid values.
unsafe impl Plain for u8 {}
// SAFETY: as above.
unsafe impl Plain for u16 {}
// SAFETY: as above.
unsafe impl Plain for u32 {}
// SAFETY: as above.
unsafe impl Plain for u64 {}
// SAFETY: an array has no padding between its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// Declares structs that are [`Plain`], and proves it at compile time.
#[macro_export]
macro_rules! plain {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $type,)*
        }

        // SAFETY: every field is plain, and their sizes add up to the whole.
        unsafe impl $crate::Plain for $name where $($type: $crate::Plain,)* {}
        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*, "padding");
    )*};
}
