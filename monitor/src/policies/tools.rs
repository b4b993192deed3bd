//! The rules that come from the table of tools.

use std::fs;
use std::path::{Path, PathBuf};

use super::defaults::{spelled_globs, user_globs};
use super::links::Links;
use super::pattern::{self, Reach};
use super::tool_table::{Need, TOOLS, Tool};
use super::{UserDirs, glob};
use crate::records::{Area, AreaKind, Class, Glob, Guard, Probe, Rules};
use crate::sys::EnvDir;
use crate::sys::path::{exists, resolve};

/// The most paths and bytes of one entry of an open directory that the baseline takes.
const MAX_KEPT_PATHS: usize = 2000;
const MAX_KEPT_BYTES: u64 = 8 << 20;

/// The tools that count for a user.
pub(super) struct Tools<'a> {
    user_dirs: &'a UserDirs,
    found: Vec<&'static Tool>,
}

/// One tool's entries, for `check --list`.
pub(crate) struct ListedTool {
    pub name: &'static str,
    /// Each glob, with how it is treated.
    pub globs: Vec<(&'static str, Glob)>,
}

impl<'a> Tools<'a> {
    pub(super) fn find(user_dirs: &'a UserDirs) -> Self {
        Self { user_dirs, found: TOOLS.iter().filter(|tool| tool.is_found(user_dirs)).collect() }
    }

    /// The entries whose paths a session may change, by one kind of change or more.
    pub(super) fn changed(&self) -> Vec<(EnvDir, &'static str)> {
        self.entries(|need| !matches!(need, Need::Try(_) | Need::Open))
    }

    /// Adds their areas, their probes, and a guard for each directory that Landlock leaves open.
    pub(super) fn add_to(&self, rules: &mut Rules, links: &Links) {
        let globs =
            |wanted: fn(Need) -> bool| user_globs(self.user_dirs, &self.entries(wanted), links);
        let written = globs(|need| matches!(need, Need::Write | Need::Blank));
        let made = globs(|need| need == Need::Make);
        let missing = made.iter().flat_map(glob::expand).filter(is_missing);
        let caches = written.iter().cloned().chain(missing).collect();
        rules.areas.push(Area { kind: AreaKind::Cache, globs: caches });
        rules
            .areas
            .push(Area { kind: AreaKind::Updated, globs: globs(|need| need == Need::Update) });

        let mut open = Vec::from_iter(globs(|need| need == Need::Open).iter().map(start));
        open.retain(|dir| resolve(dir) == *dir && !rules.root.starts_with(dir));
        open.sort();
        open.dedup();
        rules.guards.extend(open.iter().map(|dir| kept(dir, &written)));

        for &(need, env_dir, rest) in self.found.iter().flat_map(|tool| tool.paths) {
            let Need::Try(programs) = need else { continue };
            let programs = programs.split_whitespace().map(String::from).collect();
            let globs = spelled_globs(self.user_dirs, &[(env_dir, rest)], resolve);
            rules.probes.push(Probe { programs, globs });
        }
    }

