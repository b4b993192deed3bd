//! Word expansion: quotes, tildes, substitutions and field splitting.

use std::mem;

use brush_parser::word::{TildeExpr, WordPiece};

use super::Shell;
use super::scope::is_name;
use super::state::BYTES_PER_WORK;
use crate::shell::escapes::unescape;
use crate::shell::limits::MAX_COMMAND;
use crate::shell::syntax::{self, Substitution, braces};
use crate::shell::text::{UNKNOWN, is_known};
use crate::shell::{pattern, zsh_pattern};

/// One argument in the making.
#[derive(Default)]
struct Field {
    text: String,
    /// The same, with its quoted wildcards escaped.
    pattern: String,
    /// It counts even if it is empty.
    quoted: bool,
}

/// What happens to the result of an unquoted expansion.
#[derive(Clone, Copy)]
pub(crate) struct Treatment {
    /// It is split into words.
    pub split: bool,
    /// Its wildcards count.
    pub glob: bool,
}

/// The arguments that one word is becoming.
#[derive(Default)]
pub(crate) struct Fields {
    done: Vec<Field>,
    current: Field,
    size: usize,
    /// Where unquoted results are split. Empty where they are not.
    separators: String,
}

impl Fields {
    fn push(&mut self, text: &str, quoted: bool) {
        self.append(text, !quoted);
        self.current.quoted |= quoted;
    }

    /// Adds `text`, whose wildcards count only if it `globs`.
    fn append(&mut self, text: &str, globs: bool) {
        self.size += text.len() + 1;
        let text = if self.size > MAX_COMMAND { UNKNOWN } else { text };
        self.current.text.push_str(text);
        self.current.pattern.push_str(&if globs { text.into() } else { pattern::escape(text) });
    }

    fn end_field(&mut self) {
        if self.size <= MAX_COMMAND && (self.current.quoted || !self.current.text.is_empty()) {
            self.done.push(mem::take(&mut self.current));
        }
    }

    /// Adds the results of an expansion, each of which starts a new argument.
    pub(crate) fn extend(&mut self, values: &[String], quoted: bool, how: Treatment) {
        for (at, value) in values.iter().enumerate() {
            if at > 0 {
                self.end_field();
            }
            self.current.quoted |= quoted;
            if quoted || !how.split || self.size > MAX_COMMAND {
                self.append(value, how.glob && !quoted);
                continue;
            }
            let separators = self.separators.clone();
            for (at, part) in value.split(|c| c != '\0' && separators.contains(c)).enumerate() {
                if at > 0 {
                    self.end_field();
                }
                self.append(part, how.glob);
            }
        }
    }

    fn finish(mut self) -> Vec<Field> {
        self.size = 0;
        self.end_field();
        self.done
    }
}

