//! What Gemini CLI has in common with the clients that are made from it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::hooks::Ending;
use super::payload::Payload;
use super::settings_file;
use super::start::{Layer, Start, setting};
use crate::sys::path::resolve;

/// The place of the project's settings among [`Names::layers`].
pub(super) const PROJECT: usize = 2;

/// What one of them calls things.
pub(super) struct Names {
    /// Its directory in a project.
    pub dir: &'static str,
    /// The start of the variables that move its files.
    pub prefix: &'static str,
    /// The variable that asks for a container.
    pub sandbox_variable: &'static str,
}

impl Names {
    /// Its settings, the weakest first: the host's defaults, the user's, the project's and the host's.
    pub(super) fn layers(&self, start: &Start) -> [Layer; 4] {
        let host =
            self.moved(start, "SYSTEM_SETTINGS").unwrap_or(start.managed_dir.join("settings.json"));
        let defaults = self
            .moved(start, "SYSTEM_DEFAULTS")
            .unwrap_or(host.with_file_name("system-defaults.json"));
        let user = start.user_dir.as_ref().map(|dir| dir.join("settings.json")).unwrap_or_default();
        let project = start.cwd.join(self.dir).join("settings.json");
        [defaults, user, project, host].map(|path| Layer::read(&path))
    }

    /// What makes it start again inside a container.
    pub(super) fn container(&self, start: &Start, layers: &[Layer]) -> Option<String> {
        let is_on = |text: &str| !matches!(text.trim().to_lowercase().as_str(), "" | "0" | "false");
        // This one says that it is in the container already.
        if start.variable("SANDBOX").is_some() {
            return None;
        }
        if let Some((value, origin)) = start.variable_or_env_file(self.sandbox_variable, self.dir) {
            return is_on(&value).then_some(origin);
        }
        if start.options.has("s sandbox no-sandbox") {
            let on = start.options.value("s sandbox").is_none_or(is_on);
            return (on && !start.options.has("no-sandbox")).then(|| "`--sandbox`".into());
        }
        let (value, origin) = setting(layers, "/tools/sandbox")?;
        let on = *value == true || value["enabled"] == true || value.as_str().is_some_and(is_on);
        on.then(|| format!("tools.sandbox in {origin}"))
    }

    /// The file that lists the folders which it trusts, unless that has its working directory.
    pub(super) fn distrusting_file(&self, start: &Start) -> Option<PathBuf> {
        let moved = self.moved(start, "TRUSTED_FOLDERS");
        let file = moved.or_else(|| Some(start.user_dir.as_ref()?.join("trustedFolders.json")))?;
        let rules = settings_file::read(&file);
        let applies = |(dir, level): &(&String, &Value)| {
            let parent = Path::new(dir).parent().filter(|_| *level == "TRUST_PARENT");
            start.cwd.starts_with(resolve(&start.cwd.join(parent.unwrap_or(dir.as_ref()))))
        };
        let rule =
            rules.as_object().into_iter().flatten().filter(applies).max_by_key(|it| it.0.len());
        rule.is_none_or(|(_, level)| *level == "DO_NOT_TRUST").then_some(file)
    }

    fn moved(&self, start: &Start, file: &str) -> Option<PathBuf> {
        start.variable(&format!("{}_{file}_PATH", self.prefix)).map(PathBuf::from)
    }
}

/// A setting that a project has no say in.
pub(super) fn outer_setting<'a>(
    layers: &'a [Layer],
    pointer: &str,
) -> Option<(&'a Value, &'a str)> {
    setting(layers[..PROJECT].iter().chain(&layers[PROJECT + 1..]), pointer)
}

/// The directories that its arguments give it.
pub(super) fn given(start: &Start, options: &str) -> Vec<String> {
    let lists = start.options.values(options).flat_map(|list| list.split(','));
    lists.map(|dir| dir.trim().into()).collect()
}

pub(super) fn ending(payload: &Payload) -> Ending {
    let response = payload.get("tool_response");
    let diff = response["returnDisplay"]["fileDiff"].as_str().unwrap_or_default();
    let failed = !response["error"].is_null() || payload.event().ends_with("Failure");
    Ending { failed, changed: !failed && diff.contains("\n@@") }
}
