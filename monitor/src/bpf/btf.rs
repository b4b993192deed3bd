//! Reads struct layouts from the running kernel's BTF.
//!
//! aya does not expose struct members, and the crates that do build an owned copy of all 150,000
//! types, which alone would take more than the daemon's whole memory budget. This indexes the file
//! in place. The format is in the kernel's `Documentation/bpf/btf.rst`.

use anyhow::{Context as _, Result, bail, ensure};
use rustc_hash::FxHashMap;

const MAGIC: u32 = 0xeb9f;
const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNC: u32 = 12;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;
/// The words that every type starts with: its name, its kind and length, and its size or type.
const HEADER_WORDS: usize = 3;
/// The starts of the names of the functions that can be looked up.
const FUNCTIONS: [&[u8]; 3] = [b"bpf_lsm_", b"security_", b"bpf_rdonly_cast"];

/// The types of one kernel.
pub(crate) struct BtfTypes<'a> {
    words: &'a [[u8; 4]],
    strings: &'a [u8],
    /// The first word of each type, by id.
    starts: Vec<u32>,
    /// The ids of the named structs and enums, and of the [`FUNCTIONS`].
    named: FxHashMap<&'a [u8], u32>,
}

impl<'a> BtfTypes<'a> {
    pub(crate) fn parse(file: &'a [u8]) -> Result<Self> {
        let header: Vec<_> =
            file.as_chunks().0.iter().take(6).map(|w| u32::from_ne_bytes(*w)).collect();
        let &[magic, base, types, types_length, strings, strings_length] = &header[..] else {
            bail!("it is too short");
        };
        ensure!(magic & 0xffff == MAGIC, "it is not BTF");
        let section = |start: u32, length: u32| {
            file.get(base as usize + start as usize..)?.get(..length as usize)
        };
        let mut types = Self {
            words: section(types, types_length).context("it is cut short")?.as_chunks().0,
            strings: section(strings, strings_length).context("it is cut short")?,
            starts: vec![u32::MAX],
            named: FxHashMap::default(),
        };
        let mut at = 0;
        while at < types.words.len() {
            let id = types.starts.len() as u32;
            types.starts.push(at as u32);
            let (kind, entries) = (types.kind(id), types.entries(id));
            if matches!(kind, STRUCT | ENUM | FUNC) {
                let name = types.string(types.word(id, 0));
                if kind != FUNC || FUNCTIONS.iter().any(|it| name.starts_with(it)) {
                    types.named.entry(name).or_insert(id);
                }
            }
            at += HEADER_WORDS
                + match kind {
                    INT | VAR | DECL_TAG => 1,
                    ARRAY => 3,
                    ENUM | FUNC_PROTO => 2 * entries,
                    STRUCT | UNION | DATASEC | ENUM64 => 3 * entries,
                    ..ENUM64 => 0,
                    _ => bail!("it has a type of unknown kind {kind}"),
                };
        }
        Ok(types)
    }

    /// The offset in bytes of `struct.member.member`.
    pub(crate) fn offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.').map(str::as_bytes);
        let mut id = *self.named.get(names.next()?)?;
        let mut bits = 0;
        for name in names {
            let (member, offset) = self.member(id, name)?;
            id = member;
            bits += offset;
        }
        Some(bits / 8)
    }

    /// The value of a constant in a named enum.
    pub(crate) fn constant(&self, enumeration: &str, name: &str) -> Option<u32> {
        let id = *self.named.get(enumeration.as_bytes())?;
        (0..self.entries(id))
            .map(|index| HEADER_WORDS + 2 * index)
            .find(|&at| self.string(self.word(id, at)) == name.as_bytes())
            .map(|at| self.word(id, at + 1))
    }

    /// The id of one of the [`FUNCTIONS`], and the names of its arguments' types.
    /// A pointer has the name of what it points to.
    pub(crate) fn function(&self, name: &str) -> Option<(u32, Vec<&'a [u8]>)> {
        let id = *self.named.get(name.as_bytes()).filter(|&&id| self.kind(id) == FUNC)?;
        let prototype = self.word(id, 2);
        let type_name = |index| {
            let mut id = self.word(prototype, HEADER_WORDS + 2 * index + 1);
            while matches!(self.kind(id), POINTER | TYPEDEF..=RESTRICT | TYPE_TAG) {
                id = self.word(id, 2);
            }
            self.string(self.word(id, 0))
        };
        Some((id, (0..self.entries(prototype)).map(type_name).collect()))
    }

    /// A member's type and offset in bits. It may sit in an anonymous struct or union.
    fn member(&self, mut id: u32, name: &[u8]) -> Option<(u32, u32)> {
        while (TYPEDEF..=RESTRICT).contains(&self.kind(id)) {
            id = self.word(id, 2);
        }
        if !matches!(self.kind(id), STRUCT | UNION) {
            return None;
        }
        (0..self.entries(id)).map(|index| HEADER_WORDS + 3 * index).find_map(|at| {
            let (inner, bits) = (self.word(id, at + 1), self.word(id, at + 2) & 0xff_ffff);
            match self.string(self.word(id, at)) {
                b"" => self.member(inner, name).map(|(found, more)| (found, bits + more)),
                own => (own == name).then_some((inner, bits)),
            }
        })
    }

    fn kind(&self, id: u32) -> u32 {
        (self.word(id, 1) >> 24) & 0x1f
    }

    fn entries(&self, id: u32) -> usize {
        (self.word(id, 1) & 0xffff) as usize
    }

    /// A word of a type, or 0 past the end of the file.
    fn word(&self, id: u32, index: usize) -> u32 {
        let start = self.starts.get(id as usize);
        let word = start.and_then(|&start| self.words.get(start as usize + index));
        word.map_or(0, |word| u32::from_ne_bytes(*word))
    }

    fn string(&self, at: u32) -> &'a [u8] {
        let rest = self.strings.get(at as usize..).unwrap_or_default();
        rest.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_members_whose_offset_is_fixed() {
        let file = std::fs::read("/sys/kernel/btf/vmlinux").unwrap();
        let types = BtfTypes::parse(&file).unwrap();
        assert_eq!(types.offset("pt_regs.orig_ax"), Some(120));
        assert_eq!(types.offset("qstr.len"), Some(4), "inside an anonymous union");
        assert_eq!(types.offset("mount.mnt.mnt_root"), types.offset("mount.mnt"));
        assert_eq!(types.offset("path.nothing"), None);
        assert_eq!(types.constant("bpf_cmd", "BPF_PROG_LOAD"), Some(5));
        assert_eq!(types.function("security_file_open").unwrap().1, [b"file"]);
        assert!(BtfTypes::parse(&file[..1000]).is_err());
        assert!(BtfTypes::parse(&[0; 64]).is_err());
    }
}
