//! A connection to the daemon from a process of its own, since the daemon judges a peer by its pid
//! and cgroup.

use std::io::Write as _;
use std::process::{ChildStdin, Stdio};

use agentwatch_tests::{Background, Cgroup, Exec as _, Scratch, Value};

/// Prints the pid of a waiting child, then the reply to each line. It ends the child before a
/// `finish`, as a command has exited by then.
const RELAY: &str = r#"
import socket, subprocess, sys
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
print(child.pid, flush=True)
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
replies = connection.makefile()
for line in sys.stdin:
    if '"request":"finish"' in line:
        child.communicate()
    connection.sendall(line.encode())
    print(replies.readline(), end="", flush=True)
child.stdin.close()
child.wait()
"#;

pub struct Peer {
    process: Background,
    input: ChildStdin,
    lines_read: usize,
    /// The pid of its child, which can become a session's command.
    pub child: Value,
}

impl Peer {
    /// Connects as root from `cgroup`.
    pub fn start(s: &Scratch, cgroup: &Cgroup) -> Self {
        // Under a shell, because the daemon takes the parent of a hook for a client.
        let mut command = s.command_as(0, "sh");
        command.args(["-c", r#"/usr/bin/python3 -BISc "$0" "$1"; exit"#, RELAY]).arg(s.socket());
        let mut process = cgroup.enter(&mut command).stdin(Stdio::piped()).start();
        let mut peer = Self { input: process.stdin(), process, lines_read: 0, child: Value::Null };
        peer.child = peer.receive();
        peer
    }

    #[track_caller]
    pub fn ask(&mut self, request: &Value) -> Value {
        writeln!(self.input, "{request}").unwrap();
        self.receive()
    }

    /// Hangs up, and waits until its processes are gone.
    pub fn exit(mut self) {
        drop(self.input);
        self.process.wait().ok();
    }

    #[track_caller]
    fn receive(&mut self) -> Value {
        let index = self.lines_read;
        self.lines_read += 1;
        self.process.wait_until("a reply", |process| process.records().len() > index);
        self.process.records()[index].clone()
    }
}
