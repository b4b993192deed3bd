//! The settings that point a client at the mock model, skip its first-run screens and choose its
//! sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Client;
use super::client::{Form, Options};
use super::launch::KEY;
use super::model::ADDRESS;
use crate::Scratch;

impl Scratch {
    /// Merges `settings` into a JSON or TOML file of the home, and keeps what `init` or a client put
    /// there. `null` removes a field.
    pub fn add_settings(&self, file: &str, settings: Value) {
        let file = self.home.join(file);
        if let Some(text) = merged(&file, &settings) {
            self.write(file, text);
        }
    }
}

/// Writes what holds for every conversation as system defaults, in the isolated `/etc`. That leaves
/// the user's settings to the test.
pub(super) fn write_system_defaults() {
    let url = format!("http://{ADDRESS}/v1");
    let codex = json!({
        "model_provider": "mock",
        "model_providers": {"mock": {"name": "mock", "base_url": url, "env_key": "MOCK_KEY"}},
        "check_for_update_on_startup": false,
        "analytics": {"enabled": false},
        "features": {"plugins": false, "daemon_updates": false},
    });
    let gemini = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": false},
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
        "model": {"disableLoopDetection": true},
    });
    let qwen = json!({
        "$version": 4,
        "security": {"auth": {"selectedType": "openai"}},
        "privacy": {"usageStatisticsEnabled": false},
        "general": {"enableAutoUpdate": false},
    });
    for (file, settings) in [
        ("/etc/codex/config.toml", codex),
        ("/etc/gemini-cli/system-defaults.json", gemini),
        ("/etc/qwen-code/system-defaults.json", qwen),
    ] {
        let file = Path::new(file);
        if let Some(text) = merged(file, &settings) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
    }
}

/// Adds to the user's settings what `options` need, and no more, so that a home can stay empty.
pub(super) fn write_for_user(s: &Scratch, client: Client, options: &Options) {
    let (headless, sandboxed) = (options.form == Form::Headless, options.sandboxed.then_some(true));
    match client {
        Client::Claude => {
            s.add_settings(".claude/settings.json", json!({"sandbox": {"enabled": sandboxed}}));
            if !headless {
                let key = json!({"approved": [KEY]});
                let seen = json!({"hasCompletedOnboarding": true, "customApiKeyResponses": key});
                s.add_settings(".claude.json", seen);
            }
        }
        Client::Codex => {
            let mode = (!headless && !options.sandboxed).then_some("danger-full-access");
            s.add_settings(".codex/config.toml", json!({"sandbox_mode": mode}));
        }
        Client::Gemini => {
            let settings = json!({"security": {"toolSandboxing": sandboxed}});
            s.add_settings(".gemini/settings.json", settings);
        }
        Client::Copilot => {
            s.add_settings(".copilot/settings.json", json!({"sandbox": {"enabled": sandboxed}}))
        }
        Client::Opencode => assert!(!options.sandboxed, "OpenCode has no sandbox"),
        Client::Qwen => {
            let sandbox =
                sandboxed.map(|_| json!({"filesystem": "workspace-write", "network": "closed"}));
            s.add_settings(".qwen/settings.json", json!({"tools": {"executionSandbox": sandbox}}));
        }
    }
    let needs_trust = match client {
        Client::Claude => !headless,
        Client::Codex => !headless || options.trusts_hooks || options.sandboxed,
        // A variable has it trust its working directory.
        Client::Gemini => false,
        Client::Copilot => !headless || options.trusts_hooks,
        Client::Opencode | Client::Qwen => false,
    };
    let project = options.dir.ancestors().find(|dir| dir.join(".git/HEAD").exists());
    let own = needs_trust.then_some(project.unwrap_or(&options.dir));
    for dir in own.into_iter().chain(options.trusted_dirs.iter().map(PathBuf::as_path)) {
        trust(s, client, dir.to_str().unwrap());
    }
}

fn trust(s: &Scratch, client: Client, dir: &str) {
    let (file, settings) = match client {
        Client::Claude => {
            (".claude.json", json!({"projects": {dir: {"hasTrustDialogAccepted": true}}}))
        }
        Client::Codex => {
            (".codex/config.toml", json!({"projects": {dir: {"trust_level": "trusted"}}}))
        }
        Client::Gemini => (".gemini/trustedFolders.json", json!({dir: "TRUST_FOLDER"})),
        // It trusts all that is beneath a folder, and a new list would replace the old.
        Client::Copilot => (".copilot/config.json", json!({"trustedFolders": [s.dir]})),
        Client::Opencode | Client::Qwen => return,
    };
    s.add_settings(file, settings);
}

/// Makes `shell` the user's in the isolated `/etc/passwd`, which is where Codex looks.
pub(super) fn change_shell(uid: u32, shell: &Path) {
    let change = |line: &str| match line.rsplit_once(':') {
        Some((rest, _)) if line.split(':').nth(2) == Some(&uid.to_string()) => {
            format!("{rest}:{}\n", shell.display())
        }
        _ => format!("{line}\n"),
    };
    let users = fs::read_to_string("/etc/passwd").unwrap();
    // By a rename, since another client may be reading it.
    fs::write("/etc/passwd+", users.lines().map(change).collect::<String>()).unwrap();
    fs::rename("/etc/passwd+", "/etc/passwd").unwrap();
}

/// The text of a JSON or TOML file with `settings` merged in, unless that changes nothing.
fn merged(file: &Path, settings: &Value) -> Option<String> {
    let is_toml = file.extension().is_some_and(|extension| extension == "toml");
    let old: Value = match fs::read_to_string(file) {
        Ok(text) if is_toml => toml::from_str(&text).unwrap(),
        // Copilot CLI starts a file with comments.
        Ok(text) => {
            String::from_iter(text.lines().filter(|it| !it.starts_with("//"))).parse().unwrap()
        }
        Err(_) => Value::Null,
    };
    let mut new = old.clone();
    merge(&mut new, settings);
    (new != old).then(|| if is_toml { toml::to_string(&new).unwrap() } else { new.to_string() })
}

/// Sets each field of `settings` in `target`, at any depth. `null` removes a field.
fn merge(target: &mut Value, settings: &Value) {
    let Value::Object(fields) = settings else { return target.clone_from(settings) };
    for (name, setting) in fields {
        let mut field = target[name].clone();
        merge(&mut field, setting);
        if !field.is_null() {
            target[name] = field;
        } else if let Some(target) = target.as_object_mut() {
            target.shift_remove(name);
        }
    }
}
