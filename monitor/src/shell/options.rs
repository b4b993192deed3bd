//! Splits a program's arguments into options and operands, as getopt would.
//!
//! Options are named in blank-separated lists without their dashes: `"t target-directory"`.

use super::text::is_among;

/// A program's arguments.
#[derive(Debug, Default)]
pub(crate) struct ToolOptions {
    given: Vec<(String, Option<String>)>,
    pub operands: Vec<String>,
    /// How many operands came before `--`, if that was given.
    pub before_dashes: Option<usize>,
}

impl ToolOptions {
    /// `valued` lists the options that take a value. A short one marked as `i?` takes only the rest
    /// of its own argument.
    pub(crate) fn parse(arguments: &[String], valued: &str) -> Self {
        Self::split(arguments, valued, false)
    }

    /// The same for a program whose options end at its first operand.
    pub(crate) fn leading(arguments: &[String], valued: &str) -> Self {
        Self::split(arguments, valued, true)
    }

    fn split(arguments: &[String], valued: &str, leading: bool) -> Self {
        let mut options = Self::default();
        let mut rest = arguments.iter().cloned();
        while let Some(argument) = rest.next() {
            if argument == "--" {
                options.before_dashes = Some(options.operands.len());
                break;
            } else if let Some(long) = argument.strip_prefix("--") {
                options.given.push(match long.split_once('=') {
                    Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
                    None if is_among(long, valued) => (long.to_owned(), rest.next()),
                    None => (long.to_owned(), None),
                });
            } else if let Some(letters) = argument.strip_prefix('-').filter(|it| !it.is_empty()) {
                options.cluster(letters, valued, &mut rest);
            } else {
                options.operands.push(argument);
                if leading {
                    break;
                }
            }
        }
        options.operands.extend(rest);
        options
    }

    /// Splits a group of short options such as `-xzf FILE`.
    fn cluster(&mut self, letters: &str, valued: &str, rest: &mut impl Iterator<Item = String>) {
        for (at, letter) in letters.char_indices() {
            let name = letter.to_string();
            let attached = &letters[at + name.len()..];
            let needs_value = is_among(&name, valued);
            if needs_value && attached.is_empty() {
                return self.given.push((name, rest.next()));
            } else if needs_value || is_among(&format!("{name}?"), valued) {
                return self.given.push((name, Some(attached.to_owned())));
            }
            self.given.push((name, None));
        }
    }

    /// Whether any of `names` was given.
    pub(crate) fn has(&self, names: &str) -> bool {
        self.given.iter().any(|(name, _)| is_among(name, names))
    }

    /// Every value given to any of `names`.
    pub(crate) fn values<'a>(&'a self, names: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.given.iter().filter(move |(name, _)| is_among(name, names));
        named.filter_map(|(_, value)| value.as_deref())
    }

    /// The last value given to any of `names`.
    pub(crate) fn value<'a>(&'a self, names: &'a str) -> Option<&'a str> {
        self.values(names).last()
    }

    /// The operands after the first `count`.
    pub(crate) fn after(&self, count: usize) -> &[String] {
        self.operands.get(count..).unwrap_or_default()
    }
}
