//! What each program would change. One that is not known here is opaque.

mod archives;
mod copy;
mod editors;
mod files;
mod find;
mod interpreters;
mod printers;
mod table;
mod wrappers;

use super::dialect::Dialect;
use super::handoff::Handoff;
use super::interpret::{Shell, Status};
use super::text::{UNKNOWN, is_among, is_known};

/// Programs and builtins that change no file, whatever their arguments.
const READERS: &str = "cat echo printf ls grep egrep fgrep rg head tail wc diff cmp comm cut tr \
    stat file pwd basename dirname realpath readlink seq sleep date which type whereis whoami id \
    uname hostname printenv du df ps pgrep free uptime nproc jq nl od hexdump strings tac rev paste \
    join fold fmt column expand unexpand expr bc md5sum sha1sum sha256sum sha512sum b2sum cksum \
    base64 base32 zcat bzcat xzcat zgrep less more man yes tty locale getent groups lsof lsattr \
    getfacl getfattr shellcheck wait jobs kill disown umask ulimit hash dirs times help unalias sync";

/// Whether the program `name` changes no file, whatever its arguments.
pub(crate) fn only_reads(name: &str) -> bool {
    is_among(name, READERS)
}

impl Shell<'_> {
    /// Follows the program that `command` names.
    pub(super) fn program(&mut self, command: &str, arguments: &[String]) -> Status {
        let name = command.rsplit('/').next().unwrap_or(command);
        if self.list_program(command, arguments) {
            return self.nested(|shell| shell.wrapper(name, arguments));
        }
        self.analysis.handoffs.extend(Handoff::of(name, arguments));
        if name == "agentwatch" {
            self.analysis
                .agentwatch
                .push(arguments.iter().map(|it| it.replace(UNKNOWN, "?")).collect());
        }
        if command.contains('/') {
            if let Some(text) = self.script_in(command) {
                let is_shell = |line: &str| !line.starts_with("#!") || line.ends_with("sh");
                if let Some(line) = text.lines().next().filter(|line| is_shell(line)) {
                    let dialect = Dialect::of(line.strip_prefix("#!").unwrap_or_default());
                    return self.child_shell(
                        dialect,
                        &text,
                        &[&[command.to_owned()], arguments].concat(),
                    );
                }
            }
            // A project's own `./install` is not the system's.
            if !command.ends_with(&format!("bin/{name}")) && name != "agentwatch" {
                return self.mark_opaque();
            }
        }
        if only_reads(name) {
            return self.printer(name, arguments);
        }
        if arguments.first().is_some_and(|first| is_among(first, "--help --version")) {
            self.print(UNKNOWN);
            return None;
        }
        if let Some(language) = interpreters::language(name) {
            self.interpreter(name, language, arguments);
        }
        self.set_tool(name);
        match name {
            "git" => return self.subshell(|shell| shell.git(arguments)),
            "find" => self.find(arguments),
            "rm" | "unlink" | "trash" | "trash-put" => self.rm(name, arguments),
            "rmdir" => self.rmdir(arguments),
            "mkdir" => self.mkdir(arguments),
            "touch" => self.touch(arguments),
            "chmod" | "chown" | "chgrp" | "chattr" => self.chmod(name, arguments),
            "tee" => self.tee(arguments),
            "dd" => self.dd(arguments),
            "cp" => self.cp(arguments),
            "mv" => self.mv(arguments),
            "ln" | "link" => self.ln(arguments),
            "install" => self.install(arguments),
            "rsync" => self.rsync(arguments),
            "sed" | "gsed" => self.sed(arguments),
            "awk" | "gawk" | "mawk" => self.awk(arguments),
            "perl" | "ruby" => self.perl(name, arguments),
            "ed" | "ex" | "vi" | "vim" | "nvim" => self.editor(name, arguments),
            "patch" => self.patch(arguments),
            "apply_patch" | "applypatch" => {
                let patch = arguments.first().cloned().unwrap_or_else(|| self.take_input());
                self.apply_patch_text(&patch);
            }
            "tar" => self.tar(arguments),
            "unzip" => self.unzip(arguments),
            "gzip" | "gunzip" | "bzip2" | "bunzip2" | "xz" | "unxz" | "zstd" | "unzstd" => {
                self.compress(name, arguments);
            }
            _ => match table::find(name) {
                Some(tool) => self.table_tool(name, tool, arguments),
                None => return self.nested(|shell| shell.wrapper(name, arguments)),
            },
        }
        None
    }

    /// The text of a script that this very command wrote or pipes in. One on the disk stays opaque:
    /// running it is not a visible change.
    pub(super) fn script_in(&mut self, name: &str) -> Option<String> {
        if name == "/dev/stdin" {
            return Some(self.take_input());
        }
        let text = self.tree.written(&self.locate(name, true)?)?;
        text.get(..1).is_none_or(is_known).then(|| text.to_owned())
    }
}
