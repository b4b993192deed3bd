//! The command line: one file a command.

mod alerts;
mod allow;
mod check;
mod daemon;
mod diff;
mod doctor;
mod grants;
mod health;
mod history;
mod hook;
mod init;
mod launch;
mod learn;
mod lock;
mod output;
mod part;
mod policy;
mod reconcile;
mod registration;
mod report;
mod run;
mod sentinel;
mod sessions;
mod status;
mod stop;
mod tail;
mod undo;
mod uninit;
mod unlock;
mod user_policy;
mod view;
mod watch;
mod who;
mod why;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Watches and fences the file changes of coding agents.
#[derive(Parser)]
#[command(name = "agentwatch", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command in a watched session
    Run(run::Args),
    /// Show this project's sessions, clients, grants and new alerts
    Status(status::Args),
    /// End a session and all of its processes
    Stop(stop::Args),
    /// Follow file changes as they happen
    Tail(tail::Args),
    /// List alerts, and the calls that the hook refused
    Alerts(alerts::Args),
    /// List sessions
    Sessions(sessions::Args),
    /// Summarise what a session changed
    Report(report::Args),
    /// Show which sessions and calls changed a path
    Who(who::Args),
    /// Explain an alert, or a refused call
    Why(why::Args),
    /// Show what a session or a tool call changed, as a patch
    Diff(diff::Args),
    /// Take back what a session or a tool call changed
    Undo(undo::UndoArgs),
    /// Make again the changes that `undo` last took back
    Redo(undo::RedoArgs),
    /// Show how much history is kept, or purge it
    History(history::Args),
    /// Write a starter manifest and register the hook
    Init(init::Args),
    /// Remove the hook registration
    Uninit(uninit::Args),
    /// Explain what would happen to a path or a command
    Check(check::Args),
    /// Open protected paths for the project's workflow
    Sentinel(sentinel::Args),
    /// Open protected, locked or outside paths for a while
    Unlock(unlock::Args),
    /// Close what `unlock` opened
    Lock(lock::Args),
    /// Add a path to where your agents may write
    Allow(allow::Args),
    /// Propose paths to allow, from past alerts
    Learn(learn::Args),
    /// Prove what this machine prevents and detects
    Doctor(doctor::Args),
    /// Fail unless the daemon answers, and guards all that it should
    Health(health::Args),
    /// Check or reload the host policy
    Policy(policy::Args),
    /// Run the daemon
    Daemon(daemon::Args),
    /// Watch an existing cgroup in place
    Watch(watch::Args),
    /// Cross-check an events file and an allow log offline
    Reconcile(reconcile::Args),
    /// Answer a client's hook call on standard input
    #[command(visible_alias = "guard-check")]
    Hook(hook::Args),
}

/// Whether the command may need the user database or DNS. A hook call that has `HOME` does not.
pub fn may_look_up_names() -> bool {
    !hook::is_called() || std::env::var_os("HOME").is_none_or(|home| home.is_empty())
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    if hook::is_called() {
        return hook::main();
    }
    let result = match Cli::parse().command {
        Command::Run(args) => run::main(args),
        Command::Status(args) => status::main(args),
        Command::Stop(args) => stop::main(args),
        Command::Tail(args) => tail::main(args),
        Command::Alerts(args) => alerts::main(args),
        Command::Sessions(args) => sessions::main(args),
        Command::Report(args) => report::main(args),
        Command::Who(args) => who::main(args),
        Command::Why(args) => why::main(args),
        Command::Diff(args) => diff::main(args),
        Command::Undo(args) => undo::undo(args),
        Command::Redo(args) => undo::redo(args),
        Command::History(args) => history::main(args),
        Command::Init(args) => init::main(args),
        Command::Uninit(args) => uninit::main(args),
        Command::Check(args) => check::main(args),
        Command::Sentinel(args) => sentinel::main(args),
        Command::Unlock(args) => unlock::main(args),
        Command::Lock(args) => lock::main(args),
        Command::Allow(args) => allow::main(args),
        Command::Learn(args) => learn::main(args),
        Command::Doctor(args) => doctor::main(args),
        Command::Health(args) => health::main(args),
        Command::Policy(args) => policy::main(args),
        Command::Daemon(args) => daemon::main(args),
        Command::Watch(args) => watch::main(args),
        Command::Reconcile(args) => reconcile::main(args),
        Command::Hook(_) => Ok(hook::main()),
    };
    result.unwrap_or_else(|error| {
        eprintln!("agentwatch: {error:#}");
        ExitCode::FAILURE
    })
}
