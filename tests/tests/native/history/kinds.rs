//! Every kind of change is undone and redone exactly, and git can apply its patch.

use std::fs;

use agentwatch_tests::{Exec as _, Tree, wait_until};

use super::project::{GIT, Project};

const FILES: &str = r"mkdir -p d/e empty; seq 20 | tee a d/b d/e/c > /dev/null; printf 'no end' > tail
    head -c 3000 /dev/urandom > bin; head -c 2500K /dev/urandom > large; ln -s a link; : > nothing";

/// What git has a form for.
const IN_GIT: &[&str] = &[
    "echo more >> a",
    "sed -i '3d; 15s/$/x/' a",
    "truncate -s 5 a; : > d/b; echo something > nothing",
    "echo >> tail; printf x >> a",
    r"printf 'a\r\nb\r\n\xff\xfe' > a",
    "echo new > new; touch new-empty",
    "rm a nothing link bin",
    "rm -r d",
    "mv a moved",
    "mv d moved",
    "mv a d/b",
    "mv a t; mv tail a; mv t tail",
    "mv d moved; echo x >> moved/b; mkdir d; echo y > d/b",
    "chmod +x a",
    "ln -sfn d link; ln -s /etc/passwd absolute; ln -s nowhere dangling",
    "rm link a; echo file > link; ln -s link a",
    "rm a; mkdir a; echo in > a/file",
    "rm -r d; echo file > d",
    "rm -r d; ln -s empty d",
    "head -c 100 /dev/urandom >> bin; cp bin bin2",
    "printf x | dd of=large bs=1 seek=2000000 conv=notrunc status=none",
    r#"for name in 'a b' $'tab\t' $'new\nline' $'\xff\xfe' '"q\' é -rf '*' $'\e[2J' ' '; do echo x > "./$name"; done"#,
    r"mv a $'odd \xff name'; echo x > $(printf 'n%.0s' $(seq 255))",
];

const BEYOND_GIT: &[&str] = &[
    "mkdir -p new/er; rmdir empty",
    "chmod 600 a; chmod 700 d; chmod 4755 tail",
    "chmod 555 d/e; chmod 444 d/e/c",
    "chmod 750 .",
    "chmod 0 a d; echo x >> tail; chmod 200 tail",
    "python3 -c \"import os; os.setxattr('a', 'user.note', b'x')\"",
    "ln a second; echo more >> second",
    "python3 -c \"import ctypes; ctypes.CDLL(None).renameat2(-100, b'a', -100, b'd', 2)\"",
    "fallocate -l 9000 a",
    "find . -mindepth 1 -delete",
];

fn each_is_undone_and_redone(commands: &[&str], check_patch: impl Fn(&Project, &str, &Tree)) {
    let p = Project::new(FILES);
    let (mut agent, before) = (p.agent(), p.tree());
    for (number, command) in commands.iter().enumerate() {
        let call = format!("--call c{number}-");
        agent.call(&format!("c{number}-"), command);
        let after = p.tree();
        assert!(!before.diff(&after).is_empty(), "{command} changed nothing");
        for (line, wanted) in [
            (format!("undo {call}"), &before),
            ("redo".into(), &after),
            (format!("undo {call}"), &before),
        ] {
            let output = p.cli(&format!("{line} --yes"));
            let wrong = wanted.diff(&p.tree());
            assert!(
                output.status == 0 && wrong.is_empty(),
                "{wrong:?} after {command}, and {output:?}"
            );
        }
        check_patch(&p, &call, &after);
    }
    assert_eq!(agent.end().events.alerts().len(), 0);
}

#[test]
fn what_git_can_describe_is_undone_and_its_patch_applies() {
    each_is_undone_and_redone(IN_GIT, |p, call, after| {
        p.sh(&format!(
            "agentwatch diff {call} > ../outside/patch; rm -rf ../outside/copy; cp -a . ../outside/copy
            cd ../outside/copy; git apply ../patch"
        ));
        let files = |tree: &Tree, top| {
            let files =
                tree.0.iter().filter(|(_, entry)| entry.mode & libc::S_IFMT != libc::S_IFDIR);
            Vec::from_iter(files.map(|(path, it)| {
                (path.strip_prefix(top).unwrap().to_owned(), it.mode, it.content.clone())
            }))
        };
        let copy = p.outside.join("copy");
        assert!(
            files(after, &p.root) == files(&Tree::of(&copy), &copy),
            "{:?}",
            p.cli(&format!("diff --stat {call}"))
        );
    });
}

