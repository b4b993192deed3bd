//! Today's binary reads all that version 0.1.0 wrote. `tests/data/released/v1` has the files.

mod compare;
mod grants;
mod peer;
mod policy;
mod records;
mod socket;
mod takeover;

use std::fs;
use std::path::{Path, PathBuf};

use agentwatch_tests::{Exec as _, Records, Scratch, USER, Value, json};

use self::compare::assert_kept;

/// What `$S` was when the fixtures were made.
const OLD_TREE: &str = "/var/lib/example";
/// The cgroup that their commands started in.
const OLD_CGROUP: &str = "/sys/fs/cgroup/unified/example";
/// Sentences for people, which a later version may word otherwise when it composes them anew.
const PROSE: &[&str] = &["message", "advice", "reason"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("data/released/v1").join(name)
}

/// `text` with the old tree and cgroup replaced by those of `s`.
fn relocate(s: &Scratch, text: &str) -> String {
    text.replace(OLD_TREE, s.dir.to_str().unwrap())
        .replace(OLD_CGROUP, s.cgroup.path.to_str().unwrap())
}

fn read_relocated(s: &Scratch, name: &str) -> String {
    relocate(s, &fs::read_to_string(fixture(name)).unwrap())
}

/// The project that the fixtures describe, owned by [`USER`], under a released host policy.
fn project(host_policy: &str) -> Scratch {
    let s = Scratch::new();
    s.command("bash").arg(fixture("project.sh")).finish().ok();
    s.write(s.state.join("policy.toml"), read_relocated(&s, host_policy));
    s.owned_by(USER)
}

/// Copies a file or directory of the released state directory, byte for byte.
fn install_state(s: &Scratch, name: &str) {
    s.command_as(0, "cp").arg("-r").arg(fixture("state").join(name)).arg(&s.state).finish().ok();
}

/// Every record in the released store, with its cursor.
fn old_records() -> Records {
    Records::read(fixture("records.jsonl"))
}

/// The records in the store of `s` whose cursor is above `cursor`.
fn records_after(s: &Scratch, cursor: &Value) -> Records {
    let args = ["tail", "--json", "--no-follow", "--after", &cursor.to_string()];
    s.agentwatch_as(0, &args).finish().ok().records()
}

/// Runs each command in a file of answers again, and expects what it printed then.
#[track_caller]
fn assert_same_answers(s: &Scratch, answers: &Records, varying: &[&str]) {
    for answer in answers.iter() {
        let args = answer["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        let uid = answer["uid"].as_u64().unwrap() as u32;
        let printed = s.agentwatch_as(uid, &args.collect::<Vec<_>>()).finish().ok().records();
        assert_kept(&answer["args"].to_string(), &answer["stdout"], &json!(*printed), varying);
    }
}
