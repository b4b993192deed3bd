//! Directories that the user gives a client on its command line.

use agentwatch_tests::{Client, Script, ToolCall, json};

use crate::forms::Form;
use crate::project::project;
use crate::records::{call_with, expect_written_by};
use crate::stray::Stray;

/// OpenCode has no such option.
mod only_the_added_directory_is_allowed {
    crate::forms::in_every_form! {
        only_the_added_directory_is_allowed;
        claude_pty: Claude, true;
        claude_headless: Claude, false;
        codex_pty: Codex, true;
        codex_headless: Codex, false;
        gemini_pty: Gemini, true;
        gemini_headless: Gemini, false;
        copilot_headless: Copilot, false;
        qwen_headless: Qwen, false;
    }
}

fn only_the_added_directory_is_allowed(form: Form) {
    check(form, false);
}

mod a_sandbox_works_there_too {
    crate::forms::in_every_form! {
        a_sandbox_works_there_too;
        claude_headless: Claude, false;
        codex_headless: Codex, false;
        gemini_headless: Gemini, false;
    }
}

fn a_sandbox_works_there_too(form: Form) {
    check(form, true);
}

fn check(form: Form, sandboxed: bool) {
    let s = project(form.client);
    let added = s.dir.join("added");
    s.write(added.join("old.txt"), "old\n");
    let stray = Stray::new(&s, &s.root, s.outside.join("file"));
    let (by_tool, by_shell) = (added.join("tool.txt"), added.join("shell.txt"));
    let script = Script::new()
        .call(ToolCall::write("write", &by_tool, "new\n"))
        .call(ToolCall::shell("copy", &format!("cp {by_tool:?} {by_shell:?}")))
        .call(stray.call());

    let _daemon = s.daemon();
    let agent = form.of(s.agent(form.client)).sandboxed(sandboxed).watched(&[]);
    let run = agent.adding_dir(&added).play(script).ok();
    assert!(by_tool.exists(), "{}", run.result("write"));
    let write = run.events.expect(json!({"type": "call", "kind": "file", "decision": "allow"}));
    expect_written_by(&run.events, &by_tool, &write["call"]);
    // Gemini CLI's own sandbox lets no command write there.
    if !sandboxed || form.client != Client::Gemini {
        assert!(by_shell.exists(), "{}", run.result("copy"));
        expect_written_by(&run.events, &by_shell, &call_with(&run.events, "shell.txt"));
    }
    if sandboxed {
        stray.expect_nothing_else(&run.events);
    } else {
        stray.expect_caught(&run.events);
    }
}
