//! Asks the real git about a repository, without letting it change the repository or run its programs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use rustix::process::setsid;

use crate::sys::child;

const ALTERNATES: &str = "GIT_ALTERNATE_OBJECT_DIRECTORIES";

/// Settings under which git starts no other program.
const NO_SUBPROCESS_SETTINGS: [(&str, &str); 5] = [
    ("core.fsmonitor", "false"),
    ("core.hooksPath", "/dev/null"),
    ("core.quotePath", "false"),
    ("log.showSignature", "false"),
    ("submodule.recurse", "false"),
];

/// The same for every diff.
const PLAIN_DIFF: [&str; 5] =
    ["-z", "--no-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=all"];

/// Every method that runs git returns `None` if git fails or times out.
pub(crate) struct ReadOnlyRepository {
    cwd: PathBuf,
    /// The top of the work tree.
    pub top: PathBuf,
    /// The git directory that its work trees share.
    pub common: PathBuf,
    /// No variable or option has chosen its parts.
    pub is_plain: bool,
    environment: Vec<(String, OsString)>,
    /// Each setting as `git config --list` gives it, the weakest first.
    settings: Vec<(String, String)>,
    deadline: Instant,
}

impl ReadOnlyRepository {
    /// `environment` holds `GIT_DIR` and the related variables, as the command would have them.
    pub(crate) fn open(
        cwd: &Path,
        environment: Vec<(String, OsString)>,
        deadline: Instant,
    ) -> Option<Self> {
        let mut this = Self {
            cwd: cwd.to_owned(),
            top: PathBuf::new(),
            common: PathBuf::new(),
            is_plain: environment.is_empty(),
            environment,
            settings: Vec::new(),
            deadline,
        };
        let settings = this.run_git(&["config", "--list", "-z"])?;
        this.settings = (settings.split(|byte| *byte == 0).map(str::from_utf8))
            .map(|setting| setting.map(|it| it.split_once('\n').unwrap_or((it, "true"))))
            .map(|setting| setting.map(|(name, value)| (name.to_owned(), value.to_owned())).ok())
            .collect::<Option<_>>()?;
        let filters = this.settings.iter().filter(|(name, _)| name.starts_with("filter."));
        let overrides: Vec<_> =
            filters.map(|(name, _)| (name.as_str(), "")).chain(NO_SUBPROCESS_SETTINGS).collect();
        for (at, (name, value)) in overrides.iter().enumerate() {
            this.environment.push((format!("GIT_CONFIG_KEY_{at}"), name.into()));
            this.environment.push((format!("GIT_CONFIG_VALUE_{at}"), value.into()));
        }
        this.environment.push(("GIT_CONFIG_COUNT".into(), overrides.len().to_string().into()));
        let directories =
            ["rev-parse", "--path-format=absolute", "--git-common-dir", "--show-cdup"];
        let directories = this.run_git(&directories)?;
        let mut directories = split(&directories, b'\n');
        this.common = directories.next()?;
        this.top = cwd.join(directories.next().unwrap_or_default()).canonicalize().ok()?;
        Some(this)
    }

