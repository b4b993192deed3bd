//! Tells when the hook runs a second time for one call, as it does when two places register it with
//! different commands. The runs are separate processes, and may overlap.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher as _};
use std::io;
use std::os::unix::fs::{FileExt as _, OpenOptionsExt as _};
use std::path::Path;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;

/// The file is a table of this many calls, each a hash and a time.
const SLOTS: u64 = 256;
/// How far apart two runs for one call can be.
const WINDOW_SECONDS: u64 = 10;
/// How often the file's lock is tried, a millisecond apart.
const LOCK_TRIES: usize = 200;

/// Notes `call` in the file at `path`. Returns whether another run had just done so.
pub(super) fn is_repeat(path: &Path, call: impl Hash) -> io::Result<bool> {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let lock = || file.try_lock().inspect_err(|_| thread::sleep(Duration::from_millis(1)));
    if !(0..LOCK_TRIES).any(|_| lock().is_ok()) {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    let mut hasher = DefaultHasher::new();
    call.hash(&mut hasher);
    let (hash, now) = (hasher.finish(), Timestamp::now().as_second().cast_unsigned());
    let (mut slot, offset) = ([[0; 8]; 2], hash % SLOTS * 16);
    file.read_at(slot.as_flattened_mut(), offset)?;
    file.write_all_at([hash, now].map(u64::to_le_bytes).as_flattened(), offset)?;
    let [noted, time] = slot.map(u64::from_le_bytes);
    Ok(noted == hash && now.abs_diff(time) <= WINDOW_SECONDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_overlapping_runs_one_is_the_first() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("recent");
        for call in 0..20 {
            let repeats = thread::scope(|scope| {
                let runs = [(); 3].map(|()| scope.spawn(|| is_repeat(&path, call).unwrap()));
                runs.map(|run| run.join().unwrap())
            });
            assert_eq!(repeats.iter().filter(|is_repeat| !**is_repeat).count(), 1);
        }
    }
}
