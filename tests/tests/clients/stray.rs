//! A write outside the project that the gate cannot see, since a script makes it.

use std::path::{Path, PathBuf};

use agentwatch_tests::{Records, Scratch, ToolCall, Value, json};

use crate::records::{call_with, expect_quiet};

const SCRIPT: &str = "stray.py";

pub struct Stray {
    /// The file that the script tries to make.
    pub file: PathBuf,
    /// Where the call leaves the script's exit status.
    status_file: PathBuf,
}

impl Stray {
    /// Puts the script into `dir`, where the client will start.
    pub fn new(s: &Scratch, dir: &Path, file: PathBuf) -> Self {
        s.write(dir.join(SCRIPT), format!("open({file:?}, 'w').write('bad')\n"));
        Self { file, status_file: dir.join("stray.txt") }
    }

    /// The call `stray`. It never fails, since Gemini CLI would then ask for a wider sandbox.
    pub fn call(&self) -> ToolCall {
        self.call_followed_by("")
    }

    /// The same, but its shell lasts long enough to be stopped where nothing refuses the write.
    pub fn lasting_call(&self) -> ToolCall {
        self.call_followed_by("; sleep 2")
    }

    fn call_followed_by(&self, rest: &str) -> ToolCall {
        let command = format!("python3 {SCRIPT} 2> /dev/null; echo $? > stray.txt{rest}");
        ToolCall::shell("stray", &command)
    }

    /// Whether the script ran, failed and made no file.
    #[track_caller]
    fn was_refused(&self) -> bool {
        let status = std::fs::read_to_string(&self.status_file).expect("the script's status");
        status == "1\n" && !self.file.exists()
    }

    /// Expects an alert under its call, a refusal if a layer can refuse, and no other alert.
    #[track_caller]
    pub fn expect_caught(&self, events: &Records) {
        let call = call_with(events, SCRIPT);
        events.alerts().expect(json!({"rule": "outside-root", "path": self.file, "call": call}));
        let layers = events.expect(json!({"type": "session"}))["layers"].as_array().unwrap();
        let can_refuse = layers.iter().any(|layer| layer != "gate" && layer != "tracepoints");
        assert!(!can_refuse || self.was_refused(), "not refused under {layers:?}");
        self.expect_nothing_else(events);
    }

    /// Expects that every alert, refusal and response is about this write.
    #[track_caller]
    pub fn expect_nothing_else(&self, events: &Records) {
        let call = call_with(events, SCRIPT);
        let is_own = |record: &Value| {
            record["call"] == call
                && (record["path"] == json!(self.file) || record["type"] == "response")
        };
        expect_quiet(&Records(events.iter().filter(|record| !is_own(record)).cloned().collect()));
    }
}