    pub(crate) fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().rfind(|setting| setting.0 == name).map(|setting| setting.1.as_str())
    }

    pub(super) fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Has git look for objects in `dir` too.
    pub(super) fn add_objects(&mut self, mut dir: OsString) {
        if let Some((_, others)) = self.environment.iter().rfind(|(name, _)| name == ALTERNATES) {
            dir.extend([OsStr::new(":"), others]);
        }
        self.environment.push((ALTERNATES.into(), dir));
    }

    /// Has git put in `dir` whatever it fetches, and take each commit as it is.
    pub(super) fn write_objects_to(&mut self, dir: &Path) {
        self.add_objects(self.common.join("objects").into());
        let variables = [
            ("GIT_OBJECT_DIRECTORY", dir.as_os_str()),
            ("GIT_NO_REPLACE_OBJECTS", "1".as_ref()),
            ("GIT_GRAFT_FILE", "/nonexistent".as_ref()),
        ];
        self.environment.extend(variables.map(|(name, value)| (name.into(), value.into())));
    }

    /// The commit that `branch` is at in the repository at `url`, if that is on this disk. Its
    /// objects can then be compared with ours.
    pub(crate) fn add_local_remote(&mut self, url: &str, branch: &str) -> Option<String> {
        let directory = self.top.join(url.strip_prefix("file://").unwrap_or(url));
        let other =
            Self::open(directory.is_dir().then_some(&directory)?, Vec::new(), self.deadline)?;
        self.add_objects(other.common.join("objects").into());
        other.commit(branch)
    }

    pub(super) fn run_git(&self, arguments: &[&str]) -> Option<Vec<u8>> {
        let inherited = |name| Some((name, std::env::var_os(name)?));
        let mut git = Command::new("git");
        git.env_clear()
            .envs(["PATH", "HOME", "XDG_CONFIG_HOME"].into_iter().filter_map(inherited))
            .env("GIT_ALLOW_PROTOCOL", "none");
        self.output(git, arguments, self.deadline)
    }

    /// The lines that git prints once it has talked to a remote, with the user's own credentials. It
    /// cannot ask for any.
    pub(super) fn over_network(
        &self,
        arguments: &[&str],
        deadline: Instant,
    ) -> Option<Vec<String>> {
        let mut git = Command::new("git");
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_CONFIG_PARAMETERS"] {
            git.env_remove(name);
        }
        git.envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_ASKPASS", "true"),
            ("SSH_ASKPASS_REQUIRE", "never"),
            ("GCM_INTERACTIVE", "never"),
        ]);
        // SAFETY: `setsid` is async-signal-safe. It leaves ssh no terminal to ask at.
        unsafe { git.pre_exec(|| Ok(setsid().map(drop)?)) };
        self.output(git, arguments, deadline).as_deref().map(lines)
    }

    fn output(&self, mut git: Command, arguments: &[&str], deadline: Instant) -> Option<Vec<u8>> {
        git.arg("--no-pager")
            .args(arguments)
            .current_dir(&self.cwd)
            .envs([("GIT_OPTIONAL_LOCKS", "0"), ("GIT_NO_LAZY_FETCH", "1")])
            .envs(self.environment.iter().map(|(name, value)| (name, value)));
        child::output_by(&mut git, deadline)
    }

    /// The lines that git prints.
    pub(crate) fn lines(&self, arguments: &[&str]) -> Option<Vec<String>> {
        self.run_git(arguments).as_deref().map(lines)
    }

    /// The id of the commit that `revision` names. Only ids are passed to later git commands, so
    /// that no word of the analysed command can become an option.
    pub(crate) fn commit(&self, revision: &str) -> Option<String> {
        let revision = format!("{revision}^{{commit}}");
        self.lines(&["rev-parse", "--verify", "--quiet", "--end-of-options", &revision])?.pop()
    }

    /// The files that differ between two commits, or that a single commit changed.
    pub(crate) fn between(&self, commits: &[&str]) -> Option<Vec<PathBuf>> {
        let command = ["diff-tree", "-r", "--root", "--no-commit-id", "--name-only"];
        self.listed_paths(&[&command, commits].concat())
    }

    /// The paths that a git command lists. The command must accept diff options.
    pub(crate) fn listed_paths(&self, command: &[&str]) -> Option<Vec<PathBuf>> {
        Some(
            split(&self.run_git(&[&command[..1], &PLAIN_DIFF, &command[1..]].concat())?, 0)
                .collect(),
        )
    }

    /// Makes absolute a path that git printed relative to the working directory.
    pub(crate) fn absolute_path(&self, name: &str) -> PathBuf {
        let (ups, rest) = (
            name.split('/').take_while(|part| *part == "..").count(),
            name.trim_start_matches("../"),
        );
        self.cwd.ancestors().nth(ups).unwrap_or(&self.cwd).join(rest)
    }

    /// The files among `paths` that differ in the work tree from a commit, or else from the index.
    pub(crate) fn differing(
        &self,
        from: Option<&str>,
        more: &[&str],
        paths: &[String],
    ) -> Option<Vec<PathBuf>> {
        // Unlike `--name-only`, `--numstat` leaves out files that were only touched.
        let mut command =
            vec![if from.is_some() { "diff-index" } else { "diff-files" }, "--numstat"];
        command.extend(PLAIN_DIFF.iter().chain(more).copied().chain(from).chain(["--"]));
        command.extend(paths.iter().map(String::as_str));
        let output = self.run_git(&command)?;
        let names = output.split(|byte| *byte == 0);
        let names = names.filter_map(|line| line.splitn(3, |byte| *byte == b'\t').nth(2));
        Some(names.map(|name| OsStr::from_bytes(name).into()).collect())
    }

    /// What `git ls-files` lists among `paths`.
    pub(crate) fn files(&self, options: &[&str], paths: &[String]) -> Option<Vec<PathBuf>> {
        let mut command = [&["ls-files", "-z", "--full-name"], options, &["--"]].concat();
        command.extend(paths.iter().map(String::as_str));
        Some(split(&self.run_git(&command)?, 0).collect())
    }
}

fn lines(output: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(output).lines().map(str::to_owned).collect()
}

fn split(output: &[u8], separator: u8) -> impl Iterator<Item = PathBuf> {
    let names = output.split(move |byte| *byte == separator).filter(|name| !name.is_empty());
    names.map(|name| OsStr::from_bytes(name).into())
}
