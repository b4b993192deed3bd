//! The two things that a stable Rust lacks for building eBPF: the source of `core`, and a linker.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};

use crate::process::{Checked as _, step};
use crate::{cache, cargo, system};

const LINKER_VERSION: &str = "0.13.0";

struct Compiler {
    /// What `rustc -vV` prints.
    description: String,
    sysroot: PathBuf,
}

/// Gets `rust-src` and `bpf-linker`, unless they are there for this very compiler.
pub fn ensure() -> Result<()> {
    let compiler = Compiler::find()?;
    let recipe = format!(
        "bpf-linker {LINKER_VERSION}\n{}\n{}",
        compiler.sysroot.display(),
        compiler.description
    );
    cache::ensure("toolchain", &recipe, |dir| {
        if !compiler.has_source() {
            get_source(&compiler, dir)?;
        }
        build_linker(&compiler, dir)
    })?;
    Ok(())
}

/// A cargo command for the kernel programs, with the settings of `monitor/build.rs`.
pub fn cargo_for_ebpf(subcommand: &str) -> Result<Command> {
    let mut command = cargo::command(subcommand);
    command.args(["--package=monitor-ebpf", "--profile=ebpf"]);
    command.env("RUSTFLAGS", r#"--cfg bpf_target_arch="x86_64" -Ctarget-cpu=v3"#);
    build_library(&mut command, "bpfel-unknown-none", "core")?;
    Ok(command)
}

/// Makes a cargo command build for `target`, with these crates of Rust's library from source.
pub fn build_library(command: &mut Command, target: &str, crates: &str) -> Result<()> {
    command.args([format!("--target={target}"), format!("-Zbuild-std={crates}")]);
    command.env("RUSTC_BOOTSTRAP", "1");
    if !Compiler::find()?.has_source() {
        command.env("__CARGO_TESTS_ONLY_SRC_ROOT", cache::dir("toolchain/rust-src/library")?);
    }
    Ok(())
}

impl Compiler {
    fn find() -> Result<Self> {
        let ask = |flag| Command::new("rustc").arg(flag).current_dir(crate::workspace()).text();
        Ok(Self { description: ask("-vV")?, sysroot: ask("--print=sysroot")?.trim().into() })
    }

    fn field(&self, name: &str) -> Result<&str> {
        let value = self.description.lines().find_map(|l| l.strip_prefix(name)?.strip_prefix(": "));
        value.with_context(|| format!("`rustc -vV` prints no {name}"))
    }

    fn has_source(&self) -> bool {
        self.sysroot.join("lib/rustlib/src/rust/library/core").exists()
    }

    /// The compiler's own LLVM, which spares the user from installing one.
    fn llvm(&self) -> Result<PathBuf> {
        let files = fs::read_dir(self.sysroot.join("lib"))?.flatten();
        let mut llvm =
            files.filter(|f| f.file_name().as_encoded_bytes().starts_with(b"libLLVM.so."));
        let file = llvm.next().context("this Rust has no LLVM library of its own: use rustup's")?;
        Ok(file.path())
    }
}

fn get_source(compiler: &Compiler, dir: &Path) -> Result<()> {
    step("Getting rust-src with rustup");
    let added = Command::new("rustup").args(["component", "add", "rust-src"]).run();
    if added.is_ok() && compiler.has_source() {
        return Ok(());
    }
    step("rustup could not; getting rust-src from conda-forge");
    let prefix = dir.join("conda");
    let package = format!("rust-src={}", compiler.field("release")?);
    system::conda(&prefix, &["--no-deps", &package])
        .context("no rust-src: make `rustup component add rust-src` work, or install micromamba")?;
    fs::rename(prefix.join("lib/rustlib/src/rust"), dir.join("rust-src"))?;
    Ok(fs::remove_dir_all(prefix)?)
}

fn build_linker(compiler: &Compiler, dir: &Path) -> Result<()> {
    step("Building bpf-linker, once");
    let prefix = dir.join("llvm");
    fs::create_dir_all(prefix.join("lib"))?;
    symlink(compiler.llvm()?, prefix.join("lib/libLLVM.so"))?;
    let major = compiler.field("LLVM version")?.split('.').next().unwrap_or_default();
    let run_path = format!("-Clink-arg=-Wl,-rpath,{}/lib", compiler.sysroot.display());
    cargo::command("install")
        .args(["bpf-linker", "--version", LINKER_VERSION, "--locked", "--no-default-features"])
        .args(["--features", &format!("llvm-{major}"), "--root"])
        .arg(dir)
        // LLVM does the work, so optimising the few lines around it would only lengthen the wait.
        .args(["--debug", "--config=profile.dev.debug=false"])
        .args(["--config=profile.dev.debug-assertions=false"])
        .env("LLVM_PREFIX", &prefix)
        .env("CARGO_ENCODED_RUSTFLAGS", run_path)
        .run()
}
