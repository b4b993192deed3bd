//! Taking signals as data, so that `run` can pass them on and `watch` can end in good order.

use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd as _, BorrowedFd, FromRawFd as _, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::c_int;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

/// Whether SIGPIPE was ignored when the process started. Rust's runtime ignores it before `main`.
static PIPE_IGNORED: AtomicBool = AtomicBool::new(false);

// SAFETY: the loader calls what `.init_array` lists before `main`, and this needs no runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static NOTE_PIPE: extern "C" fn() = {
    extern "C" fn note() {
        PIPE_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    }
    note
};

/// A signal that arrived.
#[derive(Clone, Copy)]
pub(crate) struct Received {
    pub number: c_int,
    /// The pid of its sender; `None` if the kernel did.
    pub sender: Option<u32>,
}

/// Blocked signals, to be read one by one. Its descriptor is readable when one is waiting.
pub(crate) struct Signals {
    fd: OwnedFd,
    inherited_mask: libc::sigset_t,
    child_ignored: bool,
}

impl Signals {
    /// Takes `numbers` from now on.
    pub(crate) fn take(numbers: &[c_int]) -> io::Result<Self> {
        let set = set_of(numbers);
        let inherited_mask = change_mask(libc::SIG_BLOCK, &set);
        // With SIGCHLD ignored, the kernel would discard a child's exit status.
        let child_ignored = is_ignored(libc::SIGCHLD);
        set_ignored(libc::SIGCHLD, false);
        // SAFETY: `set` is initialised, and a descriptor that the call returns is ours alone.
        let fd = unsafe {
            match libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => return Err(io::Error::last_os_error()),
                fd => OwnedFd::from_raw_fd(fd),
            }
        };
        Ok(Self { fd, inherited_mask, child_ignored })
    }

    /// Takes every signal that can be caught.
    pub(crate) fn take_all() -> io::Result<Self> {
        Self::take(&Vec::from_iter((1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())))
    }

    /// The next signal that is waiting.
    pub(crate) fn next(&self) -> Option<Received> {
        let mut info = MaybeUninit::<libc::signalfd_siginfo>::uninit();
        let size = size_of_val(&info);
        // SAFETY: the buffer is `size` bytes long, and is used only if the kernel filled it.
        let info = unsafe {
            let read = libc::read(self.fd.as_raw_fd(), info.as_mut_ptr().cast(), size);
            (read.cast_unsigned() == size).then(|| info.assume_init())?
        };
        let sender = (info.ssi_code <= 0).then_some(info.ssi_pid);
        Some(Received { number: info.ssi_signo.cast_signed(), sender })
    }

    /// Takes the signals that are waiting, and says whether one of them asks to stop.
    pub(crate) fn has_interrupt(&self) -> bool {
        let stops = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
        std::iter::from_fn(|| self.next()).any(|signal| stops.contains(&signal.number))
    }

    /// What a child calls just before `exec`, to get the signal state that this process was given.
    pub(crate) fn restorer(&self) -> impl Fn() + Send + Sync + 'static {
        let (mask, child_ignored) = (self.inherited_mask, self.child_ignored);
        move || {
            set_ignored(libc::SIGPIPE, PIPE_IGNORED.load(Ordering::Relaxed));
            set_ignored(libc::SIGCHLD, child_ignored);
            change_mask(libc::SIG_SETMASK, &mask);
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Has the default action of signal `number` happen to this process: it stops, or dies.
pub(crate) fn raise_on_self(number: c_int) {
    set_ignored(number, false);
    send(std::process::id(), number);
    let mask = change_mask(libc::SIG_UNBLOCK, &set_of(&[number]));
    change_mask(libc::SIG_SETMASK, &mask);
}

/// Dies of signal `number`, without a core dump that could replace the command's.
pub(crate) fn die_of(number: c_int) {
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    raise_on_self(number);
}

/// Sends signal `number` to process `pid`.
pub(crate) fn send(pid: u32, number: c_int) {
    // SAFETY: the call takes plain integers.
    unsafe { libc::kill(pid.cast_signed(), number) };
}

/// Takes signal `number` if it is blocked and waiting, and says whether it was.
pub(crate) fn take_pending(number: c_int) -> bool {
    let (set, now) = (set_of(&[number]), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both pointers are to initialised values, and the details need not be asked for.
    unsafe { libc::sigtimedwait(&raw const set, ptr::null_mut(), &raw const now) == number }
}

/// Lets every signal through again.
pub(crate) fn unblock_all() {
    change_mask(libc::SIG_SETMASK, &set_of(&[]));
}

fn set_of(numbers: &[c_int]) -> libc::sigset_t {
    // SAFETY: all zeroes is the empty set, and `sigaddset` checks the number.
    unsafe {
        let mut set = mem::zeroed();
        for &number in numbers {
            libc::sigaddset(&raw mut set, number);
        }
        set
    }
}

/// Changes the mask, and returns the one before.
fn change_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = set_of(&[]);
    // SAFETY: both pointers are to initialised sets.
    unsafe { libc::sigprocmask(how, set, &raw mut before) };
    before
}

fn is_ignored(number: c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(number, ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn set_ignored(number: c_int, ignored: bool) {
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(number, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}
