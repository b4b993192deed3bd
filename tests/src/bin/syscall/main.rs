//! Makes the system calls in a plan that `Scratch::syscalls` wrote, and prints how they ended.

mod compat;
mod swap;
mod uring;

use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::{env, fs, io};

use agentwatch_tests::syscall::{Arg, Ending, Entry, Step};

use crate::compat::place;

fn main() {
    let plan = fs::read(env::args_os().nth(1).expect("the plan's path")).unwrap();
    let lists: Vec<Vec<Step>> = serde_json::from_slice(&plan).unwrap();
    let endings: Vec<_> = lists.iter().map(|steps| in_child(steps)).collect();
    println!("{}", serde_json::to_string(&endings).unwrap());
}

fn in_child(steps: &[Step]) -> Ending {
    let mut status = 0;
    // SAFETY: this process has one thread, and the child leaves without unwinding.
    let pid = unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::_exit(make_all(steps));
        }
        libc::waitpid(pid, &raw mut status, 0)
    };
    let status =
        if libc::WIFSIGNALED(status) { -libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
    Ending { pid: pid.cast_unsigned(), status }
}

/// Stops at the first error, and returns it.
fn make_all(steps: &[Step]) -> i32 {
    let mut results = Vec::new();
    for step in steps {
        let mut args = [0; 6];
        for (value, arg) in args.iter_mut().zip(&step.args) {
            *value = match arg {
                Arg::Int(number) => *number,
                Arg::Bytes(bytes) => place(bytes),
                Arg::Back(steps) => results[results.len() - steps],
                Arg::Handle(path) => handle(path),
                Arg::Swapped(first, second) => swap::place(first, second),
            };
        }
        match make(step.entry, step.number, args) {
            error @ -4095..0 => return -error as i32,
            result => results.push(result),
        }
    }
    0
}

/// The result, or the negated error number.
fn make(entry: Entry, number: i64, [a, b, c, d, e, f]: [i64; 6]) -> i64 {
    match entry {
        // SAFETY: the test that wrote the plan answers for what the call does to this process.
        Entry::Native => match unsafe { libc::syscall(number, a, b, c, d, e, f) } {
            -1 => -i64::from(io::Error::last_os_error().raw_os_error().unwrap()),
            result => result,
        },
        Entry::Compat => compat::make(number, [a, b, c, d, e, f]),
        Entry::Uring | Entry::UringAsOther => {
            uring::make(number as u8, [a, b, c, d, e, f], entry == Entry::UringAsOther)
        }
    }
}

fn handle(path: &Path) -> i64 {
    let handle = place(&128u32.to_ne_bytes());
    let args =
        [libc::AT_FDCWD.into(), place(path.as_os_str().as_bytes()), handle, place(&[]), 0, 0];
    assert_eq!(make(Entry::Native, libc::SYS_name_to_handle_at, args), 0);
    handle
}
