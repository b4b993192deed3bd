//! The name of a file's contents, by which a copy of them is found.

use std::io::{self, Read, Write};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A BLAKE3 hash. In JSON it is hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Hash(pub [u8; 32]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub hash: Hash,
    pub size: u64,
}

/// A place that has copies of contents.
pub(crate) trait Copies {
    /// Fails if the copy is missing or damaged. Some of it may have been written by then.
    fn write_to(&self, contents: &Contents, out: &mut dyn Write) -> io::Result<()>;

    fn bytes(&self, contents: &Contents) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write_to(contents, &mut bytes).map(|()| bytes)
    }
}

impl Contents {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self { hash: Hash(blake3::hash(bytes).into()), size: bytes.len() as u64 }
    }

    pub(crate) fn read(reader: impl Read) -> io::Result<Self> {
        Ok((&*blake3::Hasher::new().update_reader(reader)?).into())
    }
}

impl From<&blake3::Hasher> for Contents {
    fn from(hasher: &blake3::Hasher) -> Self {
        Self { hash: Hash(hasher.finalize().into()), size: hasher.count() }
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(&blake3::Hash::from(self.0)),
            false => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Deserialize::deserialize(deserializer).map(Self);
        }
        let hash = blake3::Hash::from_hex(String::deserialize(deserializer)?);
        Ok(Self(hash.map_err(D::Error::custom)?.into()))
    }
}
