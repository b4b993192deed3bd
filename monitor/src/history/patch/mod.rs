//! A session's changes as a patch in git's format.

mod binary;
mod line;
mod net;
mod text;

use std::io;

pub(crate) use line::LineKind;
pub(crate) use net::{NetChange, net_changes};

use super::change::{Side, Version};
use crate::files::{Copies, FileKind};
use crate::sys::printable;

/// The patch of one path.
#[derive(Default)]
pub(crate) struct FilePatch {
    /// Each is whole, but for its newline.
    pub lines: Vec<(LineKind, Vec<u8>)>,
    pub is_binary: bool,
}

/// A side that git can describe.
struct Blob {
    mode: &'static str,
    bytes: Vec<u8>,
}

const LINK_MODE: &str = "120000";

impl FilePatch {
    /// The patch is empty for what git has no form for: see [`NetChange::beyond_git`]. Without
    /// `with_data`, that of a binary file only says that it differs.
    pub(crate) fn new(
        change: &NetChange,
        copies: &dyn Copies,
        with_data: bool,
    ) -> io::Result<Self> {
        let (mut patch, path) = (Self::default(), change.path.as_bytes());
        if let Some(from) = &change.renamed_from {
            let [a, b] = [("a/", from.as_bytes()), ("b/", path)].map(|(side, it)| quoted(side, it));
            patch.header(format!("diff --git {a} {b}"));
            patch.header("similarity index 100%".into());
            patch.header(format!("rename from {}", quoted("", from.as_bytes())));
            patch.header(format!("rename to {}", quoted("", path)));
        } else if change.is_shown() {
            let (old, new) = (Blob::of(&change.before, copies)?, Blob::of(&change.after, copies)?);
            let is_link = |blob: &Blob| blob.mode == LINK_MODE;
            if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| is_link(old) != is_link(new))
            {
                patch.add(path, old.as_ref(), None, with_data);
                patch.add(path, None, new.as_ref(), with_data);
            } else {
                patch.add(path, old.as_ref(), new.as_ref(), with_data);
            }
        }
        Ok(patch)
    }

    pub(crate) fn count(&self, kind: LineKind) -> usize {
        self.lines.iter().filter(|(it, _)| *it == kind).count()
    }

    fn add(&mut self, path: &[u8], old: Option<&Blob>, new: Option<&Blob>, with_data: bool) {
        let [old_bytes, new_bytes] = [old, new].map(|blob| blob.map_or(&[][..], |it| &it.bytes));
        let [old_mode, new_mode] = [old, new].map(|blob| blob.map(|it| it.mode));
        if (old_mode, old_bytes) == (new_mode, new_bytes) {
            return;
        }
        let (a, b) = (quoted("a/", path), quoted("b/", path));
        self.header(format!("diff --git {a} {b}"));
        match (old_mode, new_mode) {
            (None, Some(mode)) => self.header(format!("new file mode {mode}")),
            (Some(mode), None) => self.header(format!("deleted file mode {mode}")),
            (Some(old), Some(new)) if old != new => {
                self.header(format!("old mode {old}"));
                self.header(format!("new mode {new}"));
            }
            _ => {}
        }
        if old_bytes == new_bytes {
            return;
        }
        let [a, b] =
            [old.map(|_| a), new.map(|_| b)].map(|it| it.unwrap_or_else(|| "/dev/null".into()));
        if !(old_bytes.contains(&0) || new_bytes.contains(&0)) {
            // The tab ends a name that has a space.
            let tab = |name: &str| if name.contains(' ') { "\t" } else { "" };
            self.header(format!("--- {a}{}", tab(&a)));
            self.header(format!("+++ {b}{}", tab(&b)));
            return text::hunks(old_bytes, new_bytes, &mut self.lines);
        }
        self.is_binary = true;
        if with_data {
            let [old_id, new_id] =
                [old, new].map(|blob| binary::object_id(blob.map(|it| &it.bytes[..])));
            self.header(format!("index {old_id}..{new_id}"));
            self.header("GIT binary patch".into());
            let data = [new_bytes, old_bytes].into_iter().flat_map(binary::literal);
            self.lines.extend(data.map(|line| (LineKind::Data, line)));
        } else {
            self.header(format!("Binary files {a} and {b} differ"));
        }
    }

    fn header(&mut self, line: String) {
        self.lines.push((LineKind::Header, line.into_bytes()));
    }
}

impl Blob {
    fn of(side: &Side, copies: &dyn Copies) -> io::Result<Option<Self>> {
        Ok(match &side.version {
            Version::Known(FileKind::File(contents), attributes) => {
                let mode = if attributes.mode & 0o100 == 0 { "100644" } else { "100755" };
                Some(Self { mode, bytes: copies.bytes(contents)? })
            }
            Version::Known(FileKind::Link(text), _) => {
                Some(Self { mode: LINK_MODE, bytes: text.as_bytes().into() })
            }
            _ => None,
        })
    }
}

/// A path as git writes it with `core.quotePath` off: in C's quotes if it is not plain text.
fn quoted(prefix: &str, path: &[u8]) -> String {
    let text = printable(path);
    if text.as_bytes() == path && !text.contains(['"', '\\']) {
        return format!("{prefix}{text}");
    }
    let escaped = path.iter().map(|&byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{prefix}{}\"", escaped.collect::<String>())
}