impl Shell<'_> {
    /// The arguments that `word` becomes.
    pub(super) fn fields(&mut self, word: &str) -> Vec<String> {
        if let Some(path) = self.zsh_command_path(word) {
            return vec![path];
        }
        let expanded = (!word.contains('{') || self.spend_work(0)).then(|| braces::expand(word));
        let Some(words) = expanded.flatten() else {
            self.text(word);
            return vec![UNKNOWN.into()];
        };
        let mut arguments = Vec::new();
        for word in words {
            let separators = if word.contains('$') { self.variable("IFS") } else { None };
            for field in self.expand(&word, separators.unwrap_or_else(|| " \t\n".into())) {
                arguments.extend(self.glob(&field.pattern).unwrap_or_else(|| vec![field.text]));
            }
        }
        arguments
    }

    /// `word` as one text, with no splitting or globbing.
    pub(super) fn text(&mut self, word: &str) -> String {
        let fields = self.expand(word, String::new());
        fields.into_iter().map(|field| field.text).collect::<Vec<_>>().join(" ")
    }

    /// `word` as a pattern.
    pub(super) fn pattern(&mut self, word: &str) -> String {
        let pattern: String =
            self.expand(word, String::new()).into_iter().map(|field| field.pattern).collect();
        if self.is_zsh() && zsh_pattern::is_special(&pattern) { UNKNOWN.into() } else { pattern }
    }

    fn expand(&mut self, word: &str, separators: String) -> Vec<Field> {
        let mut fields = Fields { separators, ..Fields::default() };
        self.add_word(word, false, &mut fields);
        self.spend_work(1 + fields.done.len() + fields.size / BYTES_PER_WORK);
        fields.finish()
    }

    pub(super) fn add_word(&mut self, word: &str, quoted: bool, fields: &mut Fields) {
        self.add_pieces(syntax::pieces(word), quoted, fields);
    }

    fn add_pieces(&mut self, pieces: Option<Vec<WordPiece>>, quoted: bool, fields: &mut Fields) {
        let Some(pieces) = pieces else {
            self.mark_opaque();
            return fields.push(UNKNOWN, quoted);
        };
        for piece in pieces {
            match piece {
                WordPiece::Text(text) => fields.push(&text, quoted),
                WordPiece::SingleQuotedText(text) => fields.push(&text, true),
                WordPiece::AnsiCQuotedText(text) => fields.push(&unescape(&text), true),
                WordPiece::EscapeSequence(text) => fields.push(&text[1..], true),
                WordPiece::DoubleQuotedSequence(inner)
                | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    fields.current.quoted |= inner.is_empty();
                    let inner = inner.into_iter().map(|inner| inner.piece).collect();
                    self.add_pieces(Some(inner), true, fields);
                }
                WordPiece::TildeExpansion(tilde) => fields.push(&self.tilde(&tilde), true),
                WordPiece::ParameterExpansion(it) => self.add_parameter(it, quoted, fields),
                WordPiece::CommandSubstitution(index) => {
                    self.nested(|shell| {
                        shell.add_substitution(&index, quoted, fields);
                        None
                    });
                }
                WordPiece::BackquotedCommandSubstitution(_)
                | WordPiece::ArithmeticExpression(_) => self.add_pieces(None, quoted, fields),
            }
        }
    }

    fn tilde(&self, tilde: &TildeExpr) -> String {
        let value = match tilde {
            TildeExpr::Home => self.variable("HOME"),
            TildeExpr::WorkingDir => self.variable("PWD"),
            TildeExpr::OldWorkingDir => self.variable("OLDPWD"),
            _ => None,
        };
        value.unwrap_or_else(|| UNKNOWN.into())
    }

    fn add_substitution(&mut self, index: &str, quoted: bool, fields: &mut Fields) {
        match index.parse().ok().and_then(|index: usize| self.substitutions.get(index)).cloned() {
            Some(Substitution::Command(script)) => {
                let text = match script.trim().strip_prefix('<') {
                    Some(name) if !name.contains(['<', '(']) => {
                        self.output_of(&format!("cat {name}"))
                    }
                    _ => self.output_of(&script),
                };
                let how = Treatment { split: true, glob: !self.is_zsh() };
                fields.extend(&[text.trim_end_matches('\n').to_owned()], quoted, how);
            }
            Some(Substitution::Parameter(text))
                if self.add_zsh_parameter(&text, quoted, fields) => {}
            Some(Substitution::Pattern(text)) => {
                if zsh_pattern::may_run_code(&text) {
                    self.mark_opaque();
                }
                self.add_word(&text, false, fields);
            }
            // The parser backtracks on each bracket.
            Some(Substitution::Parameter(text)) if text.matches(['[', '(']).count() <= 4 => {
                self.add_word(&text, quoted, fields);
            }
            Some(Substitution::Arithmetic(text)) => {
                self.forget_counters(&text);
                for inner in text.split("$(").skip(1).filter_map(|rest| rest.split_once(')')) {
                    self.text(&format!("$({})", inner.0));
                }
                fields.push(UNKNOWN, quoted);
            }
            Some(Substitution::Heredoc { body, expands })
                if expands && body.contains(['$', '`', '\\']) =>
            {
                let flat = syntax::extract_from_heredoc(
                    &body,
                    self.scope.dialect,
                    &mut self.substitutions,
                );
                self.add_pieces(flat.and_then(|flat| syntax::heredoc_pieces(&flat)), true, fields);
            }
            Some(Substitution::Unknown) => fields.push(UNKNOWN, quoted),
            Some(Substitution::Heredoc { body, .. }) => fields.push(&body, true),
            _ => self.add_pieces(None, quoted, fields),
        }
    }

    fn output_of(&mut self, script: &str) -> String {
        self.capture(true, |shell| shell.subshell(|shell| shell.script(script))).1
    }

    /// Arithmetic is not worked out, so any variable in it that it may assign becomes unknown.
    pub(super) fn forget_counters(&mut self, arithmetic: &str) {
        if ["=", "++", "--"].iter().any(|assigns| arithmetic.contains(assigns)) {
            let words = arithmetic.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            words.filter(|word| is_name(word)).for_each(|name| self.set(name, UNKNOWN));
        }
    }
}

/// Whether `values` is known to be unset, or with `or_empty` to be empty.
pub(crate) fn is_blank(values: &[String], or_empty: bool) -> Option<bool> {
    match values {
        [] => Some(true),
        [value] if !is_known(value) && value.trim_matches('\0').is_empty() => None,
        [value] => Some(or_empty && value.is_empty()),
        _ => Some(false),
    }
}
