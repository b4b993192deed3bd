//! The .deb, the .rpm and the tarball, from the files in `packaging/`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};

use crate::cargo::{self, Binary, Profile};
use crate::process::{Checked as _, step};
use crate::processor::{Processor, can_build_arm64};
use crate::{cache, system, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Debian wants an address, and the project has none.
const MAINTAINER: &str = "The agentwatch contributors <agentwatch@noreply.invalid>";
const POLICY: &str = "packaging/policy.toml";

/// Files of the checkout, and where they go beneath the prefix.
const FILES: [(&str, &str); 7] = [
    ("packaging/agentwatch.socket", "lib/systemd/system/agentwatch.socket"),
    ("packaging/prometheus-rules.yml", "share/doc/agentwatch/prometheus-rules.yml"),
    ("packaging/agentwatch.service", "lib/systemd/system/agentwatch.service"),
    ("packaging/retire", "libexec/agentwatch/retire"),
    ("LICENSE-APACHE", "share/doc/agentwatch/LICENSE-APACHE"),
    ("LICENSE-MIT", "share/doc/agentwatch/LICENSE-MIT"),
    ("monitor-ebpf/LICENSE-GPL2", "share/doc/agentwatch/LICENSE-GPL2"),
];

pub struct Packages {
    pub deb: PathBuf,
    pub rpm: PathBuf,
    pub tarball: PathBuf,
}

/// Builds the packages into `target/dist`, and prints their paths.
pub fn main(only_native: bool) -> Result<()> {
    // In the dev profile: it runs once, and an optimised link takes minutes.
    let mut build = cargo::command("build");
    build.args(["--package=xtask-manuals", cargo::MESSAGES]);
    let manuals = cargo::program(&cargo::artifacts(&mut build)?, "xtask-manuals")?;
    let mut processors = vec![Processor::NATIVE];
    match Processor::NATIVE {
        Processor::X86_64 if !only_native && can_build_arm64() => processors.push(Processor::Arm64),
        Processor::X86_64 if !only_native => {
            step("Leaving arm64 out: install aarch64-linux-gnu-gcc")
        }
        _ => {}
    }
    for processor in processors {
        let packages = package(&cargo::build_for(processor, Profile::Release)?, &manuals)?;
        for file in [packages.deb, packages.rpm, packages.tarball] {
            println!("{}", file.display());
        }
    }
    Ok(())
}

/// Packages `binary` with the pages that the program `manuals` writes. Only the release build goes
/// into `target/dist`, from where people install it.
pub fn package(binary: &Binary, manuals: &Path) -> Result<Packages> {
    system::install(&[("binutils", "strip"), ("dpkg", "dpkg-deb"), ("rpm", "rpmbuild")])?;
    step("Packaging");
    let name = if binary.profile == Profile::Release { "dist" } else { "dist-debug" };
    let (processor, mut out) = (binary.processor, cargo::target_dir()?.join(name));
    // Apart, so that `agentwatch_*.deb` is one file.
    out.extend((processor != Processor::NATIVE).then_some(processor.debian_name()));
    cache::make_empty(&out)?;
    let work = tempfile::tempdir_in(&out)?;

    let common = work.path().join("common");
    fs::create_dir_all(common.join("bin"))?;
    processor
        .tool("strip")
        .args(["-R.comment", "-o"])
        .arg(common.join("bin/agentwatch"))
        .arg(&binary.path)
        .run()?;
    write_manuals(manuals, &common.join("share"))?;

    let (debian, name) = (processor.debian_name(), processor.name());
    let packages = Packages {
        deb: out.join(format!("agentwatch_{VERSION}_{debian}.deb")),
        rpm: out.join(format!("agentwatch-{VERSION}-1.{name}.rpm")),
        tarball: out.join(format!("agentwatch-{VERSION}-{name}-linux.tar.gz")),
    };
    deb(debian, &common, &work.path().join("deb"), &packages.deb)?;
    rpm(name, &common, &work.path().join("rpm"), &packages.rpm)?;
    tarball(&common, &work.path().join(format!("agentwatch-{VERSION}")), &packages.tarball)?;
    Ok(packages)
}

/// Fails if lintian finds an error in the .deb.
pub fn lint(packages: &Packages) -> Result<()> {
    system::install(&[("lintian", "lintian")])?;
    Command::new("lintian").args(["--allow-root", "--fail-on=error"]).arg(&packages.deb).run()
}

fn write_manuals(manuals: &Path, share: &Path) -> Result<()> {
    Command::new(manuals).arg(share).run()?;
    Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(share.join("man")).run()
}

fn deb(processor: &str, common: &Path, root: &Path, file: &Path) -> Result<()> {
    lay_out(common, root, &root.join("usr"), "/usr")?;
    // `postinst` puts it in place.
    fs::remove_file(root.join("etc/agentwatch/policy.toml"))?;
    place(POLICY, &root.join("usr/share/agentwatch/policy.toml"), &[])?;
    let date =
        Command::new("date").args(["-uR", "-r"]).arg(workspace().join("Cargo.toml")).text()?;
    let fields = [("@VERSION@", VERSION), ("@MAINTAINER@", MAINTAINER), ("@DATE@", date.trim())];
    let docs = root.join("usr/share/doc/agentwatch");
    for name in ["changelog", "copyright"] {
        place(&format!("packaging/debian/{name}"), &docs.join(name), &fields)?;
    }
    Command::new("gzip").args(["-9", "--no-name"]).arg(docs.join("changelog")).run()?;
    // Debian's zsh looks for packages' completions under a name of its own.
    let zsh = root.join("usr/share/zsh");
    fs::rename(zsh.join("site-functions"), zsh.join("vendor-completions"))?;
    let usage = Command::new("du").args(["-sk", "--apparent-size"]).arg(root).text()?;
    let kib = usage.split('\t').next().unwrap_or_default();
    let fields = [&fields[..], &[("@KIB@", kib), ("@PROCESSOR@", processor)]].concat();
    for name in ["control", "postinst", "postrm", "prerm"] {
        place(&format!("packaging/debian/{name}"), &root.join("DEBIAN").join(name), &fields)?;
    }
    open_to_all(root)?;
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zgzip", "--build"])
        .args([root, file])
        .text()?;
    Ok(())
}

fn rpm(processor: &str, common: &Path, work: &Path, file: &Path) -> Result<()> {
    let (root, spec) = (work.join("tree"), work.join("agentwatch.spec"));
    lay_out(common, &root, &root.join("usr"), "/usr")?;
    open_to_all(&root)?;
    place("packaging/agentwatch.spec", &spec, &[("@VERSION@", VERSION)])?;
    let mut build = Command::new("rpmbuild");
    for (name, dir) in [("_topdir", work), ("_dbpath", work), ("tree", &root)] {
        build.arg(format!("--define={name} {}", dir.display()));
    }
    build.args(["--quiet", "-bb", "--target", processor]).arg(spec).text()?;
    Ok(fs::rename(
        work.join("RPMS").join(processor).join(file.file_name().unwrap_or_default()),
        file,
    )?)
}

fn tarball(common: &Path, root: &Path, file: &Path) -> Result<()> {
    lay_out(common, root, root, "/usr/local")?;
    place("packaging/install.sh", &root.join("install.sh"), &[])?;
    open_to_all(root)?;
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name", "-czf"]).arg(file);
    tar.current_dir(root.join("..")).args(root.file_name()).run()
}

/// Puts the host policy beneath `root`, and in `dir` all that will be installed at `prefix`.
fn lay_out(common: &Path, root: &Path, dir: &Path, prefix: &str) -> Result<()> {
    place(POLICY, &root.join("etc/agentwatch/policy.toml"), &[])?;
    fs::create_dir(root.join("etc/agentwatch/policy.d"))?;
    Command::new("cp").arg("-RT").args([common, dir]).run()?;
    let program = format!("{prefix}/bin/agentwatch");
    let relocate = [("/usr/bin/agentwatch", program.as_str())];
    FILES.iter().try_for_each(|(source, path)| place(source, &dir.join(path), &relocate))
}

/// Copies a text file of the checkout, with replacements.
fn place(source: &str, file: &Path, replacements: &[(&str, &str)]) -> Result<()> {
    let text = fs::read_to_string(workspace().join(source)).context(source.to_owned())?;
    let text = replacements.iter().fold(text, |text, (from, to)| text.replace(from, to));
    fs::create_dir_all(file.parent().context("a file needs a directory")?)?;
    fs::write(file, &text)?;
    let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
    Ok(fs::set_permissions(file, Permissions::from_mode(mode))?)
}

/// Undoes the builder's umask.
fn open_to_all(root: &Path) -> Result<()> {
    Command::new("chmod").args(["-R", "u=rwX,go=rX,ug-s"]).arg(root).run()
}
