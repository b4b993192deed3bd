//! The environment variables in which clients give a command the id of its tool call.
//!
//! The daemon lists them in a read-only global. An exec event carries the value of the first
//! variable in the process's environment that is on the list.

/// The most variables on the list.
pub const MAX_CALL_ID_VARIABLES: usize = 8;
/// The most bytes of a variable's name.
pub const MAX_NAME_LENGTH: usize = 8 * PREFIX_WORDS - 1;
/// The size of a [`Prefix`], in 64-bit words.
pub const PREFIX_WORDS: usize = 6;

crate::plain! {
    /// The `NAME=` that starts a variable, in the form in which the programs compare it.
    pub struct Prefix {
        /// The bytes, the first one lowest, padded with zeroes.
        pub words: [u64; PREFIX_WORDS],
        /// 0xff for each byte of `words` that is not padding.
        pub masks: [u64; PREFIX_WORDS],
        /// The number of bytes, or 0 for an unused entry.
        pub length: u64,
    }

    /// The value of the global `CALL_ID_VARIABLES`.
    pub struct CallIdVariables {
        /// The list ends at the first unused entry.
        pub prefixes: [Prefix; MAX_CALL_ID_VARIABLES],
    }
}

impl CallIdVariables {
    /// The empty list.
    pub const NONE: Self = Self { prefixes: [Prefix::UNUSED; MAX_CALL_ID_VARIABLES] };

    /// The list of these names. `None` if there are too many, or if one is empty, is too long, or
    /// holds `=` or NUL.
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let mut list = Self::NONE;
        for (index, name) in names.into_iter().enumerate() {
            *list.prefixes.get_mut(index)? = Prefix::new(name)?;
        }
        Some(list)
    }
}

impl Prefix {
    const UNUSED: Self = Self { words: [0; PREFIX_WORDS], masks: [0; PREFIX_WORDS], length: 0 };

    fn new(name: &str) -> Option<Self> {
        if !(1..=MAX_NAME_LENGTH).contains(&name.len()) || name.contains(['=', '\0']) {
            return None;
        }
        let mut prefix = Self { length: name.len() as u64 + 1, ..Self::UNUSED };
        for (at, byte) in name.bytes().chain(*b"=").enumerate() {
            prefix.words[at / 8] |= u64::from(byte) << (8 * (at % 8));
            prefix.masks[at / 8] |= 0xff << (8 * (at % 8));
        }
        Some(prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_the_name_and_its_equals_sign() {
        let [first, second, third, ..] = CallIdVariables::new(["A", "CALL_ID_"]).unwrap().prefixes;
        assert_eq!((first.length, second.length, third.length), (2, 9, 0));
        assert_eq!(second.words[..3], [u64::from_le_bytes(*b"CALL_ID_"), b'='.into(), 0]);
        assert_eq!(second.masks[..3], [u64::MAX, 0xff, 0]);
    }

    #[test]
    fn a_list_that_cannot_be_matched_whole_is_refused() {
        let long = str::from_utf8(&[b'A'; MAX_NAME_LENGTH + 1]).unwrap();
        assert!(CallIdVariables::new([&long[1..]; MAX_CALL_ID_VARIABLES]).is_some());
        assert!(CallIdVariables::new(["A"; MAX_CALL_ID_VARIABLES + 1]).is_none());
        for name in ["", long, "A=", "A\0B"] {
            assert!(CallIdVariables::new([name]).is_none(), "{name:?}");
        }
    }
}
