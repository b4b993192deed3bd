//! Reading policy files as people save them, without trusting what stands at the path.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, ErrorKind, Read as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use serde::de::{self, DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::record::{Name, parse_duration, printable};

/// The largest file that is read.
const MAX_BYTES: u64 = 1 << 20;
/// The version of the policy files and the manifest.
const VERSION: i64 = 1;

/// A regular file with its size, or `None` if nothing is there. It never waits, as for a FIFO.
pub fn open(path: &Path) -> io::Result<Option<(File, u64)>> {
    let size = |meta: std::fs::Metadata| match meta.is_file() {
        true => Ok(meta.len()),
        false => Err(io::Error::other("it is not a regular file")),
    };
    // Merely opening a device can have effects, so look first. The look at the open file is the
    // one that counts.
    match path.metadata() {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        other => size(other?)?,
    };
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let size = size(file.metadata()?)?;
    Ok(Some((file, size)))
}

/// The content of a regular file of bounded size, or `None` if nothing is there.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let Some((file, size)) = open(path)? else { return Ok(None) };
    if size > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    // No further than its size: a file in /proc has none, and may never end.
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// The text of a TOML file. Its errors give a line, and never the line's text.
pub struct Source {
    pub path: Name,
    /// Without a byte order mark.
    pub text: String,
}

impl Source {
    /// `None` if there is no such file.
    pub fn open(path: &Path) -> anyhow::Result<Option<Self>> {
        let path = Name::from(path);
        let bytes = read(&path).with_context(|| format!("cannot read {path}"))?;
        let Some(bytes) = bytes else { return Ok(None) };
        let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
            let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
            String::from_utf16(&units).map_err(|_| 1)
        };
        let text = match &bytes[..] {
            [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
            [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
            [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
                str::from_utf8(rest).map(str::to_owned).map_err(|e| line_at(rest, e.valid_up_to()))
            }
        };
        let text = text.map_err(|line| anyhow!("{path}, line {line}: save the file as UTF-8"))?;
        Ok(Some(Self { path, text }))
    }

    pub fn parse<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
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
    pub fn error(&self, offset: usize, message: impl Display) -> anyhow::Error {
        let line = line_at(self.text.as_bytes(), offset);
        anyhow!("{}, line {line}: {}", self.path, printable(message.to_string().as_bytes()))
    }

    /// Makes something of each entry, and gives a failure its line.
    pub fn each<T>(
        &self,
        entries: &Entries,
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
    let likeness = |name: &str| (strsim::jaro(&wrong.to_lowercase(), name) * 100.0) as u32;
    Some(match known.iter().max_by_key(|name| likeness(name)).filter(|name| likeness(name) > 70) {
        Some(nearest) => format!("unknown {what} `{wrong}`; did you mean `{nearest}`?"),
        None => format!("unknown {what} `{wrong}`; expected here: {}", known.join(", ")),
    })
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

/// A list of strings, each with its place in the file. One string counts as a list.
#[derive(Clone, Debug, Default)]
pub struct Entries(Vec<Spanned<String>>);

impl<'de> Deserialize<'de> for Entries {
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

/// A length of time, such as `"90m"` or `"14d"`.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime(pub Duration);

impl<'de> Deserialize<'de> for Lifetime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        value.as_str().and_then(parse_duration).map(Self).ok_or_else(|| {
            D::Error::custom(r#"expected a length of time, such as "30m", "1h" or "7d""#)
        })
    }
}

/// The optional `version` key, which only has to be the known one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Version;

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
