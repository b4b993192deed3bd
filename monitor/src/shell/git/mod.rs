//! What a git command would change in the work tree.

mod branches;
mod repository;
mod work_tree;

use std::mem;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use repository::Repository;

use super::interpret::{Shell, Status};
use super::options::Options;
use super::tree::{Kind, Node};
use super::{Effect, UNKNOWN, is_among, is_known};

/// How long all the questions to git about one command may take. What is left then is opaque.
const TIME_LIMIT: Duration = Duration::from_secs(3);

/// Subcommands that leave the work tree alone.
const HARMLESS: &str = "status add stage commit diff log show blame annotate grep branch tag \
    remote fetch push ls-files ls-tree ls-remote rev-parse rev-list cat-file describe shortlog \
    reflog show-ref for-each-ref merge-base name-rev diff-tree diff-index diff-files check-ignore \
    check-attr count-objects fsck gc notes update-index update-ref symbolic-ref hash-object \
    write-tree commit-tree range-diff cherry whatchanged show-branch var version help archive";

/// What `git diff` and its kind print. It is unknown text to all but `git apply` and `git am`, so
/// git is asked about it only if it reaches them.
const DIFF: &str = "\0\0\0\0\0\0\0";

/// What earlier git commands in the same shell command have done, which the repository does not show.
#[derive(Debug, Default)]
pub(crate) struct History {
    deadline: Option<Instant>,
    /// The commit that was checked out.
    head: Option<String>,
    /// How many commits were made on top of it.
    commits: usize,
    /// Local changes were committed, staged or put away.
    tidied: bool,
    stashed: bool,
    /// The branches and tags that were made, each with the revision that it names.
    names: Vec<(String, String)>,
    /// The subcommand that last printed [`DIFF`], and its arguments.
    diff: Option<(String, Vec<String>)>,
}

/// Files, from the top of the work tree. `None` if they cannot be known.
type Files = Option<Vec<PathBuf>>;

/// One git command being predicted.
struct Prediction {
    repository: Repository,
    history: History,
}

impl Prediction {
    /// The commit that `revision` will name by the time the command runs.
    fn commit(&self, revision: &str) -> Option<String> {
        let revision = if revision == "-" { "@{-1}" } else { revision };
        let made = self.history.names.iter().rfind(|(name, _)| name == revision);
        let revision = made.map_or(revision, |(_, target)| target);
        let steps = revision.strip_prefix("HEAD").or(revision.strip_prefix('@'));
        let Some(steps) = steps.filter(|it| it.is_empty() || it.starts_with(['~', '^'])) else {
            return self.repository.commit(revision);
        };
        let head = self.history.head.as_deref().unwrap_or("HEAD");
        if self.history.commits == 0 {
            return self.repository.commit(&format!("{head}{steps}"));
        }
        let back = steps.strip_prefix('~').and_then(|count| count.parse().ok());
        let back: usize =
            back.or(steps.chars().all(|c| "~^".contains(c)).then_some(steps.len()))?;
        self.repository.commit(&format!("{head}~{}", back.saturating_sub(self.history.commits)))
    }

    /// Moves HEAD, and gives the files that a checkout changes on the way.
    fn move_to(&mut self, target: String, discards: bool) -> Files {
        let files = match discards && !self.history.tidied && self.history.head.is_none() {
            true => self.repository.differing(Some(&target), &[], &[]),
            false => self.repository.between(&[&self.commit("HEAD")?, &target]),
        };
        (self.history.head, self.history.commits) = (Some(target), 0);
        files
    }
}

