//! Tells a client's hook from its tool call, outside a session, where no record says which is which.

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};

use super::ancestry::Ancestry;
use crate::clients::processes::{
    call_id_variables, starts_sandbox, tool_variables, unwrap_command,
};
use crate::policies::{ATTACH_FLAG, GateCommands};
use crate::shell::SHELLS;
use crate::sys::{BytePath, ProcessDir};

const FROM_TOOL_CALL: &str = "the request comes from a tool call, and only a client's hook may ask";

/// What the client started, in a chain of processes that shows no sign of a tool call.
#[derive(Serialize, Deserialize)]
pub(super) struct Chain {
    /// The arguments and directory of the client's direct child.
    args: Vec<BytePath>,
    cwd: BytePath,
    /// That child is the peer itself.
    is_peer: bool,
}

impl Chain {
    /// Fails on any sign of a tool call. Call it with the owner's rights.
    pub(super) fn read(ancestry: &Ancestry) -> Result<Self> {
        let unreadable = "cannot examine the hook's processes";
        for process in ancestry.all() {
            ensure!(!is_tool_call(process).context(unreadable)?, FROM_TOOL_CALL);
        }
        let (peer, child) = (&ancestry.below[0], &ancestry.below[ancestry.below.len() - 1]);
        ensure!(
            is_attaching_hook(&peer.arguments().context(unreadable)?),
            "only `agentwatch hook {ATTACH_FLAG}` may ask"
        );
        ensure!(answers_to(child, &ancestry.clients[0]).context(unreadable)?, FROM_TOOL_CALL);
        Ok(Self {
            args: child.arguments().context(unreadable)?,
            cwd: child.link("cwd").context(unreadable)?,
            is_peer: child.id == peer.id,
        })
    }

    /// Fails unless the client's child runs one of `commands`. A shell that has executed its last
    /// command leaves only that: the gate, a wrapper around it, or a script and its interpreter.
    pub(super) fn check_registered(&self, commands: &GateCommands) -> Result<()> {
        let words: Vec<_> = self.args.iter().map(|word| word.to_string_lossy()).collect();
        let is_registered = match inline_script(&self.args) {
            Some(script) => commands.has_line(&script),
            None => {
                let mut operands = self.args.iter().filter(|it| !it.as_bytes().starts_with(b"-"));
                self.is_peer
                    || commands.has_line(&words.join(" "))
                    || operands.any(|it| commands.has_file(it, &self.cwd))
            }
        };
        ensure!(
            is_registered,
            "the hook was started by a command that no settings file registers: restart the \
             client if you have changed its settings"
        );
        Ok(())
    }
}

/// Whether `process` is a client's tool shell, by its script or its environment.
fn is_tool_call(process: &ProcessDir) -> Result<bool> {
    let environment = process.environment()?;
    let script = inline_script(&process.arguments()?);
    Ok(script.is_some_and(|script| unwrap_command(&script).is_some() || starts_sandbox(&script))
        || call_id_variables().chain(tool_variables()).any(|name| environment.contains_key(name)))
}

fn is_attaching_hook(args: &[BytePath]) -> bool {
    args.get(1).is_some_and(|it| matches!(it.as_bytes(), b"hook" | b"guard-check"))
        && args.iter().any(|it| it.as_bytes() == ATTACH_FLAG.as_bytes())
}

/// Whether `child` has a hook's streams: a client writes it the event and reads its answer, through
/// pipes or sockets. A tool shell has a file, a terminal or `/dev/null` for at least one of them.
fn answers_to(child: &ProcessDir, client: &ProcessDir) -> Result<bool> {
    let (input, output) = (child.link("fd/0")?, child.link("fd/1")?);
    let is_pipe = |stream: &BytePath| stream.as_bytes().starts_with(b"pipe:");
    let is_socket = |stream: &BytePath| stream.as_bytes().starts_with(b"socket:");
    // `/proc` does not show who has the other end of a socket, but a shell cannot make one. The
    // client has closed its end of the input by now.
    Ok(is_socket(&input) && is_socket(&output)
        || is_pipe(&input) && is_pipe(&output) && client.holds(&output)?)
}

/// The script of `sh -c SCRIPT`, whatever other options there are.
fn inline_script(args: &[BytePath]) -> Option<String> {
    let (shell, rest) = args.split_first()?;
    let is_option = |word: &&BytePath| word.as_bytes().starts_with(b"-");
    let is_inline =
        |word: &BytePath| !word.as_bytes().starts_with(b"--") && word.as_bytes().contains(&b'c');
    let inline = SHELLS.contains(&shell.base_name().trim_start_matches('-'))
        && rest.iter().take_while(is_option).any(is_inline);
    let script = rest.iter().find(|word| !is_option(word)).filter(|_| inline)?;
    Some(script.to_string_lossy().into_owned())
}
