//! Replaces each substitution and here-document by `$(N)`, where N is its index in a table.

mod zsh;

use std::fmt::Write as _;
use std::rc::Rc;

use crate::shell::dialect::Dialect;
use crate::shell::limits::{MAX_NESTING, TooComplex};

/// What a `$(N)` stands for.
#[derive(Clone, Debug)]
pub(crate) enum Substitution {
    /// The script in `$(…)` or backquotes, as written.
    Command(Rc<str>),
    /// A whole `${…}`, with its own substitutions extracted in turn.
    Parameter(Rc<str>),
    /// The inside of `$((…))`, with its own substitutions extracted in turn.
    Arithmetic(Rc<str>),
    /// A here-document, as written.
    Heredoc { body: Rc<str>, expands: bool },
    /// A `(…)` or `<1-9>` in a zsh pattern, with its own substitutions extracted in turn.
    Pattern(Rc<str>),
    /// `$$`, or an extended glob.
    Unknown,
}

/// Returns the script with placeholders and without comments, and whether that is all of it. If a
/// quote or bracket is never closed, only the lines before it are returned.
pub(crate) fn extract_substitutions(
    text: &str,
    dialect: Dialect,
    table: &mut Vec<Substitution>,
) -> Result<(String, bool), TooComplex> {
    let mut extractor = Extractor::new(text, dialect, table);
    match extractor.script(false) {
        Ok(()) => Ok((extractor.flat, true)),
        Err(ScanError::TooDeep) => Err(TooComplex::nesting()),
        Err(ScanError::Unclosed) => Ok((extractor.flat[..extractor.whole_lines].to_owned(), false)),
    }
}

/// The same for the body of a here-document that expands.
pub(crate) fn extract_from_heredoc(
    text: &str,
    dialect: Dialect,
    table: &mut Vec<Substitution>,
) -> Option<String> {
    let mut extractor = Extractor::new(text, dialect, table);
    extractor.quoted(None).ok()?;
    Some(extractor.flat)
}

enum ScanError {
    Unclosed,
    TooDeep,
}

/// A here-document whose body starts on the next line.
struct PendingHeredoc {
    index: usize,
    delimiter: String,
    strips_tabs: bool,
    expands: bool,
}

struct Extractor<'a> {
    rest: &'a str,
    dialect: Dialect,
    /// The output: the text scanned so far, with placeholders.
    flat: String,
    /// The length of `flat` at the end of the last outermost line.
    whole_lines: usize,
    depth: usize,
    table: &'a mut Vec<Substitution>,
}

const ENDS_WORD: [char; 10] = [' ', '\t', '\n', ';', '&', '|', '(', ')', '<', '>'];

