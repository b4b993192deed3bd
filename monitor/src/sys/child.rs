//! Asking another program a question, with a deadline.

use std::io::Read as _;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

/// What `command` prints, if it succeeds. At `deadline` it is killed, with its process group if it
/// leads one.
pub(crate) fn output_by(command: &mut Command, deadline: Instant) -> Option<Vec<u8>> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let output = read_until(&mut child, deadline);
    if output.is_none() && kill_process_group(Pid::from_child(&child), Signal::KILL).is_err() {
        let _ = child.kill();
    }
    child.wait().ok()?.success().then_some(output?)
}

fn read_until(child: &mut Child, deadline: Instant) -> Option<Vec<u8>> {
    let mut pipe = child.stdout.take()?;
    let (mut output, mut buffer) = (Vec::new(), [0; 16384]);
    loop {
        let left = Timespec::try_from(deadline.checked_duration_since(Instant::now())?).ok()?;
        if poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&left)).ok()? == 0 {
            return None;
        }
        match pipe.read(&mut buffer).ok()? {
            0 => return Some(output),
            length => output.extend(&buffer[..length]),
        }
    }
}
