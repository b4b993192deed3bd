//! How long, and how much, the store keeps.

use jiff::SignedDuration;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::records::parse_duration;

/// Below this, the empty tables and one session's first record would fill the store.
const MIN_SIZE: u64 = 1_000_000;

/// The `[retention]` table of the host policy.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Retention {
    /// How long writes, calls and other routine records stay.
    #[serde(deserialize_with = "age")]
    pub max_age: SignedDuration,
    /// How long alerts and sessions stay, if that is longer.
    #[serde(deserialize_with = "age")]
    pub alert_age: SignedDuration,
    /// The most bytes that the store's main file holds.
    #[serde(deserialize_with = "size")]
    pub max_size: u64,
}

impl Default for Retention {
    fn default() -> Self {
        let days = |days: i64| SignedDuration::from_hours(days * 24);
        Self { max_age: days(30), alert_age: days(180), max_size: 1 << 30 }
    }
}

pub(crate) fn age<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SignedDuration, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let age = value.as_str().and_then(parse_duration).filter(|age| !age.is_zero());
    age.and_then(|age| age.try_into().ok()).ok_or_else(|| {
        let shown = value.as_str().map_or(value.to_string(), |text| format!("{text:?}"));
        D::Error::custom(format!("{shown} is not an age: write \"30d\" or \"12h\""))
    })
}

/// The size of a store.
pub(crate) fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    bytes(deserializer)?.filter(|&bytes| bytes >= MIN_SIZE).ok_or_else(|| {
        D::Error::custom("write a size of 1MB or more, such as \"500MB\" or \"2GiB\"")
    })
}

/// Any size but 0.
pub(crate) fn small_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let size = bytes(deserializer)?.filter(|&bytes| bytes > 0);
    size.ok_or_else(|| D::Error::custom("write a size, such as \"500KB\" or \"64MiB\""))
}

fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    Ok(match toml::Value::deserialize(deserializer)? {
        toml::Value::Integer(bytes) => u64::try_from(bytes).ok(),
        toml::Value::String(text) => parse_size(&text),
        _ => None,
    })
}

fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix)?;
    Some((number.trim().parse::<f64>().ok()? * base.powi(power as i32)) as u64)
}
