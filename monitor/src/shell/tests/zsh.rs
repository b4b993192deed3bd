//! Exact answers for zsh, and the choice between it and bash.

use super::Project;

#[test]
fn each_command_changes_exactly_these_paths() {
    let project = Project::in_shell("zsh");
    for (command, expected) in [
        ("a='x y'; touch $a", "x y"),
        ("rm src/**/*(.)", "src/a.txt src/lib/gate.sh"),
        (
            "rm ***/gate.sh",
            ".claude/hooks/gate.sh new/hooks/gate.sh new/lib/gate.sh src/lib/gate.sh",
        ),
        ("touch 'a(1)' \"<->\" b\\(.\\)", "<-> a(1) b(.)"),
        ("zmv 'src/(*).(txt|md)' '$2-${1:u}'", "src/a.txt txt-A"),
        ("for f (a b) touch $f; touch c", "a b c"),
        ("echo x 2>&1 >! a", "a"),
    ] {
        assert_eq!(project.predict(command).join(" "), expected, "{command}");
    }
}

#[test]
fn commands_that_only_read_are_seen_to() {
    let project = Project::in_shell("zsh");
    for command in [
        "ls -l **/*(.om[1,3]) <-> (a|b)*",
        "print -rl -- ${(k)commands} $path[1]",
        "for f (src/*) wc -l $f",
        "for ((i = 0; i < 3; i++)); do echo $i; done",
        "diff =(ls src) <(ls new) 2>&1 | head",
        "git log --format='%h (%an)' HEAD^ | grep -E '(a|b)$'",
        "f() { echo \"$1: $?\" }; f a",
        "whence -p ls; [ a == b ]",
    ] {
        let analysis = project.analyse(command);
        assert!(!analysis.opaque && analysis.changes.is_empty(), "{command}: {analysis:?}");
    }
}

#[test]
fn what_cannot_be_known_is_opaque() {
    let project = Project::in_shell("zsh");
    for command in [
        "rm *(m+7)",
        "echo *(e:'rm $REPLY':)",
        "f=a; rm ${(U)f}",
        "f=a; rm $f:s/a/b/",
        "f=a/b.c; rm ${${f:t}%.c}",
        "setopt extendedglob; rm ^src",
        "() { rm $1 } a",
        "for k v (a b) rm $v",
        "zmv '(*)~a' '$1.b'",
        "touch aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa; rm *(*)*(*)*(*)*(*)*(*)*(*)b",
    ] {
        let mut analysis = project.analyse(command);
        analysis.changes.retain(|change| change.by != "touch");
        assert!(analysis.opaque && analysis.changes.is_empty(), "{command}: {analysis:?}");
    }
}

#[test]
fn what_only_the_other_shell_would_change_is_possible() {
    let possible = |shell, command| {
        let project = Project::in_shell(shell);
        let changes = project.analyse(command).partly_known;
        changes.iter().any(|change| change.path == project.root.join("src/lib/gate.sh"))
    };
    assert!(possible("zsh", "files='a src/lib/gate.sh'; rm $files"));
    assert!(possible("fish", "echo x >! src/lib/gate.sh"));
    assert!(!possible("bash", "echo x >! src/lib/gate.sh"));
}
