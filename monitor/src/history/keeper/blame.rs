//! Turns the reading of a path into the changes of the sessions that wrote it. It does no I/O.

use std::path::Path;

use super::tree::Reading;
use super::work::{Author, Before};
use crate::history::change::{Doubt, Side, Transition, Version};
use crate::history::store::SessionKey;
use crate::records::{CallId, Class, Effect};

pub(super) type Blamed = (SessionKey, Option<CallId>, Transition);

/// The changes that `reading` shows. One that no record names is someone else's, unless there are
/// `suspects`, whose records were lost.
pub(super) fn blame(reading: &Reading, has_other_writer: bool, suspects: &[Author]) -> Vec<Blamed> {
    let Reading { path, work, old, new, .. } = reading;
    let authors = if work.is_recorded() { &work.authors } else { suspects };
    let before = match (old, work.before) {
        _ if authors.is_empty() || work.is_first => return Vec::new(),
        (None, Before::Indexed) => Version::Absent,
        (Some(old), Before::Indexed | Before::IndexedIfThere) => old.version.clone(),
        _ if work.created => Version::Absent,
        _ if !work.is_recorded() && !reading.has_changed() => return Vec::new(),
        _ => Version::unknown(),
    };
    let after = new.as_ref().map_or(Version::Absent, |new| new.version.clone());
    if before == after {
        return Vec::new();
    }
    let is_apart = |a: &Author, b: &Author| {
        let [a, b] = [a, b].map(|it| &it.member.processes.cgroup);
        !a.starts_with(b) && !b.starts_with(a)
    };
    let mut sessions: Vec<_> = authors.iter().map(|author| author.member.key).collect();
    sessions.sort_unstable();
    sessions.dedup();
    let of_session = |session| {
        let own: Vec<_> = authors.iter().filter(|it| it.member.key == session).collect();
        let doubts = [
            (!work.is_recorded(), Doubt::LostRecords),
            (authors.iter().any(|other| is_apart(other, own[0])), Doubt::OtherSession),
            (has_other_writer, Doubt::OtherWriter),
            (work.moved_in && !after.is_absent(), Doubt::MovedIn),
        ];
        let doubt = doubts.into_iter().find_map(|(holds, doubt)| holds.then_some(doubt));
        by_call(path, &own, [&before, &after], doubt)
    };
    sessions.into_iter().flat_map(of_session).collect()
}

/// One session's change. If several of its calls had a part in it, what lay between is unknown.
fn by_call(
    path: &Path,
    authors: &[&Author],
    [before, after]: [&Version; 2],
    doubt: Option<Doubt>,
) -> Vec<Blamed> {
    let effect = match (before, after) {
        _ if before.is_dir() && after.is_dir() => Effect::Metadata,
        (Version::Absent, dir) | (dir, Version::Absent) if dir.is_dir() => Effect::EmptyDirectory,
        _ => Effect::Entry,
    };
    let answers = authors
        .iter()
        .map(|it| it.table.answer(path.as_os_str().as_encoded_bytes(), effect, it.until));
    let guarded: Vec<_> =
        answers.filter(|it| matches!(it.class, Class::Locked | Class::Protected)).collect();
    let (is_guarded, is_forbidden) = (!guarded.is_empty(), guarded.iter().any(|it| !it.allowed));

    // What a hook or the client does along with a call counts as that call's.
    let mut calls: Vec<_> =
        authors.iter().map(|it| it.call.clone()).filter(Option::is_some).collect();
    calls.dedup();
    calls.resize(calls.len().max(1), None);
    let between = (1..calls.len()).map(|_| Version::unknown());
    let versions: Vec<_> =
        [before.clone()].into_iter().chain(between).chain([after.clone()]).collect();
    let change = |(call, pair): (_, &[Version])| {
        let (before, after) =
            (Side::new(pair[0].clone(), false), Side::new(pair[1].clone(), is_forbidden));
        (authors[0].member.key, call, Transition { before, after, is_guarded, doubt })
    };
    calls.into_iter().zip(versions.windows(2)).map(change).collect()
}