impl<'a> Extractor<'a> {
    fn new(text: &'a str, dialect: Dialect, table: &'a mut Vec<Substitution>) -> Self {
        Self { rest: text, dialect, flat: String::new(), whole_lines: 0, depth: 0, table }
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn push_placeholder(&mut self, substitution: Substitution) {
        let _ = write!(self.flat, "$({})", self.table.len());
        self.table.push(substitution);
    }

    /// Runs `scan` one nesting level deeper, and removes and returns what it added to `flat`.
    fn nested(
        &mut self,
        scan: impl FnOnce(&mut Self) -> Result<(), ScanError>,
    ) -> Result<String, ScanError> {
        if self.depth == MAX_NESTING {
            return Err(ScanError::TooDeep);
        }
        let start = self.flat.len();
        self.depth += 1;
        scan(self)?;
        self.depth -= 1;
        Ok(self.flat.split_off(start))
    }

    /// Commands, up to the end of the text or the `)` of a substitution.
    fn script(&mut self, in_substitution: bool) -> Result<(), ScanError> {
        let (mut parentheses, mut cases) = (0_usize, 0_usize);
        let mut pending = Vec::new();
        let mut starts_word = true;
        loop {
            if starts_word {
                match self.rest.split(ENDS_WORD).next() {
                    Some("case") if self.at_command() => cases += 1,
                    Some("esac") => cases = cases.saturating_sub(1),
                    _ => {}
                }
            }
            let is_zsh = self.dialect == Dialect::Zsh;
            if is_zsh && self.zsh_pattern_part(starts_word)? {
                starts_word = false;
                continue;
            }
            if is_zsh && self.zsh_operator(starts_word) {
                starts_word = true;
                continue;
            }
            let Some(c) = self.next() else {
                return if in_substitution { Err(ScanError::Unclosed) } else { Ok(()) };
            };
            match c {
                '\\' if self.eat("\n") => continue,
                '#' if starts_word => {
                    self.rest = &self.rest[self.rest.find('\n').unwrap_or(self.rest.len())..];
                }
                '\n' => {
                    self.flat.push(c);
                    pending
                        .drain(..)
                        .for_each(|document| self.heredoc_body(document, in_substitution));
                    if self.depth == 0 {
                        self.whole_lines = self.flat.len();
                    }
                }
                '<' if self.eat("<<") => self.flat.push_str("<<<"),
                '<' if self.eat("<") => pending.push(self.heredoc_start()?),
                '@' | '?' | '+' | '*' | '!'
                    if !is_zsh && (c != '!' || !self.at_command()) && self.eat("(") =>
                {
                    self.nested(|extractor| extractor.bracketed(Some('('), ')'))?;
                    self.push_placeholder(Substitution::Unknown);
                }
                '(' if self.opens_arithmetic() => {
                    let is_loop = self.flat.trim_end().ends_with("for");
                    self.flat.push_str("((");
                    self.arithmetic()?;
                    self.flat.push_str(if is_loop { ";1;1))" } else { "))" });
                }
                '(' => {
                    parentheses += 1;
                    self.flat.push(c);
                    // brush-parser would take `( (` for arithmetic.
                    if self.rest.trim_start_matches([' ', '\t', '\\', '\n']).starts_with('(') {
                        self.flat.push('\n');
                    }
                }
                ')' if in_substitution && parentheses == 0 && cases == 0 => return Ok(()),
                ')' => {
                    parentheses = parentheses.saturating_sub(1);
                    self.flat.push(c);
                }
                _ => self.word_part(c)?,
            }
            starts_word = ENDS_WORD.contains(&c);
        }
    }

    /// Whether the next word is where a command's name would be.
    fn at_command(&self) -> bool {
        let before = self.flat.trim_end_matches([' ', '\t']);
        before.is_empty()
            || before.ends_with(['\n', ';', '&', '|', '(', ')', '{'])
            || ["do", "then", "else"].iter().any(|keyword| before.ends_with(keyword))
    }

    /// After one `(`: whether a second follows, and the two close together.
    fn opens_arithmetic(&self) -> bool {
        const MAX_BYTES: usize = 1024;
        let bytes = self.rest.as_bytes();
        let mut depth = 0;
        for (at, byte) in bytes.iter().enumerate().take(MAX_BYTES) {
            depth += i32::from(*byte == b'(') - i32::from(*byte == b')');
            if depth <= 0 {
                return at > 0 && bytes.get(at + 1) == Some(&b')');
            }
        }
        false
    }

    fn arithmetic(&mut self) -> Result<(), ScanError> {
        self.eat("(");
        let inside = self.nested(|extractor| extractor.bracketed(Some('('), ')'))?;
        self.eat(")");
        self.push_placeholder(Substitution::Arithmetic(inside.into()));
        Ok(())
    }

    fn bracketed(&mut self, open: Option<char>, close: char) -> Result<(), ScanError> {
        let mut depth = 1;
        loop {
            let c = self.next().ok_or(ScanError::Unclosed)?;
            depth += i32::from(Some(c) == open) - i32::from(c == close);
            if depth == 0 {
                return Ok(());
            }
            self.word_part(c)?;
        }
    }

    /// Whatever starts with `c` outside quotes.
    fn word_part(&mut self, c: char) -> Result<(), ScanError> {
        match c {
            '\'' => {
                let (inside, rest) = self.rest.split_once('\'').ok_or(ScanError::Unclosed)?;
                self.rest = rest;
                // brush-parser would take even an escaped `$` for the start of `$'…'`.
                let gap = if self.flat.ends_with('$') { "\"\"" } else { "" };
                self.flat.extend([gap, "'", inside, "'"]);
            }
            '$' if self.eat("'") => {
                let inside = self.escaped_until('\'')?;
                self.flat.extend(["$'", &inside.replace("\\'", "\\x27"), "'"]);
            }
            '"' => {
                self.flat.push(c);
                self.quoted(Some(c))?;
                self.flat.push(c);
            }
            _ => self.quoted_part(c)?,
        }
        Ok(())
    }

    fn quoted(&mut self, close: Option<char>) -> Result<(), ScanError> {
        loop {
            match self.next() {
                c if c == close => return Ok(()),
                Some(c) => self.quoted_part(c)?,
                None => return Err(ScanError::Unclosed),
            }
        }
    }

    /// Whatever starts with `c` and means the same inside double quotes.
    fn quoted_part(&mut self, c: char) -> Result<(), ScanError> {
        match c {
            '\\' if self.eat("\n") => {}
            '\\' => {
                let escaped = self.next().unwrap_or(c);
                self.flat.extend([c, escaped]);
            }
            '`' => {
                let inside = self.escaped_until('`')?;
                let parts: Vec<_> = inside
                    .split("\\\\")
                    .map(|part| part.replace("\\`", "`").replace("\\$", "$"))
                    .collect();
                self.push_placeholder(Substitution::Command(parts.join("\\").into()));
            }
            '$' => self.dollar()?,
            _ => self.flat.push(c),
        }
        Ok(())
    }

    fn dollar(&mut self) -> Result<(), ScanError> {
        while self.eat("\\\n") {}
        if self.eat("(") {
            if self.opens_arithmetic() {
                return self.arithmetic();
            }
            let (start, entries) = (self.rest, self.table.len());
            self.nested(|extractor| {
                extractor.flat.push('\n');
                extractor.script(true)
            })?;
            // That scan only found the end. The script is kept as written and parsed when it runs.
            self.table.truncate(entries);
            self.push_placeholder(Substitution::Command(
                start[..start.len() - self.rest.len() - 1].into(),
            ));
        } else if self.eat("{") {
            let inside = self.nested(|extractor| extractor.bracketed(None, '}'))?;
            self.push_placeholder(Substitution::Parameter(format!("${{{inside}}}").into()));
        } else if self.eat("[") {
            let inside = self.nested(|extractor| extractor.bracketed(Some('['), ']'))?;
            self.push_placeholder(Substitution::Arithmetic(inside.into()));
        } else if self.eat("$") {
            self.push_placeholder(Substitution::Unknown);
        } else if self.dialect != Dialect::Zsh || !self.zsh_parameter() {
            self.flat.push('$');
        }
        Ok(())
    }

    /// The text before the first `close` that no backslash escapes.
    fn escaped_until(&mut self, close: char) -> Result<&'a str, ScanError> {
        let start = self.rest;
        loop {
            match self.next().ok_or(ScanError::Unclosed)? {
                '\\' => drop(self.next()),
                c if c == close => return Ok(&start[..start.len() - self.rest.len() - 1]),
                _ => {}
            }
        }
    }

