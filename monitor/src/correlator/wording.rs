//! What each alert says.

use std::sync::Arc;

use super::calls::KnownCall;
use crate::policies::Ruling;
use crate::records::{Alert, AlertRule, Call, Class, Loss, LossCause, Op, Outcome, Process, Write};
use crate::sys::{BytePath, printable};

/// The most keys of a configuration file that an alert names.
const MAX_KEYS: usize = 5;

/// For the agent, when git has changed a file that is restored.
pub(super) const GIT_FINISHED: &str = " git has finished, and shows the restored file as a local change: \
    leave that as it is, and tell the user.";

/// What to do next.
pub(crate) struct Advice {
    pub person: String,
    /// Empty if the agent can do nothing about it.
    pub agent: String,
}

impl Advice {
    fn new(person: impl Into<String>, agent: &str) -> Self {
        Self { person: person.into(), agent: agent.into() }
    }
}

impl From<&str> for Advice {
    fn from(person: &str) -> Self {
        Self::new(person, "")
    }
}

/// Where a process came from.
#[derive(Default)]
pub(crate) struct ProcessOrigin {
    pub call: Option<Arc<KnownCall>>,
    /// The executables from the top of the session down to it.
    pub chain: Vec<BytePath>,
}

/// A write that raises an alert about `path`.
#[derive(Clone, Copy)]
pub(crate) struct AlertedWrite<'a> {
    pub write: &'a Write,
    pub path: &'a BytePath,
    pub origin: &'a ProcessOrigin,
}

pub(crate) fn forbidden_write(
    alerted: &AlertedWrite<'_>,
    rule: AlertRule,
    ruling: &Ruling,
    advice: Advice,
) -> Alert {
    let class_name = match ruling.class {
        Class::Outside => "outside the allowed paths",
        class => class.name(),
    };
    let end = match alerted.write {
        Write { outcome: Outcome::Denied, killed: true, .. } => ", and was refused and stopped",
        Write { outcome: Outcome::Denied, .. } => ", and was refused",
        Write { killed: true, .. } => ", and was stopped",
        _ => "",
    };
    let message = format!("{}, which is {class_name}{end}.", alerted.describe());
    Alert { policy: Some(ruling.rule.clone()), ..alerted.alert(rule, message, advice) }
}

pub(crate) fn after_deny(
    alerted: &AlertedWrite<'_>,
    rule: &str,
    advice: Advice,
    refused: &Call,
) -> Alert {
    let message = format!(
        "{} after the hook had refused {} for it.",
        alerted.describe(),
        describe_call(refused)
    );
    Alert {
        policy: Some(rule.into()),
        denied: Some(refused.clone()),
        ..alerted.alert(AlertRule::AfterDeny, message, advice)
    }
}

/// For the agent, when git was refused one file among several.
pub(super) fn git_refused(undo: Option<String>) -> String {
    let files = match undo {
        Some(undo) => format!("`{undo} --yes` puts the files back"),
        None => "`git restore` those that it changed, and remove those that it added".into(),
    };
    format!(
        " git may have stopped partway, and holds no lock: `git status` shows how far it got. To go back: \
         abort a rebase or merge that is under way; after a stash, your changes are in `git stash list`; \
         otherwise {files}. To finish, go back, have the path opened, and run the command again."
    )
}

pub(crate) fn unexplained_write(alerted: &AlertedWrite<'_>, way_back: &str) -> Alert {
    let message = format!("{}, and no allowed tool call accounts for it.", alerted.describe());
    let advice = format!("Review the change, and find out what started this process.{way_back}");
    alerted.alert(AlertRule::UnexplainedWrite, message, Advice::new(advice, ""))
}

pub(crate) fn shared_package(alerted: &AlertedWrite<'_>) -> Alert {
    let message = format!(
        "{} in place. It has other hard links, so the package store and other projects may have changed too.",
        alerted.describe()
    );
    let advice = Advice::new(
        "Install the package afresh wherever you use it, as with `pnpm install --force` or `uv cache clean`.",
        "Write the old contents back in the same way. To change a package, replace the file with a new \
         one, or use the package manager's own `patch` command.",
    );
    let policy = Some("a package's file that projects share through hard links".into());
    Alert { policy, ..alerted.alert(AlertRule::OutsideRoot, message, advice) }
}

pub(crate) fn unconfirmed_call(call: &Call) -> Alert {
    let path = call.paths.first().cloned().unwrap_or_default();
    let message =
        format!("{} reported a change to {path}, but the kernel saw none.", describe_call(call));
    let advice = Advice::new(
        "Check the file: the agent may rely on a change that was not made.",
        "Read the file again before relying on the change.",
    );
    Alert {
        call: Some(call.call.clone()),
        agent: call.agent.clone(),
        path: Some(path),
        allowed: Some(call.clone()),
        ..alert(AlertRule::UnconfirmedCall, message, advice, &ProcessOrigin::default())
    }
}

