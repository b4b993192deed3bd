//! Builds the benchmarks in `benches/speed`, gets their peers, and runs them.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cargo::{self, Profile};
use crate::process::{Checked as _, as_root, step};
use crate::processor::Processor::X86_64;
use crate::vm::{Boot, Guest, Init, Kernel, Layer};
use crate::{cache, system};

/// The one benchmark that runs in guests. It needs each refusing layer, and auditd takes over a machine's
/// audit system.
const IN_GUEST: &str = "layers";
const FATRACE: &str = "/usr/sbin/fatrace";

const PEERS: &[(&str, &str)] =
    &[("bpftrace", "bpftrace"), ("fatrace", "fatrace"), ("strace", "strace"), ("npm", "npm")];

const DOOVER: &str = "doover@0.2.3";

fn doover() -> Result<PathBuf> {
    let dir = cache::ensure("doover", DOOVER, |dir| {
        step("Building doover");
        cargo::command("install").args([DOOVER, "--locked", "--root"]).arg(dir).run()
    })?;
    Ok(dir.join("bin/doover"))
}

/// Runs the named benchmarks, or all.
pub fn main(names: &[String]) -> Result<()> {
    system::install(PEERS)?;
    let agentwatch = cargo::build(Profile::Release)?.path;
    step("Building the benchmarks");
    let mut build = cargo::command("bench");
    build.args(["--package=xtask", "--bench=speed", "--no-run", cargo::MESSAGES]);
    let speed = cargo::program(&cargo::artifacts(&mut build)?, "speed")?;

    let native: Vec<_> = names.iter().filter(|name| *name != IN_GUEST).collect();
    if names.is_empty() || !native.is_empty() {
        let needs_doover = names.is_empty() || names.iter().any(|name| name == "history");
        as_root("the benchmarks", &speed)?
            .envs(needs_doover.then(doover).transpose()?.map(|path| ("DOOVER", path)))
            .env("AGENTWATCH_BIN", &agentwatch)
            .args(&native)
            .run()?;
    }
    if names.is_empty() || native.len() < names.len() {
        for (layer, name) in [(Layer::Lsm, "bpf-lsm"), (Layer::Override, "bpf-override")] {
            let guest = Guest::new(X86_64)?;
            guest.add(&agentwatch, Path::new("/usr/local/bin/agentwatch"))?;
            guest.add(&speed, Path::new("/usr/local/bin/speed"))?;
            guest.add(Path::new(FATRACE), Path::new(FATRACE))?;
            let boot =
                Boot { kernel: Kernel::V6_12, init: Init::Shell, layer, disk: None, kvm: false };
            guest.run(boot, &format!("speed layer {name}"))?;
        }
    }
    Ok(())
}
