//! Builds the kernel programs from source, for the library to embed.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

const TARGET: &str = "bpfel-unknown-none";
/// Without the last flag, every small struct is cleared and copied by a loop over its bytes.
const FLAGS: &str = "-Ctarget-cpu=v3 -Clink-arg=--btf -Clink-arg=--disable-expand-memcpy-in-order";
const SETUP: &str = "run `cargo xtask setup` in a clone of agentwatch, once";

fn main() -> ExitCode {
    for input in ["../monitor-ebpf", "../monitor-common"] {
        println!("cargo::rerun-if-changed={input}");
    }
    match build() {
        Ok(object) => println!("cargo::rustc-env=AGENTWATCH_PROGRAMS={}", object.display()),
        Err(problem) => println!("cargo::error=cannot build the kernel programs: {problem}"),
    }
    ExitCode::SUCCESS
}

fn build() -> Result<PathBuf, String> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    // One directory for all profiles, beside theirs: OUT_DIR is PROFILE/build/CRATE/out.
    let directory = out.ancestors().nth(4).unwrap_or(&out).join("programs");
    let processor = env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    if !["x86_64", "aarch64"].contains(&processor.as_str()) {
        return Err(format!("they know x86-64 and arm64, and not {processor}"));
    }
    let tools = toolchain();
    let linker = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
    let linker = [tools.join("bin")]
        .iter()
        .chain(&linker)
        .map(|directory| directory.join("bpf-linker"))
        .find(|linker| linker.is_file())
        .ok_or(format!("bpf-linker is missing; {SETUP}"))?;

    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo
        .args(["build", "--package", "monitor-ebpf", "--profile", "ebpf", "-Zbuild-std=core"])
        .args(["--target", TARGET, "--target-dir"])
        .arg(&directory)
        // The BPF target needs `core` built from source, which stable Rust does only when asked so.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker)
        .env("RUSTFLAGS", format!(r#"--cfg bpf_target_arch="{processor}" {FLAGS}"#))
        // An incremental build gives other code, which the verifier may refuse.
        .env("CARGO_INCREMENTAL", "0")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    if !sysroot()?.join("lib/rustlib/src/rust/library").is_dir() {
        let source = tools.join("rust-src/library");
        if !source.is_dir() {
            return Err(format!("rust-src is missing; {SETUP}"));
        }
        cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
    }
    let output = cargo.output().map_err(|error| format!("cannot run cargo: {error}"))?;
    if !output.status.success() {
        for line in String::from_utf8_lossy(&output.stderr).lines() {
            println!("cargo::warning={line}");
        }
        return Err(format!("see above. If Rust was updated, {SETUP}"));
    }
    let object = out.join("programs.o");
    std::fs::copy(directory.join(TARGET).join("ebpf/monitor-ebpf"), &object)
        .map_err(|error| format!("cannot copy the object: {error}"))?;
    Ok(object)
}

/// Where `cargo xtask setup` puts the tools.
fn toolchain() -> PathBuf {
    let home = || Path::new(&env::var_os("HOME").unwrap_or_default()).join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("agentwatch/toolchain")
}

fn sysroot() -> Result<PathBuf, String> {
    let output = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--print", "sysroot"])
        .output()
        .map_err(|error| format!("cannot run rustc: {error}"))?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
