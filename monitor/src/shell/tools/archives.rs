//! Archivers and compressors. What an archive holds is not looked at.

use crate::shell::interpret::Shell;
use crate::shell::options::Options;
use crate::shell::tree::Kind;
use crate::shell::{Effect, UNKNOWN};

impl Shell<'_> {
    pub(super) fn tar(&mut self, arguments: &[String]) {
        let valued = "f C T X b I file directory files-from exclude exclude-from strip-components";
        let options = Options::parse(&with_dashes(arguments), valued);
        self.print(UNKNOWN);
        if options.has("x extract get") && !options.has("O to-stdout") {
            let renames = options.has("strip-components transform xform wildcards");
            let members = if renames { &[] } else { &options.operands[..] };
            self.unpack(options.value("C directory"), members);
        } else if options.has("c r u A create append update delete") {
            if let Some(archive) = options.value("f file").filter(|name| *name != "-") {
                self.write(archive);
            }
            if options.has("remove-files") && !options.has("C directory") {
                self.rm("rm", &[&["-r".to_owned()], &options.operands[..]].concat());
            }
        }
    }

    pub(super) fn unzip(&mut self, arguments: &[String]) {
        let options = Options::parse(arguments, "d P x");
        self.print(UNKNOWN);
        if !options.has("l t p c v z Z") {
            self.unpack(
                options.value("d"),
                if options.has("j x") { &[] } else { options.after(1) },
            );
        }
    }

    /// Whatever an archive holds lands in its directory, which `*` stands for when no member is named.
    fn unpack(&mut self, directory: Option<&str>, members: &[String]) {
        for member in members {
            if let Some(path) = self.aim(&format!("{}/{member}", directory.unwrap_or(".")), false) {
                self.record(&path, Effect::Content, self.tree.kind(&path) == Kind::Directory);
            }
        }
        if let Some(path) =
            directory.filter(|_| members.is_empty()).and_then(|it| self.aim(it, true))
        {
            self.record(&path.join("*"), Effect::Content, false);
        }
        self.opaque();
    }

    pub(super) fn compress(&mut self, tool: &str, arguments: &[String]) {
        let options = Options::parse(arguments, "S T o suffix threads");
        if options.has("c t l stdout to-stdout test list") || options.operands.is_empty() {
            return self.print(UNKNOWN);
        }
        let suffix = options.value("S suffix").unwrap_or(match tool {
            "gzip" | "gunzip" => ".gz",
            "bzip2" | "bunzip2" => ".bz2",
            "xz" | "unxz" => ".xz",
            _ => ".zst",
        });
        let expands = tool.contains("un") || options.has("d decompress");
        let keeps = options.has("k keep") || (suffix == ".zst" && !options.has("rm"));
        for name in &options.operands {
            let Some(path) = self.aim(name, false) else { continue };
            if self.tree.kind(&path) == Kind::Directory {
                if options.has("r recursive") {
                    self.record(&path, Effect::Content, true);
                }
                continue;
            }
            let made = if expands {
                name.strip_suffix(suffix).map(str::to_owned)
            } else {
                Some(format!("{name}{suffix}"))
            };
            self.write(options.value("o").or(made.as_deref()).unwrap_or(UNKNOWN));
            if !keeps {
                self.remove_at(&path, false);
            }
        }
    }
}

/// tar's old style, `xfC archive directory`, in the usual one.
fn with_dashes(arguments: &[String]) -> Vec<String> {
    let Some((letters, rest)) = arguments.split_first().filter(|it| !it.0.starts_with('-')) else {
        return arguments.to_vec();
    };
    let mut rest = rest.iter().cloned();
    let mut usual = Vec::new();
    for letter in letters.chars() {
        usual.push(format!("-{letter}"));
        usual.extend("fCTXbI".contains(letter).then(|| rest.next()).flatten());
    }
    usual.extend(rest);
    usual
}
