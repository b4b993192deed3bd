use std::process::ExitCode;

use agentwatch::cli::{self, Cli};
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser};
use serde_json::Value;

use crate::support::*;

traits! {
    Cli => [Args + Auto + CommandFactory + FromArgMatches + Parser]
}

#[test]
fn parses_each_command() {
    let lines = "run --mode audit --allow x -- sh, tail, alerts, sessions, report, who x, why, \
                 init, uninit, check x, sentinel activate --path x, unlock x --for 5m, lock, \
                 allow x, doctor, daemon --until-idle, watch --cgroup x --root x, hook, \
                 guard-check";
    let parse = |line: &str| Cli::try_parse_from(["agentwatch"].into_iter().chain(line.split(' ')));
    for line in lines.split(", ") {
        assert_eq!(parse(line).err().map(|error| error.to_string()), None, "{line}");
    }
    assert_eq!(error(parse("reconcile --help")).kind(), ErrorKind::DisplayHelp);
    assert_eq!(error(parse("no-such-command")).kind(), ErrorKind::InvalidSubcommand);
    assert_eq!(Cli::command().get_name(), "agentwatch");
    assert!(cli::may_look_up_names());
}

#[test]
fn main_runs_the_command_in_the_arguments() {
    alone_with_arguments(&["hook"], |_| {
        assert!(!cli::may_look_up_names());
        // Standard input is empty, which the hook cannot judge.
        let answer = output_of(1, || assert_eq!(cli::main(), ExitCode::SUCCESS));
        assert_eq!(serde_json::from_str::<Value>(&answer).unwrap()["decision"], "block");
    });
}
