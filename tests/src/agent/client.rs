//! Where the clients are installed, and how each is started against the mock model.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::json;

const KEY: &str = "made-up";

/// A real agent client, at the version in `package.json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Claude,
    Codex,
    Gemini,
}

/// A client's command line and environment.
pub(super) struct Launch {
    pub words: Vec<OsString>,
    pub env: Vec<(&'static str, String)>,
}

impl Client {
    pub const ALL: [Self; 3] = [Self::Claude, Self::Codex, Self::Gemini];

    /// Its name for `init --client`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    pub(super) fn launch(self, installed: &Path, url: &str, prompt: &str) -> Launch {
        let modules = installed.join("node_modules");
        match self {
            Self::Claude => claude(&modules, url, prompt),
            Self::Codex => codex(&modules, url, prompt),
            Self::Gemini => gemini(&modules, url, prompt),
        }
    }
}

impl Launch {
    fn new(program: PathBuf, args: &[&str], env: &[(&'static str, &str)]) -> Self {
        Self {
            words: [program.into()].into_iter().chain(args.iter().map(Into::into)).collect(),
            env: env.iter().map(|(name, value)| (*name, value.to_string())).collect(),
        }
    }
}

/// The directory into which `cargo xtask setup --tests` installed the pinned clients.
pub(super) fn installation() -> PathBuf {
    let default = || env::home_dir().unwrap().join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty());
    let dir = cache.map_or_else(default, PathBuf::from).join("agentwatch/clients");
    let installed = fs::read_to_string(dir.join("package-lock.json")).unwrap_or_default();
    let current = installed == include_str!("../../package-lock.json");
    assert!(current, "the pinned clients are not installed: run `cargo xtask setup --tests`");
    dir
}

fn claude(modules: &Path, url: &str, prompt: &str) -> Launch {
    let tools = "--allowedTools=Bash,Write,Edit,Read,NotebookEdit,Monitor,Agent,Skill";
    let env = [
        ("ANTHROPIC_BASE_URL", url),
        ("ANTHROPIC_API_KEY", KEY),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("DISABLE_AUTOUPDATER", "1"),
        ("DISABLE_ERROR_REPORTING", "1"),
        ("DISABLE_TELEMETRY", "1"),
    ];
    let program = modules.join("@anthropic-ai/claude-code-linux-x64/claude");
    Launch::new(program, &["-p", prompt, tools], &env)
}

fn codex(modules: &Path, url: &str, prompt: &str) -> Launch {
    let provider =
        format!("model_providers.mock={{name='mock',base_url='{url}/v1',env_key='MOCK_KEY'}}");
    let args = [
        ["exec", prompt, "--skip-git-repo-check", "--sandbox=danger-full-access"],
        ["-c", &provider, "-c", "model_provider=mock"],
        ["-c", "analytics.enabled=false", "-c", "features.plugins=false"],
    ];
    Launch::new(modules.join(".bin/codex"), args.as_flattened(), &[("MOCK_KEY", KEY)])
}

fn gemini(modules: &Path, url: &str, prompt: &str) -> Launch {
    // As system defaults, in the isolated /etc, which leaves the user's settings to the test.
    let defaults = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": false},
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
        "model": {"disableLoopDetection": true},
    });
    let dir = Path::new("/etc/gemini-cli");
    if !dir.join("system-defaults.json").exists() {
        fs::create_dir_all(dir).unwrap();
        fs::write(dir.join("system-defaults.json"), defaults.to_string()).unwrap();
    }
    let env = [
        ("GOOGLE_GEMINI_BASE_URL", url),
        ("GEMINI_API_KEY", KEY),
        ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
    ];
    let args = ["--prompt", prompt, "--yolo", "--model", "gemini-2.5-flash"];
    Launch::new(modules.join(".bin/gemini"), &args, &env)
}
