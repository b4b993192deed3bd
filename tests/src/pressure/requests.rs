//! Takes a user to the limits that requests on the socket can reach.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::{Value, json};

use crate::Socket;

/// How many of a user's rules the daemon compiles at once.
pub(super) const COMPILERS: usize = 2;

pub(super) struct Peer<'a> {
    pub socket: &'a Path,
    pub uid: u32,
    pub root: &'a Path,
}

impl Peer<'_> {
    /// Runs `work` while no session, memory, room for requests or connection is left, but what the floods need.
    pub(super) fn at_limits<T>(&self, work: impl FnOnce() -> T) -> T {
        Socket::raise_file_limit();
        let mut held = self.fill_sessions();
        let tangled = [(); COMPILERS].map(|()| self.connect());
        for _ in 0..40 {
            held.push_mut(self.connect()).send(vec![b' '; (2 << 20) - 2]);
        }
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            for mut socket in tangled {
                let (stop, request) = (&stop, self.prepare(&[format!("/*a{}", "?".repeat(40))]));
                scope.spawn(move || {
                    while !stop.load(Ordering::Relaxed) {
                        socket.ask(request.clone());
                    }
                });
            }
            let _stop = Raise(&stop);
            // Readers that never read.
            let read = |_| {
                let mut socket = self.connect();
                socket.send("{\"v\":1,\"request\":\"read\",\"query\":{},\"follow\":true}\n");
                socket
            };
            let mut readers = Vec::from_iter((0..1024).map(read));
            self.connect().expect_error("1024 connections");
            // Or the flood of hook calls would not get in.
            readers.drain(..2);
            work()
        })
    }

    /// Prepares small sessions until there are too many, and swaps them for large ones until the memory is used up.
    fn fill_sessions(&self) -> Vec<Socket> {
        let (small, mut large) = (self.prepare(&[]), self.prepare(&[]));
        let ballast = (0..25_000).map(|it| (it.to_string(), json!("/x".repeat(30))));
        large["spec"]["places"]["moved"] = ballast.collect();
        let mut held = Vec::new();
        while let Some(socket) = self.hold(&small, "256 sessions") {
            held.push(socket);
        }
        let mut large_ones = Vec::new();
        loop {
            leave(held.pop().expect("too few sessions to use up the memory"));
            let Some(socket) = self.hold(&large, "MiB of the daemon's memory") else { break };
            large_ones.push(socket);
        }
        // A connection keeps its session until it has prepared the next.
        held.drain(..2 * COMPILERS - 1).for_each(leave);
        held.extend(large_ones);
        held
    }

    /// A connection with an answered `request`. `None` if that is refused, which must be with `words`.
    fn hold(&self, request: &Value, words: &str) -> Option<Socket> {
        let mut socket = self.connect();
        let reply = socket.ask(request.clone());
        let Some(refusal) = reply["message"].as_str() else { return Some(socket) };
        assert!(refusal.contains(words), "no {words:?} in {refusal}");
        None
    }

    fn prepare(&self, allow: &[String]) -> Value {
        let spec = json!({"root": self.root, "allow": allow, "outputs": [], "mode": "enforce", "places": {}});
        json!({"request": "prepare", "spec": spec})
    }

    fn connect(&self) -> Socket {
        Socket::connect(self.socket, self.uid)
    }
}

fn leave(mut socket: Socket) {
    socket.ask(json!({"request": "leave"}));
}

struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
