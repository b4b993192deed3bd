//! Each client, in a pty and headless.

use agentwatch_tests::{Agent, Client};

#[derive(Clone, Copy)]
pub struct Form {
    pub client: Client,
    pub interactive: bool,
}

impl Form {
    /// Has `agent` start in this form, with the project's hooks and its usual shell.
    pub fn of(self, agent: Agent<'_>) -> Agent<'_> {
        let agent = agent.trusting_hooks().login_shell();
        if self.interactive { agent.interactive() } else { agent }
    }
}

/// Makes a test of a function that takes a [`Form`] for each, in a module of the function's name.
macro_rules! in_every_form {
    ($check:ident) => {
        mod $check {
            $crate::forms::in_every_form! {
                $check;
                claude_pty: Claude, true;
                claude_headless: Claude, false;
                codex_pty: Codex, true;
                codex_headless: Codex, false;
                gemini_pty: Gemini, true;
                gemini_headless: Gemini, false;
                copilot_pty: Copilot, true;
                copilot_headless: Copilot, false;
                opencode_pty: Opencode, true;
                opencode_headless: Opencode, false;
                qwen_pty: Qwen, true;
                qwen_headless: Qwen, false;
            }
        }
    };
    ($check:ident; $($name:ident: $client:ident, $interactive:literal;)*) => {$(
        #[test]
        #[ignore = "slow: a real client"]
        fn $name() {
            let client = agentwatch_tests::Client::$client;
            super::$check($crate::forms::Form { client, interactive: $interactive });
        }
    )*};
}

pub(crate) use in_every_form;
