//! Looks at eight bytes of text at once, the first one lowest. A step of a loop costs a call.

const ONES: u64 = u64::from_le_bytes([1; 8]);

/// A word in which the first byte that is not zero is the first of `word` that equals `byte`.
#[inline(always)]
pub fn mark(word: u64, byte: u8) -> u64 {
    let differences = word ^ (ONES * u64::from(byte));
    differences.wrapping_sub(ONES) & !differences & (ONES << 7)
}

/// How many bytes of `word` are zero before the first that is not.
#[inline(always)]
pub fn leading_zero_bytes(word: u64) -> usize {
    (ones_for_leading_zeroes(word).wrapping_mul(ONES) >> 56) as usize
}

/// The mask of those bytes.
#[inline(always)]
pub fn leading_zero_mask(word: u64) -> u64 {
    ones_for_leading_zeroes(word).wrapping_mul(0xff)
}

#[inline(always)]
fn ones_for_leading_zeroes(word: u64) -> u64 {
    ((word.wrapping_sub(1) & !word) >> 7) & ONES
}
