//! Turning a file's bytes into text.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

/// Bytes that are not text in an encoding that is accepted.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: save the file as UTF-8")]
pub(crate) struct NotText {
    line: usize,
}

/// The text of a file that a person saved: UTF-8, or UTF-16 with a byte order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, NotText> {
    // `echo >> FILE` leaves half a character at the end of UTF-16.
    let is_utf16 = Encoding::for_bom(bytes).is_some_and(|(encoding, _)| encoding != UTF_8);
    let (text, _, malformed) =
        UTF_8.decode(if is_utf16 { &bytes[..bytes.len() & !1] } else { bytes });
    match text.split_once(char::REPLACEMENT_CHARACTER).filter(|_| malformed) {
        Some((before, _)) => Err(NotText { line: 1 + before.matches('\n').count() }),
        None => Ok(text.into()),
    }
}

/// The text of what a program wrote in UTF-8, with U+FFFD for the bytes that are not.
pub(crate) fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode_with_bom_removal(bytes).0
}

/// The same for a whole file, if `path` leads to a regular one that can be read.
pub(crate) fn read(path: &Path) -> Option<String> {
    Some(decode_lossy(&fs::read(path.is_file().then_some(path)?).ok()?).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_saving_gives_the_same_text() {
        for text in ["", "a", "\u{fffd}\n", "a = 'é'\r\nb = '😀'\n", &"語".repeat(100)] {
            let marked = format!("\u{feff}{text}");
            let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<_> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            let appended_to = [&little[..], b"\n"].concat();
            for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big, &appended_to] {
                assert_eq!(decode(bytes).unwrap(), text);
            }
        }
    }

    #[test]
    fn other_bytes_are_refused_with_their_line() {
        for bytes in [&b"a\n# caf\xe9"[..], b"\xff\xfea\0\n\0\x00\xd8a\0"] {
            assert_eq!(decode(bytes).unwrap_err().to_string(), "line 2: save the file as UTF-8");
        }
    }
}
