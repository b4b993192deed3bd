//! Reading the user's policy file.

use serde::Deserialize;

use super::UserDirs;
use super::absolute::allowed_glob;
use super::file::{StringList, TomlFile, Version};
use crate::records::{Glob, Mode};

/// The user policy file, parsed.
#[derive(Default)]
pub(super) struct UserSettings {
    pub allow: Vec<Glob>,
    /// The same, as written.
    pub entries: Vec<String>,
    pub mode: Option<Mode>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct UserFile {
    #[serde(rename = "version")]
    _version: Version,
    allow: StringList,
    mode: Option<Mode>,
}

impl UserSettings {
    pub(crate) fn load(user_dirs: &UserDirs) -> anyhow::Result<Self> {
        let source =
            user_dirs.user_policy().map(|path| TomlFile::open(&path)).transpose()?.flatten();
        source.map_or_else(|| Ok(Self::default()), |source| Self::parse(&source, user_dirs))
    }

    pub(crate) fn parse(source: &TomlFile, user_dirs: &UserDirs) -> anyhow::Result<Self> {
        let UserFile { allow, mode, .. } = source.parse()?;
        let entries = source.each(&allow, |entry| Ok(entry.into()))?;
        Ok(Self {
            entries,
            allow: source.each(&allow, |entry| allowed_glob(entry, user_dirs))?,
            mode,
        })
    }
}
