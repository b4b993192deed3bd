//! One user at every limit of the daemon at once, and what another user's hook then takes.

mod requests;
mod sessions;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use self::requests::{COMPILERS, Peer};
use self::sessions::FLOOD_COUNT;
pub use self::sessions::MAX_WATCHES;
use crate::{Exec as _, Records, Shell, wait_for};

/// A host policy whose limits on disk are soon reached.
pub const POLICY: &str = "[retention]\nmax_size = '16MiB'\n[history]\nmax_user = '8MiB'\n";
/// What docs/operations.md allows the state directory under that policy, with one full quarantine and few protected files.
pub const MAX_DISK_MIB: u64 = 16 + 8 + 1024 + 4 + 64;
/// And what it allows the daemon's memory for one user at every limit.
pub const MAX_MEMORY_MIB: u64 = 640;
const CALLS: usize = 41;

/// The user who presses.
pub struct Presser {
    pub socket: PathBuf,
    pub uid: u32,
    /// A directory of theirs, for their projects.
    pub root: PathBuf,
    /// A shell of theirs in that directory, outside every session.
    pub shell: Shell,
}

impl Presser {
    /// Runs `work` while they are at their limits. Each refusal that they get must name its cause. Getting there is
    /// quickest while nobody else has a session.
    pub fn during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        sessions::fill(&mut self.shell);
        let peer = Peer { socket: &self.socket, uid: self.uid, root: &self.root.join("idle") };
        let outcome = peer.at_limits(|| {
            self.shell.ok(": > go");
            work()
        });
        sessions::end(&mut self.shell);
        outcome
    }

    /// Runs `work` while they keep the machine as busy, without the daemon.
    pub fn while_busy<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let count = FLOOD_COUNT + COMPILERS;
        self.shell.eval(&format!("for i in {{1..{count}}}; do while :; do :; done & done"));
        let outcome = work();
        self.shell.eval("kill $(jobs -p); wait");
        outcome
    }
}

/// Has a session's shell announce and make writes, a tenth of a second apart, whose names start with `tag`. Returns the hook's median and
/// longest time, in milliseconds.
pub fn make_calls(shell: &mut Shell, tag: &str) -> [u64; 2] {
    let said = shell.eval(&format!(
        r#"for i in {{1..{CALLS}}}; do t=${{EPOCHREALTIME/./}}
             agentwatch hook <<< '{{"session_id":"s","cwd":"'$PWD'","hook_event_name":"PreToolUse","tool_name":"Write",
               "tool_use_id":"{tag}'$i'","tool_input":{{"file_path":"'$PWD/{tag}$i'"}}}}'
             echo $(((${{EPOCHREALTIME/./}} - t) / 1000)); : > {tag}$i; sleep 0.1
           done"#
    ));
    let mut times = Vec::from_iter(said.lines().map(|line| line.parse::<u64>().expect(&said)));
    times.sort_unstable();
    [times[CALLS / 2], times[CALLS - 1]]
}

/// Expects each of those calls on record with its write, and no loss. A hook that the daemon keeps waiting gives up.
#[track_caller]
pub fn expect_calls(records: &Records, root: &Path, tag: &str) {
    for name in (1..=CALLS).map(|index| format!("{tag}{index}")) {
        records.expect(json!({"type": "call", "call": name, "decision": "allow"}));
        records.expect(json!({"type": "write", "path": root.join(&name), "call": name}));
    }
    records.expect_none(json!({"type": "loss"}));
    records.expect_none(json!({"type": "alert"}));
}

/// The most memory that a process has had.
pub fn peak_mib(pid: impl std::fmt::Display) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

pub fn disk_mib(dir: &Path) -> u64 {
    // It fails when a file goes while it counts.
    let total =
        || Command::new("du").arg("-sm").arg(dir).finish().stdout.split('\t').next()?.parse().ok();
    wait_for("the size of the state directory", total)
}
