//! `agentwatch check`: the hook's own answer, and the rule behind it.

mod list;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::launch::working_directory;
use super::output::{Printer, Style};
use crate::clients::{Intent, WRITE_TOOL, change};
use crate::config::HostConfig;
use crate::hook::caller::Caller;
use crate::hook::{Gate, Refusal};
use crate::policies::default_root;
use crate::records::{Class, Decision, Effect, Rules, VERSION, mask};
use crate::sys::{BytePath, Instance, printable};

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("subject").args(["paths", "command", "list"]))]
pub(crate) struct Args {
    /// Files that an agent might write
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// A shell command that an agent might run. It is not run
    #[arg(long, value_name = "CMD", allow_hyphen_values = true)]
    command: Option<String>,
    /// List every rule, and the files that they guard [the default]
    #[arg(long)]
    list: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

/// What the hook would answer.
#[derive(Serialize)]
struct CheckResult {
    v: u32,
    r#type: &'static str,
    decision: Decision,
    /// What the agent would be told.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(flatten)]
    subject: Subject,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Subject {
    Path(PathRuling),
    Command { command: String, opaque: bool, changes: Vec<PathRuling> },
}

/// The rule that applies to one path.
#[derive(Serialize)]
struct PathRuling {
    path: BytePath,
    class: Class,
    /// Whether a session would let the change happen now.
    allowed: bool,
    rule: String,
}

struct Checker<'a> {
    gate: Gate<'a>,
    /// Outside a session: the rules that one would have here, for the allowed set.
    session_rules: Option<&'a Rules>,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let (instance, cwd) = (Instance::from_env(), working_directory()?);
    let caller = Caller::find(&instance);
    let loaded;
    let (rules, session_rules) = match &caller {
        Caller::InSession(_, sessions) if !sessions.is_empty() => (&sessions[0].rules, None),
        _ => {
            let root = default_root(&cwd)?;
            loaded = Rules::of_plain_run(&instance, &HostConfig::load(&instance)?.policy, root)?;
            (&loaded, Some(&loaded))
        }
    };
    let checker = Checker { gate: Gate::new(&instance, caller.position(), &cwd), session_rules };
    let mut results = Vec::new();
    for path in &args.paths {
        results.push(checker.path(&cwd.join(path))?);
    }
    if let Some(command) = &args.command {
        results.push(checker.command(command, &cwd)?);
    }

    let mut out = Printer::new();
    if results.is_empty() {
        list::print(&mut out, rules, args.json)?;
    }
    for result in &results {
        if args.json { out.json(result)? } else { result.print(&mut out)? }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

impl Checker<'_> {
    fn path(&self, path: &Path) -> Result<CheckResult> {
        // Nothing writes a directory, so the question is about what goes into it.
        let intent = match path.is_dir() {
            true => Intent::changes(vec![change(path, Effect::EmptyDirectory, WRITE_TOOL)]),
            false => Intent::write(path, WRITE_TOOL),
        };
        Ok(self.result(&intent, Subject::Path(self.path_rulings(&intent)?.remove(0))))
    }

    fn command(&self, command: &str, cwd: &Path) -> Result<CheckResult> {
        let intent = match Intent::command(command, cwd) {
            Ok(intent) => intent,
            Err(error) => {
                // It may be far too long to mask and print.
                let command = mask(&command[..command.floor_char_boundary(1024)]);
                let subject = Subject::Command { command, opaque: true, changes: Vec::new() };
                return Ok(CheckResult::new(Some(Refusal::undecided(&error.into())), subject));
            }
        };
        let (opaque, changes) = (intent.seen.opaque, self.path_rulings(&intent)?);
        Ok(self.result(&intent, Subject::Command { command: mask(command), opaque, changes }))
    }

    fn result(&self, intent: &Intent, subject: Subject) -> CheckResult {
        CheckResult::new(self.gate.decide(intent), subject)
    }

    /// One for each change that the intent shows.
    fn path_rulings(&self, intent: &Intent) -> Result<Vec<PathRuling>> {
        let rulings = self.gate.rulings(intent)?.into_iter().zip(&intent.seen.changes);
        let path_rulings = rulings.map(|(mut ruling, change)| {
            let path = BytePath::from(change.path.as_path());
            if let Some(rules) = self.session_rules.filter(|_| ruling.class == Class::Allowed) {
                ruling = rules.judge(path.as_bytes(), change.effect, false, &[], Timestamp::now());
            }
            PathRuling { path, class: ruling.class, allowed: ruling.allowed, rule: ruling.rule }
        });
        Ok(path_rulings.collect())
    }
}

impl CheckResult {
    fn new(refusal: Option<Refusal>, subject: Subject) -> Self {
        let reason = refusal.map(|refusal| refusal.reason);
        let decision = if reason.is_some() { Decision::Deny } else { Decision::Allow };
        Self { v: VERSION, r#type: "check", decision, reason, subject }
    }

    fn print(&self, out: &mut Printer) -> Result<()> {
        let decision = match self.decision {
            Decision::Allow => out.paint(Style::GREEN, "allow"),
            Decision::Deny => out.paint(Style::RED, "deny"),
        };
        let path_rulings = match &self.subject {
            Subject::Path(ruling) => {
                out.line(format_args!("{decision}: {}", ruling.path))?;
                out.line(format_args!("  {}: {}", ruling.class.name(), ruling.rule))?;
                std::slice::from_ref(ruling)
            }
            Subject::Command { command, opaque, changes } => {
                out.line(format_args!("{decision}: {}", printable(command.as_bytes())))?;
                for PathRuling { path, class, rule, .. } in changes {
                    out.line(format_args!("  {:9}  {path}: {rule}", class.name()))?;
                }
                if *opaque {
                    out.line("  Part of it is opaque: only a session can see what that changes.")?;
                } else if changes.is_empty() {
                    out.line("  It changes no file.")?;
                }
                changes
            }
        };
        match &self.reason {
            Some(reason) => out.line(format_args!("  {reason}")),
            None if path_rulings.iter().any(|ruling| !ruling.allowed) => out.line(
                "  The hook lets this pass here, but an enforcing session refuses it. \
                 `agentwatch allow PATH` changes that.",
            ),
            None => Ok(()),
        }
    }
}