    fn entries(&self, wanted: impl Fn(Need) -> bool) -> Vec<(EnvDir, &'static str)> {
        let paths =
            self.found.iter().flat_map(|tool| tool.paths).filter(|(need, ..)| wanted(*need));
        paths.map(|&(_, env_dir, rest)| (env_dir, rest)).collect()
    }
}

impl Tool {
    fn is_found(&self, user_dirs: &UserDirs) -> bool {
        let Some(programs) = self.programs else { return true };
        let is_on_path = |name| user_dirs.search_path.iter().any(|dir| dir.join(name).exists());
        let has_dir = |&(need, env_dir, rest): &(Need, EnvDir, &str)| {
            let Some(dir) = user_dirs.find(env_dir).filter(|_| !matches!(need, Need::Try(_)))
            else {
                return false;
            };
            match env_dir.usual {
                Some("/") => false,
                _ if env_dir.is_shared() => glob::expand(&rest.into())
                    .iter()
                    .any(|glob| glob.iter().next().is_some_and(|name| exists(&dir.join(name)))),
                _ => exists(&dir),
            }
        };
        self.paths.iter().any(has_dir) || programs.split_whitespace().any(is_on_path)
    }
}

/// The whole table, as it applies to a user.
pub(crate) fn list(user_dirs: &UserDirs) -> Vec<ListedTool> {
    let listed = |tool: &Tool| {
        let is_found = tool.is_found(user_dirs);
        let of_entry = |&(need, env_dir, rest): &(Need, EnvDir, &str)| {
            let globs = user_globs(user_dirs, &[(env_dir, rest)], &Links::default());
            Vec::from_iter(globs.iter().flat_map(glob::expand).map(|glob| {
                let treated = match need {
                    _ if !is_found => "unused",
                    Need::Make if !is_missing(&glob) => "outside",
                    Need::Try(_) => "quiet",
                    Need::Open => "restored",
                    _ => Class::Allowed.name(),
                };
                (treated, glob)
            }))
        };
        ListedTool { name: tool.name, globs: tool.paths.iter().flat_map(of_entry).collect() }
    };
    TOOLS.iter().map(listed).collect()
}

/// Whether the allowed file at `path` may be made empty for Landlock.
pub(super) fn is_blank(path: &Path) -> bool {
    let blanks = TOOLS.iter().flat_map(|tool| tool.paths).filter(|(need, ..)| *need == Need::Blank);
    blanks.flat_map(|&(.., names)| glob::expand(&names.into())).any(|name| path.ends_with(name))
}

/// The directories in which a tool of the table has its files. What the table leaves out there is left
/// out on purpose.
pub(super) fn own_dirs(user_dirs: &UserDirs) -> Vec<PathBuf> {
    let own = |&(_, env_dir, rest): &(Need, EnvDir, &str)| {
        let dir = user_dirs.find(env_dir).filter(|_| env_dir.usual != Some("/"))?;
        let names = glob::expand(&rest.into());
        let names = names.iter().filter_map(|glob| glob.iter().next());
        Some(if env_dir.is_shared() {
            names.map(|name| dir.join(name)).collect()
        } else {
            vec![dir]
        })
    };
    TOOLS
        .iter()
        .flat_map(|tool| tool.paths)
        .filter_map(own)
        .flatten()
        .map(|dir| resolve(&dir))
        .collect()
}

impl Rules {
    /// Whether `program` is known to try to write `path`, and to do without.
    pub(crate) fn is_probe(&self, program: &str, path: &[u8]) -> bool {
        self.probes.iter().any(|Probe { programs, globs }| {
            (programs.is_empty() || programs.iter().any(|name| program.starts_with(name)))
                && globs.iter().any(|glob| pattern::matches(glob.as_bytes(), Reach::Covered, path))
        })
    }
}

fn start(glob: &Glob) -> PathBuf {
    glob::split(glob.as_bytes()).0.to_path_buf()
}

fn is_missing(glob: &Glob) -> bool {
    start(glob).symlink_metadata().is_err()
}

/// The guard by which the baseline has what is in `dir`, but for what is `written` or too large.
fn kept(dir: &Path, written: &[Glob]) -> Guard {
    let mut except: Vec<_> = written.iter().flat_map(glob::expand).collect();
    except.retain(|glob| start(glob).starts_with(dir));
    for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let bytes = path.as_os_str().as_encoded_bytes();
        let is_written =
            except.iter().any(|it| pattern::matches(it.as_bytes(), Reach::Covered, bytes));
        except.extend((!is_written && !is_small(&path)).then(|| glob::escape(&path)));
    }
    let source = "a tool's directory, of which only some is allowed";
    Guard { except, ..Guard::new(Class::Outside, source, vec![glob::escape(dir)]) }
}

fn is_small(top: &Path) -> bool {
    let (mut pending, mut paths, mut bytes) = (vec![top.to_owned()], 0, 0);
    while let Some(path) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        let entries = found.is_dir().then(|| fs::read_dir(&path)).into_iter().flatten().flatten();
        pending.extend(entries.flatten().take(MAX_KEPT_PATHS).map(|entry| entry.path()));
        (paths, bytes) = (paths + 1, bytes + found.len());
        if paths + pending.len() > MAX_KEPT_PATHS || bytes > MAX_KEPT_BYTES {
            return false;
        }
    }
    true
}