pub(crate) fn no_process(call: &Call) -> Alert {
    let message = format!(
        "{} ran, but not in this session: its changes are not on record.",
        describe_call(call)
    );
    tools_elsewhere(call, message)
}

pub(crate) fn announced_elsewhere(call: &Call) -> Alert {
    let message = format!(
        "{} was announced by a server outside this session, which has heard no hook: the client's tools run unwatched.",
        describe_call(call)
    );
    tools_elsewhere(call, message)
}

/// All such calls fold into one alert, so it has no call of its own.
fn tools_elsewhere(call: &Call, message: String) -> Alert {
    let advice = "Start the client without its shared server, container or remote executor, and \
                  compare the tree with `git status`.";
    let origin = ProcessOrigin::default();
    Alert {
        allowed: Some(call.clone()),
        ..alert(AlertRule::ToolsElsewhere, message, advice.into(), &origin)
    }
}

pub(crate) fn shared_server(process: &Process, origin: &ProcessOrigin, ended: bool) -> Alert {
    let (program, pid) = (program(process.exe.as_ref()), process.id.pid);
    let message = format!(
        "{program} (pid {pid}) started as a server that clients outside this session would share{}.",
        if ended { ", and was stopped" } else { "" }
    );
    let advice = "Start the client with `agentwatch run`, and keep the variables which that sets.";
    alert(AlertRule::SharedServer, message, advice.into(), origin)
}

pub(crate) fn hook_silent(origin: &ProcessOrigin) -> Alert {
    let message = "The client keeps running tool shells, and its hook reports none of them.";
    let advice = "Check that hooks are not disabled in the client's settings; `agentwatch init` \
                  registers the hook again.";
    alert(AlertRule::HookSilent, message.into(), advice.into(), origin)
}

pub(crate) fn left_session(process: &Process, origin: &ProcessOrigin) -> Alert {
    let program = program(process.exe.as_ref().or(origin.chain.last()));
    let pid = process.id.pid;
    let message = format!("{program} (pid {pid}) left the session's cgroup. It is still watched.");
    let advice = Advice::new(
        format!("If that was not intended, end it with `kill {pid}`."),
        "Do not move processes out of the session's cgroup.",
    );
    alert(AlertRule::LeftSession, message, advice, origin)
}

pub(crate) fn mount_refused(process: &Process, origin: &ProcessOrigin, landlocked: bool) -> Alert {
    let program = program(process.exe.as_ref().or(origin.chain.last()));
    let (what, advice) = match landlocked {
        true => (
            "change a mount, which Landlock forbids",
            Advice::new(
                "For a sandbox or a rootless container, start the session with `agentwatch run --no-landlock`.",
                "A sandbox or a rootless container cannot start here: do without, or ask the user to \
                 start the session with `agentwatch run --no-landlock`.",
            ),
        ),
        false => {
            let both = "Give a rootless container another storage driver, as with `podman --storage-driver vfs`.";
            ("mount an overlay, whose changes would go unchecked", Advice::new(both, both))
        }
    };
    let message = format!("{program} tried to {what}, and was refused.");
    alert(AlertRule::MountRefused, message, advice, origin)
}

pub(crate) fn events_lost(loss: &Loss) -> Alert {
    let cause = match loss.cause {
        LossCause::Overflow => "events came faster than they could be read",
        LossCause::DaemonDown => "the daemon was not running",
        LossCause::Store => "the store could not be written",
        LossCause::Skipped => "the kernel preempted a program, and skipped it meanwhile",
    };
    let message = format!("The record has a gap: {cause}.");
    let advice = "Compare the tree with `git status`: reports of this session may miss changes.";
    alert(AlertRule::EventsLost, message, advice.into(), &ProcessOrigin::default())
}

pub(crate) fn handed_off(service: &str, call: Option<&Call>) -> String {
    let command = call.and_then(|it| it.command.as_deref()?.lines().next());
    let command = command
        .map(|it| format!(" (`{}`)", printable(&it.as_bytes()[..it.floor_char_boundary(120)])));
    let who = call.map_or("The session".into(), describe_call);
    let service = printable(service.as_bytes());
    format!(
        "{who}{} handed work to {service:.40}, which is not followed",
        command.unwrap_or_default()
    )
}

