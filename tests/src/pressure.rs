//! One user at every limit of the daemon at once, and what another user's hook then takes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use serde_json::json;

use crate::{Background, Exec as _, Records, Shell, Socket, wait_for, wait_until};

/// A host policy whose limits on disk are soon reached.
pub const POLICY: &str = "[retention]\nmax_size = '16MiB'\n[history]\nmax_user = '8MiB'\n";
/// What docs/operations.md allows the state directory under that policy, with nothing in quarantine.
pub const MAX_DISK_MIB: u64 = 64;
/// And what it allows the daemon's memory for one user at every limit.
pub const MAX_MEMORY_MIB: u64 = 640;
const CALLS: usize = 21;

/// Each makes `began-N` after its first round, and then goes on from the file `go` until the file `stop`.
const FLOODS: [&str; 3] = [
    // Records and alerts, with long paths.
    r#"d=$(printf "%0200d/" {1..15}); mkdir -p $d
       for f in {1..200}; do : > $d/$i-$f; mkdir -p ~/$i-$f 2> /dev/null; done"#,
    // Hook calls of a megabyte.
    r#"printf '{"session_id":"s","cwd":"%s","hook_event_name":"PreToolUse","tool_use_id":"t%s","tool_name":"Bash",
         "tool_input":{"command":"echo %01000000d"}}' $PWD $i 0 | agentwatch hook > /dev/null"#,
    // Copies that do not compress.
    r#"head -c 2M /dev/urandom > copy-$i; sleep 0.2; rm -f copy-$((i - 3))"#,
];

/// The user who presses.
pub struct Presser<'a> {
    pub socket: PathBuf,
    pub uid: u32,
    /// Their project, which must have no manifest that they mind losing.
    pub root: PathBuf,
    /// Makes a command of theirs from a bash script, in the project.
    pub command: &'a dyn Fn(&str) -> Command,
}

impl Presser<'_> {
    /// Runs `work` while they are at their limits. Each refusal that they get must name its cause.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        Socket::raise_file_limit();
        fs::write(self.root.join("agentwatch.toml"), "[harness]\nprotect = ['kept']\n").unwrap();
        let floods = self.start_floods();
        let (stop, (socket, uid, root)) =
            (AtomicBool::new(false), (&self.socket, self.uid, &self.root));
        let connect = || Socket::connect(socket, uid);
        let prepare = |allow: Vec<String>| {
            let spec = json!({"root": root, "allow": allow, "outputs": [], "mode": "enforce", "places": {}});
            json!({"request": "prepare", "spec": spec})
        };
        let mut held = Vec::new();
        let mut fill = |words: &str, send: &dyn Fn(&mut Socket) -> Option<String>| {
            for _ in 0..2000 {
                let mut socket = connect();
                if let Some(refusal) = send(&mut socket) {
                    return assert!(refusal.contains(words), "no {words:?} in {refusal}");
                }
                held.push(socket);
            }
            panic!("no refusal with {words:?}");
        };
        let refusal = |socket: &mut Socket, request| {
            Some(socket.ask(request)["message"].as_str()?.to_owned())
        };
        let tangled = [connect(), connect()];
        let ballast = (0..25_000).map(|it| (it.to_string(), json!("/x".repeat(30))));
        let mut large = prepare(Vec::new());
        large["spec"]["places"]["moved"] = ballast.collect();
        fill("MiB", &|socket| refusal(socket, large.clone()));
        for _ in 0..40 {
            let mut socket = connect();
            socket.send(vec![b' '; (2 << 20) - 2]);
            held.push(socket);
        }
        fs::write(self.root.join("go"), "").unwrap();
        let outcome = thread::scope(|scope| {
            for mut socket in tangled {
                let (stop, request) = (&stop, prepare(vec![format!("/*a{}", "?".repeat(40))]));
                scope.spawn(move || {
                    while !stop.load(Ordering::Relaxed) {
                        socket.ask(request.clone());
                    }
                });
            }
            let _stop = Raise(&stop);
            // Readers that never read, until no connection is left.
            for _ in 0..1024 {
                let mut socket = connect();
                socket.send("{\"v\":1,\"request\":\"read\",\"query\":{},\"follow\":true}\n");
                held.push(socket);
            }
            work()
        });
        drop(held);
        fs::write(self.root.join("stop"), "").unwrap();
        floods.into_iter().for_each(|mut flood| drop(flood.wait()));
        outcome
    }

    fn start_floods(&self) -> Vec<Background> {
        let start = |(index, flood): (usize, &str)| {
            let script = format!(
                "for ((i = 0; ; i++)); do {flood}\n: > began-{index}
                 until [ -e go ]; do sleep 1; done; [ ! -e stop ] || break; done"
            );
            let mut command = (self.command)(
                "exec agentwatch run --quiet --mode audit $FLAG -- bash -c \"$SCRIPT\"",
            );
            let flood = command
                .env("SCRIPT", script)
                .env("FLAG", if index == 2 { "--history" } else { "" })
                .start();
            wait_until("a flood to begin", || self.root.join(format!("began-{index}")).exists());
            flood
        };
        FLOODS.into_iter().enumerate().map(start).collect()
    }

    /// Runs `work` while they keep the machine as busy, without the daemon.
    pub fn while_busy<T>(&self, work: impl FnOnce() -> T) -> T {
        let _busy = Vec::from_iter(
            (0..FLOODS.len() + 2).map(|_| (self.command)("while :; do :; done").start()),
        );
        work()
    }
}

struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Has a session's shell announce and make writes, whose names start with `tag`. Returns the hook's median and
/// longest time, in milliseconds.
pub fn make_calls(shell: &mut Shell, tag: &str) -> [u64; 2] {
    let said = shell.eval(&format!(
        r#"for i in {{1..{CALLS}}}; do t=${{EPOCHREALTIME/./}}
             agentwatch hook <<< '{{"session_id":"s","cwd":"'$PWD'","hook_event_name":"PreToolUse","tool_name":"Write",
               "tool_use_id":"{tag}'$i'","tool_input":{{"file_path":"'$PWD/{tag}$i'"}}}}'
             echo $(((${{EPOCHREALTIME/./}} - t) / 1000)); : > {tag}$i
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
