//! Simple commands: their assignments, words and redirections.

use std::mem;

use brush_parser::ast::{
    self, AssignmentName, AssignmentValue, CommandPrefixOrSuffixItem as Item,
    IoFileRedirectKind as Direction, IoFileRedirectTarget as Target, IoRedirect,
    ProcessSubstitutionKind,
};

use super::condition::is_match;
use super::{Shell, Status, Stdin};
use crate::shell::limits::MAX_COMMAND;
use crate::shell::text::{UNKNOWN, is_among};
use crate::shell::tools;
use crate::shell::tree::PathContent;

/// The directory in which process substitutions appear as files. The tree holds it, the disk does
/// not.
const PIPES: &str = "/dev/fd-of-the-command";

/// Where a command's standard output goes.
enum Stdout {
    Inherited,
    Elsewhere,
    /// A file, and the text that stays at its start.
    File(std::path::PathBuf, String),
}

impl Shell<'_> {
    pub(super) fn simple(&mut self, command: &ast::SimpleCommand) -> Status {
        let prefix = command.prefix.iter().flat_map(|prefix| &prefix.0);
        let suffix = command.suffix.iter().flat_map(|suffix| &suffix.0);
        let redirects = prefix.clone().chain(suffix.clone()).filter_map(|item| match item {
            Item::IoRedirect(redirect) => Some(redirect),
            _ => None,
        });
        let words = self.words(command, redirects.clone().next().is_some());
        let mut shadowed = Vec::new();
        for item in prefix {
            if let Item::AssignmentWord(assignment, _) = item {
                let name = assigned_name(assignment);
                shadowed.push((name, self.scope.variables.get(name).cloned()));
                self.assign(assignment, !words.is_empty());
            }
        }
        let status = self.redirected(redirects, |shell| {
            let (name, arguments) = words.split_first()?;
            match shell.scope.functions.get(name.as_str()).cloned() {
                Some(body) => shell.call(name, &body, arguments),
                None => shell.run(&words),
            }
        });
        if !words.is_empty() {
            shadowed.into_iter().rev().for_each(|(name, old)| self.scope.restore(name, old));
        }
        status
    }

    fn words(&mut self, command: &ast::SimpleCommand, redirected: bool) -> Vec<String> {
        let Some(name) = &command.word_or_name else { return Vec::new() };
        let mut words = self.fields(&name.value);
        let name = words.first().cloned().unwrap_or_default();
        let noglob = self.scope.noglob;
        if self.is_zsh() && name == "noglob" {
            self.scope.noglob = true;
            words.remove(0);
        }
        let declares = is_among(&name, "export local declare typeset readonly");
        // Most commands only read, so expanding their globs would be a needless look at the disk.
        let skips_globbing = tools::only_reads(&name)
            && !(redirected || self.is_output_used() || self.scope.functions.contains_key(&*name));
        for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
            match item {
                Item::AssignmentWord(assignment, _) if declares => {
                    let variable = assigned_name(assignment);
                    if name != "export" {
                        self.make_local(variable);
                    }
                    self.assign(assignment, name == "export");
                }
                Item::Word(word) if name == "[[" && words.last().is_some_and(|it| is_match(it)) => {
                    words.push(self.pattern(&word.value));
                }
                Item::Word(word) | Item::AssignmentWord(_, word)
                    if skips_globbing || name == "[[" =>
                {
                    words.push(self.text(&word.value));
                }
                Item::Word(word) | Item::AssignmentWord(_, word) => {
                    words.extend(self.fields(&word.value));
                }
                Item::ProcessSubstitution(kind, group) => {
                    words.push(self.process_substitution(kind, group))
                }
                Item::IoRedirect(_) => {}
            }
        }
        self.scope.noglob = noglob;
        words
    }

    /// Follows a builtin or a program, given with its arguments.
    pub(crate) fn run(&mut self, words: &[String]) -> Status {
        let (name, arguments) = words.split_first()?;
        self.builtin(name, arguments).unwrap_or_else(|| self.program(name, arguments))
    }

    fn assign(&mut self, assignment: &ast::Assignment, export: bool) {
        let name = assigned_name(assignment);
        let old = self.values(name).filter(|_| assignment.append).unwrap_or_default();
        let mut values = match &assignment.value {
            AssignmentValue::Scalar(word) => vec![old.concat() + &self.text(&word.value)],
            AssignmentValue::Array(elements) => {
                let new = elements.iter().flat_map(|(key, word)| match key {
                    Some(_) => vec![UNKNOWN.into()],
                    None => self.fields(&word.value),
                });
                old.iter().cloned().chain(new).collect()
            }
        };
        let size: usize = values.iter().map(|value| value.len() + 1).sum();
        if size > MAX_COMMAND || matches!(assignment.name, AssignmentName::ArrayElementName(..)) {
            values = vec![UNKNOWN.into()];
        }
        self.set_values(name, values, export);
    }

    /// Follows a process substitution, and returns the path under which the command sees it.
    fn process_substitution(
        &mut self,
        kind: &ProcessSubstitutionKind,
        group: &ast::SubshellCommand,
    ) -> String {
        let outer = mem::replace(&mut self.input, Stdin::Text(UNKNOWN.into()));
        let (_, text) = self.capture(matches!(kind, ProcessSubstitutionKind::Read), |shell| {
            shell.subshell(|shell| shell.nested(|shell| shell.list(&group.list)))
        });
        self.input = outer;
        let name = format!("{PIPES}/{}", self.work);
        self.tree.set(name.as_ref(), PathContent::File(text));
        name
    }

    pub(super) fn redirected<'r>(
        &mut self,
        redirects: impl Iterator<Item = &'r IoRedirect>,
        follow: impl FnOnce(&mut Self) -> Status,
    ) -> Status {
        let (mut input, mut output) = (None, Stdout::Inherited);
        for redirect in redirects {
            self.redirect(redirect, &mut input, &mut output);
        }
        let outer = input.map(|input| mem::replace(&mut self.input, input));
        // zsh sends redirected output into the pipe as well.
        let also_piped = self.is_zsh() && self.scope.piped_at == Some(self.depth);
        let status = match output {
            Stdout::Inherited => follow(self),
            Stdout::Elsewhere if also_piped => follow(self),
            Stdout::Elsewhere => self.capture(false, follow).0,
            Stdout::File(path, kept) => {
                let (status, text) = self.capture(true, follow);
                if also_piped {
                    self.print(&text);
                }
                let fits = kept.len() + text.len() <= MAX_COMMAND;
                self.tree.set(
                    &path,
                    PathContent::File(if fits { kept + &text } else { UNKNOWN.into() }),
                );
                status
            }
        };
        if let Some(outer) = outer {
            self.input = outer;
        }
        status
    }

    fn redirect(&mut self, redirect: &IoRedirect, input: &mut Option<Stdin>, output: &mut Stdout) {
        let (descriptor, direction, name) = match redirect {
            IoRedirect::HereString(descriptor, word) => {
                let text = self.text(&word.value) + "\n";
                if descriptor.unwrap_or(0) == 0 {
                    *input = Some(Stdin::Text(text));
                }
                return;
            }
            // Extracting the substitutions has turned every here-document into a here-string.
            IoRedirect::HereDocument(..) | IoRedirect::File(_, _, Target::Fd(_)) => return,
            IoRedirect::OutputAndError(word, false) => {
                (None, &Direction::Write, self.target(word, true))
            }
            IoRedirect::OutputAndError(word, true) => {
                (None, &Direction::Append, self.target(word, true))
            }
            IoRedirect::File(at, direction, Target::Filename(word) | Target::Duplicate(word)) => {
                let reads = matches!(direction, Direction::Read | Direction::DuplicateInput);
                (*at, direction, self.target(word, !reads))
            }
            IoRedirect::File(at, direction, Target::ProcessSubstitution(kind, group)) => {
                (*at, direction, self.process_substitution(kind, group))
            }
        };
        let is_descriptor = name.trim_end_matches('-').bytes().all(|byte| byte.is_ascii_digit());
        let destination = match direction {
            Direction::Read | Direction::DuplicateInput => {
                if descriptor.unwrap_or(0) == 0 {
                    // zsh reads each of several inputs.
                    let path =
                        self.locate(&name, true).filter(|_| input.is_none() || !self.is_zsh());
                    *input = Some(path.map_or(Stdin::Text(UNKNOWN.into()), Stdin::File));
                }
                return;
            }
            Direction::DuplicateOutput if is_descriptor => Stdout::Elsewhere,
            _ => self.open(&name, matches!(direction, Direction::Append)),
        };
        if descriptor.unwrap_or(1) == 1 {
            *output = destination;
        }
    }

    /// The file that a redirection names. Bash refuses a word that becomes several. zsh uses them
    /// all, so if it `writes`, all but the last are opened here.
    fn target(&mut self, word: &ast::Word, writes: bool) -> String {
        let mut names = self.fields(&word.value);
        if writes && self.is_zsh() {
            for name in names.drain(..names.len().saturating_sub(1)) {
                self.open(&name, false);
            }
        }
        <[String; 1]>::try_from(names).map_or(UNKNOWN.into(), |[name]| name)
    }

    fn open(&mut self, name: &str, append: bool) -> Stdout {
        if name.starts_with(PIPES) {
            return Stdout::Elsewhere;
        }
        self.set_tool(if append { ">>" } else { ">" });
        let kept = if append { self.text_to_extend(name) } else { String::new() };
        self.write(name).map_or(Stdout::Elsewhere, |path| Stdout::File(path, kept))
    }
}

fn assigned_name(assignment: &ast::Assignment) -> &str {
    let (AssignmentName::VariableName(name) | AssignmentName::ArrayElementName(name, _)) =
        &assignment.name;
    name
}