pub(crate) fn changed_outside(path: BytePath, service: &str, origin: &ProcessOrigin) -> Alert {
    let message =
        format!("{path} was changed from outside the session, which had handed work to {service}.");
    let advice = "Unless you made the change yourself, review it: it is not put back.";
    Alert {
        path: Some(path),
        certain: false,
        ..alert(AlertRule::ChangedOutside, message, advice.into(), origin)
    }
}

pub(crate) fn hooks_changed(path: BytePath) -> Alert {
    let message = format!("The client saved {path} with different hook entries.");
    let advice = "Review the file; `agentwatch init` registers the hook again.";
    Alert {
        path: Some(path),
        policy: Some("the client may save its settings, but not change their hooks".into()),
        ..alert(AlertRule::ProtectedWrite, message, advice.into(), &ProcessOrigin::default())
    }
}

pub(crate) fn moved_in(alerted: &AlertedWrite<'_>, ruling: &Ruling, advice: Advice) -> Alert {
    let (program, path) = (program(Some(&alerted.write.exe)), alerted.path);
    let message =
        format!("{program} moved in a directory with {path}, which is {}.", ruling.class.name());
    let alert = alerted.alert(AlertRule::ProtectedWrite, message, advice);
    Alert { policy: Some(ruling.rule.clone()), ..alert }
}

pub(crate) fn unsearched(alerted: &AlertedWrite<'_>, why: &str) -> Alert {
    let (program, path) = (program(Some(&alerted.write.exe)), alerted.path);
    let message =
        format!("{program} moved in {path}, which cannot be searched for protected files: {why}.");
    let advice =
        "`agentwatch check --list` shows the protected files that exist: review those beneath it.";
    Alert { certain: false, ..alerted.alert(AlertRule::ProtectedWrite, message, advice.into()) }
}

/// With no `keys`, the file was left so that git cannot read it.
pub(crate) fn git_programs(path: BytePath, keys: &[String], advice: Advice) -> Alert {
    let message = match printable(keys[..keys.len().min(MAX_KEYS)].join(", ").as_bytes()) {
        keys if keys.is_empty() => {
            format!("{path} was replaced by something that cannot be checked.")
        }
        keys => format!("{keys} was changed in {path}, which decides what programs git runs."),
    };
    Alert {
        path: Some(path),
        policy: Some(
            "git's settings that name a program are locked with its hooks (wiring)".into(),
        ),
        ..alert(AlertRule::ProtectedWrite, message, advice, &ProcessOrigin::default())
    }
}

impl AlertedWrite<'_> {
    /// Who did what, such as "sed tried to write /etc/hosts".
    fn describe(&self) -> String {
        let (attempt, done) = match self.write.op {
            Op::Open => ("write", "wrote"),
            Op::Truncate => ("truncate", "truncated"),
            Op::Unlink | Op::Rmdir => ("remove", "removed"),
            Op::Rename if *self.path == self.write.path => ("move", "moved"),
            Op::Rename => ("replace", "replaced"),
            Op::Link if *self.path != self.write.path => ("hard-link", "hard-linked"),
            Op::Link | Op::Symlink | Op::Mkdir | Op::Mknod => ("create", "created"),
            Op::Chmod => ("change the mode of", "changed the mode of"),
            Op::Chown => ("change the owner of", "changed the owner of"),
            Op::Xattr => ("change an attribute of", "changed an attribute of"),
            Op::Utime => ("change the times of", "changed the times of"),
        };
        let (program, path) = (program(Some(&self.write.exe)), self.path);
        if self.write.happened() {
            format!("{program} {done} {path}")
        } else {
            format!("{program} tried to {attempt} {path}")
        }
    }

    fn alert(&self, rule: AlertRule, message: String, advice: Advice) -> Alert {
        Alert {
            path: Some(self.path.clone()),
            certain: self.write.certain,
            write: Some(Write { count: 1, ..self.write.clone() }),
            ..alert(rule, message, advice, self.origin)
        }
    }
}

/// An alert that is yet to be numbered and counted.
fn alert(rule: AlertRule, message: String, advice: Advice, origin: &ProcessOrigin) -> Alert {
    let call = origin.call.as_ref().map(|known| &known.call);
    Alert {
        call: call.map(|call| call.call.clone()),
        agent: call.and_then(|call| call.agent.clone()),
        agent_advice: advice.agent,
        allowed: call.cloned(),
        chain: origin.chain.clone(),
        ..Alert::new(rule, message, advice.person)
    }
}

fn program(exe: Option<&BytePath>) -> String {
    let name = exe.map(BytePath::base_name).filter(|name| !name.is_empty());
    printable(name.unwrap_or("A process").as_bytes())
}

fn describe_call(call: &Call) -> String {
    printable(format!("{} call {}", call.tool, call.call).as_bytes())
}
