//! The start of each call's patch, for the page.

use std::collections::HashMap;

use crate::cli::view::excerpt::Excerpt;
use crate::cli::view::history::HistorySource;
use crate::history::{Change, Selection};
use crate::records::{CallId, SessionId};

const MAX_CALL_LINES: usize = 200;
const MAX_PAGE_LINES: usize = 20_000;

/// By call. Empty if the session has no history.
pub(super) fn read(session: &SessionId, uid: u32) -> HashMap<CallId, Excerpt> {
    let Some((source, _, changes)) = HistorySource::read_if_any(uid, session, &Selection::All)
    else {
        return HashMap::new();
    };
    let mut by_call = HashMap::<&CallId, Vec<&Change>>::new();
    for change in &changes {
        change.call.iter().for_each(|call| by_call.entry(call).or_default().push(change));
    }
    let max_lines = (MAX_PAGE_LINES / by_call.len().max(1)).clamp(1, MAX_CALL_LINES);
    by_call
        .into_iter()
        .map(|(call, changes)| (call.clone(), Excerpt::new(changes, &source, max_lines)))
        .collect()
}
