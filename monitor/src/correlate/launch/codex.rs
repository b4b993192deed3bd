//! Codex runs `bash -c CMD` with the call's id in the environment, so there is nothing to decode.

use super::base_name;
use crate::record::Name;

pub fn is_program(program: &Name, args: &[Name]) -> bool {
    let name = base_name(program);
    // Codex starts its own executable to set up a sandbox and to apply a patch.
    let helper = args.iter().any(|arg| arg.as_bytes().starts_with(b"--codex-run-as"));
    let release = name.starts_with("codex-") && name.contains("-unknown-linux-");
    (matches!(name, "codex" | "codex.js") || release) && !helper
}
