//! Writes the man pages and shell completions into the `share` directory that its argument names.
//!
//! It is apart from xtask, which must build before the tools that `agentwatch` needs are there.

use std::fs::{self, File};
use std::path::PathBuf;
use std::{env, io};

use agentwatch::cli::Cli;
use clap::CommandFactory as _;
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "agentwatch"),
    (Shell::Fish, "fish/vendor_completions.d", "agentwatch.fish"),
    (Shell::Zsh, "zsh/site-functions", "_agentwatch"),
];

fn main() -> io::Result<()> {
    let share = env::args_os().nth(1).ok_or(io::Error::other("name the share directory"))?;
    let made = |dir| {
        let dir = PathBuf::from(&share).join(dir);
        fs::create_dir_all(&dir).map(|()| dir)
    };
    clap_mangen::generate_to(Cli::command(), made("man/man1")?)?;
    for (shell, dir, name) in COMPLETIONS {
        let mut file = File::create(made(dir)?.join(name))?;
        clap_complete::generate(shell, &mut Cli::command(), "agentwatch", &mut file);
    }
    Ok(())
}
