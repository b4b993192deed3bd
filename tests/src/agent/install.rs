//! Puts the pinned clients on the `PATH` of a scratch tree.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, makedev};
use rustix::mount::MountFlags;

use super::Client;
use crate::Scratch;

/// Links each client's plain name to its program, as npm does. Needs private mounts.
pub(super) fn provide_clients(s: &Scratch) {
    let modules = mount_for_all_users(&installation(), s.dir.join("clients")).join("node_modules");
    for client in Client::ALL {
        let program = match client {
            Client::Claude => "@anthropic-ai/claude-code-linux-x64/claude",
            Client::Codex => "@openai/codex/bin/codex.js",
            Client::Gemini => "@google/gemini-cli/bundle/gemini.js",
            Client::Copilot => "@github/copilot/npm-loader.js",
            // The one that also runs without AVX2, as in a guest.
            Client::Opencode => "opencode-linux-x64-baseline/bin/opencode",
            Client::Qwen => "@qwen-code/qwen-code/cli-entry.js",
        };
        link(s, &modules.join(program), client.name());
    }
    let node = fs::canonicalize(crate::which("node").expect("node on the PATH")).unwrap();
    if !node.starts_with("/usr") {
        let prefix = mount_for_all_users(node.ancestors().nth(2).unwrap(), s.dir.join("node"));
        link(s, &prefix.join("bin/node"), "node");
    }
}

/// Copilot CLI's sandbox needs it open to all, as udev has it. Needs private mounts.
pub(super) fn provide_tun_device() {
    if rustix::mount::mount("tmpfs", "/dev/net", "tmpfs", MountFlags::empty(), None).is_ok() {
        let (path, all) = ("/dev/net/tun", Mode::from_raw_mode(0o666));
        rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, all, makedev(10, 200)).unwrap();
        rustix::fs::chmod(path, all).unwrap();
    }
}

/// The directory into which `cargo xtask setup --tests` installed the pinned clients.
fn installation() -> PathBuf {
    let dir = crate::machine::cache_dir("clients");
    let installed = fs::read_to_string(dir.join("package-lock.json")).unwrap_or_default();
    let current = installed == include_str!("../../package-lock.json");
    assert!(current, "the pinned clients are not installed: run `cargo xtask setup --tests`");
    dir
}

/// Shows `dir`, which may be in root's home, at a place that an ordinary user can get to.
fn mount_for_all_users(dir: &Path, place: PathBuf) -> PathBuf {
    fs::create_dir_all(&place).unwrap();
    rustix::mount::mount_bind(dir, &place).unwrap();
    place
}

fn link(s: &Scratch, program: &Path, name: &str) {
    // An earlier conversation may have made the link.
    let _ = symlink(program, s.bin.with_file_name(name));
}
