//! An HTTP receiver that keeps what it is sent.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use agentwatch_tests::{HttpRequest, wait_for};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Each test has its own network, so they can all use one port.
pub const ADDRESS: &str = "127.0.0.1:4318";

/// A status line with any headers after it, and a body.
pub type Reply = (&'static str, Vec<u8>);

type Received = Vec<(Instant, HttpRequest)>;

/// It listens until it is dropped.
pub struct Receiver {
    listener: TcpListener,
    received: Arc<Mutex<Received>>,
    thread: Option<JoinHandle<()>>,
}

impl Receiver {
    /// It gives `replies` in turn, and then accepts everything.
    pub fn start(replies: Vec<Reply>, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind(ADDRESS).unwrap();
        let received = Arc::<Mutex<Received>>::default();
        let (incoming, kept) = (listener.try_clone().unwrap(), received.clone());
        let thread = thread::spawn(move || {
            let mut replies = replies.into_iter();
            for stream in incoming.incoming().map_while(Result::ok) {
                let reply = replies.next().unwrap_or(("200 OK", Vec::new()));
                let request = match tls.clone().map(ServerConnection::new) {
                    Some(tls) => answer(StreamOwned::new(tls.unwrap(), stream), reply),
                    None => answer(stream, reply),
                };
                kept.lock().unwrap().extend(request);
            }
        });
        Self { listener, received, thread: Some(thread) }
    }

    /// Waits for a request whose body holds `words`, and gives every request so far.
    #[track_caller]
    pub fn wait_for(&self, words: &str) -> Received {
        wait_for(words, || {
            let received = self.received.lock().unwrap().clone();
            let holds = |body: &[u8]| String::from_utf8_lossy(body).contains(words);
            received.iter().any(|it| holds(&it.1.body)).then_some(received)
        })
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        stop_listening(&self.listener);
        self.thread.take().map(JoinHandle::join);
    }
}

/// Frees the port at once. Closing does not, while a child of another test has yet to exec.
pub fn stop_listening(listener: &TcpListener) {
    let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
}

fn answer(
    mut stream: impl Read + Write,
    (head, body): Reply,
) -> io::Result<(Instant, HttpRequest)> {
    let request = HttpRequest::read(&mut stream)?;
    let time = Instant::now();
    write!(
        stream,
        "HTTP/1.1 {head}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
        body.len()
    )?;
    stream.write_all(&body)?;
    stream.flush().map(|()| (time, request))
}
