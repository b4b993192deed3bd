//! The benchmarks behind docs/performance.md. `cargo xtask bench` runs them.
//!
//! Each compares its contenders in one run, taking turns, and prints medians with their spread.

mod bench;
mod builds;
mod commands;
mod daemon;
mod figures;
mod floor;
mod history;
mod peers;
mod rounds;
mod work;
mod writes;

use std::env;
use std::process::ExitCode;

const NATIVE: &[(&str, fn())] = &[
    ("open", writes::open),
    ("storm", writes::storm),
    ("builds", builds::builds),
    ("outside", writes::outside),
    ("idle", daemon::idle),
    ("latency", daemon::latency),
    ("hook", commands::hook),
    ("start", commands::start),
    ("scale", writes::scale),
    ("queries", daemon::queries),
    ("history", history::history),
];

fn main() -> ExitCode {
    let args: Vec<_> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["work", job @ ..] => work::main(job),
        ["layer", name] => writes::layer(name),
        names => {
            if let Some(name) = names.iter().find(|name| NATIVE.iter().all(|(it, _)| it != *name)) {
                eprintln!("there is no benchmark {name:?}: see cargo xtask bench --help");
                return ExitCode::FAILURE;
            }
            figures::machine();
            let chosen = NATIVE.iter().filter(|(name, _)| names.is_empty() || names.contains(name));
            chosen.for_each(|(_, benchmark)| benchmark());
        }
    }
    ExitCode::SUCCESS
}
