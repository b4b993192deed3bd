//! Runs the sessions' matcher tables on the paths of an event.

use monitor_common::event::path_flag;
use monitor_common::maps::{EnforcementMode, Key, MAX_NESTING, PAGE_CELLS};
use monitor_common::matcher::{self, MAX_STEPS, Step};
use monitor_common::{Effect, Op, role};

use crate::bpf::{Flow, element, element_mut, repeat};
use crate::maps::{LINKED, SESSIONS, TABLES, copy};
use crate::scratch::{Scratch, TRAIL_BYTES};
use crate::{task, words};

/// Stands for the verdict of a match that did not finish. No table has this cell.
const NO_VERDICT: u32 = matcher::MAX_CELLS as u32;

/// [`Op::effect`] for the discriminants, as a table of two bits each.
#[inline(always)]
pub fn effect_of(op: u8) -> u32 {
    const TABLE: u32 = {
        let (mut table, mut op) = (0, 0);
        while op < Op::ALL.len() {
            table |= (Op::ALL[op].effect() as u32) << (2 * op);
            op += 1;
        }
        table
    };
    TABLE >> (2 * (op % 16)) & 3
}

/// Whether a session in `mode` forbids `effect` on the event's first path, or on its `other`.
/// The process's own session is asked, and every session around it.
#[inline(always)]
pub fn forbids(s: &mut Scratch, mode: EnforcementMode, other: bool, effect: u32) -> bool {
    let state = &mut s.verdict;
    (state.path_info, state.first) =
        if other { (s.event.other, s.event.path.length.into()) } else { (s.event.path, 0) };
    (state.effect, state.mode, state.forbidden) = (effect, mode as u16, 0);
    state.session = s.session;
    if state.path_info.flags & path_flag::PRIVATE == 0 {
        s.repeat(MAX_NESTING, check_session);
    }
    s.verdict.forbidden != 0
}

/// Asks one session, then moves to the one around it.
fn check_session(s: &mut Scratch) -> Flow {
    if s.verdict.session.stance == s.verdict.mode && !allows(s) {
        s.verdict.forbidden = 1;
        return Flow::Stop;
    }
    let outer = s.verdict.session.outer;
    match if outer == 0 { None } else { copy(SESSIONS.get_ptr(outer)) } {
        Some(session) => s.verdict.session = session,
        None => return Flow::Stop,
    }
    Flow::Continue
}

#[inline(always)]
fn allows(s: &mut Scratch) -> bool {
    run_table(s);
    let state = &s.verdict;
    if !allows_now(s, state.verdict) {
        return false;
    }
    // Another hard link to a guarded file can be removed, but not written through.
    if state.path_info.linked == 0 || state.effect == Effect::Entry as u32 {
        return true;
    }
    let file = &state.path_info.file;
    let key = Key { owner: state.session.table, device: file.device, item: file.inode };
    copy(LINKED.get_ptr(key)).is_none_or(|verdict| allows_now(s, verdict))
}

#[inline(always)]
fn page(s: &Scratch, cell: u32) -> Option<&'static [u64; PAGE_CELLS]> {
    let key = Key::new(s.verdict.session.table, u64::from(cell) / PAGE_CELLS as u64);
    // SAFETY: a map value stays readable until the program ends, and any bits are valid.
    unsafe { TABLES.get(key) }
}

/// Leaves the first cell of the verdict on the path in `s.verdict.verdict`.
#[inline(always)]
fn run_table(s: &mut Scratch) {
    follow_trail(s);
    (s.verdict.page, s.verdict.verdict) = (s.verdict.cell / PAGE_CELLS as u32, NO_VERDICT);
    let Some(mut cells) = page(s, s.verdict.cell) else { return };
    repeat(MAX_STEPS, move || {
        let cell = s.verdict.cell;
        if cell / PAGE_CELLS as u32 != s.verdict.page {
            let Some(next) = page(s, cell) else { return Flow::Stop };
            (cells, s.verdict.page) = (next, cell / PAGE_CELLS as u32);
        }
        let state = &mut s.verdict;
        let more = state.cursor < state.path_info.length.into();
        let byte = if more { s.data.byte(state.first + state.cursor) } else { 0 };
        let test = *element(cells, cell as usize);
        match matcher::step(test, byte) {
            Step::Retry(next) if matcher::rewinds(test) => (state.cell, state.cursor) = (next, 0),
            Step::Retry(next) => state.cell = next,
            Step::Next(next) => {
                let (trail, at) = (&mut s.trail, state.cursor);
                (state.cell, state.cursor) = (next, at + 1);
                if at == trail.length as usize && at + 1 < TRAIL_BYTES {
                    trail.bytes.set(at, byte);
                    *element_mut(&mut trail.cells, at + 1) = next;
                    trail.length += 1;
                }
            }
            Step::Verdict(first) => {
                state.verdict = first;
                return Flow::Stop;
            }
        }
        Flow::Continue
    });
}

/// Starts the match where the path leaves the way of the last one. Most changes follow another in
/// their directory.
#[inline(always)]
fn follow_trail(s: &mut Scratch) {
    if s.trail.table != s.verdict.session.table {
        (s.trail.table, s.trail.length) = (s.verdict.session.table, 0);
    }
    s.verdict.cursor = 0;
    s.repeat(TRAIL_BYTES as u32 / 8, |s| {
        let at = s.verdict.cursor;
        let differences = s.trail.bytes.word(at) ^ s.data.word(s.verdict.first + at);
        s.verdict.cursor += words::leading_zero_bytes(differences);
        let has_more = differences == 0 && s.verdict.cursor < s.trail.length as usize;
        if has_more { Flow::Continue } else { Flow::Stop }
    });
    let known = s.trail.length.min(s.verdict.path_info.length.into());
    s.trail.length = known.min(s.verdict.cursor as u32);
    s.verdict.cursor = s.trail.length as usize;
    s.verdict.cell = *element(&s.trail.cells, s.verdict.cursor);
}

/// Whether the verdict lets this process go on after the effect, at the time of the event.
#[inline(always)]
fn allows_now(s: &Scratch, verdict: u32) -> bool {
    let is_client = s.role == role::CLIENT.into();
    let now = s.event.head.time + s.verdict.session.epoch;
    if now < cell(s, matcher::deadline_cell(verdict, Effect::Content, is_client) + s.verdict.effect)
    {
        return true;
    }
    // Killing git or a formatter does more harm than a write that is put back.
    if is_restorable(s, verdict) && s.verdict.mode == EnforcementMode::Kill as u16 {
        return true;
    }
    // The client removes the mount points that its sandbox has made.
    let tidies = is_client && s.event.head.op == Op::Unlink as u8;
    let helper = if tidies { role::SANDBOX } else { s.role as u16 };
    let rights = cell(s, verdict + role::RIGHTS_CELL as u32);
    rights & role::right(helper, s.verdict.effect) != 0
        || rights & role::right(role::RUNS_GIT, s.verdict.effect) != 0 && task::runs_git()
}

/// Whether the daemon can restore what the effect does to a path with this verdict.
#[inline(always)]
pub fn is_restorable(s: &Scratch, verdict: u32) -> bool {
    let notes = cell(s, verdict + matcher::VERDICT_CELLS as u32);
    notes >> (matcher::RESTORABLE_BIT + s.verdict.effect % 4) & 1 != 0
}

/// A cell of the table, or 0 if it has none there.
#[inline(always)]
fn cell(s: &Scratch, index: u32) -> u64 {
    page(s, index).map_or(0, |cells| *element(cells, index as usize))
}