impl Shell<'_> {
    pub(super) fn git(&mut self, arguments: &[String]) -> Status {
        let global = Options::leading(arguments, "C c git-dir work-tree namespace config-env");
        global.values("C").filter(|it| !it.is_empty()).for_each(|directory| self.enter(directory));
        let (verb, arguments) = global.operands.split_first()?;
        let verb = verb.as_str();
        self.blame(&format!("git {verb}"));
        let prints_patch = verb == "format-patch" && arguments.iter().any(|it| it == "--stdout");
        if is_among(verb, HARMLESS)
            || prints_patch
            || arguments.first().is_some_and(|it| is_among(it, "-h --help"))
        {
            self.harmless_git(&global, verb, arguments);
            return None;
        }
        let predict = match verb {
            "checkout" | "switch" => Prediction::checkout,
            "restore" => Prediction::restore,
            "reset" => Prediction::reset,
            "stash" => Prediction::stash,
            "rm" => Prediction::rm,
            "clean" => Prediction::clean,
            "merge" => Prediction::merge,
            "rebase" => Prediction::rebase,
            "pull" => Prediction::pull,
            "cherry-pick" | "revert" => Prediction::pick,
            _ => return self.other_git(&global, verb, arguments),
        };
        if work_tree::is_idle(verb, arguments) {
            self.print(UNKNOWN);
            return None;
        }
        let known = arguments.iter().all(|it| is_known(it)) || verb == "merge" || verb == "stash";
        self.predict(&global, |prediction| known.then(|| predict(prediction, verb, arguments))?);
        // A remote may have more than was last fetched from it.
        if verb == "pull" {
            self.opaque();
        }
        None
    }

    /// Records the files that `predict` gives.
    fn predict(&mut self, global: &Options, predict: impl FnOnce(&mut Prediction) -> Files) {
        let predicted = self.repository(global).and_then(|repository| {
            let mut prediction = Prediction { repository, history: mem::take(&mut self.history) };
            let files = predict(&mut prediction);
            self.history = prediction.history;
            Some((prediction.repository.top, files?))
        });
        let Some((top, files)) = predicted else {
            self.opaque();
            return;
        };
        for path in files.iter().map(|file| top.join(file).components().collect::<PathBuf>()) {
            match self.tree.kind(&path) {
                Kind::Directory => self.record(&path, Effect::Entry, true),
                Kind::Link => self.record(&path, Effect::Entry, false),
                _ => self.record(&path, Effect::Content, false),
            }
        }
    }

    fn repository(&mut self, global: &Options) -> Option<Repository> {
        let mut environment: Vec<(String, std::ffi::OsString)> = Vec::new();
        for (name, option) in
            [("GIT_DIR", "git-dir"), ("GIT_WORK_TREE", "work-tree"), ("GIT_INDEX_FILE", "")]
        {
            if let Some(value) =
                global.value(option).map(str::to_owned).or_else(|| self.variable(name))
            {
                environment.push((name.to_owned(), self.locate(&value, true)?.into()));
            }
        }
        let deadline = *self.history.deadline.get_or_insert_with(|| Instant::now() + TIME_LIMIT);
        let cwd = self.locate(".", true).filter(|_| Instant::now() < deadline)?;
        // A repository that this command made is not there yet, and the one above it is another.
        let is_new = |above: &std::path::Path| self.tree.written(&above.join(".git")).is_some();
        if cwd.ancestors().any(is_new) {
            return None;
        }
        let work_tree =
            environment.iter().find(|it| it.0 == "GIT_WORK_TREE").map(|it| it.1.clone());
        let mut repository = Repository::open(&cwd, environment, deadline)?;
        repository.top = work_tree.map_or(repository.top, PathBuf::from);
        Some(repository)
    }

    fn harmless_git(&mut self, global: &Options, verb: &str, arguments: &[String]) {
        self.history.tidied |= is_among(verb, "add stage commit");
        self.history.commits +=
            usize::from(verb == "commit" && !arguments.iter().any(|it| it == "--amend"));
        if is_among(verb, "diff log show archive") {
            let outputs = if verb == "archive" { "o output" } else { "output" };
            Options::parse(arguments, outputs).value(outputs).and_then(|name| self.write(name));
        }
        if let ("branch" | "tag", [name, target]) = (verb, arguments)
            && !name.starts_with('-')
        {
            self.history.names.push((name.clone(), target.clone()));
        }
        if is_among(verb, "diff show format-patch") {
            self.history.diff = Some((verb.to_owned(), arguments.to_vec()));
            return self.print(DIFF);
        }
        let printed = match (verb, arguments) {
            ("rev-parse", [option]) if option == "--show-toplevel" => {
                self.top_level().map(|top| top + "\n")
            }
            ("ls-files", _) if self.is_heard() => self.listed_files(global, arguments),
            _ => None,
        };
        self.print(printed.as_deref().unwrap_or(UNKNOWN));
    }

    /// What a plain `git ls-files` prints, if a later command may change those files.
    fn listed_files(&mut self, global: &Options, arguments: &[String]) -> Option<String> {
        let is_path = |it: &&String| !it.starts_with('-');
        let is_plain = |it: &String| is_known(it) && (is_path(&it) || is_among(it, "-z --"));
        (self.is_sure() && arguments.iter().all(is_plain)).then_some(())?;
        let paths: Vec<_> = arguments.iter().filter(is_path).cloned().collect();
        let (repository, cwd) = (self.repository(global)?, self.locate(".", true)?);
        let line = |file: &PathBuf| {
            Some(format!("{}\n", repository.top.join(file).strip_prefix(&cwd).ok()?.to_str()?))
        };
        repository.files(&[], &paths)?.iter().map(line).collect()
    }

    /// Follows `verb` if it is an alias for another subcommand.
    fn alias(&mut self, global: &Options, verb: &str, arguments: &[String]) -> Status {
        let repository = self.repository(global);
        let text = repository.as_ref().and_then(|it| it.setting(&format!("alias.{verb}")));
        let is_plain = |text: &&str| !text.contains(['!', '"', '\'', '\\']);
        let Some(text) = text.filter(is_plain).filter(|_| !global.has("git-dir work-tree")) else {
            return self.opaque();
        };
        let words = text.split_whitespace().map(str::to_owned).chain(arguments.iter().cloned());
        let words: Vec<_> = words.collect();
        self.nested(|shell| shell.git(&words))
    }

    fn top_level(&self) -> Option<String> {
        let cwd = self.locate(".", true)?;
        let top =
            cwd.ancestors().find(|above| self.tree.kind(&above.join(".git")) != Kind::Missing);
        Some(top?.to_str()?.to_owned())
    }

    /// Subcommands whose changes are not a list of files from git.
    fn other_git(&mut self, global: &Options, verb: &str, arguments: &[String]) -> Status {
        match verb {
            "mv" if Options::parse(arguments, "").has("n dry-run") => {}
            "mv" => self.mv(arguments),
            "apply" | "am" => self.git_apply(global, verb, arguments),
            "config" if sets_hooks_path(arguments) => match self.repository(global) {
                Some(repository) => {
                    self.blame("git config core.hooksPath");
                    self.record(&repository.common.join("hooks"), Effect::Entry, true);
                }
                None => return self.opaque(),
            },
            "config" => {
                if let Some(file) = config_change(arguments).and_then(|(file, _)| file) {
                    self.write(&file);
                }
                self.print(UNKNOWN);
            }
            "init" | "clone" | "worktree" => {
                let options =
                    Options::parse(arguments, "b B o c branch origin depth template reason");
                let directory = match (verb, &options.operands[..]) {
                    ("init", []) => Some("."),
                    ("init", [name]) | ("clone", [_, name]) => Some(name.as_str()),
                    ("worktree", [action, name, ..]) if action == "add" => Some(name.as_str()),
                    _ => None,
                };
                if let Some(path) = directory.and_then(|name| self.aim(name, true)) {
                    self.make_directories(&path);
                    if self.tree.kind(&path.join(".git")) == Kind::Missing {
                        self.tree.set(&path.join(".git"), Node::File(UNKNOWN.into()));
                    }
                }
                return self.opaque();
            }
            _ => return self.alias(global, verb, arguments),
        }
        None
    }

    fn git_apply(&mut self, global: &Options, verb: &str, arguments: &[String]) {
        let options = Options::parse(arguments, "p C directory exclude include whitespace");
        if options.has("cached check stat numstat summary show-current-patch")
            && !options.has("apply")
        {
            return self.print(UNKNOWN);
        }
        let top = self.top_level().or_else(|| Some(self.locate(".", true)?.to_str()?.to_owned()));
        let Some(top) = top.filter(|_| !options.has("exclude include abort continue skip quit"))
        else {
            self.opaque();
            return;
        };
        let strip = options.value("p").and_then(|count| count.parse().ok()).unwrap_or(1);
        let names =
            if options.operands.is_empty() { &["-".to_owned()] } else { &options.operands[..] };
        for name in names {
            let diff = self.read(name);
            if diff == DIFF && !options.has("p directory") {
                self.predict(global, |prediction| prediction.printed_diff());
            }
            // Only a diff that git made has its names from the top of the work tree.
            let base = if verb == "am" || diff.contains("diff --git ") { &top } else { "." };
            let directory = format!("{base}/{}/", options.value("directory").unwrap_or("."));
            self.apply_diff(&diff, Some(strip), &directory);
        }
    }
}

/// Whether these arguments of `git config` move the repository's hooks.
fn sets_hooks_path(arguments: &[String]) -> bool {
    config_change(arguments).is_some_and(|(_, key)| key.eq_ignore_ascii_case("core.hooksPath"))
}

/// The file that these arguments of `git config` name, and the key that they change in it.
fn config_change(arguments: &[String]) -> Option<(Option<String>, String)> {
    let options = Options::parse(arguments, "f t file type blob default comment");
    let key = match &options.operands[..] {
        _ if options.has("get get-all get-regexp get-urlmatch l list") => return None,
        [action, ..] if is_among(action, "get list") => return None,
        [action, key, ..] if is_among(action, "set unset") => key,
        [key] if options.has("unset unset-all") => key,
        [key, _, ..] => key,
        _ => return None,
    };
    Some((options.value("f file").map(str::to_owned), key.clone()))
}
