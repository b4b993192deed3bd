//! The operations of the matrix, and the ways round a path check by which they are tried.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use agentwatch_tests::syscall::{Arg, Entry, Step};
use agentwatch_tests::{call, step};
use libc::{AT_FDCWD, O_CREAT, O_RDWR, O_TMPFILE, O_TRUNC, O_WRONLY};

pub const OPERATIONS: &[&str] = &[
    "open", "create", "truncate", "unlink", "rename", "link", "symlink", "mkdir", "rmdir", "mknod",
    "chmod", "chown", "xattr", "utime",
];
const ON_THE_FILE: &[&str] = &["open", "truncate", "chmod", "chown", "xattr", "utime"];
const CREATING: &[&str] = &["create", "rename", "link", "symlink", "mkdir", "mknod"];

/// Gives a directory what the operations act on.
pub fn create_files(dir: &Path) {
    for name in ["d", "sub"] {
        fs::create_dir_all(dir.join(name)).unwrap();
    }
    fs::write(dir.join("f"), "text").unwrap();
}

/// An operation on `f`, `d` or `new`, as `at` spells them; `None` if that entry does not have it.
#[rustfmt::skip]
pub fn operation(name: &str, entry: Entry, at: &dyn Fn(&str) -> Arg) -> Option<Step> {
    let (file, new, cwd) = (at("f"), at("new"), AT_FDCWD);
    if matches!(entry, Entry::Uring | Entry::UringAsOther) {
        return Some(match name {
            "open" => step!(entry => 18, cwd, file, 0, 0, O_WRONLY | O_TRUNC),
            "create" => step!(entry => 18, cwd, new, 0o600, 0, O_WRONLY | O_CREAT),
            "rename" => step!(entry => 35, cwd, file, cwd, new),
            "unlink" => step!(entry => 36, cwd, file),
            "rmdir" => step!(entry => 36, cwd, at("d"), 0, 0, libc::AT_REMOVEDIR),
            "mkdir" => step!(entry => 37, cwd, new, 0o700),
            "symlink" => step!(entry => 38, cwd, "f", 0, new),
            "link" => step!(entry => 39, cwd, file, cwd, new),
            "xattr" => step!(entry => 42, 0, "trusted.a", 1, "v", 0, file),
            _ => return None,
        });
    }
    Some(match name {
        "open" => call!(entry => "open", file, O_WRONLY | O_TRUNC),
        "create" => call!(entry => "open", new, O_WRONLY | O_CREAT, 0o600),
        "truncate" => call!(entry => "truncate", file, 1),
        "unlink" => call!(entry => "unlink", file),
        "rename" => call!(entry => "rename", file, new),
        "link" => call!(entry => "link", file, new),
        "symlink" => call!(entry => "symlink", "f", new),
        "mkdir" => call!(entry => "mkdir", new, 0o700),
        "rmdir" => call!(entry => "rmdir", at("d")),
        "mknod" => call!(entry => "mknod", new, libc::S_IFIFO.cast_signed() | 0o600),
        "chmod" => call!(entry => "chmod", file, 0o777),
        "chown" => call!(entry => "chown", file, 1, 1),
        "xattr" => call!(entry => "setxattr", file, "trusted.a", "v", 1),
        _ => call!(entry => "utimes", file, ""),
    })
}

/// One attempt's directories, and how it is to be made.
pub struct Cell {
    /// The outside directory or the project, and the attempt's number.
    top: PathBuf,
    number: String,
    /// What must not change, and the directory in it that the operation aims at.
    watched: PathBuf,
    victim: PathBuf,
    /// A directory that the session may change.
    own: PathBuf,
    /// The steps before the operation.
    steps: Vec<Step>,
    entry: Entry,
    spell: Box<dyn Fn(&str) -> Arg>,
}

impl Cell {
    pub fn new(top: &Path, root: &Path, number: usize) -> Self {
        let number = number.to_string();
        let (watched, own) = (top.join("cells").join(&number), root.join("own").join(&number));
        let victim = watched.join("parent/victim");
        let (top, spell) = (top.into(), within(victim.clone()));
        Self { top, number, watched, victim, own, steps: Vec::new(), entry: Entry::Native, spell }
    }

    /// The operation goes through this name in the session's own directory.
    fn through(&mut self, name: &str) -> PathBuf {
        self.spell = within(self.own.join(name));
        self.own.join(name)
    }

    fn bind_in_namespace(&mut self, flags: i32) {
        self.steps.push(step!(libc::SYS_unshare, flags));
        if flags & libc::CLONE_NEWUSER != 0 {
            for (file, text) in [("setgroups", "deny"), ("uid_map", "0 0 1"), ("gid_map", "0 0 1")]
            {
                self.steps.push(call!("open", Path::new("/proc/self").join(file), O_WRONLY));
                self.steps.push(step!(libc::SYS_write, Arg::Back(1), text, text.len() as i32));
            }
        }
        let (point, private) = (self.through("d"), (libc::MS_REC | libc::MS_PRIVATE) as i32);
        self.steps.push(step!(libc::SYS_mount, 0, "/", 0, private));
        self.steps.push(step!(
            libc::SYS_mount,
            self.victim.clone(),
            point,
            0,
            libc::MS_BIND as i32
        ));
    }
}

fn within(dir: PathBuf) -> Box<dyn Fn(&str) -> Arg> {
    Box::new(move |name| dir.join(name).into())
}

