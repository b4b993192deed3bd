//! Each operation, through each system call that makes it, gives exactly its record.

use std::os::unix::fs::symlink;
use std::path::Path;

use agentwatch_tests::syscall::{Arg, Entry, Step};
use agentwatch_tests::{Scratch, Value, call, json, step};
use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW};
use libc::{
    O_APPEND, O_CREAT, O_DIRECTORY, O_NOFOLLOW, O_PATH, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY,
};

const HELPER: &str = env!("CARGO_BIN_EXE_syscall");

/// Each call starts in a directory of its own, which has the file `f`, the link `l` to it, the empty
/// directory `e`, and `d/f`. These descriptors are open.
const DIR: Arg = Arg::Back(1);
const FILE: Arg = Arg::Back(2);

/// The calls that Linux 6.1 or 6.12 does not have yet.
const NEWER: [i64; 3] = [452, 463, 466];

/// The names of the calls, the arguments, and the record with relative paths. Each is made by every
/// entry that has it.
type Row = (&'static str, Vec<Arg>, Value);

macro_rules! rows {
    ($($names:literal ($($arg:expr),*) => $record:tt;)*) => {
        vec![$(($names, vec![$($arg.into()),*], json!($record))),*]
    };
}

#[rustfmt::skip]
fn table() -> Vec<Row> {
    let how = || Arg::Bytes(i64::from(O_RDWR).to_ne_bytes().into());
    let socket = || Arg::Bytes(b"\x01\0new-and-more".into());
    let no_value = || Arg::Bytes(vec![0; 16]);
    let (fifo, cwd) = (libc::S_IFIFO.cast_signed() | 0o600, AT_FDCWD);
    rows! {
        "open"                       ("l", O_WRONLY) => {"op": "open", "path": "f"};
        "open"                       ("f", O_WRONLY | O_APPEND) => {"op": "open", "path": "f"};
        "open"                       ("f", O_RDONLY | O_TRUNC) => {"op": "open", "path": "f"};
        "open"                       ("new", O_RDONLY | O_CREAT, 0o600) => {"op": "open", "path": "new", "created": true};
        "open"                       ("f", O_RDONLY) => null;
        "open"                       ("f", O_WRONLY | O_PATH) => null;
        "open"                       ("d/no/f", O_WRONLY) => {"op": "open", "path": "d/no/f", "outcome": "failed", "errno": 2};
        "creat"                      ("new", 0o600) => {"op": "open", "path": "new", "created": true};
        "openat"                     (DIR, "f", O_RDWR) => {"op": "open", "path": "d/f"};
        "openat"                     (DIR, "new", O_WRONLY | O_CREAT, 0o600) => {"op": "open", "path": "d/new", "created": true};
        "openat"                     (DIR, "f", O_RDONLY) => null;
        "openat"                     (cwd, "l", O_WRONLY | O_NOFOLLOW) => {"op": "open", "path": "l", "outcome": "failed", "errno": 40};
        "openat"                     (cwd, "l", O_WRONLY | O_DIRECTORY) => {"op": "open", "path": "f", "outcome": "failed", "errno": 20};
        "openat2"                    (DIR, "../l", how(), 24) => {"op": "open", "path": "f"};
        "open_by_handle_at"          (DIR, Arg::Handle("d/f".into()), O_WRONLY) => {"op": "open", "path": "d/f"};
        "truncate truncate64"        ("l", 1) => {"op": "truncate", "path": "f"};
        "ftruncate ftruncate64"      (FILE, 1) => {"op": "truncate", "path": "f"};
        "fallocate"                  (FILE, 0, 0, 10, 10, 0) => {"op": "truncate", "path": "f"};
        "unlink"                     ("l") => {"op": "unlink", "path": "l"};
        "unlink"                     ("no") => {"op": "unlink", "path": "no", "outcome": "failed", "errno": 2};
        "unlinkat"                   (DIR, "f", 0) => {"op": "unlink", "path": "d/f"};
        "unlinkat"                   (DIR, "../e/", AT_REMOVEDIR) => {"op": "rmdir", "path": "e"};
        "rename"                     ("l", "d/f") => {"op": "rename", "path": "l", "to": "d/f"};
        "renameat"                   (DIR, "f", cwd, "new") => {"op": "rename", "path": "d/f", "to": "new"};
        "renameat2"                  (cwd, "e", DIR, "f", 2) => {"op": "rename", "path": "e", "to": "d/f", "exchange": true};
        "link"                       ("l", "new") => {"op": "link", "path": "new", "target": "l"};
        "linkat"                     (cwd, "l", DIR, "new", AT_SYMLINK_FOLLOW) => {"op": "link", "path": "d/new", "target": "f"};
        "linkat"                     (FILE, "", DIR, "new", AT_EMPTY_PATH) => {"op": "link", "path": "d/new", "target": "f"};
        "symlink"                    ("any/../text", "new") => {"op": "symlink", "path": "new", "target": "any/../text"};
        "symlinkat"                  ("f", DIR, "new") => {"op": "symlink", "path": "d/new", "target": "f"};
        "mkdir"                      ("./d//new/", 0o700) => {"op": "mkdir", "path": "d/new"};
        "mkdirat"                    (DIR, "new", 0o700) => {"op": "mkdir", "path": "d/new"};
        "rmdir"                      ("e") => {"op": "rmdir", "path": "e"};
        "mknod"                      ("new", fifo) => {"op": "mknod", "path": "new"};
        "mknodat"                    (DIR, "new", 0o600) => {"op": "mknod", "path": "d/new"};
        "bind"                       (Arg::Back(3), socket(), 5) => {"op": "mknod", "path": "new"};
        "bind"                       (Arg::Back(3), socket(), 2) => null;
        "chmod"                      ("l", 0o600) => {"op": "chmod", "path": "f"};
        "fchmod"                     (FILE, 0o600) => {"op": "chmod", "path": "f"};
        "fchmod"                     (Arg::Back(3), 0o600) => null;
        "fchmodat"                   (DIR, ".", 0o700) => {"op": "chmod", "path": "d"};
        "fchmodat2"                  (FILE, "", 0o600, AT_EMPTY_PATH) => {"op": "chmod", "path": "f"};
        "chown chown32"              ("l", 1, 1) => {"op": "chown", "path": "f"};
        "fchown fchown32"            (FILE, 1, 1) => {"op": "chown", "path": "f"};
        "lchown lchown32"            ("l", 1, 1) => {"op": "chown", "path": "l"};
        "fchownat"                   (DIR, "../l", 1, 1, 0) => {"op": "chown", "path": "f"};
        "fchownat"                   (cwd, "l", 1, 1, AT_SYMLINK_NOFOLLOW) => {"op": "chown", "path": "l"};
        "setxattr"                   ("l", "user.b", "v", 1) => {"op": "xattr", "path": "f"};
        "lsetxattr"                  ("l", "trusted.b", "v", 1) => {"op": "xattr", "path": "l"};
        "fsetxattr"                  (FILE, "user.b", "v", 1) => {"op": "xattr", "path": "f"};
        "removexattr"                ("l", "user.a") => {"op": "xattr", "path": "f"};
        "lremovexattr"               ("f", "user.a") => {"op": "xattr", "path": "f"};
        "fremovexattr"               (FILE, "user.a") => {"op": "xattr", "path": "f"};
        "setxattrat"                 (DIR, "f", 0, "user.b", no_value(), 16) => {"op": "xattr", "path": "d/f"};
        "removexattrat"              (DIR, "../l", 0, "user.a") => {"op": "xattr", "path": "f"};
        "utime utimes"               ("l", 0) => {"op": "utime", "path": "f"};
        "futimesat"                  (DIR, "f", 0) => {"op": "utime", "path": "d/f"};
        "utimensat utimensat_time64" (cwd, "l", 0, AT_SYMLINK_NOFOLLOW) => {"op": "utime", "path": "l"};
        "utimensat utimensat_time64" (FILE, 0, 0, 0) => {"op": "utime", "path": "f"};
    }
}

/// Makes a call's directory, and gives the steps that lead up to the call.
fn prepare(s: &Scratch, dir: &Path) -> Vec<Step> {
    let file = s.write(dir.join("f"), "text");
    rustix::fs::setxattr(file, "user.a", b"v", rustix::fs::XattrFlags::empty()).unwrap();
    s.write(dir.join("d/f"), "text");
    std::fs::create_dir(dir.join("e")).unwrap();
    symlink("f", dir.join("l")).unwrap();
    vec![
        step!(libc::SYS_chdir, dir),
        step!(libc::SYS_socket, libc::AF_UNIX, libc::SOCK_STREAM, 0),
        call!("open", "f", O_RDWR),
        call!("open", "d", O_RDONLY),
    ]
}

/// The whole record, but for its time and session.
fn whole(mut record: Value, dir: &Path, pid: u32) -> Value {
    let is_text = record["op"] == "symlink";
    let fields = record.as_object_mut().unwrap();
    for name in ["path", "to", "target"].into_iter().filter(|name| !is_text || *name != "target") {
        if let Some(path) = fields.get_mut(name) {
            *path = json!(dir.join(path.as_str().unwrap()));
        }
    }
    let mut whole = json!({
        "v": 1, "type": "write", "call": null, "agent": null, "pid": pid, "outcome": "done",
        "verdict": "unchecked",
    });
    whole.as_object_mut().unwrap().append(fields);
    whole
}

fn check(mode: &str) {
    let s = Scratch::new();
    let (mut lists, mut expected) = (Vec::new(), Vec::new());
    for (names, args, record) in table() {
        let ways = names.split(' ').flat_map(|name| [(name, Entry::Native), (name, Entry::Compat)]);
        for (name, entry) in ways {
            // The list of arm64's numbers has this one, which only 32-bit processors have.
            let is_real = entry == Entry::Compat || !name.ends_with("_time64");
            let Some(number) = entry.number(name).filter(|_| is_real) else { continue };
            let dir = s.root.join(lists.len().to_string());
            let mut steps = prepare(&s, &dir);
            steps.push(Step { entry, number, args: args.clone() });
            lists.push(steps);
            expected.push((
                format!("{name} ({entry:?}) {args:?}"),
                entry,
                number,
                dir,
                record.clone(),
            ));
        }
    }
    assert!(lists.len() > 90, "only {} calls were found by their names", lists.len());
    let (run, endings) = s.syscalls(HELPER, &["--mode", mode], &lists);
    let exe = json!(s.bin.with_file_name("syscall").canonicalize().unwrap());
    for ((name, entry, number, dir, record), ending) in expected.into_iter().zip(endings) {
        let mut seen = run.events.writes().matching(json!({"pid": ending.pid})).0;
        // The first is the open in `prepare`, into which an identical one folds.
        if seen[0].as_object_mut().unwrap().remove("count").is_none() {
            seen.remove(0);
        }
        for record in &mut seen {
            let fields = record.as_object_mut().unwrap();
            let is_helper = fields.remove("exe").as_ref() == Some(&exe);
            assert!(is_helper || cfg!(target_arch = "aarch64") && entry == Entry::Compat, "{name}");
            fields.retain(|field, _| field != "time" && field != "session");
        }
        if ending.status == libc::ENOSYS && NEWER.contains(&number) {
            assert!(seen.iter().all(|record| record["outcome"] == "failed"), "{name}: {seen:?}");
            continue;
        }
        assert_eq!(i64::from(ending.status), record["errno"].as_i64().unwrap_or(0), "{name}");
        let record = (!record.is_null()).then(|| whole(record, &dir, ending.pid));
        assert_eq!(seen, Vec::from_iter(record), "{name}");
    }
    run.events.expect_none(json!({"type": "alert"}));
}

#[test]
fn every_call_gives_its_record_when_auditing() {
    check("audit");
}

#[test]
fn every_call_passes_and_gives_its_record_when_enforcing() {
    check("enforce");
}
