//! Counts the runs of each program that the kernel has skipped.
//!
//! The kernel skips a program on a CPU where another task has been preempted inside it. It counts
//! that for the whole machine, so whose calls they were is not known.

use std::io;
use std::os::fd::{AsRawFd as _, BorrowedFd, OwnedFd};

use aya_obj::generated::{bpf_cmd, bpf_prog_info};

use super::raw;

/// The programs that follow processes. The rest see file changes.
const OF_PROCESSES: [&str; 2] = ["sched_process_", "cgroup_attach_task"];

/// The miss counters of the loaded programs.
#[derive(Default)]
pub(crate) struct Misses(Vec<Counter>);

struct Counter {
    program: &'static str,
    fd: OwnedFd,
    reported: u64,
}

impl Misses {
    pub(crate) fn add(&mut self, program: &'static str, fd: BorrowedFd<'_>) -> io::Result<()> {
        self.0.push(Counter { program, fd: fd.try_clone_to_owned()?, reported: 0 });
        Ok(())
    }

    /// The programs that were skipped since the last call, and how often.
    pub(crate) fn take_new(&mut self) -> Vec<(&'static str, u64)> {
        let new = self.0.iter_mut().filter_map(|counter| {
            let new = counter.read()?.checked_sub(counter.reported).filter(|&new| new > 0)?;
            counter.reported += new;
            Some((counter.program, new))
        });
        new.collect()
    }
}

impl Counter {
    fn read(&self) -> Option<u64> {
        // SAFETY: it is integers alone. With its lengths at zero, the kernel follows none of its addresses.
        let (mut info, mut attr) = (unsafe { std::mem::zeroed::<bpf_prog_info>() }, raw::zeroed());
        attr.info.bpf_fd = self.fd.as_raw_fd().cast_unsigned();
        attr.info.info_len = size_of_val(&info) as u32;
        attr.info.info = &raw mut info as u64;
        // SAFETY: `info` outlives the call.
        unsafe { raw::bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &attr) }.ok()?;
        Some(info.recursion_misses)
    }
}

pub(crate) fn follows_processes(program: &str) -> bool {
    OF_PROCESSES.iter().any(|prefix| program.starts_with(prefix))
}
