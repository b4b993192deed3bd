//! Subcommands that put files back, away or out.

use super::{Files, Prediction};
use crate::shell::options::Options;
use crate::shell::patch::unquote;
use crate::shell::{is_among, is_known};

/// Whether this form of a subcommand leaves the work tree alone, so that git need not be asked.
pub(crate) fn is_idle(verb: &str, arguments: &[String]) -> bool {
    let options = Options::parse(arguments, "b B c C s e m source exclude message");
    match verb {
        "checkout" | "switch" => {
            options.has("b B c C") && options.operands.is_empty() && !options.has("f force")
        }
        "reset" => !options.has("hard merge keep"),
        "restore" => options.has("S staged") && !options.has("W worktree"),
        "rm" => options.has("cached n dry-run"),
        "clean" => options.has("n dry-run"),
        "stash" => {
            arguments.first().is_some_and(|it| is_among(it, "list show drop clear create store"))
        }
        _ => options.has("quit edit-todo show-current-patch"),
    }
}

impl Prediction {
    /// The files among `paths` that are put back as `source`, or else the index, has them.
    pub(super) fn put_back(&self, source: Option<&str>, removes: bool, paths: &[String]) -> Files {
        let more: &[&str] = if removes { &[] } else { &["--diff-filter=a"] };
        match source {
            // Whatever was staged or committed before is no longer a local change.
            None | Some("HEAD") if self.history.tidied => None,
            None => self.repository.differing(None, &[], paths),
            Some(source) => self.repository.differing(Some(&self.commit(source)?), more, paths),
        }
    }

    pub(super) fn restore(&mut self, _: &str, arguments: &[String]) -> Files {
        let options = Options::parse(arguments, "s source");
        let source = options.value("s source").or(options.has("S staged").then_some("HEAD"));
        (!options.operands.is_empty()).then_some(())?;
        self.put_back(source, !options.has("overlay"), &options.operands)
    }

    pub(super) fn reset(&mut self, _: &str, arguments: &[String]) -> Files {
        let options = Options::parse(arguments, "");
        let target = self.commit(options.operands.first().map_or("HEAD", String::as_str))?;
        self.move_to(target, options.has("hard"))
    }

    pub(super) fn rm(&mut self, _: &str, arguments: &[String]) -> Files {
        let paths = Options::parse(arguments, "").operands;
        self.repository.files(&[], (!paths.is_empty()).then_some(&paths)?)
    }

    pub(super) fn stash(&mut self, _: &str, arguments: &[String]) -> Files {
        let action = arguments.first().filter(|action| !action.starts_with('-'));
        let options = Options::parse(&arguments[usize::from(action.is_some())..], "m message");
        match action.map_or("push", String::as_str) {
            "push" => self.put_away(&options, &options.operands),
            "save" => self.put_away(&options, &[]),
            // It brings back what this same command put away.
            "pop" | "apply" if self.history.stashed => Some(Vec::new()),
            "pop" | "apply" => self.bring_back(options.operands.first()),
            "branch" => self.bring_back(options.operands.get(1)),
            _ => None,
        }
    }

    fn put_away(&mut self, options: &Options, paths: &[String]) -> Files {
        self.history.stashed = true;
        let more: &[&str] = if options.has("S staged") { &["--cached"] } else { &[] };
        let head = self.commit("HEAD").filter(|_| self.history.commits == 0)?;
        let from = (!options.has("k keep-index")).then_some(head.as_str());
        let mut files = self.repository.differing(from, more, paths)?;
        let paths = if paths.is_empty() { &[":/".to_owned()] } else { paths };
        if options.has("a all") {
            files.extend(self.repository.files(&["--others"], paths)?);
        } else if options.has("u include-untracked") {
            files.extend(self.repository.files(&["--others", "--exclude-standard"], paths)?);
        }
        self.history.tidied = true;
        Some(files)
    }

    fn bring_back(&self, name: Option<&String>) -> Files {
        let name = name.map_or("0", String::as_str);
        let is_number = is_known(name) && name.parse::<u16>().is_ok();
        let stash =
            self.commit(&if is_number { format!("stash@{{{name}}}") } else { name.into() })?;
        let mut files = self.repository.between(&[&format!("{stash}^"), &stash])?;
        if let Some(untracked) = self.commit(&format!("{stash}^3")) {
            files.extend(self.repository.between(&[&untracked])?);
        }
        Some(files)
    }

    pub(super) fn clean(&mut self, _: &str, arguments: &[String]) -> Files {
        let options = Options::parse(arguments, "e exclude");
        if !options.has("f force") && self.repository.setting("clean.requireforce").is_none() {
            return Some(Vec::new());
        }
        (!self.history.tidied).then_some(())?;
        let mut command = vec!["clean", "--dry-run"];
        command.extend(["-d", "-x", "-X"].iter().filter(|flag| options.has(&flag[1..])));
        command.extend(options.values("e exclude").flat_map(|pattern| ["-e", pattern]));
        command.extend(["--"].into_iter().chain(options.operands.iter().map(String::as_str)));
        let lines = self.repository.lines(&command)?;
        let names = lines.iter().filter_map(|line| line.strip_prefix("Would remove ")).map(unquote);
        let from_top = |name: String| self.repository.place(&name);
        Some(names.filter(|name| is_known(name)).map(from_top).collect())
    }
}
