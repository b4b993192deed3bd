//! The clients on `PATH`, and whether each is newer than the tests know.

use std::os::unix::fs::MetadataExt as _;
use std::os::unix::process::CommandExt as _;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use jiff::Timestamp;
use serde::Serialize;

use super::attribution::Attribution;
use crate::clients::{self, Adapter};
use crate::policies::UserDirs;
use crate::records::Client;
use crate::sys::{BytePath, child};

/// How long a client may take to print its version. One unpacks itself first.
const VERSION_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Serialize)]
pub(super) struct InstalledClient {
    client: Client,
    program: BytePath,
    /// `None` if it printed none.
    version: Option<String>,
    tested: &'static str,
    newer: bool,
    /// Unless it is known to be no newer.
    attribution: Option<Attribution>,
}

/// Runs each with `--version`.
pub(super) fn installed() -> Vec<InstalledClient> {
    let dirs = UserDirs::from_env().search_path;
    thread::scope(|scope| {
        let asked = clients::all().rev().map(|it| scope.spawn(|| InstalledClient::find(it, &dirs)));
        Vec::from_iter(asked).into_iter().filter_map(|it| it.join().ok()?).collect()
    })
}

impl InstalledClient {
    fn find(adapter: &Adapter, dirs: &[BytePath]) -> Option<Self> {
        let tested = adapter.tested?;
        let (program, file) =
            dirs.iter().map(|dir| dir.join(adapter.program)).find_map(|path| {
                let file =
                    path.metadata().ok().filter(|it| it.is_file() && it.mode() & 0o111 != 0)?;
                Some((path, file))
            })?;
        let mut command = Command::new(&program);
        // Away from the project, whose settings a client may load.
        command.arg("--version").current_dir("/").process_group(0);
        let output = child::output_by(&mut command, Instant::now() + VERSION_TIMEOUT);
        let numbers = output.and_then(|it| numbers_in(&String::from_utf8_lossy(&it)));
        let newer = numbers > numbers_in(tested);
        let installed = Timestamp::from_second(file.ctime()).unwrap_or_default();
        Some(Self {
            client: adapter.client,
            program: program.into(),
            version: numbers.map(|[major, minor, patch]| format!("{major}.{minor}.{patch}")),
            tested,
            newer,
            attribution: (newer || numbers.is_none())
                .then(|| Attribution::since(adapter.client, installed)),
        })
    }
}

/// The first version of three numbers in `text`.
fn numbers_in(text: &str) -> Option<[u64; 3]> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| {
        let mut numbers = word.split('.').map(|number| number.parse().ok());
        Some([numbers.next()??, numbers.next()??, numbers.next()??])
    })
}

impl fmt::Display for InstalledClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (title, tested) = (clients::adapter(self.client).title, self.tested);
        match &self.version {
            None => {
                write!(f, "{title} at {} printed no version; {tested} is tested.", self.program)
            }
            Some(version) if self.newer => {
                write!(f, "{title} {version} is newer than the tested {tested}.")
            }
            Some(version) if version == tested => {
                write!(f, "{title} {version} is the tested version.")
            }
            Some(version) => write!(f, "{title} {version} is older than the tested {tested}."),
        }?;
        self.attribution.iter().try_for_each(|attribution| write!(f, " {attribution}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_found_among_other_words() {
        for (text, numbers) in [
            ("2.1.358 (Some Code)\n", Some([2, 1, 358])),
            ("tool-cli 0.177.3", Some([0, 177, 3])),
            ("Some CLI 1.0.102.\nRun 'update'", Some([1, 0, 102])),
            ("node 22: v0.25.0-preview.1", Some([0, 25, 0])),
            ("1.2", None),
        ] {
            assert_eq!(numbers_in(text), numbers, "{text}");
        }
    }
}
