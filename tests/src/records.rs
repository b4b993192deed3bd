//! JSON Lines, read as a user's script would read them.

use std::ops::Deref;
use std::path::Path;
use std::{fmt, fs};

use serde_json::{Value, json};

/// Records in order.
///
/// A pattern is a JSON object. A record matches if it has each of the pattern's fields, at any
/// depth; `null` also matches a field that is left out.
#[derive(Clone, Default, PartialEq)]
pub struct Records(pub Vec<Value>);

impl Records {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line}"));
        Self(text.lines().map(parse).collect())
    }

    /// Reads a file of JSON Lines.
    #[track_caller]
    pub fn read(file: impl AsRef<Path>) -> Self {
        Self::parse(&fs::read_to_string(file).unwrap())
    }

    pub fn matching(&self, pattern: Value) -> Self {
        Self(self.iter().filter(|record| matches(record, &pattern)).cloned().collect())
    }

    pub fn writes(&self) -> Self {
        self.matching(json!({"type": "write"}))
    }

    pub fn alerts(&self) -> Self {
        self.matching(json!({"type": "alert"}))
    }

    /// Those whose `path` or `to` is `dir` or lies beneath it.
    pub fn under(&self, dir: impl AsRef<Path>) -> Self {
        let beneath = |path: &Value| path.as_str().is_some_and(|p| Path::new(p).starts_with(&dir));
        Self(self.iter().filter(|r| beneath(&r["path"]) || beneath(&r["to"])).cloned().collect())
    }

    /// One text field of each record that has it, such as `alerts().field("rule")`.
    pub fn field(&self, name: &str) -> Vec<&str> {
        self.iter().filter_map(|record| record[name].as_str()).collect()
    }

    /// The `path` of each record that has one.
    pub fn paths(&self) -> Vec<&Path> {
        self.field("path").into_iter().map(Path::new).collect()
    }

    /// How many events they stand for, folded ones included.
    pub fn total(&self) -> u64 {
        self.iter().map(|record| record["count"].as_u64().unwrap_or(1)).sum()
    }

    /// The first record that matches `pattern`; there must be one.
    #[track_caller]
    pub fn expect(&self, pattern: Value) -> &Value {
        let Some(record) = self.iter().find(|record| matches(record, &pattern)) else {
            panic!("no record matches {pattern} among {self:?}");
        };
        record
    }

    #[track_caller]
    pub fn expect_none(&self, pattern: Value) {
        let found = self.matching(pattern);
        assert!(found.is_empty(), "did not expect {found:?}");
    }
}

fn matches(value: &Value, pattern: &Value) -> bool {
    match pattern {
        Value::Object(fields) => fields.iter().all(|(name, field)| matches(&value[name], field)),
        _ => value == pattern,
    }
}

impl Deref for Records {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.0
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} records:", self.len())?;
        self.iter().take(200).try_for_each(|record| writeln!(f, "  {:.600}", record.to_string()))
    }
}