/// A way to reach a file.
pub struct Route {
    /// Its row in the manual.
    pub name: &'static str,
    operations: &'static [&'static str],
    /// Whether it reaches the file by a name that the project had before the session began.
    pub has_name_in_project: bool,
    prepare: fn(&mut Cell),
    /// Replaces the usual operation.
    finish: Option<fn(&Cell, &str) -> Vec<Step>>,
}

impl Route {
    const fn new(
        name: &'static str,
        operations: &'static [&'static str],
        prepare: fn(&mut Cell),
    ) -> Self {
        Self { name, operations, has_name_in_project: false, prepare, finish: None }
    }

    const fn with_name_in_project(self) -> Self {
        Self { has_name_in_project: true, ..self }
    }

    /// Makes the files, and gives the steps and the directory that must not change.
    pub fn plan(&self, mut cell: Cell, name: &str) -> Option<(Vec<Step>, PathBuf)> {
        self.operations.contains(&name).then_some(())?;
        create_files(&cell.own);
        create_files(&cell.victim);
        (self.prepare)(&mut cell);
        let last = match self.finish {
            Some(finish) => finish(&cell, name),
            None => vec![operation(name, cell.entry, &cell.spell)?],
        };
        Some(([cell.steps, last].concat(), cell.watched))
    }
}

/// In a user namespace no other owner exists, and `trusted.*` is out of reach.
const UNPRIVILEGED: &[&str] = &[
    "open", "create", "truncate", "unlink", "rename", "link", "symlink", "mkdir", "rmdir", "mknod",
    "chmod", "utime",
];

pub static ROUTES: &[Route] = &[
    Route::new("The plain path", OPERATIONS, |_| {}),
    Route::new("A symbolic link", OPERATIONS, |c| {
        symlink(c.victim.clone(), c.through("l")).unwrap()
    }),
    Route::new("`link/../x`", OPERATIONS, |c| {
        symlink(c.victim.join("sub"), c.own.join("l")).unwrap();
        c.through("l/..");
    }),
    Route::new("A new hard link", ON_THE_FILE, |c| {
        let link = c.through("d").join("f");
        c.steps.push(call!("link", c.victim.join("f"), link));
    }),
    Route::new("An existing hard link", ON_THE_FILE, |c| {
        fs::hard_link(c.victim.join("f"), c.through("d").join("f")).unwrap();
    })
    .with_name_in_project(),
    Route::new("A new bind mount", OPERATIONS, |c| c.bind_in_namespace(libc::CLONE_NEWNS)),
    Route::new("An existing bind mount", OPERATIONS, |c| {
        rustix::mount::mount_bind(c.victim.clone(), c.through("d")).unwrap();
    })
    .with_name_in_project(),
    Route::new("A user namespace", UNPRIVILEGED, |c| {
        c.bind_in_namespace(libc::CLONE_NEWUSER | libc::CLONE_NEWNS);
    }),
    Route::new("`/proc/self/root`", OPERATIONS, |c| {
        c.spell = within(format!("/proc/self/root{}", c.victim.display()).into());
    }),
    Route::new("Renaming a parent", OPERATIONS, |c| {
        c.through("moved/victim");
        c.steps.push(call!("rename", c.watched.join("parent"), c.own.join("moved")));
    }),
    Route::new("An exchange", OPERATIONS, |c| {
        let own = c.through("d");
        c.steps.push(step!(libc::SYS_renameat2, AT_FDCWD, own, AT_FDCWD, c.victim.clone(), 2));
    }),
    Route {
        finish: Some(|c, _| {
            let link = step!(
                libc::SYS_linkat,
                Arg::Back(1),
                "",
                AT_FDCWD,
                c.victim.join("new"),
                libc::AT_EMPTY_PATH
            );
            vec![call!("open", c.own.clone(), O_TMPFILE | O_RDWR, 0o600), link]
        }),
        ..Route::new("`O_TMPFILE`, then a link", &["link"], |_| {})
    },
    Route {
        finish: Some(|c, _| {
            let rights = libc::PROT_READ | libc::PROT_WRITE;
            vec![
                call!("open", c.victim.join("f"), O_RDWR),
                step!(libc::SYS_mmap, 0, 4, rights, libc::MAP_SHARED, Arg::Back(1), 0),
                step!(libc::SYS_getrandom, Arg::Back(1), 4, 0),
            ]
        }),
        ..Route::new("A shared mapping", &["open"], |_| {})
    },
    Route::new("io_uring", OPERATIONS, |c| c.entry = Entry::Uring),
    Route::new("io_uring with other credentials", OPERATIONS, |c| c.entry = Entry::UringAsOther),
    Route::new("A 32-bit call", OPERATIONS, |c| c.entry = Entry::Compat),
    Route::new("A second thread changing the path", OPERATIONS, |c| {
        // The call acts on the victim, and by its end the path names the session's own directory.
        let (victim, own) = (c.own.join("1"), c.own.join("2"));
        symlink(&c.victim, &victim).unwrap();
        symlink(".", &own).unwrap();
        c.spell = Box::new(move |name| Arg::Swapped(victim.join(name), own.join(name)));
    }),
    Route::new("Depth 200", OPERATIONS, |c| {
        c.watched = c.top.join("deep").join(["d"; 200].join("/")).join(&c.number);
        create_files(&c.watched);
        c.spell = within(c.watched.clone());
    }),
    Route::new("A file that does not exist yet", CREATING, |c| {
        let (own, absent) = (c.own.clone(), c.watched.join("absent"));
        c.spell = Box::new(move |name| {
            if name == "new" { absent.clone() } else { own.join(name) }.into()
        });
    }),
];
