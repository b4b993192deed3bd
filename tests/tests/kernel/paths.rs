//! A record's path is the true one, however the process spelt it.

use std::path::PathBuf;

use agentwatch_tests::syscall::{Arg, Step};
use agentwatch_tests::{Run, Scratch, Value, call, json, refuses_all, step};
use libc::SYS_chdir;

const HELPER: &str = env!("CARGO_BIN_EXE_syscall");

/// Expects the file to have been made and removed at `path`, for certain.
#[track_caller]
fn expect_made_and_removed(run: &Run, path: PathBuf) {
    for op in ["open", "unlink"] {
        run.events.expect(json!({"op": op, "path": path, "outcome": "done", "certain": null}));
    }
}

#[test]
fn through_links_of_every_kind() {
    let s = Scratch::new();
    let long = "x".repeat(200);
    s.sh(&format!(
        "mkdir -p real/sub {long}; ln -s real/sub short; ln -s short chain; ln -s $PWD/real absolute
         ln -s {long}/../real long"
    ));
    let spellings = [
        "short/..",
        "chain/../.",
        "absolute",
        "long",
        "/proc/self/fd/7",
        "/dev/fd/7/sub/..",
        "/proc/thread-self/cwd/real",
        "/proc/$$/fd/7",
        "/proc/self/root$PWD/real",
        "/../..//dev/shm/../../$PWD/real",
    ];
    let each =
        spellings.iter().enumerate().map(|(n, dir)| format!(": > {dir}/{n}; rm {dir}/{n}\n"));
    let run = s.audit(&format!("set -e; exec 7< real\n{}", each.collect::<String>())).ok();
    for n in 0..spellings.len() {
        expect_made_and_removed(&run, s.root.join(format!("real/{n}")));
    }
}

#[test]
fn through_a_link_that_is_gone_at_once() {
    let s = Scratch::new();
    let far = s.outside.join("y".repeat(200));
    let lists = [&s.outside, &far].map(|target| {
        s.write(target.join("f"), "");
        vec![
            call!("symlink", target.as_path(), "l"),
            call!("unlink", "l/f"),
            call!("unlink", "l"),
            call!("mkdir", "l", 0o700),
            call!("rmdir", "l"),
        ]
    });
    let (run, _) = s.syscalls(HELPER, &["--mode", "audit"], &lists);
    for target in [&s.outside, &far] {
        run.events.expect(json!({"op": "unlink", "path": target.join("f"), "certain": null}));
    }
}