#[test]
fn what_git_cannot_describe_is_undone_and_named() {
    each_is_undone_and_redone(BEYOND_GIT, |p, call, _| assert!(!p.changed(call).is_empty()));
}

#[test]
fn a_write_through_a_mapping_is_its_calls() {
    let p = Project::new("echo 0123456789 > a");
    let map =
        "import mmap; f = open('a', 'r+b'); m = mmap.mmap(f.fileno(), 0); f.close(); m[:2] = b'xx'";
    p.agent().call("map", &format!("python3 -c \"{map}\""));
    assert!(p.cli("diff --call map").ok().stdout.contains("+xx23456789"));
    p.undo("--call map");
    assert_eq!(p.read("a"), "0123456789\n");
}

#[test]
fn what_a_background_process_writes_later_is_its_calls() {
    let p = Project::new("echo 0123456789 | tee mapped held reopened other; mkfifo ../outside/go");
    let before = p.tree();
    let work = "import mmap, time
held = open('held', 'a'); f = open('mapped', 'r+b'); m = mmap.mmap(f.fileno(), 0); f.close()
open('../outside/go').read()
m[:2] = b'xx'; held.write('late'); held.flush(); open('reopened', 'w').write('late')
time.sleep(600)";
    let script = p.write(p.outside.join("work.py"), work);
    let mut agent = p.agent();
    agent.call("server", &format!("python3 {script:?} > /dev/null &"));
    agent.call("other", "echo x > other");
    fs::write(p.outside.join("go"), "").unwrap();
    wait_until("the late writes", || p.read("reopened") == "late");
    assert_eq!(p.changed("--call server"), ["held", "mapped", "reopened"]);
    assert_eq!(p.changed("--call other"), ["other"]);
    p.undo("");
    p.expect_tree(&before);
}

#[test]
fn an_edit_tools_call_is_undone() {
    let p = Project::new("echo one > a");
    p.stand_in().write("edit", "a", "echo two > a.tmp.1; mv a.tmp.1 a").run_as_client(&[]);
    assert_eq!(p.changed("--call edit"), ["a"]);
    p.undo("--call edit");
    assert_eq!(p.read("a"), "one\n");
}

#[test]
fn the_whole_project_comes_back_with_its_root_but_without_git() {
    let p = Project::new(&format!("mkdir app; cd app; {FILES}; echo KEY=1 > .env"));
    let before = p.tree();
    p.sh(&format!("cd app; {GIT}; agentwatch run --history --mode audit -- rm -rf \"$PWD\""));
    assert!(!p.exists("app"));
    let session = p.cli("sessions --json").ok().records().field("session")[0].to_owned();
    let said = p.undo(&session).stdout;
    assert!(said.contains(".git: history leaves it out, so it does not come back"), "{said}");
    p.expect_tree(&before);
}

#[test]
fn what_can_be_rebuilt_is_left_out_and_that_is_said() {
    let p = Project::new(
        "mkdir node_modules target build; touch Cargo.toml; echo one | tee {node_modules,target,build}/a",
    );
    p.agent().call("work", "echo two | tee {node_modules,target,build}/a");
    let said = p.undo("").stdout;
    for dir in ["node_modules", "target"] {
        assert!(said.contains(&format!("files in {dir}/ changed too")), "{said}");
    }
    assert_eq!(["build/a", "target/a"].map(|name| p.read(name)), ["one\n", "two\n"]);
}

#[test]
fn what_has_no_copy_and_was_only_moved_goes_back() {
    let p = Project::with_bounds(
        "max_file = '1KiB'",
        "mkdir node_modules; touch node_modules/a; head -c 5000 /dev/urandom > big",
    );
    let before = p.tree();
    p.once("mkdir old; mv big node_modules old");
    p.undo("");
    p.expect_tree(&before);
}

#[test]
fn a_file_that_was_moved_in_is_not_destroyed_unasked() {
    let p = Project::new("echo only > ../outside/thesis");
    let flags = ["--history", "--allow", p.outside.to_str().unwrap()];
    p.run(&flags, &["mv", "../outside/thesis", "."]).ok();
    p.refuses("undo", "it was moved here from a place where undo cannot put it back");
    p.undo("--force");
    p.agentwatch(&["redo", "--yes"]).finish().ok();
    assert_eq!(p.read("thesis"), "only\n");
}
