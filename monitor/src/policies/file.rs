//! Parsing policy files and manifests, with errors that give the line and the fix.

use std::fmt::{self, Display};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use jiff::Timestamp;
use serde::de::{self, DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::Spanned;

use crate::records::parse_duration;
use crate::sys::{BytePath, file, printable, text};

/// The version of the policy files and the manifest.
const VERSION: i64 = 1;

/// The text of a TOML file. Its errors give a line, and never the line's text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TomlFile {
    pub path: BytePath,
    /// Without a byte order mark.
    pub text: String,
}

impl TomlFile {
    /// `None` if there is no such file.
    pub(crate) fn open(path: &Path) -> anyhow::Result<Option<Self>> {
        let path = BytePath::from(path);
        let bytes = file::read(&path).with_context(|| format!("cannot read {path}"))?;
        let Some(bytes) = bytes else { return Ok(None) };
        let text = text::decode(&bytes).map_err(|error| anyhow!("{path}, {error}"))?;
        Ok(Some(Self { path, text }))
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = self.text.lines().nth(line_at(self.text.as_bytes(), offset) - 1);
            let message = error.message().trim();
            let message = misspelling(message).unwrap_or_else(|| match line.and_then(hint) {
                Some(hint) => format!("{message}; {hint}"),
                None => message.into(),
            });
            self.error(offset, message)
        })
    }

    /// An error about the text at `offset`.
    pub(crate) fn error(&self, offset: usize, message: impl Display) -> anyhow::Error {
        let line = line_at(self.text.as_bytes(), offset);
        anyhow!("{}, line {line}: {}", self.path, printable(message.to_string().as_bytes()))
    }

    /// Converts each entry. An error gets the entry's line number.
    pub(crate) fn each<T>(
        &self,
        entries: &StringList,
        mut convert: impl FnMut(&str) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        let converted = entries.0.iter().map(|entry| {
            convert(entry.get_ref().trim())
                .map_err(|error| self.error(entry.span().start, format_args!("{error:#}")))
        });
        converted.collect()
    }
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

/// Rewords serde's complaint about an unknown key or value, with the nearest known one.
fn misspelling(message: &str) -> Option<String> {
    let (what, rest) = message.strip_prefix("unknown ")?.split_once(" `")?;
    let what = if what == "field" { "key" } else { "value" };
    let (wrong, expected) = rest.rsplit_once("`, expected")?;
    let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    let similarity = |name: &str| (strsim::jaro(&wrong.to_lowercase(), name) * 100.0) as u32;
    Some(
        match known.iter().max_by_key(|name| similarity(name)).filter(|name| similarity(name) > 70)
        {
            Some(nearest) => format!("unknown {what} `{wrong}`; did you mean `{nearest}`?"),
            None => format!("unknown {what} `{wrong}`; expected here: {}", known.join(", ")),
        },
    )
}

/// The usual reason why such a line is not TOML.
fn hint(line: &str) -> Option<&'static str> {
    if line.contains(['“', '”', '‘', '’']) {
        Some("use straight quotes")
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
        Some("the line has a no-break or invisible space: retype it")
    } else if line.starts_with("```") {
        Some("remove the Markdown fence")
    } else if line.trim_end_matches('\r').contains('\r') {
        Some("save the file with LF or CRLF line ends")
    } else if line.contains('\\') {
        Some("separate names with `/`, and put a glob that has an escape in 'single quotes'")
    } else {
        None
    }
}

/// A list of strings, each with its offset in the file. One string counts as a list.
#[derive(Clone, Debug, Default)]
pub(crate) struct StringList(Vec<Spanned<String>>);

impl<'de> Deserialize<'de> for StringList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let list = Spanned::<OneOrMany>::deserialize(deserializer)?;
        let span = list.span();
        Ok(Self(match list.into_inner() {
            OneOrMany::One(text) => vec![Spanned::new(span, text)],
            OneOrMany::Many(entries) => entries,
        }))
    }
}

enum OneOrMany {
    One(String),
    Many(Vec<Spanned<String>>),
}

impl<'de> Deserialize<'de> for OneOrMany {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = OneOrMany;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of quoted paths")
            }

            fn visit_str<E>(self, text: &str) -> Result<OneOrMany, E> {
                Ok(OneOrMany::One(text.into()))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<OneOrMany, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(list)).map(OneOrMany::Many)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// A duration, such as `"90m"` or `"14d"`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lifetime(pub Duration);

impl Serialize for Lifetime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}.{:09}s", self.0.as_secs(), self.0.subsec_nanos()))
    }
}

impl<'de> Deserialize<'de> for Lifetime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        value.as_str().and_then(parse_duration).map(Self).ok_or_else(|| {
            D::Error::custom(r#"expected a length of time, such as "30m", "1h" or "7d""#)
        })
    }
}

/// A date or a time. One with no offset is in UTC, so that the reader's time zone cannot move it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Time(pub Timestamp);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::Datetime(time) => time.to_string(),
            toml::Value::String(text) => text,
            _ => String::new(),
        };
        let in_utc = |_| jiff::tz::Offset::UTC.to_timestamp(text.parse()?);
        let time = text.parse().or_else(in_utc).map(Self);
        time.map_err(|_| D::Error::custom("expected a time, such as 2027-01-15T00:00:00Z"))
    }
}

/// The optional `version` key, which only has to be the known one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Version;

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match i64::deserialize(deserializer)? {
            VERSION => Ok(Self),
            other => Err(D::Error::custom(format_args!(
                "this agentwatch reads version {VERSION}, not {other}: upgrade it"
            ))),
        }
    }
}
