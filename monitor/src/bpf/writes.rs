//! Makes the record of a file change from its event.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use monitor_common::event::{Event, PathInfo, flag, path_flag, split_process_key};
use monitor_common::{Effect, Op};

use super::lookup_thread::Lookup;
use super::permissions;
use super::resolve::PathWalk;
use super::sessions::KernelSession;
use crate::policies::Table;
use crate::records::{Harmless, Outcome, Write};
use crate::sys::{BytePath, ProcessRoot};

/// How long an event waits for its paths to be followed, and how long only for their permissions.
const WALK_TIMEOUT: Duration = Duration::from_secs(1);
const PERMISSIONS_TIMEOUT: Duration = Duration::from_millis(200);

/// The record as far as the event tells it, and any lookup that will give a better one.
pub(super) fn decode(
    event: &Event,
    data: &[u8],
    exe: BytePath,
    time: Timestamp,
    session: &mut KernelSession,
) -> Option<(Write, Option<Lookup<Write>>)> {
    let head = &event.head;
    let has = |flag: u16| head.flags & flag != 0;
    let op = *Op::ALL.get(usize::from(head.op))?;
    let failed = head.errno != 0;
    let outcome = match failed {
        true if has(flag::DENIED) => Outcome::Denied,
        true => Outcome::Failed,
        false if has(flag::PERMITTED) => Outcome::Permitted,
        false => Outcome::Done,
    };
    let is = |path: &PathInfo, flag: u16| path.flags & flag != 0;
    let (first, second) = data.split_at_checked(event.path.length.into())?;
    let (path, walk) = session.resolver.path(&event.path, first);
    let mut walks = [walk, None];
    let mut write = Write::new(split_process_key(head.process).0, exe, op, path, outcome);
    write.private = is(&event.path, path_flag::PRIVATE);
    write.doubtful_path = is(&event.path, path_flag::DOUBTFUL);
    match op {
        Op::Symlink => write.target = (!second.is_empty()).then(|| second.into()),
        Op::Rename | Op::Link => {
            let (other, walk) = session.resolver.path(&event.other, second);
            (*second_path(&mut write), walks[1]) = (Some(other), walk);
            write.doubtful_path |= is(&event.other, path_flag::DOUBTFUL);
            write.private &= is(&event.other, path_flag::PRIVATE);
        }
        _ => {}
    }
    write.errno = failed.then_some(head.errno.into());
    write.created = has(flag::CREATED);
    write.exchange = has(flag::EXCHANGE);
    write.killed = has(flag::KILLED);
    write.linked = op.effect() == Effect::Content && event.path.linked != 0;
    let lookup = look_up(&mut write, walks, time, session);
    Some((write, lookup))
}

fn second_path(write: &mut Write) -> &mut Option<BytePath> {
    if write.op == Op::Rename { &mut write.to } else { &mut write.target }
}

/// Starts to follow the rest of its paths, and to ask whether their permissions refuse it too. Until
/// that is done, a path that is followed only in part is in doubt.
fn look_up(
    write: &mut Write,
    walks: [Option<PathWalk>; 2],
    time: Timestamp,
    session: &mut KernelSession,
) -> Option<Lookup<Write>> {
    let (uid, is_partial) = (session.lookups.uid(), walks.iter().any(Option::is_some));
    let asks = move |write: &Write, table: &Table| uid != 0 && may_be_refusal(write, table, time);
    if !is_partial
        && (!asks(write, &session.table) || session.permissions.are_known_to_allow(write))
    {
        return None;
    }
    let (mut found, table) = (write.clone(), Arc::clone(&session.table));
    write.doubtful_path |= is_partial;
    let find = move |root: &ProcessRoot| {
        let [first, second] = walks.map(|walk| Some(walk?.finish(root, found.errno.is_some())));
        found.doubtful_path |= first.iter().chain(&second).any(|&(_, is_doubtful)| is_doubtful);
        first.into_iter().for_each(|(path, _)| found.path = path);
        second.into_iter().for_each(|(path, _)| *second_path(&mut found) = Some(path));
        if asks(&found, &table) && permissions::refuse(root, uid, &found) {
            found.harmless = Some(Harmless::Permissions);
        }
        found
    };
    session.lookups.start(if is_partial { WALK_TIMEOUT } else { PERMISSIONS_TIMEOUT }, find)
}

/// Whether it failed as it does when a layer refuses it.
fn may_be_refusal(write: &Write, table: &Table, time: Timestamp) -> bool {
    let is_forbidden =
        |path: &BytePath| !table.allows(path.as_bytes(), write.op.effect(), false, time);
    matches!(write.errno, Some(libc::EACCES | libc::EPERM))
        && !write.doubtful_path
        && (is_forbidden(&write.path) || write.to.as_ref().is_some_and(is_forbidden))
}

/// Does what needs its final paths: notes a new link, or finds the file's other name.
pub(super) fn complete(
    write: &mut Write,
    event: &Event,
    time: Timestamp,
    session: &mut KernelSession,
) {
    write.certain = !write.doubtful_path;
    match (write.op, write.target.as_ref().filter(|_| write.errno.is_none())) {
        (Op::Symlink, Some(text)) if event.path.file.inode != 0 => {
            session.resolver.remember(event.path.file, text);
        }
        (Op::Link, Some(existing)) if !write.private => {
            session.note_link(&event.other, existing, &write.path, time);
        }
        (op, _) if op.effect() != Effect::Entry => {
            write.same_as = session.links.same_as(&event.path, &write.path);
        }
        _ => {}
    }
}
