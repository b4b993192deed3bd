//! Each client, in a pty and headless, with its sandbox on and off, from the root and from a
//! subdirectory, under a plain `agentwatch run`.

mod expect;
mod work;

use agentwatch_tests::{require, which};
use work::{Case, Work};

use crate::forms::{Form, in_every_form};

const SUBDIRECTORY: &str = "src/deep";

in_every_form!(sandboxed_root);
fn sandboxed_root(form: Form) {
    check(Case { form, sandboxed: true, dir: "", shell: "bash" });
}

in_every_form!(sandboxed_subdirectory);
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

/// Gemini CLI runs bash whatever the user's shell is.
mod zsh {
    crate::forms::in_every_form! {
        zsh;
        claude_pty: Claude, true;
        claude_headless: Claude, false;
        codex_headless: Codex, false;
    }
}

fn zsh(form: Form) {
    check(Case { form, sandboxed: false, dir: "", shell: "zsh" });
}

fn check(case: Case) {
    let sandbox: &[&str] = if case.sandboxed { &["bwrap", "socat"] } else { &[] };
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
