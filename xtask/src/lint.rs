//! Formatting and linters, for every language in the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::{Checked as _, step};
use crate::{cargo, clients, system, toolchain, workspace};

/// Directories of what was built or downloaded, or was stored by a release and must not change.
const NOT_SOURCES: &[&str] = &[".git", "node_modules", "target", "tests/data/released"];

/// Runs every check, with warnings as errors.
pub fn main() -> Result<()> {
    toolchain::ensure()?;
    system::install(&[("shellcheck", "shellcheck")])?;
    step("Checking formatting");
    cargo::command("fmt").args(["--all", "--check"]).run()?;
    step("Linting shell scripts");
    let sources = sources(workspace())?;
    Command::new("shellcheck").args(sources.iter().filter(|file| is_shell(file))).run()?;
    step("Linting JavaScript");
    javascript(
        sources.iter().filter(|file| file.extension().is_some_and(|it| it == "js" || it == "mjs")),
    )?;
    step("Linting Rust");
    cargo::for_host_crates("clippy").args(["--all-targets", "--", "-Dwarnings"]).run()?;
    step("Linting the kernel programs");
    toolchain::cargo_for_ebpf("clippy")?.args(["--", "-Dwarnings"]).run()
}

/// Checks copies of `files`, beside the packages that they import.
fn javascript<'a>(files: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let tools = clients::install_locked(
        "javascript",
        "the linters for JavaScript",
        &workspace().join("xtask/javascript"),
    )?;
    let dir = tempfile::tempdir_in(&tools)?;
    let mut names = Vec::new();
    for file in files {
        let name = file.file_name().unwrap_or_default();
        fs::copy(file, dir.path().join(name))?;
        names.push(name);
    }
    let types = "tsc --noEmit --allowJs --checkJs --strict --skipLibCheck --module preserve --target esnext";
    for line in ["prettier --check", "eslint --max-warnings=0", types] {
        let mut words = line.split(' ');
        let mut tool =
            Command::new(tools.join("node_modules/.bin").join(words.next().unwrap_or_default()));
        tool.args(words)
            .args(&names)
            .current_dir(&dir)
            .env("PATH", clients::path_with_node()?)
            .run()?;
    }
    Ok(())
}

/// Every file beneath `dir` that is the project's own source.
fn sources(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            files.push(entry.path());
        } else if entry.file_type()?.is_dir()
            && !NOT_SOURCES.iter().any(|end| entry.path().ends_with(end))
        {
            files.extend(sources(&entry.path())?);
        }
    }
    Ok(files)
}

fn is_shell(file: &Path) -> bool {
    let runs_in_a_shell = |text: String| {
        text.lines().next().is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"))
    };
    match file.extension() {
        Some(extension) => extension == "sh",
        None => fs::read_to_string(file).is_ok_and(runs_in_a_shell),
    }
}
