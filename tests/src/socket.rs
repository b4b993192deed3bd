//! Speaking to the daemon without the command line in between.

use std::io::{BufRead as _, BufReader, Write as _};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::Command;
use std::thread;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use rustix::process::{Gid, Resource, Rlimit, Uid, getrlimit, setrlimit};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use serde_json::Value;

use crate::wait::wait_timeout;
use crate::{Background, Exec as _, Scratch};

/// A connection to a daemon.
pub struct Socket(BufReader<UnixStream>);

impl Scratch {
    pub fn connect_as(&self, uid: u32) -> Socket {
        Socket::connect(&self.socket(), uid)
    }
}

impl Socket {
    /// Lets this process hold as many connections as the system allows it.
    pub fn raise_file_limit() {
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    }

    pub fn connect(path: &Path, uid: u32) -> Self {
        let (socket, user, group) = (path.to_owned(), Uid::from_raw(uid), Gid::from_raw(uid));
        let connect = move || {
            set_thread_groups(&[]).unwrap();
            set_thread_res_gid(group, group, group).unwrap();
            set_thread_res_uid(user, user, user).unwrap();
            UnixStream::connect(socket).unwrap()
        };
        let stream = thread::spawn(connect).join().unwrap();
        stream.set_read_timeout(Some(wait_timeout())).unwrap();
        Self(BufReader::new(stream))
    }

    /// A connection whose peer, for the daemon, is the process that `command` starts.
    pub fn connect_from(command: &mut Command, path: &Path) -> (Self, Background) {
        let socket =
            socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)
                .unwrap();
        let (theirs, address) = (socket.try_clone().unwrap(), SocketAddrUnix::new(path).unwrap());
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(move || Ok(connect(&theirs, &address)?)) };
        let (process, stream) = (command.start(), UnixStream::from(socket));
        stream.set_read_timeout(Some(wait_timeout())).unwrap();
        (Self(BufReader::new(stream)), process)
    }

    /// Sends `bytes`, or as many as the daemon takes before it hangs up.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = self.0.get_mut().write_all(bytes.as_ref());
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line:.200}"))
    }

    /// Sends a request, with the version added, and returns its first reply.
    #[track_caller]
    pub fn ask(&mut self, mut request: Value) -> Value {
        request["v"] = 1.into();
        self.send(format!("{request}\n"));
        self.receive()
    }

    /// Expects the next reply to be an error with `words` in it.
    #[track_caller]
    pub fn expect_error(&mut self, words: &str) {
        let reply = self.receive();
        let message = reply["message"].as_str().unwrap_or_default();
        assert!(reply["reply"] == "error" && message.contains(words), "no {words:?} in {reply}");
    }
}
