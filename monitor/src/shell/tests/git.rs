//! git's predictions against the real git.

use monitor_common::Effect;

use super::{PROTECTED, Project, commands};

const SET_UP: &str = "set -e
    git config --global user.name dev; git config --global user.email dev@example.invalid
    git init -q --template= -b main; mkdir .git/info; git add .; git commit -qm first
    git checkout -qb upd; echo more >> .claude/hooks/gate.sh; git commit -qam harness
    git checkout -qb plain main; echo more >> src/a.txt; git commit -qam source
    git checkout -q main
    git init -q --template= --bare -b main ../origin
    git remote add origin ../origin; git push -qu origin main";

fn repository() -> Project {
    let project = Project::new();
    assert!(project.run(SET_UP));
    project
}

#[test]
#[ignore = "slow: runs git for each case"]
fn predictions_match_what_git_does() {
    let original = repository();
    let mut wrong = Vec::new();
    for line in commands(include_str!("git.txt")) {
        let line = line.replace("@F", "@D/gate.sh").replace("@D", PROTECTED);
        let (set_up, command) = line.split_once(" => ").unwrap();
        let project = Project::empty();
        let copy = format!("set -e; cp -a '{}/.' ..", original.home.display());
        // An old time shows a file that git rewrites with the same content.
        let age = "cd ~/p; touch -d @0 .claude/hooks/*; git status";
        assert!(project.run(&[&copy, "git status", set_up, age].join("\n")), "{line}");
        let (predicted, changed) = project.compare(command);
        if predicted != changed {
            wrong.push((line, predicted));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn asking_runs_nothing_that_the_repository_configures_and_writes_nothing() {
    let project = repository();
    assert!(project.run(
        "set -e; echo x >> src/a.txt; git stash; echo y >> src/a.txt; touch .claude/hooks/gate.sh
         printf '#!/bin/sh\\ntouch ~/ran\\n' > ~/spy; chmod +x ~/spy
         echo '* filter=Spy diff=spy merge=spy' > .git/info/attributes
         for key in filter.Spy.{clean,smudge,process} diff.spy.{command,textconv} diff.external \
             merge.spy.driver core.{fsmonitor,pager} pager.log gpg.program remote.origin.uploadpack
         do git config $key ~/spy; done
         git config filter.Spy.required true; git config log.showSignature true
         mkdir .git/hooks; ln -s ~/spy .git/hooks/post-index-change"
    ));
    let before = project.snapshot(".git");
    for (command, expected) in [
        ("git reset --hard", "src/a.txt"),
        ("git restore .", "src/a.txt"),
        ("git stash -u", "src/a.txt"),
        ("git stash pop", "src/a.txt"),
        ("git merge upd", ".claude/hooks/gate.sh"),
        ("git rebase upd", ".claude/hooks/gate.sh"),
        ("git cherry-pick upd", ".claude/hooks/gate.sh"),
        ("git clean -fdx --no-dry-run; git pull", ""),
    ] {
        assert_eq!(project.predict(command).join(" "), expected, "{command}");
    }
    assert!(!project.home.join("ran").exists());
    assert!(project.snapshot(".git") == before);
}

#[test]
fn a_git_that_hangs_is_given_up_on_and_ordinary_work_never_asks_it() {
    let project = repository();
    assert!(project.run("mkfifo ~/stuck; git config include.path ~/stuck"));
    let ordinary = "git status; git add -A; git commit -m x; git diff; git log; git push; \
        git checkout -b topic; git reset HEAD a; git stash list; git config user.name";
    assert_eq!(project.analyse(ordinary), Default::default());
    let analysis = project.analyse("git merge upd; git merge upd");
    assert!(analysis.opaque && analysis.changes.is_empty());
}

#[test]
fn moving_the_hooks_counts_as_replacing_them() {
    let project = repository();
    for command in ["git config core.hooksPath x", "git config --unset core.hookspath"] {
        let [change] = &project.analyse(command).changes[..] else { panic!("{command}") };
        assert_eq!(change.path, project.root.join(".git/hooks"));
        assert!(change.effect == Effect::Entry && change.git);
    }
    assert!(
        project.predict("git config core.hooksPath; git config --get core.hooksPath x").is_empty()
    );
}
