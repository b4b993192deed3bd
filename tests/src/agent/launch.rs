//! The arguments and environment that start each client against the mock model.

use serde_json::json;

use super::Client;
use super::client::{Form, Options};
use super::model::ADDRESS;

pub(super) const KEY: &str = "made-up";

pub(super) fn arguments<'a>(client: Client, options: &Options, prompt: &'a str) -> Vec<&'a str> {
    let Options { form, sandboxed, asks, login_shell, trusts_hooks, .. } = *options;
    let headless = form == Form::Headless;
    let tools = "--allowedTools=Bash,Write,Edit,Read,NotebookEdit,Monitor,Agent,Skill";
    let parts: &[(bool, &[&str])] = match client {
        Client::Claude => &[
            (headless, &["-p"]),
            (form != Form::Interactive, &[prompt]),
            // It would start in auto mode, whose checks only the real server can make.
            (!headless, &["--permission-mode=default"]),
            (!asks, &[tools]),
        ],
        // Its TUI gets no flag, since flags can keep it from using the shared server.
        Client::Codex if !headless => &[],
        Client::Codex => &[
            (true, &["exec", prompt, "--skip-git-repo-check"]),
            (!sandboxed, &["--sandbox=danger-full-access"]),
            (!login_shell, &["-c", "allow_login_shell=false"]),
            (trusts_hooks, &["--dangerously-bypass-hook-trust"]),
        ],
        Client::Gemini => &[
            (headless, &["--prompt", prompt]),
            (!asks, &["--yolo"]),
            (true, &["--model", "gemini-2.5-flash"]),
        ],
        Client::Copilot => &[(headless, &["--prompt", prompt]), (!asks, &["--allow-all"])],
        Client::Opencode => &[(headless, &["run", prompt]), (!asks, &["--auto"])],
        Client::Qwen => &[
            (headless, &["--prompt", prompt]),
            (!asks, &["--yolo"]),
            (asks, &["--approval-mode=default"]),
        ],
    };
    parts.iter().filter(|(wanted, _)| *wanted).flat_map(|(_, words)| words.to_vec()).collect()
}

pub(super) fn environment(client: Client) -> Vec<(&'static str, String)> {
    let url = format!("http://{ADDRESS}");
    // Three clients share one API, and the model must know whose tools to call.
    let own_url = format!("{url}/{}", client.name());
    let provider = json!({
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": own_url, "apiKey": KEY},
        "models": {"mock": {}, "gpt-5": {}},
    });
    let opencode = json!({"provider": {"mock": provider}, "model": "mock/mock"}).to_string();
    let variables: &[(&str, &str)] = match client {
        Client::Claude => &[
            ("ANTHROPIC_BASE_URL", &url),
            ("ANTHROPIC_API_KEY", KEY),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ("DISABLE_AUTOUPDATER", "1"),
            ("DISABLE_ERROR_REPORTING", "1"),
            ("DISABLE_TELEMETRY", "1"),
        ],
        Client::Codex => &[("MOCK_KEY", KEY)],
        Client::Gemini => &[
            ("GOOGLE_GEMINI_BASE_URL", &url),
            ("GEMINI_API_KEY", KEY),
            ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
        ],
        Client::Copilot => &[
            ("COPILOT_PROVIDER_BASE_URL", &own_url),
            ("COPILOT_MODEL", "mock"),
            ("COPILOT_OFFLINE", "true"),
        ],
        // It would try for over a minute to fetch its plugins' library.
        Client::Opencode => {
            &[("OPENCODE_CONFIG_CONTENT", &opencode), ("npm_config_fetch_retries", "0")]
        }
        Client::Qwen => {
            &[("OPENAI_BASE_URL", &own_url), ("OPENAI_API_KEY", KEY), ("OPENAI_MODEL", "mock")]
        }
    };
    variables.iter().map(|(name, value)| (*name, value.to_string())).collect()
}
