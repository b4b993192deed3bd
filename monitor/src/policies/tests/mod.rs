//! Tests of the policy on real trees. Every answer is checked against the compiled table as well.

mod allowed;
mod builtin_locks;
mod client_files;
mod files;
mod grants;
mod manifests;
mod matcher;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use tempfile::TempDir;

use super::*;
use crate::config::HostConfig;
use crate::records::{
    Allowance, AncestorProtection, Area, AreaKind, Bootstrap, Class, Effect, Extent, Glob, Grant,
    GrantKind, Guard, Helper, Rules,
};
use crate::sys::{BytePath, Instance};

/// A home directory, an instance and a project `p`, side by side.
struct Fixture {
    _dir: TempDir,
    top: PathBuf,
    spec: SessionSpec,
}

impl Fixture {
    fn new() -> Self {
        // The name shows that nothing in a root is ever read as a glob.
        let dir = tempfile::Builder::new().prefix("a[1]{b,c}*").tempdir().unwrap();
        let top = dir.path().canonicalize().unwrap();
        let user_dirs = UserDirs { home: Some(top.join("home").into()), ..UserDirs::default() };
        let spec =
            SessionSpec { root: top.join("p").into(), places: user_dirs, ..SessionSpec::default() };
        fs::create_dir(&spec.root).unwrap();
        fs::create_dir(top.join("home")).unwrap();
        Self { _dir: dir, top, spec }
    }

    fn with_manifest(text: &str) -> Self {
        let fixture = Self::new();
        fixture.write("p/agentwatch.toml", text);
        fixture
    }

    fn path(&self, path: &str) -> BytePath {
        self.top.join(path).into()
    }

    fn glob(&self, glob: &str) -> Glob {
        glob::join(&self.top, glob)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    fn git(&self, dir: &str, args: &str) {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(self.path(dir));
        git.args(["-c", "user.name=dev", "-c", "user.email=dev@example.invalid"]);
        let output = git.args(args.split(' ')).output().unwrap();
        assert!(output.status.success(), "git {args}: {output:?}");
    }

    fn instance(&self) -> Instance {
        Instance::at(self.top.join("instance"))
    }

    fn try_load(&self) -> anyhow::Result<Rules> {
        Rules::load(&self.instance(), &HostConfig::load(&self.instance())?.policy, &self.spec)
    }

    /// The rules as if the tree were not in a temp directory.
    fn load(&self) -> Rules {
        let mut rules = self.try_load().unwrap();
        rules.areas.retain(|area| area.kind != AreaKind::Temp);
        rules
    }

    /// The rules of the gate alone.
    fn alone(&self) -> Rules {
        Rules::guarding(
            &self.instance(),
            &HostPolicy::default(),
            &self.spec.places,
            &self.spec.root,
        )
        .unwrap()
    }

    fn error(&self) -> String {
        format!("{:#}", self.try_load().unwrap_err())
    }

    fn grant(&self, kind: GrantKind, glob: &str) -> Grant {
        Grant {
            kind,
            paths: vec![self.glob(glob)],
            until: Timestamp::now() + Duration::from_hours(1),
        }
    }

    /// Checks lines of `ANSWER EFFECT PATH…`. The answer is a class, `open` for a path that is
    /// allowed in spite of its class, or `saved` for one that only the client may change.
    #[track_caller]
    fn expect(&self, rules: &Rules, grants: &[Grant], lines: &str) {
        let (table, now) = (Table::compile(rules, grants).unwrap(), Timestamp::now());
        for line in lines.lines().filter(|line| !line.trim().is_empty()) {
            let words: Vec<_> = line.split_whitespace().collect();
            let effect = match words[1] {
                "write" => Effect::Content,
                "chmod" => Effect::Metadata,
                "mkdir" => Effect::EmptyDirectory,
                "move" => Effect::Entry,
                other => panic!("no effect {other}"),
            };
            for path in words[2..].iter().map(|path| self.path(path)) {
                let [ruling, for_client] = [false, true].map(|client| {
                    let ruling = rules.judge(path.as_bytes(), effect, client, grants, now);
                    assert_eq!(table.allows(path.as_bytes(), effect, client, now), ruling.allowed);
                    ruling
                });
                let answer = match (ruling.allowed, for_client.allowed) {
                    (false, true) => "saved",
                    (true, _) if ruling.class != Class::Allowed => "open",
                    _ => ruling.class.name(),
                };
                assert_eq!(answer, words[0], "{effect:?} {path}: {}", ruling.rule);
            }
        }
    }
}
