//! The work that is timed. Each job prints the microseconds that one step took.

use std::fs::{self, File};
use std::io::Write as _;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use agentwatch_tests::{Value, json};

use crate::figures::Samples;

/// Opens go round this many files, so that no two in a row can fold into one record.
const FILES: usize = 64;
/// A storm has this many files at once.
const BATCH: usize = 1000;

pub const FILES_IN_DIRECTORY: usize = 20;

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
        ("hooks", [tool, program, args @ ..]) => return hooks(steps, tool, program, args),
        ("calls", [before, after]) => return calls(steps, before, after),
        _ => panic!("there is no job {job:?}"),
    };
    let start = Instant::now();
    (0..steps).for_each(&mut step);
    println!("{}", start.elapsed().as_secs_f64() * 1e6 / steps as f64);
}

/// The hook's input for one event of a call of `tool`.
fn payload(event: &str, call: usize, (tool, input): (&str, &Value)) -> String {
    let payload = json!({
        "session_id": "bench", "cwd": env::current_dir().unwrap(), "hook_event_name": event,
        "tool_name": tool, "tool_input": input, "duration_ms": 1,
        "tool_use_id": format!("call-{}-{call}", process::id()),
        "tool_response": {"stdout": "", "stderr": "", "interrupted": false},
    });
    payload.to_string()
}

fn feed(command: &mut Command, input: &str) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    assert!(child.wait().unwrap().success());
}

/// Runs `program` before and after each of some calls, and prints the median time of the runs before.
fn hooks(steps: usize, tool: &str, program: &str, args: &[&str]) {
    const SCRIPT: &str = "ls -R build 2>&1 | tail -n 20 > test.log && git status";
    let file = env::current_dir().unwrap().join("build/main.rs");
    let input = match tool {
        "Edit" => json!({"file_path": file, "old_string": "a", "new_string": "b"}),
        _ => json!({"command": SCRIPT}),
    };
    let call = |call: usize| {
        let [before, after] =
            ["PreToolUse", "PostToolUse"].map(|it| payload(it, call, (tool, &input)));
        let start = Instant::now();
        feed(Command::new(program).args(args), &before);
        let time = start.elapsed().as_secs_f64() * 1e6;
        match tool {
            "Edit" => fs::write(&file, call.to_string()).unwrap(),
            _ => feed(Command::new("bash").args(["-c", SCRIPT]), ""),
        }
        feed(Command::new(program).args(args), &after);
        time
    };
    println!("{}", Samples::new((0..steps).map(call).collect()).median());
}

/// The path of a file in the trees of [`crate::history`].
pub fn source_file(number: usize) -> String {
    let dir = number / FILES_IN_DIRECTORY;
    format!("src/{}/{}/{number}.txt", dir / 50, dir % 50)
}

/// Tool calls that change ten files each, between two shell commands that get the hook's input. It
/// prints the median.
fn calls(steps: usize, before: &str, after: &str) {
    let input = json!({"command": "python3 edit.py"});
    let hook = |script: &str, event: &str, call: usize| {
        if !script.is_empty() {
            feed(Command::new("sh").args(["-ec", script]), &payload(event, call, ("Bash", &input)));
        }
    };
    let call = |call: usize| {
        let start = Instant::now();
        hook(before, "PreToolUse", call);
        for number in 0..10 {
            let mut file =
                File::options().append(true).open(source_file(number * 100 + call % 100)).unwrap();
            file.write_all(format!("{}\n", microseconds()).as_bytes()).unwrap();
        }
        hook(after, "PostToolUse", call);
        start.elapsed().as_secs_f64() * 1e6
    };
    println!("{}", Samples::new((0..steps).map(call).collect()).median());
}

/// The Unix time.
pub fn microseconds() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros()
}
