//! A client that starts, idles, runs a background call and exits raises no alert.

use std::time::Duration;
use std::{fs, thread};

use agentwatch_tests::{AgentRun, Scratch, Script, ToolCall, Tree, wait_until};

use crate::forms::{Form, in_every_form};
use crate::project::{project, until};
use crate::records::{call_with, expect_quiet, expect_written_by};

/// Long enough for what the clients put off until after their start.
const IDLE_TIME: Duration = Duration::from_secs(10);

in_every_form!(no_alert_in_an_empty_home_or_a_used_one);
fn no_alert_in_an_empty_home_or_a_used_one(form: Form) {
    let s = project(form.client);
    let (_daemon, late) = (s.daemon(), s.root.join("late.txt"));
    for home in ["empty", "used"] {
        println!("in the {home} home");
        let before = Tree::of(&s.home);
        let run = converse(&s, form).ok();
        assert!(!before.diff(&Tree::of(&s.home)).is_empty(), "the client kept no books");
        expect_written_by(&run.events, &late, &call_with(&run.events, "late.txt"));
        expect_quiet(&run.events);
        fs::remove_file(&late).unwrap();
    }
}

fn converse(s: &Scratch, form: Form) -> AgentRun {
    let idle = || {
        thread::sleep(IDLE_TIME);
        let go = s.write("go", "");
        wait_until("the background call", || s.root.join("late.txt").exists());
        fs::remove_file(go).unwrap();
    };
    let late = format!("{}; echo > late.txt", until("go"));
    let script = Script::new().call(ToolCall::background("late", &late));
    let agent = form.of(s.agent(form.client)).watched(&[]);
    if !form.interactive {
        return agent.play(script.pause(idle));
    }
    agent.play_with(script, |conversation| {
        conversation.wait_until_played();
        idle();
    })
}
