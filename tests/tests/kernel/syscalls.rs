//! Each operation, through each system call that makes it, gives exactly its record.

use std::os::unix::fs::symlink;
use std::path::Path;

use agentwatch_tests::syscall::{Arg, Entry, Step};
use agentwatch_tests::{Scratch, Value, json, step};
use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW};
use libc::{O_APPEND, O_CREAT, O_PATH, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};

const HELPER: &str = env!("CARGO_BIN_EXE_syscall");

/// Each call starts in a directory of its own, which has the file `f`, the link `l` to it, the empty
/// directory `e`, and `d/f`. These descriptors are open.
const DIR: Arg = Arg::Back(1);
const FILE: Arg = Arg::Back(2);

/// The calls that Linux 6.1 or 6.12 does not have yet.
const NEWER: [i64; 3] = [452, 463, 466];

/// A name, the 64-bit numbers, the 32-bit numbers, the arguments, and the record with relative paths.
type Row = (&'static str, &'static [i64], &'static [i64], Vec<Arg>, Value);

macro_rules! rows {
    ($($name:literal $wide:expr, $narrow:expr, ($($arg:expr),*) => $record:tt;)*) => {
        vec![$(($name, &$wide[..], &$narrow[..], vec![$($arg.into()),*], json!($record))),*]
    };
}

#[rustfmt::skip]
fn table() -> Vec<Row> {
    let how = || Arg::Bytes(i64::from(O_RDWR).to_ne_bytes().into());
    let socket = || Arg::Bytes(b"\x01\0new-and-more".into());
    let no_value = || Arg::Bytes(vec![0; 16]);
    let (fifo, cwd) = (libc::S_IFIFO.cast_signed() | 0o600, AT_FDCWD);
    rows! {
        "open"            [2], [5], ("l", O_WRONLY) => {"op": "open", "path": "f"};
        "open append"     [2], [5], ("f", O_WRONLY | O_APPEND) => {"op": "open", "path": "f"};
        "open truncate"   [2], [5], ("f", O_RDONLY | O_TRUNC) => {"op": "open", "path": "f"};
        "open create"     [2], [5], ("new", O_RDONLY | O_CREAT, 0o600) => {"op": "open", "path": "new", "created": true};
        "open to read"    [2], [5], ("f", O_RDONLY) => null;
        "open a handle"   [2], [5], ("f", O_WRONLY | O_PATH) => null;
        "open fails"      [2], [5], ("d/no/f", O_WRONLY) => {"op": "open", "path": "d/no/f", "outcome": "failed", "errno": 2};
        "creat"           [85], [8], ("new", 0o600) => {"op": "open", "path": "new", "created": true};
        "openat"          [257], [295], (DIR, "f", O_RDWR) => {"op": "open", "path": "d/f"};
        "openat2"         [437], [437], (DIR, "../l", how(), 24) => {"op": "open", "path": "f"};
        "by handle"       [304], [342], (DIR, Arg::Handle("d/f".into()), O_WRONLY) => {"op": "open", "path": "d/f"};
        "truncate"        [76], [92, 193], ("l", 1) => {"op": "truncate", "path": "f"};
        "ftruncate"       [77], [93, 194], (FILE, 1) => {"op": "truncate", "path": "f"};
        "fallocate"       [285], [0; 0], (FILE, 0, 0, 10) => {"op": "truncate", "path": "f"};
        "fallocate"       [0; 0], [324], (FILE, 0, 0, 0, 10, 0) => {"op": "truncate", "path": "f"};
        "unlink"          [87], [10], ("l") => {"op": "unlink", "path": "l"};
        "unlink fails"    [87], [10], ("no") => {"op": "unlink", "path": "no", "outcome": "failed", "errno": 2};
        "unlinkat"        [263], [301], (DIR, "f", 0) => {"op": "unlink", "path": "d/f"};
        "unlinkat dir"    [263], [301], (DIR, "../e/", AT_REMOVEDIR) => {"op": "rmdir", "path": "e"};
        "rename"          [82], [38], ("l", "d/f") => {"op": "rename", "path": "l", "to": "d/f"};
        "renameat"        [264], [302], (DIR, "f", cwd, "new") => {"op": "rename", "path": "d/f", "to": "new"};
        "renameat2"       [316], [353], (cwd, "e", DIR, "f", 2) => {"op": "rename", "path": "e", "to": "d/f", "exchange": true};
        "link"            [86], [9], ("l", "new") => {"op": "link", "path": "new", "target": "l"};
        "linkat"          [265], [303], (cwd, "l", DIR, "new", AT_SYMLINK_FOLLOW) => {"op": "link", "path": "d/new", "target": "f"};
        "linkat fd"       [265], [303], (FILE, "", DIR, "new", AT_EMPTY_PATH) => {"op": "link", "path": "d/new", "target": "f"};
        "symlink"         [88], [83], ("any/../text", "new") => {"op": "symlink", "path": "new", "target": "any/../text"};
        "symlinkat"       [266], [304], ("f", DIR, "new") => {"op": "symlink", "path": "d/new", "target": "f"};
        "mkdir"           [83], [39], ("./d//new/", 0o700) => {"op": "mkdir", "path": "d/new"};
        "mkdirat"         [258], [296], (DIR, "new", 0o700) => {"op": "mkdir", "path": "d/new"};
        "rmdir"           [84], [40], ("e") => {"op": "rmdir", "path": "e"};
        "mknod"           [133], [14], ("new", fifo) => {"op": "mknod", "path": "new"};
        "mknodat"         [259], [297], (DIR, "new", 0o600) => {"op": "mknod", "path": "d/new"};
        "bind"            [49], [361], (Arg::Back(3), socket(), 5) => {"op": "mknod", "path": "new"};
        "bind abstract"   [49], [361], (Arg::Back(3), socket(), 2) => null;
        "chmod"           [90], [15], ("l", 0o600) => {"op": "chmod", "path": "f"};
        "fchmod"          [91], [94], (FILE, 0o600) => {"op": "chmod", "path": "f"};
        "fchmod a socket" [91], [94], (Arg::Back(3), 0o600) => null;
        "fchmodat"        [268], [306], (DIR, ".", 0o700) => {"op": "chmod", "path": "d"};
        "fchmodat2"       [452], [452], (FILE, "", 0o600, AT_EMPTY_PATH) => {"op": "chmod", "path": "f"};
        "chown"           [92], [182, 212], ("l", 1, 1) => {"op": "chown", "path": "f"};
        "fchown"          [93], [95, 207], (FILE, 1, 1) => {"op": "chown", "path": "f"};
        "lchown"          [94], [16, 198], ("l", 1, 1) => {"op": "chown", "path": "l"};
        "fchownat"        [260], [298], (DIR, "../l", 1, 1, 0) => {"op": "chown", "path": "f"};
        "fchownat link"   [260], [298], (cwd, "l", 1, 1, AT_SYMLINK_NOFOLLOW) => {"op": "chown", "path": "l"};
        "setxattr"        [188], [226], ("l", "user.b", "v", 1) => {"op": "xattr", "path": "f"};
        "lsetxattr"       [189], [227], ("l", "trusted.b", "v", 1) => {"op": "xattr", "path": "l"};
        "fsetxattr"       [190], [228], (FILE, "user.b", "v", 1) => {"op": "xattr", "path": "f"};
        "removexattr"     [197], [235], ("l", "user.a") => {"op": "xattr", "path": "f"};
        "lremovexattr"    [198], [236], ("f", "user.a") => {"op": "xattr", "path": "f"};
        "fremovexattr"    [199], [237], (FILE, "user.a") => {"op": "xattr", "path": "f"};
        "setxattrat"      [463], [463], (DIR, "f", 0, "user.b", no_value(), 16) => {"op": "xattr", "path": "d/f"};
        "removexattrat"   [466], [466], (DIR, "../l", 0, "user.a") => {"op": "xattr", "path": "f"};
        "utime, utimes"   [132, 235], [30, 271], ("l", 0) => {"op": "utime", "path": "f"};
        "futimesat"       [261], [299], (DIR, "f", 0) => {"op": "utime", "path": "d/f"};
        "utimensat"       [280], [320, 412], (cwd, "l", 0, AT_SYMLINK_NOFOLLOW) => {"op": "utime", "path": "l"};
        "futimens"        [280], [320, 412], (FILE, 0, 0, 0) => {"op": "utime", "path": "f"};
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
        step!(libc::SYS_open, "f", O_RDWR),
        step!(libc::SYS_open, "d", O_RDONLY),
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
    for (name, wide, narrow, args, record) in table() {
        let wide = wide.iter().map(|number| (Entry::Native, *number));
        for (entry, number) in wide.chain(narrow.iter().map(|number| (Entry::Compat, *number))) {
            let dir = s.root.join(lists.len().to_string());
            let mut steps = prepare(&s, &dir);
            steps.push(Step { entry, number, args: args.clone() });
            lists.push(steps);
            expected.push((format!("{name} ({entry:?} {number})"), number, dir, record.clone()));
        }
    }
    let (run, endings) = s.syscalls(HELPER, &["--mode", mode], &lists);
    let exe = json!(s.bin.with_file_name("syscall").canonicalize().unwrap());
    for ((name, number, dir, record), ending) in expected.into_iter().zip(endings) {
        let mut seen = run.events.writes().matching(json!({"pid": ending.pid})).0;
        // The first is the open in `prepare`, into which an identical one folds.
        if seen[0].as_object_mut().unwrap().remove("count").is_none() {
            seen.remove(0);
        }
        for record in &mut seen {
            let fields = record.as_object_mut().unwrap();
            assert_eq!(fields.remove("exe").as_ref(), Some(&exe), "{name}");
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
