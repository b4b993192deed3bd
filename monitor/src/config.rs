//! The host policy file as a whole: what sessions may do, the layers, retention, history and exports.

use anyhow::Result;
use serde::Deserialize;

use crate::bpf::LayerSettings;
use crate::exporters::ExportSettings;
use crate::history::Limits;
use crate::policies::{GrantsTable, HostPolicy, StringList, TomlFile, UsersTable, Version};
use crate::records::Mode;
use crate::storage::Retention;
use crate::sys::Instance;

/// The file's tables, each for the module that it configures.
#[derive(Clone, Debug, Default)]
pub(crate) struct HostConfig {
    pub policy: HostPolicy,
    pub layers: LayerSettings,
    pub retention: Retention,
    pub history: Limits,
    pub export: ExportSettings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HostFile {
    #[serde(rename = "version")]
    _version: Version,
    allow: StringList,
    mode: Mode,
    users: UsersTable,
    grants: GrantsTable,
    layers: LayerSettings,
    retention: Retention,
    history: Limits,
    export: ExportSettings,
}

impl AsRef<ExportSettings> for HostConfig {
    fn as_ref(&self) -> &ExportSettings {
        &self.export
    }
}

impl HostConfig {
    /// A missing file gives the defaults; a broken one an error with the line, cause and fix.
    pub(crate) fn load(instance: &Instance) -> Result<Self> {
        let Some(file) = TomlFile::open(&instance.host_policy())? else {
            return Ok(Self::default());
        };
        let HostFile { allow, mode, users, grants, layers, retention, history, export, .. } =
            file.parse()?;
        let policy = HostPolicy::new(&file, &allow, mode, users, grants)?;
        Ok(Self { policy, layers, retention, history, export })
    }
}
