//! The mock model: a small HTTP server on loopback that answers from scripts.

use std::io::{self, Write as _};
use std::net::{TcpListener, TcpStream};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::net::Shutdown;
use serde_json::Value;

use super::Script;
use super::api::{self, Reply};
use crate::HttpRequest;

/// Fixed, since it is in a network namespace of the test's own, and a used home may remember it.
pub(super) const ADDRESS: &str = "127.0.0.1:8765";

/// Picks a script by the prompt that a request opens with.
#[derive(Default)]
pub(super) struct Model<'a> {
    /// Locked one by one, so that a pause in one conversation does not hold up another.
    scripts: Mutex<Vec<Arc<Entry<'a>>>>,
}

struct Entry<'a> {
    prompt: String,
    script: Mutex<Script<'a>>,
    is_subagent: bool,
    progress: Arc<Progress>,
}

/// How far one conversation has come.
#[derive(Default)]
pub(super) struct Progress {
    /// Its requests, and those of its subagents.
    pub requests: Mutex<Vec<Value>>,
    played: AtomicBool,
}

impl Progress {
    /// How many requests it has made.
    pub fn turns(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    /// Whether the model has had its last word.
    pub fn is_played(&self) -> bool {
        self.played.load(Ordering::SeqCst)
    }
}

impl<'a> Model<'a> {
    /// Returns the prompt that asks for `script`.
    pub fn add(&self, script: Script<'a>) -> (String, Arc<Progress>) {
        let mut scripts = self.scripts.lock().unwrap();
        let (first, progress) = (scripts.len(), Arc::<Progress>::default());
        for (prompt, script) in script.by_prompt(&format!("main{first}")) {
            let (script, is_subagent) = (Mutex::new(script), scripts.len() > first);
            scripts.push(Arc::new(Entry {
                prompt,
                script,
                is_subagent,
                progress: progress.clone(),
            }));
        }
        (scripts[first].prompt.clone(), progress)
    }

    /// Answers requests for as long as `work` runs.
    pub fn serve<T>(&self, work: impl FnOnce() -> T) -> T {
        let listener = TcpListener::bind(ADDRESS).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                for stream in listener.incoming().map_while(Result::ok) {
                    // A client may hang up at any time, and that is its business.
                    scope.spawn(|| self.answer(stream).ok());
                }
            });
            let outcome = panic::catch_unwind(AssertUnwindSafe(work));
            rustix::net::shutdown(&listener, Shutdown::Both).unwrap();
            outcome.unwrap_or_else(|failure| panic::resume_unwind(failure))
        })
    }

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
        let client = api::asker(target)?;
        let opening = api::opening(client, &body);
        let asked_for = |entry: &&Arc<Entry<'a>>| opening.contains(&entry.prompt);
        // The newest, since two conversations may give their subagents the same names.
        let entry = self.scripts.lock().unwrap().iter().rfind(asked_for).cloned();
        let calls = entry.map(|entry| {
            entry.progress.requests.lock().unwrap().push(body);
            // A pause that panics poisons its script. The conversation then ends, and the test fails.
            let calls = entry.script.lock().map(|mut it| it.next_turn()).unwrap_or_default();
            entry
                .progress
                .played
                .fetch_or(calls.is_empty() && !entry.is_subagent, Ordering::SeqCst);
            calls
        });
        Some(api::reply(client, target, &calls.unwrap_or_default()))
    }
}
