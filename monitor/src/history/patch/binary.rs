//! The parts of git's binary patches.

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};

/// The digits of base 85, as RFC 1924 and git have them.
const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line starts with one of the letters, which gives the number of its bytes.
const LETTERS: &[u8] = DIGITS.split_at(10).1.split_at(52).0;

/// The id that git gives these contents, or no file. It checks both before it applies the patch.
pub(super) fn object_id(bytes: Option<&[u8]>) -> String {
    let Some(bytes) = bytes else { return "0".repeat(40) };
    let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    hash.update(format!("blob {}\0", bytes.len()).as_bytes());
    hash.update(bytes);
    hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The lines that hold all of `bytes`.
pub(super) fn literal(bytes: &[u8]) -> Vec<Vec<u8>> {
    let packed = miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1);
    let group = |four: &[u8]| {
        let number = (0..4).fold(0, |sum, at| sum << 8 | u32::from(*four.get(at).unwrap_or(&0)));
        [4, 3, 2, 1, 0].map(|power| DIGITS[(number / 85u32.pow(power) % 85) as usize])
    };
    let line = |part: &[u8]| {
        [LETTERS[part.len() - 1]].into_iter().chain(part.chunks(4).flat_map(group)).collect()
    };
    let lines = packed.chunks(LETTERS.len()).map(line);
    [format!("literal {}", bytes.len()).into_bytes()]
        .into_iter()
        .chain(lines)
        .chain([Vec::new()])
        .collect()
}
