//! Any input gets an answer. These tests would overflow the stack or never end if one did not.

use super::{Project, commands};
use crate::shell::limits::{MAX_COMMAND, MAX_NESTING};
use crate::shell::{analyse, patch_changes};

#[test]
fn the_limits_are_named() {
    let project = Project::new();
    let error = |command: &str| analyse(command, &project.root, &|_| None).unwrap_err().0;
    assert!(error(&"a".repeat(MAX_COMMAND + 1)).contains("256 KiB"));
    for (open, close) in
        [("echo $(", ")"), ("( ", " )"), ("{ ", "; }"), ("eval ", ""), ("env ", "")]
    {
        let nest = |depth| [open.repeat(depth), "touch a".into(), close.repeat(depth)].concat();
        assert_eq!(project.predict(&nest(MAX_NESTING - 1)), ["a"], "{open}");
        assert!(error(&nest(MAX_NESTING + 1)).contains("32 levels"), "{open}");
    }
}

#[test]
fn repeated_openers_are_answered() {
    let project = Project::new();
    let openers = [
        "(",
        "((",
        "$(",
        "\"$(",
        "$((",
        "${a:-",
        "${a[",
        "$[",
        "`",
        "{",
        "{a,",
        "<(",
        "a[",
        "a=(",
        "@(",
        "! ",
        "[[ ( ",
        "[[ a =~ (",
        "if ",
        "case a in a) ",
        "f() { ",
        "coproc ",
        "<<E\n$(",
        "find ( ",
        "a && ",
        "*(",
        "=(",
        "<1-",
        "$a[",
        "${(f)",
        "repeat 2 ",
        "for a (b) ",
    ];
    for opener in openers {
        for (start, end) in [("", ""), ("echo ", " a"), ("cat <<E\n", "\nE"), ("x=${a:", "}")] {
            for count in [MAX_NESTING - 2, 3000] {
                let command = [start, &opener.repeat(count), end].concat();
                for shell in ["bash", "zsh"] {
                    let variable = |name: &str| (name == "SHELL").then(|| shell.to_owned());
                    let answer = analyse(&command, &project.root, &variable);
                    assert!(
                        answer.is_err() || answer.is_ok_and(|it| it.changes.is_empty()),
                        "{shell}: {opener}"
                    );
                }
            }
        }
    }
}

#[test]
fn endless_work_is_cut_short_and_the_rest_is_still_read() {
    let projects = ["bash", "zsh"].map(Project::in_shell);
    let doubling: String = (1..25).map(|n| format!("f{n}() {{ f{0}; f{0}; }}; ", n - 1)).collect();
    for work in [
        "for a in {1..999}; do for b in {1..999}; do for c in {1..999}; do :; done; done; done",
        "a=x; while true; do a=$a$a; done",
        "a=(x); while true; do a+=(\"${a[@]}\"); done",
        "set -- x; while true; do set -- \"$@\" \"$@\" \"$@\"; done",
        "f() { f | f; }; f",
        "repeat 999 repeat 999 repeat 999 :",
        "ln -s . src/up; ln -s . src/up2; echo ***/a > log",
        "echo {a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{1..2000000000} | sh",
        "ln -s a a; echo > a/b",
        "for a in {1..99}; do cp -r src src/$a; done",
        "cat /dev/zero | sh; echo 99999999999>a ~99999999999999999999999",
        &format!("{doubling} f24"),
    ] {
        for project in &projects {
            assert!(
                project.predict(&format!("{work}\ntouch last")).contains(&"last".into()),
                "{work}"
            );
        }
    }
}

/// Splices pieces of `samples` together.
fn mutant(rng: &mut fastrand::Rng, samples: &[String]) -> String {
    let mut text = String::new();
    for _ in 0..rng.usize(1..5) {
        let sample: Vec<char> = samples[rng.usize(..samples.len())].chars().collect();
        let start = if rng.bool() { 0 } else { rng.usize(..sample.len()) };
        let end = if rng.bool() { sample.len() } else { rng.usize(start..sample.len()) };
        text.extend(&sample[start..end]);
        text.extend(rng.choice("\n\n;; |&'\"`\\(){}$é\0".chars().collect::<Vec<_>>()));
    }
    text
}

#[test]
fn fuzzed_commands_give_absolute_paths_and_change_nothing() {
    let project = Project::new();
    let before = project.snapshot("");
    let samples = commands(include_str!("commands.txt")).chain(commands(include_str!("zsh.txt")));
    let samples: Vec<_> =
        samples.map(|it| it.replace("@F", "src/a.txt").replace("@D", "src")).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for shell in ["bash", "zsh"].into_iter().cycle().take(20_000) {
        let command = mutant(&mut rng, &samples);
        let variable = |name: &str| (name == "SHELL").then(|| shell.to_owned());
        for change in analyse(&command, &project.root, &variable).unwrap_or_default().changes {
            let path = change.path.to_str().unwrap();
            assert!(
                path.starts_with('/') && !path.contains('\0') && !path.contains("/../"),
                "{command}"
            );
        }
    }
    assert!(project.snapshot("") == before);
}

#[test]
fn fuzzed_patches_never_hide_a_header() {
    let project = Project::new();
    let samples = [
        "*** Begin Patch\n*** Update File: src/a.txt\n*** Move to: ../é\n@@ a\n-b\n+c\n",
        "*** Add File: shortcut/b\n+x\n*** Delete File: /\n*** End of File\n*** End Patch",
        "diff --git a/é \"b/\\303\"\nrename from x\n--- a/x\n+++ /dev/null\n@@ -1,9 +0,0 @@\n-x\n",
    ]
    .map(String::from);
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..3000 {
        let patch = mutant(&mut rng, &samples);
        let changes =
            patch_changes(&format!("{patch}\n*** Add File: last"), &project.root).unwrap();
        let removes_root = changes.iter().any(|change| project.root.starts_with(&change.path));
        assert!(
            removes_root || changes.iter().any(|it| it.path == project.root.join("last")),
            "{patch}"
        );
        assert!(
            project
                .predict(&format!("patch -p1 <<'E'\n{patch}\nE\n>last"))
                .contains(&"last".into())
        );
    }
}
