//! The hunks of a text file's patch.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::line::LineKind;

const CONTEXT_LINES: usize = 3;
/// After this long, the patch is still right, but may be longer than it need be.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn hunks(old: &[u8], new: &[u8], out: &mut Vec<(LineKind, Vec<u8>)>) {
    let [old, new] =
        [old, new].map(|it| it.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let deadline = Some(Instant::now() + SEARCH_TIMEOUT);
    let operations = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    // The library's positions on the side that an operation leaves alone are not always in order.
    let mut shift = 0;
    for hunk in group_diff_ops(operations, CONTEXT_LINES) {
        let is_old = |it: &&similar::DiffOp| it.tag() != DiffTag::Insert;
        let start = hunk.iter().find(is_old).map_or(0, |it| it.old_range().start);
        let old_count: usize = hunk.iter().map(|it| it.old_range().len()).sum();
        let new_count: usize = hunk.iter().map(|it| it.new_range().len()).sum();
        let (from, to) =
            (range(start, old_count), range(start.saturating_add_signed(shift), new_count));
        shift += new_count.cast_signed() - old_count.cast_signed();
        out.push((LineKind::Hunk, format!("@@ -{from} +{to} @@").into_bytes()));
        for (tag, in_old, in_new) in hunk.iter().map(|it| it.as_tag_tuple()) {
            let mut add = |kind, sign, lines: &[&[u8]], range: Range<usize>| {
                for line in lines.get(range).unwrap_or_default() {
                    let whole = line.strip_suffix(b"\n");
                    out.push((kind, [&[sign], whole.unwrap_or(line)].concat()));
                    out.extend(
                        whole
                            .is_none()
                            .then(|| (LineKind::Context, b"\\ No newline at end of file".into())),
                    );
                }
            };
            if tag == DiffTag::Equal {
                add(LineKind::Context, b' ', &old, in_old);
            } else {
                add(LineKind::Removed, b'-', &old, in_old);
                add(LineKind::Added, b'+', &new, in_new);
            }
        }
    }
}

fn range(start: usize, count: usize) -> String {
    match count {
        0 => format!("{start},0"),
        1 => format!("{}", start + 1),
        _ => format!("{},{count}", start + 1),
    }
}
