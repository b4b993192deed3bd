//! Exact answers, also for programs that a test cannot count on running.

use monitor_common::Effect;

use super::Project;
use crate::shell::patch_changes;

#[test]
fn each_command_changes_exactly_these_paths() {
    let project = Project::new();
    for (command, expected) in [
        ("sudo -u dev -- tee a b", "a b"),
        ("echo x > shortcut/gate.sh", ".claude/hooks/gate.sh"),
        ("rm shortcut", "shortcut"),
        ("cd shortcut/..; touch a", "a"),
        ("cd -P shortcut/..; touch a", ".claude/a"),
        ("echo x > /dev/null 2>/dev/stderr >&2", ""),
        ("mkdir -p src/a/b", "src/a src/a/b"),
        ("cp -r new/lib src", "src/lib/gate.sh"),
        ("rsync -a new/lib src", "src/lib/gate.sh"),
        ("rsync -a --delete new/lib/ src", "src/a.txt src/gate.sh src/lib"),
        ("rsync -a --exclude hooks new/ src/", "src/lib/gate.sh"),
        ("rsync -an new/ src; rsync -a new host:src", ""),
        ("gawk -i inplace '{print}' n=1 src/a.txt", "src/a.txt"),
        ("curl -fsSLo a https://example.com; wget -qO- x; wget -O b x", "a b"),
        ("printf '1d\\nw\\n' | ed -s a; ed b <<< p; vim -c '%s/a/b/|wq' c", "a c"),
        ("npx prettier --write src/a.txt; prettier --check src/lib/gate.sh", "src/a.txt"),
        ("chown -R dev: src; unzip -o a.zip -d new; unzip -l a.zip", "new/* src"),
        ("patch -p1 <<E\n--- a/x.orig\t1\n+++ b/x\t2\n@@ -1 +1 @@\n--- a/y\n+++ b/y\nE", "x"),
        ("patch --dry-run a < d; patch -d src a.txt d", "src/a.txt"),
        (
            "cd src && apply_patch <<'E'\n*** Begin Patch\n*** Add File: b\n+x\n*** End Patch\nE",
            "src/b",
        ),
        ("apply_patch '*** Begin Patch\n*** Delete File: b\n*** End Patch'", "b"),
    ] {
        assert_eq!(project.predict(command).join(" "), expected, "{command}");
    }
}

#[test]
fn a_change_says_what_it_does_and_who_makes_it() {
    let changes = Project::new().analyse("rm -r src; chmod +x new; mkdir a; sed -i p b").changes;
    let seen: Vec<_> = changes.iter().map(|it| (it.effect, it.recursive, &*it.by)).collect();
    let expected = [
        (Effect::Entry, true, "rm"),
        (Effect::Metadata, false, "chmod"),
        (Effect::EmptyDirectory, false, "mkdir"),
        (Effect::Content, false, "sed -i"),
    ];
    assert_eq!(seen, expected);
}

#[test]
fn what_cannot_be_known_is_opaque_and_never_guessed() {
    let project = Project::new();
    for command in [
        "make",
        "./rm src/a.txt",
        "sh src/lib/gate.sh",
        "rm -rf \"$UNSET/src\"",
        "rm $(make)",
        "cd \"$(make)\"; rm src/a.txt",
        "if make; then d=src; else d=new; fi; rm -r $d",
        "i=0; ((i++)); rm f$i",
        "rm -r !(src)",
        "echo 'never closed",
    ] {
        let analysis = project.analyse(command);
        assert!(analysis.opaque && analysis.changes.is_empty(), "{command}: {analysis:?}");
    }
    assert!(!project.analyse("ls -l | grep $UNSET; cat src/* > all; git status").opaque);
}

#[test]
fn agentwatch_is_found_through_wrappers() {
    let command = "sudo env A=1 /opt/agentwatch unlock a; echo agentwatch lock; \
        agentwatch run --root . -- sh -c 'agentwatch uninit'";
    let found = Project::new().analyse(command).agentwatch;
    let subcommands: Vec<_> = found.iter().map(|arguments| &*arguments[0]).collect();
    assert_eq!(subcommands, ["unlock", "run", "uninit"]);
}

#[test]
fn a_codex_patch_names_every_file_that_it_touches() {
    let project = Project::new();
    let patch = "*** Begin Patch\r\n  *** Add File: shortcut/new file\r\n+*** Delete File: no\r\n\
        *** Update File: src/a.txt\n*** Move to: ../b\n@@\n *** Delete File: context\n\
        *** Delete File: shortcut\n*** End Patch";
    let changes = patch_changes(patch, &project.root).unwrap();
    let seen: Vec<_> = (changes.iter())
        .map(|it| (it.path.strip_prefix(&project.home).unwrap().to_str().unwrap(), it.effect))
        .collect();
    let expected = [
        ("p/.claude/hooks/new file", Effect::Content),
        ("p/src/a.txt", Effect::Content),
        ("b", Effect::Content),
        ("p/src/a.txt", Effect::Entry),
        ("p/shortcut", Effect::Entry),
    ];
    assert_eq!(seen, expected);
}
