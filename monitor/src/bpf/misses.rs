//! Counts the runs of each program that the kernel has skipped.
//!
//! The kernel skips a program on a CPU where another task has been preempted inside it. It counts
//! that for the whole machine, so whose calls they were is not known.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd as _, BorrowedFd};
use std::os::unix::fs::FileExt as _;

/// The programs that follow processes. The rest see file changes.
const OF_PROCESSES: [&str; 2] = ["sched_process_", "cgroup_attach_task"];

/// The miss counters of the loaded programs.
#[derive(Default)]
pub(crate) struct Misses(Vec<Counter>);

struct Counter {
    program: &'static str,
    /// The program's `fdinfo`.
    info: File,
    reported: u64,
}

impl Misses {
    /// `fd` must stay open for as long as the counter is read.
    pub(crate) fn add(&mut self, program: &'static str, fd: BorrowedFd<'_>) -> io::Result<()> {
        let info = File::open(format!("/proc/self/fdinfo/{}", fd.as_raw_fd()))?;
        self.0.push(Counter { program, info, reported: 0 });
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
        let mut text = [0; 512];
        let length = self.info.read_at(&mut text, 0).ok()?;
        let mut lines = str::from_utf8(&text[..length]).ok()?.lines();
        lines.find_map(|line| line.strip_prefix("recursion_misses:"))?.trim().parse().ok()
    }
}

pub(crate) fn follows_processes(program: &str) -> bool {
    OF_PROCESSES.iter().any(|prefix| program.starts_with(prefix))
}
