//! Being a service: the process's settings, the log, and systemd's readiness and watchdog messages.

use std::fs::File;
use std::io::{self, IsTerminal as _};
use std::os::fd::{AsRawFd as _, FromRawFd as _};
use std::os::linux::net::SocketAddrExt as _;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::OpenOptionsExt as _;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::time::Duration;
use std::{env, fmt, process};

use jiff::Timestamp;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::sys::{Instance, printable, priority};

const LOG_FILE_BYTES: u64 = 1 << 20;

/// Gives the process a daemon's settings, whatever its starter had.
pub(crate) fn set_up_process() {
    umask(rustix::fs::Mode::from_raw_mode(0o022));
    if is_service() {
        priority::enable();
    }
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    // Left alone, glibc raises this threshold once the kernel's BTF has been freed, and then keeps
    // some 20 MB of such buffers on the heap for good.
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes plain integers, and no other thread allocates yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// Sends events at `level` and above to standard error.
pub(crate) fn start_log(level: Level) {
    let format = LogLine { journal: stderr_is_journal() };
    let log = tracing_subscriber::fmt().log_internal_errors(false).with_max_level(level);
    let _ = log.with_writer(io::stderr).event_format(format).try_init();
}

/// Points standard error at the instance's log file. That also tells the `run` that started this
/// daemon, and reads its standard error, that the daemon is ready.
pub(crate) fn log_to_file(instance: &Instance) -> io::Result<()> {
    if io::stderr().is_terminal() {
        return Ok(());
    }
    let path = instance.state_dir().join("daemon.log");
    if path.metadata().is_ok_and(|metadata| metadata.len() > LOG_FILE_BYTES) {
        let _ = std::fs::rename(&path, path.with_extension("log.old"));
    }
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    let file = file.or_else(|_| File::options().write(true).open("/dev/null"))?;
    // SAFETY: both descriptors are open, and standard error stays so.
    match unsafe { libc::dup2(file.as_raw_fd(), libc::STDERR_FILENO) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn stderr_is_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).map(|s| format!("{}:{}", s.st_dev, s.st_ino));
    stream.is_ok_and(|stream| env::var("JOURNAL_STREAM") == Ok(stream))
}

/// One line an event. The journal adds the time itself, and takes a syslog priority in front.
struct LogLine {
    journal: bool,
}

impl<S, N> FormatEvent<S, N> for LogLine
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        let (text, level) = (printable(text.as_bytes()), *event.metadata().level());
        let priority = match level {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        if self.journal {
            writeln!(line, "<{priority}>{text}")
        } else {
            writeln!(line, "{:.3} {level:5} {text}", Timestamp::now())
        }
    }
}

/// Whether a service manager has started this process.
pub(crate) fn is_service() -> bool {
    env::var_os("NOTIFY_SOCKET").is_some()
}

/// The socket on which the service manager has been listening for the daemon, if it has. Call it once.
pub(crate) fn inherited_socket() -> io::Result<Option<UnixListener>> {
    const FIRST: i32 = 3;
    let is_ours = env::var("LISTEN_PID") == Ok(process::id().to_string());
    if !is_ours || env::var("LISTEN_FDS").as_deref() != Ok("1") {
        return Ok(None);
    }
    // SAFETY: by those variables, the descriptor is open and is this process's to own.
    let listener = unsafe { UnixListener::from_raw_fd(FIRST) };
    rustix::io::fcntl_setfd(&listener, rustix::io::FdFlags::CLOEXEC)?;
    listener.set_nonblocking(true).map(|()| Some(listener))
}

/// Tells the service manager, if there is one, of a change of state.
pub(crate) fn notify(state: &str) {
    let Some(socket) = env::var_os("NOTIFY_SOCKET") else { return };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&socket),
    };
    let send = |address| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address);
    if let Err(error) = address.and_then(send) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}

/// Tells the service manager that a reload begins.
pub(crate) fn notify_reloading() {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", now.tv_sec * 1_000_000 + now.tv_nsec / 1000));
}

/// How often the service manager's watchdog should hear from this process.
pub(crate) fn watchdog_period() -> Option<Duration> {
    let ours = env::var("WATCHDOG_PID").ok().is_none_or(|pid| pid == process::id().to_string());
    let micros: u64 = env::var("WATCHDOG_USEC").ok()?.parse().ok()?;
    (ours && micros > 0).then(|| Duration::from_micros(micros) / 3)
}
