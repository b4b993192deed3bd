//! Conversion between the product's types and their frozen copies.

use std::cell::Cell;
use std::io;

use anyhow::{Context as _, Error, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::protocol::ConnectionError;

thread_local! {
    /// Set during [`freeze`]. At other times the frozen types parse as strictly as when released.
    /// A custom `Deserializer` cannot carry this, since serde buffers tagged and flattened types.
    static LENIENT: Cell<bool> = const { Cell::new(false) };
}

fn through_json<T: DeserializeOwned>(value: &impl Serialize) -> serde_json::Result<T> {
    serde_json::from_slice(&serde_json::to_vec(value)?)
}

/// The product's form of a frozen value.
pub(super) fn thaw<T: DeserializeOwned>(frozen: &impl Serialize) -> T {
    through_json(frozen).expect("every version reads the JSON of version 0.1.0")
}

/// The frozen copy of a value. Fails if the value as a whole is of a kind that came later.
pub(super) fn freeze<T: DeserializeOwned>(value: &impl Serialize) -> Result<T> {
    let before = LENIENT.replace(true);
    let frozen = through_json(value);
    LENIENT.set(before);
    frozen.context("version 0.1.0 of the library has no form for this")
}

/// The frozen copies of those values that have one.
pub(super) fn freeze_each<T: DeserializeOwned>(
    values: impl IntoIterator<Item: Serialize>,
) -> Vec<T> {
    values.into_iter().filter_map(|value| freeze(&value).ok()).collect()
}

/// Deserializes, and during [`freeze`] puts `fallback` in place of a value that came later.
pub(super) fn or<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
    fallback: T,
) -> Result<T, D::Error> {
    if !LENIENT.get() {
        return T::deserialize(from);
    }
    Ok(T::deserialize(Value::deserialize(from)?).unwrap_or(fallback))
}

/// For `deserialize_with`: [`freeze`] puts the default in place of a value that came later.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    from: D,
) -> Result<T, D::Error> {
    or(from, T::default())
}

/// For `deserialize_with`: [`freeze`] leaves out the items that came later.
pub(super) fn known<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    if !LENIENT.get() {
        return Vec::deserialize(from);
    }
    let items = Vec::<Value>::deserialize(from)?;
    Ok(items.into_iter().filter_map(|item| T::deserialize(item).ok()).collect())
}

/// The same error and context, but a failure of the socket downcasts to `io::Error`.
pub(super) fn socket_error(error: impl Into<Error>) -> Error {
    let error = error.into();
    let above = error.chain().take_while(|it| !it.is::<ConnectionError>());
    let context: Vec<_> = above.map(ToString::to_string).collect();
    let cause = match error.downcast() {
        Err(other) => return other,
        Ok(
            ConnectionError::TimedOut { doing, source, .. }
            | ConnectionError::Broken { doing, source, .. },
        ) => Error::new(source).context(doing),
        Ok(ConnectionError::Json { doing, source, .. }) => Error::new(source).context(doing),
        Ok(closed @ ConnectionError::Closed) => {
            io::Error::new(io::ErrorKind::UnexpectedEof, closed.to_string()).into()
        }
        Ok(refusal) => anyhow!(refusal.to_string()),
    };
    context.into_iter().rev().fold(cause, Error::context)
}
