//! Adding a path to the user policy, with its comments and layout kept.

use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use toml_edit::{Array, DocumentMut, Item, Value};

use super::file::TomlFile;
use super::user::UserSettings;
use super::{HostPolicy, UserDirs, glob};
use crate::records::Glob;
use crate::sys::path::resolve;

const NEW_FILE: &str = "version = 1

# Where your agents may write, beside their project, temp directories and caches.
allow = [
]
";

/// The user policy, being added to.
pub(crate) struct UserPolicy {
    pub path: PathBuf,
    document: DocumentMut,
    crlf: bool,
    allowed: Vec<Glob>,
    /// The canonical home directory, as a glob.
    home: Option<Glob>,
}

impl UserPolicy {
    /// Fails if the file is broken, or if the host would ignore it.
    pub(crate) fn open(host: &HostPolicy, user_dirs: &UserDirs) -> anyhow::Result<Self> {
        ensure!(
            host.users.policy,
            "the host policy does not let users allow paths: ask root to add it to `allow` there"
        );
        let path = user_dirs.user_policy().context("there is no home directory: set HOME")?;
        let file = TomlFile::open(&path)?
            .unwrap_or_else(|| TomlFile { path: path.as_path().into(), text: NEW_FILE.into() });
        Ok(Self {
            path,
            allowed: UserSettings::parse(&file, user_dirs)?.allow,
            document: file.text.parse()?,
            crlf: file.text.contains("\r\n"),
            home: user_dirs.home.as_deref().map(|home| glob::escape(&resolve(home))),
        })
    }

    /// Adds an absolute glob. Returns it as the file spells it, and whether it is new there.
    pub(crate) fn allow(&mut self, glob: &Glob) -> anyhow::Result<(String, bool)> {
        let in_home = self.home.as_ref().and_then(|home| glob.strip_prefix(home).ok());
        let entry = in_home.map_or_else(|| glob.to_path_buf(), |rest| Path::new("~").join(rest));
        let entry = str::from_utf8(entry.as_os_str().as_bytes()).ok().with_context(|| {
            format!(
                "a policy file cannot hold `{glob}`, which is not UTF-8: put `?` for each such byte"
            )
        })?;
        ensure!(entry == entry.trim(), "`{glob}` ends in a space: put `?` for it");
        let beneath = Glob::from(glob.join("**"));
        if self.allowed.iter().any(|known| known == glob || *known == beneath) {
            return Ok((entry.into(), false));
        }
        let item = self.document.entry("allow").or_insert(Item::Value(Array::new().into()));
        if let Some(Value::String(only)) = item.as_value() {
            let mut list = Array::from_iter([only.value()]);
            *list.decor_mut() = only.decor().clone();
            *item = Item::Value(list.into());
        }
        append(item.as_array_mut().context("`allow` is not a list")?, entry);
        self.allowed.push(glob.clone());
        Ok((entry.into(), true))
    }

    pub(crate) fn text(&self) -> String {
        let text = self.document.to_string().replace("\r\n", "\n");
        if self.crlf { text.replace('\n', "\r\n") } else { text }
    }
}

/// Adds `entry` on a line of its own, if the list has several. A comment stays where it was.
fn append(list: &mut Array, entry: &str) {
    let text = |raw: Option<&toml_edit::RawString>| {
        raw.and_then(|raw| raw.as_str()).unwrap_or_default().to_owned()
    };
    let mut tail = text(Some(list.trailing()));
    let mut indent = "    ".to_owned();
    let comma = list.trailing_comma();
    if let Some(last) = list.iter_mut().last() {
        if let Some((_, own)) = text(last.decor().prefix()).rsplit_once('\n') {
            indent = own.into();
        }
        if !comma {
            tail.insert_str(0, &text(last.decor().suffix()));
            last.decor_mut().set_suffix("");
        }
    }
    match tail.rsplit_once('\n') {
        Some((comments, closing)) => {
            list.push_formatted(Value::from(entry).decorated(format!("{comments}\n{indent}"), ""));
            list.set_trailing(format!("\n{closing}"));
            list.set_trailing_comma(true);
        }
        None => {
            list.push(entry);
            list.set_trailing(tail);
        }
    }
}
