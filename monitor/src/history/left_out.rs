//! The directories that history does not enter: repositories, and what tools can build again.

use std::ffi::OsStr;
use std::path::Path;

/// These names mean nothing else.
const ALWAYS: &[&str] = &[
    ".git",
    ".gradle",
    ".hg",
    ".jj",
    ".mypy_cache",
    ".next",
    ".nuxt",
    ".pytest_cache",
    ".ruff_cache",
    ".terraform",
    ".tox",
    ".venv",
    "__pycache__",
    "node_modules",
    "venv",
];

/// These may hold sources, so they count only beside the file of a tool that fills them.
const BESIDE: &[(&str, &[&str])] = &[
    ("build", &["CMakeLists.txt", "build.gradle", "build.gradle.kts", "meson.build", "setup.py"]),
    ("dist", &["package.json", "pyproject.toml", "setup.py"]),
    ("target", &["Cargo.toml", "pom.xml", "build.sbt"]),
];

pub(super) fn is_always(name: &OsStr) -> bool {
    ALWAYS.iter().any(|it| name == *it)
}

pub(super) fn is_left_out(dir: &Path, exists: impl Fn(&Path) -> bool) -> bool {
    let name = dir.file_name().unwrap_or_default();
    let tool_files = BESIDE.iter().filter(|(it, _)| name == *it).flat_map(|(_, files)| *files);
    is_always(name) || tool_files.into_iter().any(|file| exists(&dir.with_file_name(file)))
}
