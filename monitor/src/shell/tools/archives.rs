//! Archivers and compressors. What an archive holds is not looked at.

use monitor_common::Effect;

use crate::shell::interpret::Shell;
use crate::shell::options::ToolOptions;
use crate::shell::text::UNKNOWN;
use crate::shell::tree::PathKind;

impl Shell<'_> {
    pub(super) fn tar(&mut self, arguments: &[String]) {
        let valued = "f C T X b I file directory files-from exclude exclude-from strip-components";
        let options = ToolOptions::parse(&with_dashes(arguments), valued);
        self.print(UNKNOWN);
        if options.has("x extract get") && !options.has("O to-stdout") {
            let renames = options.has("strip-components transform xform wildcards");
            let members = if renames { &[] } else { &options.operands[..] };
            self.unpack(options.value("C directory"), members);
        } else if options.has("c r u A create append update delete") {
            if let Some(archive) = options.value("f file").filter(|operand| *operand != "-") {
                self.write(archive);
            }
            if options.has("remove-files") && !options.has("C directory") {
                self.rm("rm", &[&["-r".to_owned()], &options.operands[..]].concat());
            }
        }
    }

    pub(super) fn unzip(&mut self, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, "d P x");
        self.print(UNKNOWN);
        if !options.has("l t p c v z Z") {
            self.unpack(
                options.value("d"),
                if options.has("j x") { &[] } else { options.after(1) },
            );
        }
    }

    /// Records the extraction of `members` into `directory`, or of `DIR/*` if none is named.
    fn unpack(&mut self, directory: Option<&str>, members: &[String]) {
        for member in members {
            if let Some(path) =
                self.locate_target(&format!("{}/{member}", directory.unwrap_or(".")), false)
            {
                self.record(&path, Effect::Content, self.tree.kind(&path) == PathKind::Directory);
            }
        }
        if let Some(path) =
            directory.filter(|_| members.is_empty()).and_then(|it| self.locate_target(it, true))
        {
            self.record(&path.join("*"), Effect::Content, false);
        }
        self.mark_opaque();
    }

    pub(super) fn compress(&mut self, tool: &str, arguments: &[String]) {
        let options = ToolOptions::parse(arguments, "S T o suffix threads");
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
        for operand in &options.operands {
            let Some(path) = self.locate_target(operand, false) else { continue };
            if self.tree.kind(&path) == PathKind::Directory {
                if options.has("r recursive") {
                    self.record(&path, Effect::Content, true);
                }
                continue;
            }
            let made = if expands {
                operand.strip_suffix(suffix).map(str::to_owned)
            } else {
                Some(format!("{operand}{suffix}"))
            };
            self.write(options.value("o").or(made.as_deref()).unwrap_or(UNKNOWN));
            if !keeps {
                self.remove_at(&path, false);
            }
        }
    }
}

/// Rewrites tar's old style, `xfC archive directory`, as options with dashes.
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
