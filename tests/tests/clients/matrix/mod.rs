//! Each client, in a pty and headless, with its sandbox on and off, from the root and from a
//! subdirectory, under a plain `agentwatch run`.

mod expect;
mod work;

use agentwatch_tests::{Client, require, which};
use work::{Case, Work};

use crate::forms::{Form, in_every_form};

const SUBDIRECTORY: &str = "src/deep";

/// OpenCode has no sandbox, and Qwen Code runs no hook with its own.
mod sandboxed_root {
    crate::forms::in_every_form! {
        sandboxed_root;
        claude_pty: Claude, true;
        claude_headless: Claude, false;
        codex_pty: Codex, true;
        codex_headless: Codex, false;
        gemini_pty: Gemini, true;
        gemini_headless: Gemini, false;
        copilot_pty: Copilot, true;
        copilot_headless: Copilot, false;
    }
}

fn sandboxed_root(form: Form) {
    check(Case { form, sandboxed: true, dir: "", shell: "bash" });
}

mod sandboxed_subdirectory {
    crate::forms::in_every_form! {
        sandboxed_subdirectory;
        claude_pty: Claude, true;
        claude_headless: Claude, false;
        codex_pty: Codex, true;
        codex_headless: Codex, false;
        gemini_pty: Gemini, true;
        gemini_headless: Gemini, false;
    }
}

fn sandboxed_subdirectory(form: Form) {
    check(Case { form, sandboxed: true, dir: SUBDIRECTORY, shell: "bash" });
}

in_every_form!(unsandboxed_root);
fn unsandboxed_root(form: Form) {
    check(Case { form, sandboxed: false, dir: "", shell: "bash" });
}

in_every_form!(unsandboxed_subdirectory);
fn unsandboxed_subdirectory(form: Form) {
    check(Case { form, sandboxed: false, dir: SUBDIRECTORY, shell: "bash" });
}

/// The others run bash whatever the user's shell is.
mod zsh {
    crate::forms::in_every_form! {
        zsh;
        opencode_headless: Opencode, false;
        claude_pty: Claude, true;
        claude_headless: Claude, false;
        codex_headless: Codex, false;
    }
}

fn zsh(form: Form) {
    check(Case { form, sandboxed: false, dir: "", shell: "zsh" });
}

fn check(case: Case) {
    let sandbox: &[&str] = match case.form.client {
        _ if !case.sandboxed => &[],
        Client::Copilot => &["bwrap", "slirp4netns", "iptables"],
        _ => &["bwrap", "socat"],
    };
    for program in sandbox.iter().chain([&case.shell]) {
        require!(which(program).is_some(), program);
    }
    let work = Work::play(case);
    expect::calls_took_effect(&work);
    expect::sandbox_as_chosen(&work);
    expect::gate_saw_each_call_once(&work);
    expect::writes_on_their_calls(&work);
    expect::only_the_stray_write_is_alerted(&work);
    expect::nothing_left_behind(&work);
}