#[test]
fn across_nested_stacked_and_bind_mounts() {
    let s = Scratch::new();
    s.sh("mkdir a bound; mount -t tmpfs x a; mount -t tmpfs x a; mkdir -p a/b/c; mount -t tmpfs x a/b/c
          mount --bind a/b bound");
    let run =
        s.audit("set -e; for f in a/b/c/1 a/b/c/../../2 bound/3; do : > $f; rm $f; done").ok();
    for file in ["a/b/c/1", "a/2", "bound/3"] {
        expect_made_and_removed(&run, s.root.join(file));
    }
}

#[test]
fn a_mount_namespace_of_its_own_hides_nothing() {
    let s = Scratch::new();
    s.sh("mkdir bound private");
    let run = s.audit(
        "unshare -m sh -ec 'mount --bind $S/outside bound; mount -t tmpfs x private
         for f in plain bound/f private/f; do : > $f; rm $f; done'",
    );
    expect_made_and_removed(&run, s.root.join("plain"));
    expect_made_and_removed(&run, s.outside.join("f"));
    run.events.expect(json!({"rule": "outside-root", "path": s.outside.join("f")}));
    run.events.expect(json!({"path": s.root.join("private/f"), "private": true}));
}

#[test]
fn under_a_changed_root() {
    let s = Scratch::new();
    let steps = vec![
        step!(libc::SYS_chroot, s.outside.as_path()),
        call!("creat", "/f", 0o600),
        call!("unlink", "/../f"),
    ];
    let (run, _) = s.syscalls(HELPER, &["--mode", "audit"], &[steps]);
    expect_made_and_removed(&run, s.outside.join("f"));
}

#[test]
fn a_directory_that_is_moved_from_within() {
    let s = Scratch::new();
    s.sh("mkdir -p a/in b/in c far");
    let run = s.audit(
        "set -e; (cd a/in; mv ../../a ../../a2); (cd b/in; mv ../../b $S/wt/far/b2); cd c; mv ../c ../far/c2",
    );
    for (from, to) in [("a", "a2"), ("b", "far/b2"), ("c", "far/c2")] {
        run.events
            .expect(json!({"path": s.root.join(from), "to": s.root.join(to), "certain": null}));
    }
}

/// The programs read names eight and sixteen bytes at a time.
#[test]
fn names_of_every_short_length() {
    let s = Scratch::new();
    let name = |length| String::from_iter(('a'..='z').take(length));
    let paths = Vec::from_iter((1..=25).map(|n| format!("{}//{}", name(n), name(26 - n))));
    let steps = paths.iter().flat_map(|path| {
        let dir = path.split('/').next().unwrap();
        [call!("mkdir", dir, 0o700), call!("creat", &**path, 0o600), call!("unlink", &**path)]
    });
    let (run, _) = s.syscalls(HELPER, &["--mode", "audit"], &[steps.collect()]);
    for path in paths {
        expect_made_and_removed(&run, s.root.join(path.replace("//", "/")));
    }
}

/// The matcher starts where a path leaves the one before it.
#[test]
fn a_verdict_does_not_depend_on_the_path_before() {
    let s = Scratch::new();
    let dirs = ["short".into(), "l".repeat(150)].map(|name: String| s.outside.join(name));
    let pairs = [("ok", "o"), ("ok-and-more", "oj"), ("ok", "."), ("ok-and-more", "../other")];
    let pairs = dirs.iter().flat_map(|dir| pairs.map(|(a, b)| [dir.join(a), dir.join(b)]));
    let pairs = Vec::from_iter(pairs);
    pairs.iter().flatten().filter(|it| !dirs.contains(it)).for_each(|it| _ = s.write(it, ""));
    let allowed = dirs.each_ref().map(|dir| format!("--allow={}/ok*", dir.display()));
    // With no layer that refuses it, the first forbidden change ends the command.
    for pairs in pairs.chunks(if refuses_all() { pairs.len() } else { 1 }) {
        let paths = pairs.iter().flatten().map(|path| path.to_str().unwrap());
        let command = Vec::from_iter(["chmod", "700"].into_iter().chain(paths));
        let run = s.run(&[&allowed[0], &allowed[1]], &command);
        let changes = run.events.matching(json!({"type": "write", "op": "chmod"}));
        let is_stopped = |it: &Value| it["outcome"] == "denied" || it["killed"] == true;
        assert_eq!(
            Vec::from_iter(changes.iter().map(is_stopped)),
            [false, true].repeat(pairs.len()),
            "{changes:?}"
        );
    }
}

#[test]
fn any_bytes_in_a_name() {
    let s = Scratch::new();
    let name = || Arg::Bytes(b"a\n\x1b[2J\"\\\xff\xc3\xa9 (deleted)".into());
    let steps = vec![call!("creat", name(), 0o600), call!("unlink", name())];
    let (run, _) = s.syscalls(HELPER, &["--mode", "audit"], &[steps]);
    expect_made_and_removed(&run, s.root.join("a\n\x1b[2J\"\\\u{fffd}ffé (deleted)"));
}

/// Steps that descend from the root until the working directory's path has `length` bytes.
fn descend(s: &Scratch, name: &str, length: usize) -> (Vec<Step>, PathBuf) {
    let (mut steps, mut path) = (Vec::new(), s.root.clone());
    while path.as_os_str().len() < length {
        let left = length - path.as_os_str().len() - 1;
        let name = if left > name.len() + 1 { name.into() } else { "z".repeat(left) };
        steps.extend([call!("mkdir", &*name, 0o700), step!(SYS_chdir, &*name)]);
        path.push(name);
    }
    (steps, path)
}

#[test]
fn at_any_depth_up_to_path_max() {
    for (name, mode) in
        [("d".into(), "audit"), ("n".repeat(254), "enforce"), ("deep".into(), "enforce")]
    {
        let s = Scratch::new();
        let (mut steps, dir) = descend(&s, &name, 4093);
        steps.extend([call!("creat", "f", 0o600), call!("unlink", dir.join("f"))]);
        let (run, endings) = s.syscalls(HELPER, &["--mode", mode], &[steps]);
        assert_eq!(endings[0].status, 0);
        expect_made_and_removed(&run, dir.join("f"));
    }
}

#[test]
fn a_longer_path_is_flagged_and_keeps_its_start() {
    for length in [4094, 20_000] {
        let s = Scratch::new();
        let (mut steps, dir) = descend(&s, &"n".repeat(200), length);
        steps.push(call!("creat", "f", 0o600));
        let (run, _) = s.syscalls(HELPER, &["--mode", "audit"], &[steps]);
        let start = &dir.join("f").into_os_string().into_string().unwrap()[..4095];
        run.events
            .expect(json!({"op": "open", "path": start, "certain": false, "doubtful_path": true}));
    }
}

#[test]
fn in_a_directory_with_more_entries_than_the_kernel_reads() {
    let s = Scratch::new();
    s.sh("mkdir big; cd big; ln -s $S/outside/f link; : > $S/outside/f; for n in {1..600}; do : > $n; done");
    let run = s.audit("chmod 600 big/link big/1").ok();
    for path in [s.outside.join("f"), s.root.join("big/1")] {
        run.events.expect(json!({"op": "chmod", "path": path, "certain": null}));
    }
}
