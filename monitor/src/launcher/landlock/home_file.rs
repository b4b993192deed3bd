//! Keeps a client's JSON file in the home directory writable behind the fence.
//!
//! The home directory is closed, so the client rewrites that file in place, and Landlock's rule
//! holds for one inode. The file must therefore exist, and when a client outside the fence renames
//! a new one onto it, the new contents move into the old inode and that takes the name again. A
//! second hard link keeps the old inode alive, and makes all sessions agree on it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::placeholders::Placeholders;
use crate::launcher::summary::say;

/// Closing an inotify instance takes milliseconds, which a short command should not pay.
const WATCH_AFTER: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Keeps the file on its inode from `start` until it is dropped.
pub(crate) struct HomeFileSync {
    file: AnchoredFile,
    running: Option<(PipeWriter, JoinHandle<()>)>,
}

#[derive(Clone)]
struct AnchoredFile {
    /// What to say when the file cannot be kept on its inode.
    warning: String,
    path: PathBuf,
    anchor: PathBuf,
}

impl HomeFileSync {
    /// Makes sure that `path` exists, with the inode that other sessions use.
    pub(crate) fn new(
        path: &Path,
        warning: String,
        placeholders: &mut Placeholders,
    ) -> io::Result<Self> {
        let file = AnchoredFile {
            warning,
            path: path.into(),
            anchor: path.with_added_extension("agentwatch"),
        };
        placeholders.file(path, b"{}\n")?;
        placeholders.link(&file.anchor);
        match fs::hard_link(path, &file.anchor) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => file.reclaim()?,
            result => result?,
        }
        Ok(Self { file, running: None })
    }

    pub(crate) fn start(&mut self) -> io::Result<()> {
        let ((stopped, stop), file) = (io::pipe()?, self.file.clone());
        let thread = thread::Builder::new().spawn(move || {
            if let Err(error) = file.watch(&stopped) {
                say(format_args!("{}: {error}", file.warning));
            }
        })?;
        self.running = Some((stop, thread));
        Ok(())
    }
}

impl Drop for HomeFileSync {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl AnchoredFile {
    fn watch(&self, stopped: &PipeReader) -> io::Result<()> {
        if poll(&mut [PollFd::new(stopped, PollFlags::IN)], Some(&WATCH_AFTER)) == Ok(1) {
            return Ok(());
        }
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let home = self.path.parent().unwrap_or(&self.path);
        inotify::add_watch(&events, home, WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE)?;
        let own_name = self.path.file_name().unwrap_or_default().as_encoded_bytes();
        let mut buffer = [MaybeUninit::<u8>::uninit(); 4096];
        let mut reader = inotify::Reader::new(&events, &mut buffer);
        self.reclaim()?;
        loop {
            let mut fds =
                [PollFd::new(stopped, PollFlags::IN), PollFd::new(&events, PollFlags::IN)];
            let _ = poll(&mut fds, None);
            if !fds[0].revents().is_empty() {
                return Ok(());
            }
            // `reclaim` closes the anchor, and so would wake this thread for ever. An event with no
            // name means that some were lost.
            let mut changed = false;
            while let Ok(event) = reader.next() {
                changed |= event.file_name().is_none_or(|name| name.to_bytes() == own_name);
            }
            if changed {
                self.reclaim()?;
            }
        }
    }

    /// Gives the name back to the anchored inode, with the newest contents.
    fn reclaim(&self) -> io::Result<()> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let kept = File::options().write(true).custom_flags(flags).open(&self.anchor)?;
        kept.lock()?;
        let inode = kept.metadata()?.ino();
        if !fs::symlink_metadata(&self.path).is_ok_and(|it| it.is_file() && it.ino() != inode) {
            return Ok(());
        }
        let newest = fs::read(&self.path)?;
        // Anything else is still being written, and its close will bring us back.
        if serde_json::from_slice::<serde::de::IgnoredAny>(&newest).is_err() {
            return Ok(());
        }
        fs::write(&self.anchor, &newest)?;
        kept.sync_data()?;
        let spare = self.anchor.with_added_extension("new");
        let _ = fs::remove_file(&spare);
        fs::hard_link(&self.anchor, &spare)?;
        renameat_with(CWD, &spare, CWD, &self.path, RenameFlags::EXCHANGE)?;
        // If it was replaced once more meanwhile, that version wins, and the next event takes it in.
        if fs::read(&spare)? == newest {
            fs::remove_file(&spare)
        } else {
            fs::rename(&spare, &self.path)
        }
    }
}
