//! Paths, which are bytes, in JSON and on terminals, which are text.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::{self};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::escape::{self, printable};

/// A path with any bytes in it, cheap to clone.
///
/// In JSON it is a string in which each byte that is not UTF-8 is escaped, so every path comes back
/// as it was. `Display` is safe to send to a terminal.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(unnameable_types, reason = "public as the deprecated alias `record::Name`")]
pub struct BytePath(Arc<[u8]>);

impl BytePath {
    /// The path as the kernel takes it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The last component, or "" if that is not text.
    pub(crate) fn base_name(&self) -> &str {
        self.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// The path as records spell it.
    pub fn encode(&self) -> Cow<'_, str> {
        escape::encode(&self.0)
    }

    /// The inverse of [`BytePath::encode`].
    pub fn decode(text: &str) -> Self {
        if text.is_ascii() { text.into() } else { Self(escape::decode(text).into()) }
    }
}

/// Whether `path` ends in the kind of name that tools give a file that they will rename or remove.
pub(crate) fn is_temporary(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let random = |prefix: &[u8], length| {
        name.len() == prefix.len() + length && name.starts_with(prefix) && !name.contains(&b'.')
    };
    // The names of sed and of Python's `tempfile`, and the one with which Vim tries a directory.
    random(b"sed", 6)
        || random(b"tmp", 8)
        || name == b"4913"
        || name.windows(4).any(|part| part == b".tmp")
        || ["~", ".swp", ".swx"].iter().any(|end| name.ends_with(end.as_bytes()))
}

impl Deref for BytePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl AsRef<Path> for BytePath {
    fn as_ref(&self) -> &Path {
        self
    }
}

impl From<&[u8]> for BytePath {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl From<&str> for BytePath {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<&OsStr> for BytePath {
    fn from(text: &OsStr) -> Self {
        text.as_bytes().into()
    }
}

impl From<&Path> for BytePath {
    fn from(path: &Path) -> Self {
        path.as_os_str().into()
    }
}

impl From<PathBuf> for BytePath {
    fn from(path: PathBuf) -> Self {
        path.as_os_str().into()
    }
}

impl fmt::Display for BytePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&printable(&self.0))
    }
}

impl fmt::Debug for BytePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

impl Serialize for BytePath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.encode())
    }
}

impl<'de> Deserialize<'de> for BytePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl Visitor<'_> for Text {
            type Value = BytePath;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<BytePath, E> {
                Ok(BytePath::decode(text))
            }
        }
        deserializer.deserialize_str(Text)
    }
}

/// How many bytes `a` and `b` have in common at their start.
pub(crate) fn common_start(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let same = 8 * words.take_while(|(a, b)| a == b).count();
    same + a[same..].iter().zip(&b[same..]).take_while(|(a, b)| a == b).count()
}

/// Whether `path` lies strictly beneath `directory`.
pub(crate) fn is_beneath(path: &[u8], directory: &[u8]) -> bool {
    let directory = directory.strip_suffix(b"/").unwrap_or(directory);
    path.strip_prefix(directory).is_some_and(|rest| rest.starts_with(b"/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_survive_json() {
        let pieces: [&[u8]; 8] = [
            b"a",
            b"ff",
            b"\xff",
            b"\xef\xbf",
            "\u{fffd}".as_bytes(),
            "é".as_bytes(),
            b"\n",
            b"+1",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes: Vec<u8> =
                (0..rng.usize(..6)).flat_map(|_| pieces[rng.usize(..8)]).copied().collect();
            let name = BytePath::from(&bytes[..]);
            let json = serde_json::to_string(&name).unwrap();
            assert_eq!(serde_json::from_str::<BytePath>(&json).unwrap(), name, "{json}");
        }
    }
}
