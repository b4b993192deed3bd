//! Downloads and tools, kept for all of the user's checkouts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context as _, Result};

use crate::process::step;

/// The directory of one entry. The build script and the tests look in the same place.
pub fn dir(name: &str) -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("no place for the cache: set HOME")?.join("agentwatch").join(name))
}

/// Returns an entry's directory, after having `fill` make it afresh unless it was last made, to the
/// end, from the same `recipe`.
pub fn ensure(name: &str, recipe: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let dir = dir(name)?;
    ensure_at(&dir, recipe, fill).with_context(|| format!("cannot set up {}", dir.display()))?;
    Ok(dir)
}

fn ensure_at(dir: &Path, recipe: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    fs::create_dir_all(dir)?;
    let lock = File::create(dir.with_extension("lock"))?;
    if lock.try_lock().is_err() {
        step(&format!("Waiting for another xtask to finish with {}", dir.display()));
        lock.lock()?;
    }
    let stamp = dir.join("recipe");
    if fs::read_to_string(&stamp).is_ok_and(|made_from| made_from == recipe) {
        return Ok(());
    }
    make_empty(dir)?;
    fill(dir)?;
    Ok(fs::write(stamp, recipe)?)
}

/// Makes `dir` an empty directory, whatever it held.
pub fn make_empty(dir: &Path) -> io::Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    fs::create_dir_all(dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_made_again_after_a_failure_or_a_new_recipe() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().join("entry");
        let make = |name: &'static str| move |dir: &Path| Ok(fs::write(dir.join(name), "")?);
        assert!(ensure_at(&dir, "one", |_| anyhow::bail!("interrupted")).is_err());
        ensure_at(&dir, "one", make("first")).unwrap();
        ensure_at(&dir, "one", |_| unreachable!()).unwrap();
        assert!(dir.join("first").exists());
        ensure_at(&dir, "two", make("second")).unwrap();
        assert!(dir.join("second").exists() && !dir.join("first").exists());
    }
}