    /// After `<<`: reads the delimiter, and leaves a here-string in its place.
    fn heredoc_start(&mut self) -> Result<PendingHeredoc, ScanError> {
        let strips_tabs = self.eat("-");
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        let (mut delimiter, mut expands) = (String::new(), true);
        while !self.rest.starts_with(ENDS_WORD)
            && let Some(c) = self.next()
        {
            match c {
                '\'' | '"' => delimiter.push_str(self.escaped_until(c)?),
                '\\' => delimiter.extend(self.next()),
                _ => delimiter.push(c),
            }
            expands &= !matches!(c, '\'' | '"' | '\\');
        }
        let index = self.table.len();
        self.flat.push_str("<<<");
        self.push_placeholder(Substitution::Heredoc { body: "".into(), expands });
        Ok(PendingHeredoc { index, delimiter, strips_tabs, expands })
    }

    fn heredoc_body(&mut self, document: PendingHeredoc, in_substitution: bool) {
        let mut body = String::new();
        while !self.rest.is_empty() {
            if document.strips_tabs {
                self.rest = self.rest.trim_start_matches('\t');
            }
            if in_substitution
                && let Some(rest) = self.rest.strip_prefix(&document.delimiter)
                && rest.starts_with(')')
            {
                self.rest = rest;
                break;
            }
            let (line, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
            self.rest = rest;
            if line == document.delimiter {
                break;
            }
            body.extend([line, "\n"]);
        }
        // The here-string puts the last newline back.
        body.pop();
        self.table[document.index] =
            Substitution::Heredoc { body: body.into(), expands: document.expands };
    }
}
