//! Finds the cgroups that the `[[watch]]` tables name.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use super::containers;
use crate::config::{HostConfig, Target, Watch, matches};
use crate::sys::cgroup::Cgroup;

/// A cgroup, and the first table that names it.
#[derive(Clone)]
pub(super) struct Found {
    pub cgroup: Cgroup,
    pub watch: Watch,
    pub instance: String,
}

#[derive(Default)]
pub(super) struct Finder {
    /// By id. A container that is renamed keeps its session, or its lack of one.
    names: HashMap<String, String>,
    /// The cgroups of the containers that the last search could not name.
    pub unnamed: Vec<PathBuf>,
}

impl Finder {
    /// Outer ones first.
    pub(super) fn all(&mut self, config: &HostConfig, mount: &Path) -> Vec<Found> {
        let dirs = BTreeSet::from_iter(
            config.patterns(mount).iter().flat_map(|pattern| expand(mount, pattern)),
        );
        self.names.retain(|id, _| dirs.iter().any(|dir| containers::id_at(dir) == Some(id)));
        self.unnamed.clear();
        let found = |dir: &PathBuf| {
            let (watch, instance) = self.table_for(config, mount, dir)?;
            Some(Found { cgroup: Cgroup::open(dir).ok()?, watch: watch.clone(), instance })
        };
        dirs.iter().filter_map(found).collect()
    }

    pub(super) fn table_for<'a>(
        &mut self,
        config: &'a HostConfig,
        mount: &Path,
        dir: &Path,
    ) -> Option<(&'a Watch, String)> {
        let path = format!("/{}", dir.strip_prefix(mount).ok()?.to_string_lossy());
        let has_containers =
            config.watches.iter().any(|it| matches!(it.target, Target::Container(_)));
        let container = containers::id_at(dir).filter(|_| has_containers).map(|id| {
            if !self.names.contains_key(id) {
                match containers::name_of(id) {
                    Some(name) => drop(self.names.insert(id.into(), name)),
                    None => self.unnamed.push(dir.into()),
                }
            }
            (self.names.get(id).map_or(id, String::as_str), id)
        });
        config
            .watches
            .iter()
            .find_map(|watch| Some((watch, watch.instance(mount, &path, container)?)))
    }
}

/// The directories beneath `mount` that match `pattern`.
fn expand(mount: &Path, pattern: &str) -> Vec<PathBuf> {
    let step = |dirs: Vec<PathBuf>, name: &str| -> Vec<PathBuf> {
        if !name.contains('*') {
            return dirs.iter().map(|dir| dir.join(name)).filter(|dir| dir.is_dir()).collect();
        }
        let entries = dirs.iter().flat_map(fs::read_dir).flatten().flatten();
        let dirs = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
        dirs.filter(|it| matches(name, &it.file_name().to_string_lossy()).is_some())
            .map(|it| it.path())
            .collect()
    };
    pattern.split('/').skip(1).fold(vec![mount.into()], step)
}
