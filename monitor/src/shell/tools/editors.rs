//! Programs that edit files in place.

use crate::shell::interpret::Shell;
use crate::shell::options::ToolOptions;
use crate::shell::pattern;
use crate::shell::text::{UNKNOWN, is_among};
use crate::shell::tree::PathKind;

impl Shell<'_> {
    /// Writes a new file over each of `files`, and keeps the old one under `backup`, if that is
    /// given.
    fn edit_in_place(&mut self, files: &[String], backup: Option<&str>, follow: bool) {
        for file in files {
            if self.kind(file) == Some(PathKind::Missing) && pattern::literal(file).is_none() {
                continue;
            }
            if let Some(path) = self.locate_target(file, follow)
                && self.write_at(&path)
                && let Some(suffix) = backup.filter(|it| !it.is_empty() && !it.contains('*'))
            {
                self.write(&format!("{file}{suffix}"));
            }
        }
    }

    pub(super) fn sed(&mut self, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, "e f l i? expression file line-length");
        let scripts = usize::from(!options.has("e f expression file"));
        let first = options.operands.iter().take(scripts).map(String::as_str);
        for line in options.values("e expression").chain(first).flat_map(str::lines) {
            if let Some(file) = sed_output(line) {
                self.write(file);
            }
        }
        // A long option may be cut short.
        let in_place = "i in in- in-p in-pl in-pla in-plac in-place";
        if options.has(in_place) {
            self.set_tool("sed -i");
            let follow = options.has("follow-symlinks");
            self.edit_in_place(options.after(scripts), options.value(in_place), follow);
        }
        if options.has("f file") {
            self.mark_opaque();
        }
        self.print(UNKNOWN);
    }

    pub(super) fn awk(&mut self, arguments: &[String]) {
        let options = ToolOptions::leading(arguments, "F v f e i l file source include assign");
        let programs = usize::from(!options.has("f e file source"));
        if options.values("i include").any(|library| library.starts_with("inplace")) {
            self.set_tool("awk -i inplace");
            let files = options.after(programs).iter().filter(|file| !file.contains('='));
            self.edit_in_place(&files.cloned().collect::<Vec<_>>(), None, false);
        }
        let program = options.operands.first().filter(|_| programs == 1);
        for file in program.into_iter().flat_map(|text| awk_outputs(text)) {
            self.write(file);
        }
        if program.is_none_or(|text| text.contains(['>', '|', '\0']) || text.contains("system")) {
            self.mark_opaque();
        }
        self.print(UNKNOWN);
    }

    /// Also `ruby`.
    pub(super) fn perl(&mut self, tool: &str, arguments: &[String]) {
        let options = ToolOptions::leading(arguments, "e E I r i? M? m? F? C? x?");
        if options.has("i") {
            self.set_tool(&format!("{tool} -i"));
            let files = options.after(usize::from(!options.has("e E")));
            self.edit_in_place(files, options.value("i"), false);
        }
        self.mark_opaque();
    }

    /// `ed` and the `vi` family, when their commands save the file.
    pub(super) fn editor(&mut self, tool: &str, arguments: &[String]) {
        let options =
            ToolOptions::parse(arguments, if tool == "ed" { "p" } else { "c u i S T cmd" });
        let (commands, files): (Vec<_>, Vec<_>) =
            options.operands.iter().partition(|operand| operand.starts_with('+'));
        let input = self.take_input();
        let commands = commands.into_iter().map(String::as_str).chain(options.values("c"));
        let saves = commands.chain(input.lines()).flat_map(|line| line.split('|')).any(|command| {
            is_among(command.trim_matches(['+', ':', '!', ' ']), "w wq x wa wqa xa write update")
        });
        if let Some(file) = files.first().filter(|_| saves) {
            self.write(file);
        }
        self.mark_opaque();
    }

    pub(super) fn patch(&mut self, arguments: &[String]) {
        let valued = "p i o d r B D F V Y z strip input output directory reject-file";
        let options = ToolOptions::parse(arguments, valued);
        if options.has("dry-run") {
            return;
        }
        self.subshell(|shell| {
            options.values("d directory").for_each(|directory| shell.enter(directory));
            match options.value("o output").or(options.operands.first().map(String::as_str)) {
                Some("-") => {}
                Some(file) => drop(shell.write(file)),
                None => {
                    let diff = shell.read(options.value("i input").unwrap_or("-"));
                    shell.apply_diff(
                        &diff,
                        options.value("p strip").and_then(|it| it.parse().ok()),
                        "",
                    );
                }
            }
            None
        });
    }
}

/// The files that an awk program names in `print … > "FILE"`.
fn awk_outputs(program: &str) -> impl Iterator<Item = &str> {
    program.split([';', '{', '}', '\n']).filter_map(|statement| {
        let (printed, target) = statement.trim().strip_prefix("print")?.rsplit_once('>')?;
        let file = target.trim_start().strip_prefix('"')?.strip_suffix('"')?;
        (printed.matches('"').count() % 2 == 0 && !file.contains('"')).then_some(file)
    })
}

/// The file that a one-command sed script writes, as in `w FILE`, `/a/w FILE` and `s/a/b/w FILE`.
fn sed_output(script: &str) -> Option<&str> {
    let rest = script.trim_start_matches(|c: char| c.is_ascii_digit() || " ,$".contains(c));
    let rest = match rest.strip_prefix("s/") {
        Some(rest) => rest.splitn(3, '/').nth(2)?.trim_start_matches(['g', 'p', 'I']),
        None => rest.strip_prefix('/').map_or(Some(rest), |it| Some(it.split_once('/')?.1))?,
    };
    let file = rest.trim_start().strip_prefix("w ")?;
    // An escaped slash would have put the split in the wrong place.
    (!script.contains("\\/")).then(|| file.trim_start())
}
