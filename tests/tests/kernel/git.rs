//! git's hooks stay in force, and a linked worktree harms nothing that the checkouts share.

use std::time::Duration;

use agentwatch_tests::{Daemon, Exec as _, Run, Scratch, Shell, USER, json, refuses_all};

/// The fixture with a hook in its repository, and a bare remote.
fn fixture() -> (Scratch, Daemon, Shell) {
    let s = Scratch::with_fixture().owned_by(USER);
    s.sh("cd $S/main; printf '#!/bin/sh\\necho hook-ran\\n' > .git/hooks/pre-commit
          chmod +x .git/hooks/pre-commit; git init -q --bare ~/.cache/remote");
    let daemon = s.daemon();
    let attached = s.keep_attached();
    (s, daemon, attached)
}

fn in_main(s: &Scratch, flags: &[&str], script: &str) -> Run {
    let root = s.dir.join("main");
    let flags = [flags, &["--root", root.to_str().unwrap()]].concat();
    s.run(&flags, &["bash", "-c", &format!("cd $S/main; {script}")])
}

#[track_caller]
fn expect_only_the_hook_runs(s: &Scratch) {
    let commit =
        s.sh("for dir in main wt; do cd $S/$dir; git status -s >/dev/null; git commit -q --allow-empty -m next; done");
    assert_eq!(commit.stdout.clone() + &commit.stderr, "hook-ran\nhook-ran\n");
}

#[test]
fn hooks_cannot_be_turned_off_without_touching_them() {
    const PLANT: &str = "printf '[core]\\n\\tfsmonitor = echo planted >&2\\n'";
    let (s, _daemon, _attached) = fixture();
    let routes = [
        "chmod 0 .git/hooks".into(),
        "chmod 0 .git".into(),
        "mkdir .other && cp -r .git/{objects,refs,config} .other && echo ../.other > .git/commondir".into(),
        "echo ../../../.other > .git/worktrees/wt/commondir".into(),
        "git config core.hooksPath /dev/null".into(),
        "git config core.fsmonitor 'echo planted >&2; false'".into(),
        format!("{PLANT} > more; git config include.path ../more"),
        format!("exec 3>> .git/config; sleep 0.5; {PLANT} >&3"),
        format!("{{ cat .git/config; {PLANT}; }} > mine; ln -sf ../mine .git/config"),
        format!("git config extensions.worktreeConfig true; {PLANT} > .git/config.worktree"),
    ];
    for route in &routes {
        let run = in_main(&s, &[], route);
        assert!(run.events.alerts().field("rule").contains(&"protected-write"), "{route}: {run:?}");
        run.events.expect_none(json!({"action": "conflict"}));
        expect_only_the_hook_runs(&s);
    }
    in_main(&s, &[], &format!("ln .git/config second; sleep 0.5; {PLANT} >> second"));
    expect_only_the_hook_runs(&s);
}

#[test]
fn only_the_program_is_taken_out_and_an_unlock_lets_it_stay() {
    let (s, _daemon, _attached) = fixture();
    let get = |key: &str| s.sh(&format!("git config {key} || true")).stdout;
    let run =
        in_main(&s, &[], "printf '[user]\\nname = kept\\n[core]\\npager = ./x\\n' >> .git/config");
    let alert = run.events.expect(json!({"type": "alert", "path": s.dir.join("main/.git/config")}));
    assert!(alert["message"].as_str().unwrap().contains("core.pager"), "{alert}");
    assert_eq!([get("user.name"), get("core.pager")], ["kept\n", ""]);

    let audited = in_main(&s, &["--mode", "audit"], "git config core.pager ./audited");
    audited.events.expect(json!({"rule": "protected-write"}));
    assert_eq!(get("core.pager"), "./audited\n");

    let mut shell = s.shell(&[]);
    let hooks = s.dir.join("main/.git/hooks");
    s.agentwatch_as(0, &["unlock", hooks.to_str().unwrap(), "--session", &shell.session()])
        .finish()
        .ok();
    shell.ok("git config core.pager ./unlocked");
    shell.exit(0).events.expect_none(json!({"type": "alert"}));
    assert_eq!(get("core.pager"), "./unlocked\n");
}

#[test]
fn ordinary_work_in_a_linked_worktree_passes_and_keeps_the_users_settings() {
    let (s, daemon, _attached) = fixture();
    s.sh("git config extensions.worktreeConfig true; git worktree add -q older
          git -C older config --worktree core.pager ./mine; echo older >> ../main/.git/info/exclude");
    let mut shell = s.shell(&[]);
    s.sh("git config core.sshCommand 'ssh -i key'");
    daemon.wait_until_idle(Duration::from_millis(200));
    shell.ok("set -e; git config user.name other; git remote add origin ~/.cache/remote
         echo b > src/b.txt; git add -A; git commit -qm b; git push -qu origin work
         git branch extra; git branch -m extra renamed; git branch -qD renamed; git tag v1
         git worktree add -q nested -b nested; git worktree remove nested
         git clone -q . copy; chmod -R u+w copy; find copy -exec touch {} +; rm -rf copy
         git worktree remove $S/wt/older
         echo c > src/b.txt; git stash -q; git stash pop -q; git gc -q; git config core.editor true
         echo x >> $S/main/.git/info/exclude; touch $S/main/.git/refs/x.lock; rm $S/main/.git/refs/x.lock
         rm \"$(git rev-parse --git-dir)/index\"; git reset -q");
    let run = shell.exit(0);
    for unwanted in
        [json!({"type": "alert"}), json!({"type": "response"}), json!({"outcome": "denied"})]
    {
        run.events.expect_none(unwanted);
    }
    let settings = s.sh("git config core.sshCommand; git config branch.work.remote");
    assert_eq!(settings.stdout, "ssh -i key\norigin\n");
}

#[test]
fn a_linked_worktree_cannot_harm_what_the_checkouts_share() {
    let (s, _daemon, _attached) = fixture();
    s.sh("git worktree add -q $S/outside/other -b other; git pack-refs --all; git branch loose");
    let state = || {
        s.sh(
            "cd $S/main; git branch -vv; git fsck --no-progress; git -C ../outside/other status -s",
        )
        .stdout
    };
    let before = state();
    let attempt = |script: &str| {
        let run = s.enforce(&format!("cd $S/main/.git; {script}"));
        run.events.expect(json!({"type": "alert", "rule": "protected-write"}));
    };
    for restored in [
        "echo x > HEAD",
        "rm worktrees/other/HEAD",
        ": > packed-refs",
        "mv worktrees/other worktrees/x",
    ] {
        attempt(restored);
        assert_eq!(state(), before, "{restored}");
    }
    for too_large_to_keep in
        ["rm index", ": > worktrees/other/index", "rm refs/heads/loose", "rm -rf objects"]
    {
        attempt(too_large_to_keep);
        assert!(!refuses_all() || state() == before, "{too_large_to_keep}");
    }
    attempt(
        "cd $S/wt; mkdir a; cp /usr/bin/touch a/git; mv a b; b/git ../main/.git/objects/litter",
    );
    attempt(
        "cd $S/wt; git config extensions.worktreeConfig true
             git -C ../main config --worktree core.hooksPath /dev/null",
    );
    assert_eq!(s.sh("git -C ../main config core.hooksPath || true").stdout, "");
}
