//! Compresses small copies on a second thread, while the next files are read.

use std::collections::HashSet;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use zstd::bulk::Compressor;

use super::objects::Part;
use crate::files::Hash;

const ZSTD_LEVEL: i32 = 1;
/// How many are handed over together, since waking the thread takes as long as compressing one.
const BUNDLE: usize = 16;

pub(super) struct Packer {
    hashes: HashSet<Hash>,
    bundle: Vec<(Hash, Vec<u8>)>,
    bundles: Sender<Vec<(Hash, Vec<u8>)>>,
    thread: JoinHandle<io::Result<Vec<(Hash, Part)>>>,
}

/// `compressor` is made if need be, and kept for the next call.
pub(super) fn compress(
    compressor: &mut Option<Compressor<'static>>,
    bytes: &[u8],
) -> io::Result<Part> {
    let compressor = match compressor {
        Some(compressor) => compressor,
        none => none.insert(Compressor::new(ZSTD_LEVEL)?),
    };
    let mut part = compressor.compress(bytes)?;
    part.shrink_to_fit();
    Ok(part)
}

impl Packer {
    pub(super) fn start() -> io::Result<Self> {
        let (bundles, received) = mpsc::channel::<Vec<(Hash, Vec<u8>)>>();
        let work = move || {
            let mut compressor = None;
            let pack = |(hash, bytes): (_, Vec<u8>)| Ok((hash, compress(&mut compressor, &bytes)?));
            received.into_iter().flatten().map(pack).collect()
        };
        let thread = thread::Builder::new().name("compress".into()).spawn(work)?;
        Ok(Self { hashes: HashSet::new(), bundle: Vec::new(), bundles, thread })
    }

    pub(super) fn has(&self, hash: &Hash) -> bool {
        self.hashes.contains(hash)
    }

    pub(super) fn add(&mut self, hash: Hash, bytes: Vec<u8>) {
        self.hashes.insert(hash);
        self.bundle.push((hash, bytes));
        if self.bundle.len() == BUNDLE {
            // If the thread has failed, `finish` says so.
            let _ = self.bundles.send(mem::take(&mut self.bundle));
        }
    }

    pub(super) fn finish(self) -> io::Result<Vec<(Hash, Part)>> {
        let Self { bundle, bundles, thread, .. } = self;
        let _ = bundles.send(bundle);
        drop(bundles);
        thread.join().map_err(|_| io::Error::other("compression failed"))?
    }
}
