//! What real builds cost.

use std::env;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use agentwatch_tests::Exec as _;

use crate::bench::Bench;
use crate::floor::{empty_programs, fence};
use crate::rounds::paired;

const CRATE: &str = r#"[package]
name = "sample"
edition = "2024"

[dependencies]
anyhow = "1"
regex = "1"
serde_json = "1"
"#;
const PACKAGE: &str = r#"{"dependencies": {"eslint": "9", "lodash": "4", "rxjs": "7", "typescript": "5", "webpack": "5"}}"#;

pub fn builds() {
    let b = &Bench::new();
    b.s.write("Cargo.toml", CRATE);
    b.s.write("src/main.rs", "fn main() {}\n");
    b.s.write("package.json", PACKAGE);
    // The user's own toolchains and their settings; the caches are the scratch home's.
    let shell = |script: &str| {
        let own_home = env::var_os("HOME").unwrap_or_default();
        let mut command = b.s.command("sh");
        command.env("RUSTUP_HOME", Path::new(&own_home).join(".rustup"));
        let is_scratch = |name: &str| matches!(name, "HOME" | "AGENTWATCH_HOME" | "CARGO_HOME");
        command.envs(env::vars().filter(|(name, _)| !is_scratch(name)));
        command.args(["-ec", script]);
        command
    };
    shell("cargo fetch; npm install --no-audit --no-fund").finish().ok();
    let run = format!("{} run --fail-on=alert --", b.s.bin.display());
    for (clean, build, rounds) in [
        ("target", "cargo build --offline", 17),
        ("node_modules", "npm ci --offline --no-audit", 25),
    ] {
        let time = |command: &mut Command| {
            shell(&format!("rm -rf {clean}; sync")).finish().ok();
            let start = Instant::now();
            command.finish().ok();
            start.elapsed().as_secs_f64()
        };
        let least = || {
            let _attached = empty_programs();
            time(fence(&[&b.s.dir, &env::temp_dir(), Path::new("/dev")], &mut shell(build)))
        };
        let [bare, floor, ours] = &paired(
            b,
            &format!("{build}, from start to exit (s)"),
            rounds,
            [
                ("bare", &|| time(&mut shell(build))),
                ("empty programs and Landlock", &least),
                ("agentwatch, enforcing", &|| time(&mut shell(&format!("{run} {build}")))),
            ],
        );
        (ours / bare).target("over bare", 1.02);
        (floor / bare).show("the floor, over bare");
    }
}
