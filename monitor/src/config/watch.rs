//! The `[[watch]]` tables: which cgroups the daemon makes sessions of.

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use toml::Spanned;

use crate::policies::{HostPolicy, StringList, TomlFile};
use crate::records::Mode;

const USUAL_MOUNT: &str = "/sys/fs/cgroup";
/// How many slices deep a unit is found.
const MAX_SLICES: usize = 5;
/// Where the daemon is as a service. It could not start if it had to wait for itself.
const DAEMON_CGROUPS: [&str; 3] =
    ["/init.scope", "/system.slice", "/system.slice/agentwatch.service"];
const UNIT_TYPES: [&str; 3] = [".service", ".scope", ".slice"];
/// What `root` and `allow` may have for the instance.
const INSTANCE: &str = "%i";

/// One table, as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[watch]] table")]
pub(super) struct WatchTable {
    root: String,
    cgroup: Option<String>,
    unit: Option<String>,
    container: Option<String>,
    mode: Option<Mode>,
    #[serde(default)]
    allow: StringList,
}

#[derive(Clone, Debug)]
pub(crate) struct Watch {
    pub target: Target,
    root: String,
    pub mode: Option<Mode>,
    allow: Vec<String>,
}

/// In each, a `*` stands for any part of one name.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    Cgroup(String),
    Unit(String),
    Container(String),
}

impl Target {
    /// Whether `recorded`, which is a session's `watch` field, names a unit.
    pub(crate) fn is_unit(recorded: &str) -> bool {
        recorded.starts_with(&Self::Unit(String::new()).to_string())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cgroup(path) => write!(f, "cgroup {path}"),
            Self::Unit(name) => write!(f, "unit {name}"),
            Self::Container(name) => write!(f, "container {name}"),
        }
    }
}

impl Watch {
    pub(super) fn check(source: &TomlFile, table: Spanned<WatchTable>) -> Result<Self> {
        let (start, WatchTable { root, cgroup, unit, container, mode, allow }) =
            (table.span().start, table.into_inner());
        let allow = HostPolicy::check_allow(source, &allow)?;
        let check = || {
            let target = match (cgroup, unit, container) {
                (Some(path), None, None) => {
                    Target::Cgroup(format!("/{}", name(&path, true)?.trim_matches('/')))
                }
                (None, Some(unit), None) => Target::Unit(unit_name(name(&unit, false)?)?),
                (None, None, Some(container)) => Target::Container(name(&container, false)?.into()),
                _ => bail!("a [[watch]] table has exactly one of `cgroup`, `unit` and `container`"),
            };
            let watch = Self { target, root: root.trim().into(), mode, allow };
            ensure!(watch.root.starts_with('/'), "`root` must be an absolute path");
            ensure!(
                !watch.root.contains('*'),
                "`root` is one directory: write `{INSTANCE}` for the instance"
            );
            ensure!(
                !watch.root.replace(INSTANCE, "").contains('%'),
                "`root` knows only `{INSTANCE}`, for the instance"
            );
            let has_instance = match &watch.target {
                Target::Cgroup(path) => path.contains('*'),
                Target::Unit(name) => name.contains(['@', '*']),
                Target::Container(_) => true,
            };
            let needs_instance =
                watch.allow.iter().chain([&watch.root]).any(|it| it.contains(INSTANCE));
            ensure!(
                has_instance || !needs_instance,
                "the {} has no instance for `{INSTANCE}`",
                watch.target
            );
            let holds_daemon = |pattern: &String| {
                pattern.is_empty()
                    || pattern == "/"
                    || DAEMON_CGROUPS.iter().any(|it| matches(pattern, it).is_some())
            };
            ensure!(
                !watch.patterns(USUAL_MOUNT.as_ref()).iter().any(holds_daemon),
                "the {} would hold the daemon or systemd itself: name only the agents",
                watch.target
            );
            Ok(watch)
        };
        check().map_err(|error| source.error(start, error))
    }

    /// The paths of its cgroups, beneath the `mount` of the hierarchy. Units lie only in slices, so no user's own
    /// manager can make one that matches.
    pub(crate) fn patterns(&self, mount: &Path) -> Vec<String> {
        let in_slices = |name: &str| {
            Vec::from_iter(
                (0..=MAX_SLICES).map(|depth| format!("{}/{name}", "/*.slice".repeat(depth))),
            )
        };
        match &self.target {
            Target::Cgroup(path) => {
                let beneath = [mount, USUAL_MOUNT.as_ref()]
                    .into_iter()
                    .find_map(|top| Path::new(path).strip_prefix(top).ok());
                vec![beneath.map_or(path.clone(), |rest| format!("/{}", rest.display()))]
            }
            Target::Unit(name) => in_slices(name),
            Target::Container(_) => {
                let without_systemd = ["/docker/*", "/libpod_parent/libpod-*"].map(String::from);
                [in_slices("docker-*.scope"), in_slices("libpod-*.scope"), without_systemd.into()]
                    .concat()
            }
        }
    }

