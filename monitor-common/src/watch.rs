//! What the programs are told of the cgroups that the host policy watches.
#![doc(hidden)]

/// The room for all patterns.
pub const PATTERN_BYTES: usize = 32 << 10;

crate::plain! {
    /// The one value of the map of patterns.
    pub struct Patterns {
        /// The id of the cgroup at which the patterns start, or 0 if there are none.
        pub top: u64,
        /// Each pattern and a NUL, and then another NUL. A `*` stands for any part of one name.
        pub text: [u8; PATTERN_BYTES],
    }
}
