//! The host policy as a whole: what sessions may do, watches, the layers, retention, history and exports.

mod files;
mod watch;

use std::collections::BTreeSet;
use std::mem::take;
use std::path::Path;

use anyhow::{Result, ensure};
use monitor_common::watch::PATTERN_BYTES;
use serde::Deserialize;
use toml::Spanned;

pub(crate) use self::files::PolicyFiles;
use self::watch::WatchTable;
pub(crate) use self::watch::{Target, Watch, matches};
use crate::bpf::LayerSettings;
use crate::exporters::ExportSettings;
use crate::history::Limits;
use crate::policies::{GrantsTable, Handoffs, HostPolicy, StringList, UsersTable, Version};
use crate::records::Mode;
use crate::storage::Retention;
use crate::sys::Instance;

/// The file's tables, each for the module that it configures.
#[derive(Clone, Debug, Default)]
pub(crate) struct HostConfig {
    pub policy: HostPolicy,
    pub watches: Vec<Watch>,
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
    require: StringList,
    watch: Vec<Spanned<WatchTable>>,
    handoff: Handoffs,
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
        Self::parse(&PolicyFiles::read(instance)?)
    }

    /// Each file must be valid by itself.
    pub(crate) fn parse(sources: &PolicyFiles) -> Result<Self> {
        let (mut lists, mut last) = (Vec::new(), HostFile::default());
        for file in &sources.files {
            last = file.parse()?;
            lists.push((
                file,
                take(&mut last.allow),
                take(&mut last.require),
                take(&mut last.watch),
            ));
        }
        if lists.len() > 1 {
            last = sources.merged(&["allow", "require", "watch"])?.parse()?;
        }
        let HostFile { mode, handoff, users, grants, layers, retention, history, export, .. } =
            last;
        let (mut policy, mut watches) = (HostPolicy::new(mode, handoff, users, grants), Vec::new());
        for (file, allow, require, tables) in lists {
            policy.add_lists(file, &allow, &require)?;
            for table in tables {
                watches.push(Watch::check(file, table)?);
            }
        }
        let config = Self { policy, watches, layers, retention, history, export };
        let bytes: usize = config.patterns("/".as_ref()).iter().map(|it| it.len() + 1).sum();
        ensure!(
            bytes < PATTERN_BYTES,
            "the host policy has too many [[watch]] tables: join some with `*` and `%i`"
        );
        Ok(config)
    }

    /// The paths of all watched cgroups, beneath the `mount` of the hierarchy.
    pub(crate) fn patterns(&self, mount: &Path) -> Vec<String> {
        let patterns =
            BTreeSet::from_iter(self.watches.iter().flat_map(|watch| watch.patterns(mount)));
        patterns.into_iter().collect()
    }
}
