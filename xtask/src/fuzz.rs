//! `cargo xtask fuzz`: runs the targets of `monitor/src/fuzz.rs` under libFuzzer.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process::{Checked as _, step};
use crate::{cargo, system, toolchain, workspace};

const LIBFUZZER: &str = "/usr/lib/llvm-19/lib/libFuzzer.a";
const TARGETS: [&str; 2] = ["requests", "globs"];
/// An input fails if it takes more memory or time than this.
const LIMITS: [&str; 3] = ["-rss_limit_mb=256", "-timeout=10", "-max_len=16384"];
const COVERAGE: [&str; 4] = ["level=3", "inline-8bit-counters", "pc-table", "trace-compares"];

#[derive(clap::Args)]
pub struct Args {
    /// Only this target
    #[arg(value_parser = TARGETS)]
    target: Option<String>,
    /// How long to run each
    #[arg(long, default_value_t = 600)]
    seconds: u32,
}

pub fn main(args: &Args) -> Result<()> {
    let work = cargo::target_dir()?.join("fuzz");
    fs::create_dir_all(&work)?;
    build(&work.join("fuzzer"))?;
    for target in
        TARGETS.into_iter().filter(|it| args.target.as_ref().is_none_or(|only| only == it))
    {
        step(&format!("Fuzzing {target}; what fails is kept in {}", work.display()));
        fs::create_dir_all(work.join(target))?;
        let seeds = fs::read_to_string(workspace().join(format!("monitor/fuzz/{target}.txt")))?;
        for (index, seed) in seeds.lines().enumerate() {
            fs::write(work.join(format!("{target}/seed-{index}")), seed.trim_start_matches('!'))?;
        }
        let mut fuzzer = Command::new(work.join("fuzzer"));
        fuzzer.current_dir(&work).env("FUZZ_TARGET", target).args(LIMITS);
        fuzzer
            .args([&format!("-max_total_time={}", args.seconds), "-print_final_stats=1", target])
            .run()?;
    }
    Ok(())
}

/// Only agentwatch's own code is instrumented, with what it instantiates of its libraries.
fn build(fuzzer: &Path) -> Result<()> {
    toolchain::ensure()?;
    system::install(&[("g++", "c++"), ("libfuzzer-19-dev", LIBFUZZER)])?;
    step("Building the fuzzer");
    let mut build = cargo::command("rustc");
    build.args(["--package=agentwatch", "--lib", "--crate-type=staticlib", "--profile=e2e", "--"]);
    build.args(["--cfg=fuzzing", "-Cdebug-assertions", "-Cpasses=sancov-module"]);
    build.args(COVERAGE.map(|it| format!("-Cllvm-args=-sanitizer-coverage-{it}"))).run()?;
    let library = cargo::target_dir()?.join("e2e/libagentwatch.a");
    Command::new("c++")
        .arg(LIBFUZZER)
        .arg(library)
        .args(["-Wl,--gc-sections", "-o"])
        .arg(fuzzer)
        .run()
}
