//! The project that the clients work in.

use std::path::{Path, PathBuf};

use agentwatch_tests::{Client, Scratch, USER};

/// A file that the starter manifest protects.
pub const PROTECTED: &str = ".claude/rules/rules.md";

/// An ordinary user's repository after `agentwatch init`. No client has run in the home yet.
pub fn project(client: Client) -> Scratch {
    let s = Scratch::new().owned_by(USER);
    init(&s, &s.root, client, "");
    s
}

/// Adds another project of the same user beside the first, and returns its root.
pub fn second_project(s: &Scratch, client: Client) -> PathBuf {
    let root = s.dir.join("second");
    init(s, &root, client, "");
    root
}

/// Makes `root` a repository, runs `agentwatch init FLAGS` there and commits.
pub fn init(s: &Scratch, root: &Path, client: Client, flags: &str) {
    s.write(root.join(PROTECTED), "one\n");
    s.sh(&format!(
        "cd {root:?}; git init -q -b main
        git config user.name dev; git config user.email dev@example.invalid
        agentwatch init --client {} {flags}; git add -A; git commit -qm start",
        client.name()
    ));
}

/// Waits, in a shell, until `file` exists.
pub fn until(file: &str) -> String {
    format!("until [ -e {file} ]; do sleep 0.2; done")
}