    /// The instance, if this watches the cgroup at `path` beneath `mount`. A `container` has its name and its id.
    pub(crate) fn instance(
        &self,
        mount: &Path,
        path: &str,
        container: Option<(&str, &str)>,
    ) -> Option<String> {
        let wildcard = self.patterns(mount).iter().find_map(|pattern| matches(pattern, path))?;
        let last = path.rsplit('/').next()?;
        let instance = match &self.target {
            Target::Cgroup(_) => wildcard,
            Target::Unit(_) if let Some((_, rest)) = last.split_once('@') => {
                rest.rsplit_once('.')?.0
            }
            Target::Unit(pattern) => matches(pattern, last)?,
            Target::Container(pattern) => {
                let (name, id) = container?;
                (matches(pattern, name).is_some() || pattern.len() >= 12 && id.starts_with(pattern))
                    .then_some(name)?
            }
        };
        Some(instance.into())
    }

    /// Its root and its allowed paths.
    pub(crate) fn paths(&self, instance: &str) -> Result<(String, Vec<String>)> {
        let is_plain = !matches!(instance, "" | "." | "..");
        ensure!(
            is_plain || !self.allow.iter().chain([&self.root]).any(|it| it.contains(INSTANCE)),
            "`{instance}` cannot be part of a path"
        );
        let in_glob = crate::policies::escape(instance.as_ref()).to_string_lossy().into_owned();
        Ok((
            self.root.replace(INSTANCE, instance),
            self.allow.iter().map(|it| it.replace(INSTANCE, &in_glob)).collect(),
        ))
    }
}

fn name(text: &str, is_path: bool) -> Result<&str> {
    let text = text.trim();
    ensure!(!text.is_empty() && text.len() <= 255, "a name has 1 to 255 bytes");
    ensure!(
        !text.contains(['?', '[', '{', '\0']) && !text.contains("**"),
        "only `*` is a wildcard here, within one name"
    );
    ensure!(is_path || !text.contains('/'), "`{text}` is a path: use `cgroup` for that");
    ensure!(
        !text.split('/').any(|it| it == "." || it == "..") && !text.contains("//"),
        "write `{text}` as `systemd-cgls` shows it"
    );
    Ok(text)
}

/// As `systemctl` reads it. A template stands for all its instances.
fn unit_name(text: &str) -> Result<String> {
    let others = [".socket", ".timer", ".path", ".target", ".mount"];
    ensure!(!others.iter().any(|it| text.ends_with(it)), "name the service that `{text}` starts");
    let has_type = UNIT_TYPES.iter().any(|it| text.ends_with(it));
    Ok(if has_type { text.to_owned() } else { format!("{text}.service") }.replace("@.", "@*."))
}

/// What the first `*` stands for, if `text` matches. The kernel programs match in the same way.
pub(crate) fn matches<'a>(pattern: &str, text: &'a str) -> Option<&'a str> {
    let (mut names, mut first) = (text.split('/'), None);
    for part in pattern.split('/') {
        let (name, mut pieces) = (names.next()?, part.split('*'));
        let mut rest = name.strip_prefix(pieces.next()?)?;
        let Some(last) = pieces.next_back() else {
            rest.is_empty().then_some(())?;
            continue;
        };
        rest = rest.strip_suffix(last)?;
        for piece in pieces {
            let (skipped, after) = rest.split_once(piece)?;
            (first, rest) = (first.or(Some(skipped)), after);
        }
        first = first.or(Some(rest));
    }
    names.next().is_none().then(|| first.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_finds_its_cgroups_and_their_instances() {
        let unit = |name| Target::Unit(unit_name(name).unwrap());
        let slice = "/system.slice/system-agent.slice";
        for (target, path, expected) in [
            (unit("agent@.service"), &*format!("{slice}/agent@web.1.service"), Some("web.1")),
            (unit("agent@*"), &format!("{slice}/agent@a.service/payload"), None),
            (unit("agent"), "/system.slice/agent.service", Some("")),
            (
                unit("agent"),
                "/user.slice/user-1.slice/user@1.service/app.slice/agent.service",
                None,
            ),
            (unit("ci-*-job*"), "/system.slice/ci-7-job2.service", Some("7")),
            (Target::Cgroup("/sys/fs/cgroup/jobs/*".into()), "/jobs/7", Some("7")),
            (Target::Cgroup("/jobs/*a".into()), "/jobs/7/a", None),
            (Target::Cgroup("/a*a".into()), "/a", None),
            (
                Target::Container("agent-*".into()),
                "/system.slice/docker-0123.scope",
                Some("agent-1"),
            ),
            (Target::Container("web".into()), "/docker/0123", None),
        ] {
            let watch = Watch { target, root: "/".into(), mode: None, allow: Vec::new() };
            let instance = watch.instance(USUAL_MOUNT.as_ref(), path, Some(("agent-1", "0123")));
            assert_eq!(instance.as_deref(), expected, "{} at {path}", watch.target);
        }
    }
}
