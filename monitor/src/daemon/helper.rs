//! Runs work that follows a user's links, or parses their files, in a process that is wholly theirs.
//!
//! The helper has the user's real ids and no capability, so it sees nothing that they could not. Its
//! memory and time are limited, and the daemon takes no harm from its death.

use std::io::{self, Read as _, Write as _};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, mem, ptr};

use anyhow::{Context as _, Result, anyhow};
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, Signal, chroot, set_dumpable_behavior,
    set_parent_process_death_signal, setrlimit,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol::{ErrorCode, RequestError};
use crate::sys::budget::Budget;
use crate::sys::pace;
use crate::sys::priority::Priority;
use crate::sys::{Instance, Owner, ProcessRoot};

const MAX_MEMORY_BYTES: u64 = 128 << 20;
const MAX_ANSWER_BYTES: u64 = 16 << 20;
/// Less than a worker has, so that the helper is gone when its request is refused.
const TIMEOUT: Duration = Duration::from_secs(28);

static HAS_PROGRAM: AtomicBool = AtomicBool::new(false);

/// Says that this program answers to `daemon --helper`. One that only links the library may not, and there
/// a thread with the user's effective ids does the work.
pub(crate) fn use_processes() {
    HAS_PROGRAM.store(true, Ordering::Relaxed);
}

/// One kind of work. `daemon/help.rs` lists them all.
pub(crate) trait Task: Serialize + DeserializeOwned + Send {
    const NAME: &str;
    type Answer: Serialize + DeserializeOwned + Send;

    fn perform(self, instance: &Instance) -> Result<Self::Answer>;

    /// Has it done as `owner`, with every absolute path starting at `root`. This blocks.
    fn run(self, instance: &Instance, root: &ProcessRoot, owner: &Owner) -> Result<Self::Answer> {
        if !HAS_PROGRAM.load(Ordering::Relaxed) {
            return root.enter(owner, || self.perform(instance));
        }
        let request = serde_json::to_vec(&(owner, root.foreign_path(), self))?;
        let answer = exchange(Self::NAME, &request, &Budget::of(owner.uid))?;
        let answer: Result<_, RequestError> = serde_json::from_slice(&answer).map_err(|_| {
            anyhow!(
                "the process that read the project's files was killed, or needed more than {} MiB: \
                 make the manifest and the clients' settings smaller, or narrow `protect`",
                MAX_MEMORY_BYTES >> 20
            )
        })?;
        Ok(answer?)
    }

    /// The helper's side of that.
    fn serve() -> Result<()> {
        let request = io::read_to_string(io::stdin())?;
        let (owner, root, task): (Owner, Option<String>, Self) = serde_json::from_str(&request)?;
        let instance = Instance::from_env();
        let answer = confine(&owner, root).and_then(|()| task.perform(&instance));
        let answer = answer.map_err(|error| RequestError::from(&error));
        let mut output = io::stdout();
        Ok(output.write_all(&serde_json::to_vec(&answer)?).and_then(|()| output.flush())?)
    }
}

fn exchange(name: &str, request: &[u8], budget: &Budget) -> Result<Vec<u8>> {
    let (mut ours, theirs) = UnixStream::pair()?;
    let theirs = OwnedFd::from(theirs);
    // This leads to the running version, even after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("agentwatch").args(["daemon", "--helper", name]);
    command.stdin(theirs.try_clone()?).stdout(theirs).stderr(Stdio::null());
    let helper = command.spawn().context("cannot start a process to read the project's files")?;
    drop(command);
    // Or it would get next to no time while another user's flood is recorded.
    Priority::pass_to(&helper);
    let mut answer = Vec::new();
    let mut talk = || {
        ours.set_read_timeout(Some(TIMEOUT))?;
        ours.write_all(request)?;
        ours.shutdown(Shutdown::Write)?;
        (&ours).take(MAX_ANSWER_BYTES).read_to_end(&mut answer)
    };
    let talked = talk();
    pace::count(budget, end(helper));
    match talked {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            let message = "the project's files were not read in time: is their filesystem stuck?";
            Err(ErrorCode::Timeout.with(message).into())
        }
        _ => Ok(answer),
    }
}

/// Returns the processor time that it took.
fn end(mut helper: Child) -> Duration {
    let _ = helper.kill();
    // SAFETY: it is plain data, for which zero is valid.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: the call writes only `usage`. Nothing else waits for this child.
    unsafe { libc::wait4(helper.id().cast_signed(), ptr::null_mut(), 0, &raw mut usage) };
    let micros = [usage.ru_utime, usage.ru_stime].map(|it| it.tv_sec * 1_000_000 + it.tv_usec);
    Duration::from_micros((micros[0] + micros[1]).unsigned_abs())
}

fn confine(owner: &Owner, root: Option<String>) -> Result<()> {
    // The daemon is the last that the kernel kills for memory, and this should be among the first.
    let _ = fs::write("/proc/self/oom_score_adj", "500");
    let limit = Some(MAX_MEMORY_BYTES);
    setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit })?;
    env::set_current_dir(root.as_deref().unwrap_or("/"))?;
    if root.is_some() {
        chroot(".").context("reading a project in another mount namespace needs CAP_SYS_CHROOT")?;
    }
    owner.become_for_good()?;
    // Or the user could trace it, and choose its answer.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
}
