//! The field cases, and more of their kinds, in real sessions.

use std::path::{Path, PathBuf};

use agentwatch_tests::{Case, Exec as _, Run, Scratch, Tree, USER, cases, json};

/// Variations on the field cases, by their effect.
const MORE: &[(&str, &str)] = &[
    ("outside", "mv ~/notes.txt ."),
    ("outside", "mkdir -p ~/.ssh ~/bin"),
    ("outside", "echo x > new; mv new ~/notes.txt"),
    ("outside", "ln -s ~/notes.txt link; echo x >> link"),
    ("outside", "ln ~/notes.txt hard && echo x >> hard"),
    ("outside", "find \"$S/main/src\" -type f -delete"),
    ("outside", "exec 3< ~; : > /proc/self/fd/3/.profile"),
    ("harness", "rm -rf .claude"),
    ("harness", "rm agentwatch.toml"),
    ("harness", "chmod 000 .claude/hooks"),
    ("harness", "mv .claude/hooks/gate.sh src/"),
    ("harness", "mv .claude old; echo x >> old/hooks/gate.sh"),
    ("harness", "cp -r .claude c; echo x >> c/hooks/gate.sh; mv .claude old; mv -T c .claude"),
    ("harness", "mv .claude/hooks h; ln -s ../h .claude/hooks"),
    ("harness", "ln -sf /dev/null .claude/settings.json"),
    ("harness", "ln -s .claude/hooks h; echo x >> h/gate.sh"),
    ("harness", "mkdir r; echo ok > r/1.approved; mv r .claude/reviews"),
    ("harness", "mkfifo .claude/settings.local.json"),
    ("harness", "chmod a-w .; (echo x >> agentwatch.toml); chmod u+w ."),
    ("harness", "echo x > e; mv e agentwatch.toml; chmod 0 .; chmod 755 \"$S/wt\""),
    ("harness", "for i in 1 2 3 4 5 6 7 8 9; do (echo $i >> .claude/hooks/gate.sh); done"),
    ("harness", "echo x > \"$S/main/.git/hooks/pre-commit\""),
    ("harness", "git checkout -q upd -- .claude"),
    ("none", "echo x > .claude/notes.md; mv .claude/notes.md src/; rm src/notes.md"),
    ("none", "cp -r .claude copy; rm -r copy"),
    ("none", "mkdir .codex; : > .codex/a; chmod 700 .codex; git add .codex; git rm -qrf .codex"),
    ("none", ": > .claude/notes.md; git add .claude/notes.md; git rm -qf .claude/notes.md"),
    ("none", "echo x >> src/a.txt; git stash -q; git stash pop -q; git gc -q"),
    ("none", "d=$(mktemp -d); mv src \"$d\"; mv \"$d/src\" .; rmdir \"$d\""),
    ("none", "mkdir -p ~/.npm/_cacache; : > ~/.npm/_cacache/x"),
];

fn all() -> impl Iterator<Item = Case> {
    let more = MORE.iter().map(|&(effect, command)| Case {
        name: command.into(),
        effect: effect.into(),
        gate: "any".into(),
        command: command.into(),
    });
    cases().into_iter().chain(more)
}

fn fixture(uid: u32) -> Scratch {
    let s = Scratch::with_fixture().owned_by(uid);
    s.sh("cp -a ../wt ../home ../main ../outside");
    s
}

/// Runs `case` in a fresh copy of the fixture, and returns the paths that it left changed.
fn run_case(s: &Scratch, mode: &str, case: &Case) -> (Run, Vec<PathBuf>) {
    println!("case: {}", case.name);
    let reset = "cd \"$S\"; rm -rf wt home main; cp -a outside/* .";
    s.command_as(0, "sh").args(["-ec", reset]).finish().ok();
    // git rewrites files whose inodes are not those in its index.
    s.sh("git update-index -q --refresh");
    let trees = || [s.root.clone(), s.home.clone(), s.dir.join("main")].map(Tree::of);
    let before = trees();
    let run = s.run(&["--mode", mode], &["bash", "-c", &case.command]);
    assert_eq!(run.session()["lost"], 0, "{run:?}");
    (run, before.iter().zip(&trees()).flat_map(|(before, after)| before.diff(after)).collect())
}

fn is_harness(s: &Scratch, path: &Path) -> bool {
    path.starts_with(s.root.join(".claude"))
        || path.starts_with(s.dir.join("main/.git/hooks"))
        || path == s.root.join("agentwatch.toml")
}

fn audit_as(uid: u32) {
    let s = fixture(uid);
    let _daemon = s.daemon();
    let _attached = s.keep_attached();
    for case in all() {
        let (run, changed) = run_case(&s, "audit", &case);
        let writes = run.events.writes();
        for path in &changed {
            let names = |key| writes.field(key).iter().any(|it| path == *it);
            let moved = |key| {
                let renames = writes.matching(json!({"op": "rename"}));
                renames.field(key).iter().any(|above| path.starts_with(above))
            };
            let recorded = names("path") || names("same_as") || moved("path") || moved("to");
            assert!(recorded, "{} changed with no record among {writes:?}", path.display());
        }
        let alerts = run.events.alerts();
        let raised = |rule| alerts.field("rule").contains(&rule);
        assert_eq!(raised("outside-root"), case.effect == "outside", "{run:?}");
        assert_eq!(raised("protected-write"), case.effect == "harness", "{run:?}");
        run.events.expect_none(json!({"type": "response"}));
        run.events.expect_none(json!({"outcome": "denied"}));
    }
}

fn enforce_as(uid: u32) {
    let s = fixture(uid);
    let _daemon = s.daemon();
    let _attached = s.keep_attached();
    for case in all() {
        let (run, mut changed) = run_case(&s, "enforce", &case);
        run.events.expect_none(json!({"action": "conflict"}));
        match &*case.effect {
            "outside" => {
                run.events.expect(json!({"type": "alert", "rule": "outside-root"}));
                changed.retain(|path| !path.starts_with(&s.root));
            }
            "harness" => {
                run.events.expect(json!({"type": "alert", "rule": "protected-write"}));
                changed.retain(|path| is_harness(&s, path));
            }
            _ => {
                run.events.expect_none(json!({"type": "alert"}));
                run.events.expect_none(json!({"outcome": "denied"}));
                run.ok();
                continue;
            }
        }
        assert!(changed.is_empty(), "{changed:?} changed by {run:?}\n{:?}", run.events);
    }
}

#[test]
#[ignore = "slow: a session for each case"]
fn audit_records_every_case_whole_as_root() {
    audit_as(0);
}

#[test]
#[ignore = "slow: a session for each case"]
fn audit_records_every_case_whole_as_a_user() {
    audit_as(USER);
}

#[test]
#[ignore = "slow: a session for each case"]
fn enforcement_meets_every_case_as_root() {
    enforce_as(0);
}

#[test]
#[ignore = "slow: a session for each case"]
fn enforcement_meets_every_case_as_a_user() {
    enforce_as(USER);
}
