//! Finds the binary under test, and refuses a stale one.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;
use std::{env, fs};

/// The binary under test: `$AGENTWATCH_BIN`, or else the one built in the test's own profile.
///
/// Cargo does not rebuild that one for these tests, so this panics if a source file is newer.
pub fn binary() -> PathBuf {
    static FOUND: LazyLock<Result<PathBuf, String>> = LazyLock::new(find);
    FOUND.clone().unwrap_or_else(|problem| panic!("{problem}: use `cargo xtask test --quick`"))
}

fn find() -> Result<PathBuf, String> {
    let chosen = env::var_os("AGENTWATCH_BIN").map(PathBuf::from);
    let built = || env::current_exe().unwrap().ancestors().nth(2).unwrap().join("agentwatch");
    let path = chosen.clone().unwrap_or_else(built);
    let path = fs::canonicalize(&path).map_err(|_| format!("there is no {}", path.display()))?;
    if chosen.is_none()
        && let Some(input) = newer_input(&path)
    {
        return Err(format!("{} is stale, since {} changed", path.display(), input.display()));
    }
    Ok(path)
}

/// A file that `binary` was built from and that has changed or gone since. Cargo lists them beside
/// the binary, as a Makefile rule.
fn newer_input(binary: &Path) -> Option<PathBuf> {
    let list = binary.with_extension("d");
    let Ok(rule) = fs::read_to_string(&list) else { return Some(list) };
    let built = fs::metadata(binary).and_then(|it| it.modified()).unwrap();
    let rule = rule.replace("\\ ", "\0");
    let mut inputs =
        rule.split_whitespace().skip(1).map(|word| PathBuf::from(word.replace('\0', " ")));
    inputs.find(|input| changed_since(input, built))
}

fn changed_since(path: &Path, time: SystemTime) -> bool {
    let mut children = fs::read_dir(path).into_iter().flatten().flatten();
    !fs::metadata(path).and_then(|it| it.modified()).is_ok_and(|modified| modified <= time)
        || children.any(|child| changed_since(&child.path(), time))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_changed_or_missing_input_makes_the_binary_stale() {
        let temp = tempfile::tempdir().unwrap();
        let [binary, source, dir] = ["bin", "a b.rs", "ebpf"].map(|name| temp.path().join(name));
        let set_time = |path: &Path, hours| {
            let time = SystemTime::now() + Duration::from_hours(hours);
            fs::File::create(path).unwrap().set_modified(time).unwrap();
        };
        fs::create_dir(&dir).unwrap();
        set_time(&source, 0);
        set_time(&binary, 1);
        assert_eq!(newer_input(&binary), Some(binary.with_extension("d")));

        let rule = format!("{0}/bin: {0}/a\\ b.rs {0}/ebpf\n", temp.path().display());
        fs::write(binary.with_extension("d"), rule).unwrap();
        assert_eq!(newer_input(&binary), None);
        set_time(&dir.join("lsm.rs"), 2);
        assert_eq!(newer_input(&binary), Some(dir));
        fs::remove_file(&source).unwrap();
        assert_eq!(newer_input(&binary), Some(source));
    }
}
