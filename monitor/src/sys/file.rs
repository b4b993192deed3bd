//! Reading a file without trusting what is at its path, and saving one atomically.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read as _, Write as _};
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _, PermissionsExt as _, fchown};
use std::path::Path;

/// The largest file that [`read`] takes.
const MAX_BYTES: u64 = 1 << 20;

/// A regular file with its size, or `None` if nothing is there. It never waits, as for a FIFO.
pub(crate) fn open(path: &Path) -> io::Result<Option<(File, u64)>> {
    let size = |meta: fs::Metadata| match meta.is_file() {
        true => Ok(meta.len()),
        false => Err(io::Error::other("it is not a regular file")),
    };
    // Merely opening a device can have effects, so look first. The look at the open file is the
    // one that counts.
    match path.metadata() {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        other => size(other?)?,
    };
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let size = size(file.metadata()?)?;
    Ok(Some((file, size)))
}

/// The content of a regular file of bounded size, or `None` if nothing is there.
pub(crate) fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    read_up_to(path, MAX_BYTES)
}

/// The same with another bound, which is a whole number of MiB.
pub(crate) fn read_up_to(path: &Path, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
    let Some((file, size)) = open(path)? else { return Ok(None) };
    if size > max_bytes {
        return Err(io::Error::other(format!("it is larger than {} MiB", max_bytes >> 20)));
    }
    // No further than its size: a file in /proc has none, and may never end.
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// Makes the directory of `file`, and locks it until the result is dropped: of two commands that
/// read the file and save it again, neither then loses what the other added.
pub(crate) fn lock_parent(file: &Path) -> io::Result<File> {
    let dir = file.parent().unwrap_or(file);
    fs::create_dir_all(dir)?;
    let dir = File::open(dir)?;
    dir.lock()?;
    Ok(dir)
}

/// Replaces the file in one step, since a running client may read it at any moment. It keeps its
/// owner and mode; a new one gets `mode`.
pub(crate) fn save(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let temporary = path.with_added_extension(format!("tmp.{}", std::process::id()));
    let mut file = File::create_new(&temporary)?;
    let old = fs::metadata(path).ok();
    if let Some(old) = &old {
        // Only root can give a file away, and only root needs to.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
    }
    file.set_permissions(Permissions::from_mode(old.map_or(mode, |old| old.mode())))
        .and_then(|()| file.write_all(text.as_bytes()))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| drop(fs::remove_file(&temporary)))
}
