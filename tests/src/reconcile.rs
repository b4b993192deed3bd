//! `agentwatch reconcile`, and the check that it agrees with a live session.

use crate::{Exec as _, Output, Run, Scratch};

impl Scratch {
    /// Runs `agentwatch reconcile --json` on two files with these contents.
    #[track_caller]
    pub fn reconcile(&self, allow_log: &str, events: &str) -> Output {
        let log = self.write(self.dir.join("offline/allow.jsonl"), allow_log);
        let events = self.write(self.dir.join("offline/events.jsonl"), events);
        let mut command = self.agentwatch(&["reconcile", "--json", "--allow-log"]);
        command.arg(log).arg("--events").arg(events).finish()
    }

    /// Expects `reconcile` to find the writes and alerts of `run` again, given its calls in an
    /// allow log and its writes with no attribution.
    #[track_caller]
    pub fn expect_same_offline(&self, run: &Run) {
        let (mut log, mut events) = (String::new(), String::new());
        for mut record in run.events.iter().cloned() {
            if record["type"] == "write" {
                let found = ["call", "agent", "verdict", "certain", "candidates"];
                record.as_object_mut().unwrap().retain(|name, _| !found.contains(&name.as_str()));
            }
            let file = if record["type"] == "call" { &mut log } else { &mut events };
            *file += &format!("{record}\n");
        }
        let offline = self.reconcile(&log, &events).ok().records();
        for (offline, live) in offline.writes().iter().zip(run.events.writes().iter()) {
            assert_eq!(offline, live);
        }
        assert_eq!(offline.writes().len(), run.events.writes().len());
        assert_eq!(offline.alerts(), run.events.alerts());
    }
}
