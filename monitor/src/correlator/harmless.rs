//! Harmless changes that ordinary tools attempt outside the allowed set, which raise no alert.

use super::declared::contains;
use crate::records::{Op, Write};
use crate::sys::BytePath;

/// The programs that hard-link files out of a store, and copy them if they cannot.
const LINKERS: [&str; 11] =
    ["git", "node", "pnpm", "yarn", "bun", "deno", "uv", "pixi", "mamba", "micromamba", "python"];
/// The directories that such stores have in their paths.
const STORES: [&str; 7] =
    ["/objects/", "/store/", "/.pnpm-store/", "/pkgs/", "/cache/", "/.cache/", "/node_modules/"];

/// Whether `write` only hard-links or touches the file `original` in a package store or a cloned
/// repository.
pub(crate) fn shares_from_store(write: &Write, original: &BytePath) -> bool {
    let program = write.exe.base_name().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let by_linker = LINKERS.contains(&program) && matches!(write.op, Op::Link | Op::Chmod);
    (by_linker || write.op == Op::Utime)
        && STORES.iter().any(|store| contains(original.as_bytes(), store))
}

/// Whether `write` is an attempt that changed nothing, and whose failure its program expects.
pub(crate) fn is_probe(write: &Write) -> bool {
    let path = write.path.as_bytes();
    // Python caches bytecode beside any library, and some runtimes look for a tracer.
    let expected = contains(path, "/__pycache__")
        || (path.starts_with(b"/sys/kernel/") && path.ends_with(b"/trace_marker"));
    expected && !write.happened()
}
