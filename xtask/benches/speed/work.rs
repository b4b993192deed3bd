//! The work that is timed. Each job prints the microseconds that one step took.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

/// Opens go round this many files, so that no two in a row can fold into one record.
const FILES: usize = 64;
/// A storm has this many files at once.
const BATCH: usize = 1000;

/// `job` is a name, a number of steps, and what else that job needs.
pub fn main(job: &[&str]) {
    let steps: usize = job[1].parse().unwrap();
    let file = |n: usize| format!("build/storm-{}", n / (2 * BATCH) * BATCH + n % BATCH);
    let mut step: Box<dyn FnMut(usize)> = match (job[0], &job[2..]) {
        ("open", [dir]) => {
            let names: Vec<_> = (0..FILES).map(|n| format!("{dir}file-{n}")).collect();
            let mut options = File::options();
            options.write(true).create(true).truncate(false);
            Box::new(move |n| drop(options.open(&names[n % FILES]).unwrap()))
        }
        ("storm", []) => Box::new(|n| match n / BATCH % 2 {
            0 => drop(File::create_new(file(n)).unwrap()),
            _ => fs::remove_file(file(n)).unwrap(),
        }),
        ("getppid", []) => Box::new(|_| _ = rustix::process::getppid()),
        ("stamps", []) => Box::new(|_| {
            thread::sleep(Duration::from_millis(23));
            File::create(format!("stamp-{}", microseconds())).unwrap();
        }),
        ("spawn", [input, program, args @ ..]) => Box::new(move |_| {
            let mut command = Command::new(program);
            command.args(args).stdin(File::open(input).unwrap()).stdout(Stdio::null());
            assert!(command.status().unwrap().success());
        }),
        _ => panic!("there is no job {job:?}"),
    };
    let start = Instant::now();
    (0..steps).for_each(&mut step);
    println!("{}", start.elapsed().as_secs_f64() * 1e6 / steps as f64);
}

/// The Unix time.
pub fn microseconds() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros()
}
