//! Standard output: buffered, coloured and perhaps paged on a terminal, and quiet about a closed pipe.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal as _, Write};
use std::process::{Child, Command, Stdio};
use std::{env, process};

use anyhow::{Context as _, Result};
use serde::Serialize;

use crate::history::patch::LineKind;

/// A terminal style, as its SGR parameters.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Style(&'static str);

impl Style {
    pub(crate) const PLAIN: Self = Self("");
    pub(crate) const BOLD: Self = Self("1");
    pub(crate) const DIM: Self = Self("2");
    pub(crate) const RED: Self = Self("31");
    pub(crate) const GREEN: Self = Self("32");
    pub(crate) const YELLOW: Self = Self("33");
    pub(crate) const CALL: Self = Self("1;36");
    pub(crate) const ALARM: Self = Self("1;97;41");
}

impl From<LineKind> for Style {
    fn from(kind: LineKind) -> Self {
        match kind {
            LineKind::Header => Self::BOLD,
            LineKind::Hunk => Self("36"),
            LineKind::Added => Self::GREEN,
            LineKind::Removed => Self::RED,
            LineKind::Context | LineKind::Data => Self::PLAIN,
        }
    }
}

/// Standard output. Nothing is sure to be written before [`Printer::flush`].
pub(crate) struct Printer {
    stdout: BufWriter<Box<dyn Write>>,
    colour: bool,
    /// After `stdout`, so that the pager has the end of its input when it is waited for.
    _pager: Option<Pager>,
}

struct Pager(Child);

impl Drop for Pager {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

impl Printer {
    pub(crate) fn new() -> Self {
        let colour = io::stdout().is_terminal()
            && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self {
            stdout: BufWriter::with_capacity(64 << 10, Box::new(io::stdout().lock())),
            colour,
            _pager: None,
        }
    }

    /// At a terminal, it writes to `$PAGER` or to `less`, if there is one.
    pub(crate) fn paged() -> Self {
        let plain = Self::new();
        let mut command = match env::var_os("PAGER") {
            _ if !io::stdout().is_terminal() => return plain,
            None => Command::new("less"),
            Some(pager) if pager.is_empty() => return plain,
            Some(pager) => {
                let mut shell = Command::new("/bin/sh");
                shell.arg("-c").arg(pager);
                shell
            }
        };
        // Show colours, and quit if all fits on one screen.
        command.env("LESS", env::var_os("LESS").unwrap_or("FRX".into()));
        let Ok(mut pager) = command.stdin(Stdio::piped()).spawn() else { return plain };
        let Some(input) = pager.stdin.take() else { return plain };
        Self {
            stdout: BufWriter::new(Box::new(input)),
            colour: plain.colour,
            _pager: Some(Pager(pager)),
        }
    }

    pub(crate) fn paint(&self, Style(style): Style, text: impl Display) -> String {
        if self.colour && !style.is_empty() {
            format!("\x1b[{style}m{text}\x1b[0m")
        } else {
            text.to_string()
        }
    }

    pub(crate) fn line(&mut self, text: impl Display) -> Result<()> {
        exit_on_broken_pipe(writeln!(self.stdout, "{text}"))
    }

    /// Writes any bytes as they are, which is not for a terminal.
    pub(crate) fn bytes_line(&mut self, bytes: &[u8]) -> Result<()> {
        exit_on_broken_pipe(
            self.stdout.write_all(bytes).and_then(|()| self.stdout.write_all(b"\n")),
        )
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result<()> {
        self.line(serde_json::to_string(value)?)
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        exit_on_broken_pipe(self.stdout.flush())
    }

    /// The columns of the terminal, if it is one.
    pub(crate) fn width(&self) -> Option<usize> {
        let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
        (size.ws_col > 0).then_some(size.ws_col.into())
    }
}

/// A closed pipe, as `head` leaves, ends the command with success.
fn exit_on_broken_pipe(result: io::Result<()>) -> Result<()> {
    if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        process::exit(0);
    }
    result.context("cannot write to standard output")
}
