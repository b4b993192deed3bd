//! Standard output: buffered, coloured on a terminal, and quiet about a closed pipe.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal as _, StdoutLock, Write as _};
use std::{env, process};

use anyhow::{Context as _, Result};
use serde::Serialize;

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

/// Standard output. Nothing is sure to be written before [`Printer::flush`].
pub(crate) struct Printer {
    stdout: BufWriter<StdoutLock<'static>>,
    colour: bool,
}

impl Printer {
    pub(crate) fn new() -> Self {
        let colour = io::stdout().is_terminal()
            && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { stdout: BufWriter::with_capacity(64 << 10, io::stdout().lock()), colour }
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
