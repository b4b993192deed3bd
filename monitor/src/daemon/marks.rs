//! Remembers, for each user, what their sessions have made in git.
//!
//! Each user's marks are a Bloom filter in a sparse file of fixed size. It forgets nothing, so no flood
//! can push a mark out. As it fills it only errs towards "made by a session": for one mark in 100,000
//! once it holds a million.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt as _, FileExt as _};
use std::path::PathBuf;
use std::sync::Mutex;

use crate::policies::Mark;
use crate::sys::{Instance, lock};

/// A mark sets this many bits, all in one block, of which a file has 65,536.
const BITS_PER_MARK: usize = 8;
const BLOCK_BYTES: usize = 64;
/// The extension of the files, which is the version of their format.
const VERSION: &str = "v1";

/// The directory of the users' files.
#[derive(Clone)]
pub(crate) struct Marks(PathBuf);

impl Marks {
    pub(crate) fn of(instance: &Instance) -> Self {
        Self(instance.state_dir().join("made"))
    }

    /// A failure is logged.
    pub(crate) fn note(&self, uid: u32, marks: &[Mark]) {
        if !marks.is_empty()
            && let Err(error) = self.add(uid, marks)
        {
            tracing::error!("cannot note what a session of user {uid} has made in git: {error}");
        }
    }

    fn add(&self, uid: u32, marks: &[Mark]) -> io::Result<()> {
        static CHANGING: Mutex<()> = Mutex::new(());
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.path(uid))?;
        for mark in marks {
            let (offset, bits) = place(mark)?;
            let _lock = lock(&CHANGING);
            let mut block = read(&file, offset)?;
            bits.iter().for_each(|bit| block[bit / 8] |= 1 << (bit % 8));
            file.write_all_at(&block, offset)?;
        }
        Ok(())
    }

    /// For each of `marks`, whether it has been added.
    pub(crate) fn have(&self, uid: u32, marks: &[Mark]) -> io::Result<Vec<bool>> {
        let file = match File::open(self.path(uid)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(vec![false; marks.len()]);
            }
            file => file?,
        };
        let has = |mark| {
            let (offset, bits) = place(mark)?;
            let block = read(&file, offset)?;
            Ok(bits.iter().all(|bit| block[bit / 8] >> (bit % 8) & 1 != 0))
        };
        marks.iter().map(has).collect()
    }

    fn path(&self, uid: u32) -> PathBuf {
        self.0.join(format!("{uid}.{VERSION}"))
    }
}

/// The offset of a mark's block, and its bits in that.
fn place(mark: &Mark) -> io::Result<(u64, [usize; BITS_PER_MARK])> {
    let hash = blake3::hash(&serde_json::to_vec(mark)?);
    let (pairs, _) = hash.as_bytes().as_chunks();
    let number = |at: usize| usize::from(u16::from_le_bytes(pairs[at]));
    Ok((
        (number(0) * BLOCK_BYTES) as u64,
        std::array::from_fn(|at| number(at + 1) % (8 * BLOCK_BYTES)),
    ))
}

/// A block past the end of the file is empty.
fn read(file: &File, offset: u64) -> io::Result<[u8; BLOCK_BYTES]> {
    let mut block = [0; BLOCK_BYTES];
    file.read_at(&mut block, offset).map(|_| block)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_outlasts_a_flood_and_is_one_users() {
        let dir = tempfile::tempdir().unwrap();
        let marks = Marks::of(&Instance::at(dir.path()));
        let objects = |numbers: std::ops::Range<u32>| {
            Vec::from_iter(numbers.map(|n| Mark::Object(n.to_string())))
        };
        marks.add(1, &objects(0..20_000)).unwrap();
        assert!(marks.have(1, &objects(0..20_000)).unwrap().iter().all(|&has| has));
        assert!(!marks.have(1, &objects(20_000..40_000)).unwrap().contains(&true));
        assert_eq!(
            marks.have(1, &[Mark::Pushed("origin/main".into(), "0".into())]).unwrap(),
            [false]
        );
        assert_eq!(marks.have(2, &objects(0..1)).unwrap(), [false]);
    }

    #[test]
    fn the_place_of_a_mark_is_that_of_version_1() {
        assert_eq!(
            place(&Mark::Object("0".into())).unwrap(),
            (1_547_264, [482, 154, 502, 169, 18, 375, 43, 485])
        );
    }
}
