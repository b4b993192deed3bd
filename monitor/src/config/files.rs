//! The files of the host policy: `policy.toml`, and then those in `policy.d`.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::policies::TomlFile;
use crate::sys::{BytePath, Instance, file};

/// The version of the daemon's copy.
const VERSION: u32 = 1;

/// In the order in which they apply.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PolicyFiles {
    v: u32,
    pub files: Vec<TomlFile>,
}

impl PolicyFiles {
    pub(crate) fn of(files: Vec<TomlFile>) -> Self {
        Self { v: VERSION, files }
    }

    /// Those that exist.
    pub(crate) fn read(instance: &Instance) -> Result<Self> {
        let dir = instance.host_policy_dir();
        let mut paths: Vec<PathBuf> = match fs::read_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            entries => entries
                .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
                .with_context(|| format!("cannot read {}", BytePath::from(&*dir)))?,
        };
        // Editors and package managers leave other files there.
        paths.retain(|path| {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            name.ends_with(b".toml") && !name.starts_with(b".")
        });
        paths.sort();
        paths.insert(0, instance.host_policy());
        Ok(Self::of(
            paths
                .iter()
                .filter_map(|path| TomlFile::open(path).transpose())
                .collect::<Result<_>>()?,
        ))
    }

    /// Their keys as one file, less the `lists` that add up. A later key wins, and replaces an exporter whole.
    pub(super) fn merged(&self, lists: &[&str]) -> Result<TomlFile> {
        let mut all = Table::new();
        for file in &self.files {
            for (key, value) in
                file.parse::<Table>()?.into_iter().filter(|(key, _)| !lists.contains(&&**key))
            {
                match (all.get_mut(&key), value) {
                    (Some(Value::Table(earlier)), Value::Table(later)) => earlier.extend(later),
                    (_, value) => drop(all.insert(key, value)),
                }
            }
        }
        Ok(TomlFile { path: "the host policy".into(), text: toml::to_string(&all)? })
    }

    /// Keeps a copy, for a daemon that starts while the files are broken.
    pub(crate) fn keep(&self, instance: &Instance) -> Result<()> {
        let (path, text) = (copy_of(instance), serde_json::to_string(self)?);
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            file::save(&path, &text, 0o600)?;
        }
        Ok(())
    }

    pub(crate) fn last_kept(instance: &Instance) -> Result<Self> {
        let kept: Self = serde_json::from_slice(&fs::read(copy_of(instance))?)?;
        ensure!(kept.v == VERSION, "it is in version {} of the format", kept.v);
        Ok(kept)
    }
}

fn copy_of(instance: &Instance) -> PathBuf {
    instance.state_dir().join("last-policy.json")
}
