//! The start of a patch, as text that is safe to show and to pass on.

use super::words;
use crate::files::Copies;
use crate::history::Change;
use crate::history::patch::{FilePatch, LineKind, net_changes};
use crate::records::mask;
use crate::sys::printable;

/// A file of more bytes is named, and not read.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_LINE_BYTES: usize = 400;

#[derive(Default)]
pub(crate) struct Excerpt {
    pub lines: Vec<(LineKind, String)>,
    /// There is more.
    pub is_cut: bool,
}

impl Excerpt {
    /// What look like secrets are masked.
    pub(crate) fn new<'a>(
        changes: impl IntoIterator<Item = &'a Change>,
        copies: &dyn Copies,
        max_lines: usize,
    ) -> Self {
        let mut lines = Vec::new();
        for change in net_changes(changes).iter().filter(|it| !it.is_plain_directory()) {
            if lines.len() > max_lines {
                break;
            }
            let sizes = [&change.before, &change.after]
                .map(|it| it.version.contents().map_or(0, |it| it.size));
            let (patch, remark) = match sizes.iter().all(|&size| size <= MAX_FILE_BYTES) {
                false => (FilePatch::default(), Some("too large to show here".into())),
                true => match FilePatch::new(change, copies, false) {
                    Ok(patch) if patch.is_binary => (FilePatch::default(), Some("binary".into())),
                    Ok(patch) => (patch, change.beyond_git()),
                    Err(error) => (FilePatch::default(), Some(error.to_string())),
                },
            };
            let remark = remark.map(|it| format!(" ({it})")).unwrap_or_default();
            lines.push((LineKind::Header, format!("{} {}{remark}", change.verb(), change.name())));
            let body =
                patch.lines.iter().filter(|(kind, _)| *kind != LineKind::Header).take(max_lines);
            lines.extend(body.map(|(kind, line)| {
                let text = line_text(&line[..line.len().min(4 * MAX_LINE_BYTES)]);
                let (sign, text) = text.split_at(1);
                (*kind, format!("{sign}{}", words::clip(&mask(text), MAX_LINE_BYTES)))
            }));
        }
        let is_cut = lines.len() > max_lines;
        lines.truncate(max_lines);
        Self { lines, is_cut }
    }
}

/// A line of a file, which keeps its tabs and can do nothing else to a terminal.
pub(crate) fn line_text(line: &[u8]) -> String {
    line.split(|&byte| byte == b'\t').map(printable).collect::<Vec<_>>().join("\t")
}
