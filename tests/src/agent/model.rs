//! The mock model: a small HTTP server on loopback that answers from a script.

use std::io::{self, Write as _};
use std::net::{TcpListener, TcpStream};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::thread;

use rustix::net::Shutdown;
use serde_json::Value;

use super::api::{self, Reply};
use super::{Client, Script};
use crate::HttpRequest;

struct Model<'a> {
    client: Client,
    /// Locked one by one, so that a pause in one conversation does not hold up another.
    scripts: Vec<(String, Mutex<Script<'a>>)>,
    requests: Mutex<Vec<Value>>,
}

/// Plays `script` for as long as `talk` runs, which gets the model's URL and the opening prompt.
/// Returns what `talk` did, and the requests.
pub(super) fn serve<T>(
    client: Client,
    script: Script<'_>,
    talk: impl FnOnce(&str, &str) -> T,
) -> (T, Vec<Value>) {
    let scripts = script.by_prompt("main").into_iter().map(|(p, s)| (p, Mutex::new(s))).collect();
    let model = Model { client, scripts, requests: Mutex::default() };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            for stream in listener.incoming().map_while(Result::ok) {
                // A client may hang up at any time, and that is its business.
                scope.spawn(|| model.answer(stream).ok());
            }
        });
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| talk(&url, &model.scripts[0].0)));
        rustix::net::shutdown(&listener, Shutdown::Both).unwrap();
        outcome.unwrap_or_else(|failure| panic::resume_unwind(failure))
    });
    (outcome, model.requests.into_inner().unwrap())
}

impl Model<'_> {
    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(crate::wait::wait_timeout()))?;
        let HttpRequest { target, body, .. } = HttpRequest::read(&stream)?;
        let reply = serde_json::from_slice(&body).ok().and_then(|body| self.reply(&target, body));
        let (status, Reply { content_type, text }) = match reply {
            Some(reply) => ("200 OK", reply),
            None => ("404 Not Found", Reply { content_type: "text/plain", text: String::new() }),
        };
        let length = text.len();
        let head = format!("content-type: {content_type}\r\ncontent-length: {length}");
        let response = format!("HTTP/1.1 {status}\r\n{head}\r\nconnection: close\r\n\r\n{text}");
        stream.write_all(response.as_bytes())
    }

    fn reply(&self, target: &str, body: Value) -> Option<Reply> {
        if !api::asks_for_a_turn(target) {
            return None;
        }
        let opening = api::opening(self.client, &body);
        self.requests.lock().unwrap().push(body);
        let script = self.scripts.iter().find(|(prompt, _)| opening.contains(prompt));
        // A pause that panics poisons its script. The conversation then ends, and the test fails.
        let calls = script.and_then(|(_, script)| Some(script.lock().ok()?.next_turn()));
        Some(api::reply(self.client, target, &calls.unwrap_or_default()))
    }
}
