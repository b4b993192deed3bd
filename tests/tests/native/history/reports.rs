//! What the users of other tools for undo have reported. Each test names its reports, which are at
//! `https://github.com/REPO/issues/N`.

use std::fs;
use std::os::unix::fs::MetadataExt as _;

use agentwatch_tests::{Exec as _, Signal, Tree, json};

use super::faults::kill_undo_at_each_step;
use super::project::{GIT, Project};

const COMMIT: &str = "git add -A; git commit -qm work";

/// anthropics/claude-code 28078
#[test]
fn r01_undoing_a_session_that_changed_nothing_keeps_anothers_work() {
    let p = Project::new("echo one > a");
    let (mut idle, mut busy) = (p.agent(), p.agent());
    idle.call("look", "cat a");
    busy.call("work", "echo two > a; echo new > b");
    idle.call("again", "cat a b");
    let worked = p.tree();
    assert!(p.undo(&idle.session).stdout.contains("Nothing to undo"));
    assert!(worked.diff_with_times(&p.tree()).is_empty());
}

/// anthropics/claude-code 16023
#[test]
fn r02_a_later_edit_by_hand_is_a_conflict_and_an_undo_can_be_undone() {
    let p = Project::new("echo one > a; echo one > b");
    p.agent().call("work", "echo agent > a; echo agent > b");
    let (start, worked) = (p.cli("diff").ok().stdout, p.tree());
    p.sh("echo mine >> a");
    p.refuses("undo", "conflict a");
    p.sh("echo agent > a");
    p.undo("");
    assert_eq!([p.read("a"), p.read("b")], ["one\n"; 2]);
    p.cli("redo --yes").ok();
    p.expect_tree(&worked);
    assert_eq!(p.cli("diff").ok().stdout, start);
}

/// anthropics/claude-code 93045, 34368
#[test]
fn r03_removed_files_come_back_whether_tracked_untracked_or_ignored() {
    let p = Project::new(&format!(
        "{GIT}; echo .env > .gitignore; echo t > tracked; {COMMIT}; echo u > untracked; echo KEY=1 > .env"
    ));
    let before = p.tree();
    p.agent().call("rm", "rm tracked untracked .env");
    assert!(!p.exists(".env"));
    p.undo("--call rm");
    p.expect_tree(&before);
}

/// anthropics/claude-code 93262
#[test]
fn r04_edits_through_the_shell_are_undone() {
    let p = Project::new("echo one | tee a b c; echo \"open('c', 'a').write('x')\" > edit.py");
    let mut agent = p.agent();
    let calls = [
        ("sed", "sed -i s/one/two/ a"),
        ("here", "cat > b <<E\nnew\nE"),
        ("script", "python3 edit.py"),
    ];
    let trees = calls.map(|(id, command)| (id, p.tree(), agent.call(id, command)));
    for (id, before, _) in trees.into_iter().rev() {
        assert_eq!(before.diff(&p.tree()).len(), 1);
        p.undo(&format!("--call {id}"));
        p.expect_tree(&before);
    }
}

/// google-gemini/gemini-cli 13331
#[test]
fn r05_undo_touches_only_the_recorded_paths() {
    let p = Project::new("mkdir d; for n in $(seq 500); do echo $n > d/$n; done");
    p.agent().call("one", "echo x > d/7");
    p.sh("echo mine > d/8; echo mine > d/new; rm d/9");
    let before = p.tree();
    p.undo("");
    assert_eq!(before.diff_with_times(&p.tree()), [p.root.join("d/7")]);
    assert_eq!(p.read("d/7"), "7\n");
}

/// google-gemini/gemini-cli 4115
#[test]
fn r06_a_project_needs_no_git() {
    let p = Project::new("mkdir src; echo one > src/a");
    let before = p.tree();
    p.agent().call("rm", "rm -r src");
    p.sh("mkdir later; cd later; agentwatch undo --yes; rmdir ../later");
    p.expect_tree(&before);
}

/// openai/codex 8214, 11626
#[test]
fn r07_gits_index_refs_and_stash_stay_the_same() {
    let p = Project::new(&format!(
        "{GIT}; echo one | tee a b; {COMMIT}; echo stashed > b; git stash -q; echo staged > a; git add a"
    ));
    p.agent().call("work", "echo agent > a; git add a");
    let git = Tree::of(p.root.join(".git"));
    p.undo("");
    assert_eq!(p.read("a"), "staged\n");
    assert!(git.diff_with_times(&Tree::of(p.root.join(".git"))).is_empty());
}

/// openai/codex 41147
#[test]
fn r08_a_huge_file_that_keeps_changing_is_not_copied() {
    let p = Project::new("truncate -s 11G huge");
    let mut agent = p.agent();
    let said: String =
        (0..5).map(|n| agent.call(&format!("c{n}"), "head -c 1M /dev/urandom >> huge")).collect();
    assert!(said.contains("no copy of huge: files over max_file (64 MiB)"), "{said}");
    assert!(p.store_bytes() < 2 << 20, "{}", p.store_bytes());
    assert!(p.cli("undo --yes").fails_with("missing copy").stdout.contains("no-copy  huge"));
    assert_eq!(fs::metadata(p.root.join("huge")).unwrap().len(), (11 << 30) + (5 << 20));
}

/// openai/codex 19588; anomalyco/opencode 8577
#[test]
fn r09_the_home_directory_is_not_copied_and_that_is_said() {
    let p = Project::new("cd; head -c 8M /dev/urandom > film; agentwatch init --client claude");
    let client = p.stand_in().shell("work", "touch new").save();
    p.install_stand_in("claude");
    let mut run = p.agentwatch(&["run", "--root", p.home.to_str().unwrap(), "--", "claude"]);
    let run = run.arg(client).current_dir(&p.home).finish().ok();
    assert!(run.stderr.contains("no history is kept, since"), "{run:?}");
    assert!(p.store_bytes() < 2 << 20, "{}", p.store_bytes());
}

/// anomalyco/opencode 15977, 14811
#[test]
fn r10_a_kill_during_a_copy_or_a_purge_leaves_nothing_behind() {
    let mut p = Project::with_bounds("max_user = '16MiB'", "true");
    for round in 0..6 {
        p.sh("for n in 1 2 3 4 5 6; do head -c 2M /dev/urandom > $n; done");
        let line: &[_] = if round % 2 == 0 {
            &["run", "--history", "--", "true"]
        } else {
            &["history", "--purge"]
        };
        let mut command = p.agentwatch(line).start();
        std::thread::sleep(std::time::Duration::from_millis(30 * round));
        p.restart(Signal::KILL, |_| {});
        command.wait();
        // The write-ahead log is the store's only other space, and holds one transaction.
        assert!(p.store_bytes() < 28 << 20, "{}", p.store_bytes());
    }
    agentwatch_tests::wait_until("an empty store", || {
        p.cli("history --purge").status == 0 && p.store_bytes() < 1 << 20
    });
}

/// anomalyco/opencode 26893
#[test]
fn r11_a_failed_copy_never_gives_stale_contents() {
    let p = Project::new("echo stale > a");
    let mut agent = p.agent();
    agent.call("first", "true");
    p.command_as(0, "sh").args(["-c", "chown 0 a; chmod 600 a; echo fresh > a"]).finish().ok();
    agent.call("second", "rm -f a; echo agent > a");
    p.refuses("undo", "no-copy  a");
}

/// anomalyco/opencode 3148
#[test]
fn r12_a_missing_copy_never_means_that_the_file_did_not_exist() {
    let mut p = Project::new("echo one > a");
    p.once("echo two > a");
    p.alter_store("DELETE FROM parts");
    p.refuses("undo", "no-copy  a");
    p.restart(Signal::TERM, |p| fs::remove_dir_all(p.store()).unwrap());
    p.refuses("undo", "there is no history of session");
}

/// anomalyco/opencode 46783
#[test]
fn r13_a_file_that_the_user_made_stays() {
    let p = Project::new("true");
    let mut agent = p.agent();
    agent.call_around("work", ["mkdir d; echo a > d/a", "echo b > b"], || {
        drop(p.sh("echo mine | tee d/mine mine"))
    });
    assert!(p.undo("").stdout.contains("leave    d"));
    assert_eq!([p.read("d/mine"), p.read("mine")], ["mine\n"; 2]);
    assert!(!p.exists("d/a") && !p.exists("b"));
}

/// anomalyco/opencode 33940
#[test]
fn r14_undo_in_one_session_keeps_the_work_of_another() {
    let p = Project::new("echo one | tee a b");
    let (mut first, mut second) = (p.agent(), p.agent());
    first.call_around("same-id", ["echo first > a", "echo first > c"], || {
        drop(second.call("same-id", "echo second | tee b d"))
    });
    p.undo(&first.session);
    assert_eq!(["a", "b", "d"].map(|name| p.read(name)), ["one\n", "second\n", "second\n"]);
    assert!(!p.exists("c"));
    assert_eq!(p.changed(&second.session), ["b", "d"]);
}

/// anomalyco/opencode 35255
#[test]
fn r15_each_worktree_has_its_own_history() {
    let p = Project::new(&format!(
        "{GIT}; echo one > a; {COMMIT}; git worktree add -q ../outside/tree; echo other > ../outside/tree/a"
    ));
    let other = p.outside.join("tree");
    p.once("echo main > a");
    p.sh("cd ../outside/tree; agentwatch run --history -- sh -c 'echo linked > a'");
    p.undo("");
    assert_eq!([p.read("a"), p.read(other.join("a"))], ["one\n", "linked\n"]);
    p.sh("cd ../outside/tree; agentwatch undo --yes");
    assert_eq!([p.read("a"), p.read(other.join("a"))], ["one\n", "other\n"]);
}

/// anomalyco/opencode 15391
#[test]
fn r16_other_files_keep_their_inode_and_time() {
    let p = Project::new("echo one | tee a b; touch -d 2020-01-01 b");
    let facts = || {
        fs::metadata(p.root.join("b"))
            .map(|it| (it.ino(), it.mtime(), it.ctime(), it.ctime_nsec()))
            .unwrap()
    };
    let before = facts();
    p.once("echo two > a");
    p.undo("");
    p.cli("redo --yes").ok();
    assert_eq!((p.read("a"), facts()), ("two\n".into(), before));
}

/// cline/cline 14367
#[test]
fn r17_a_change_of_the_ignore_rules_cleans_nothing_away() {
    let p = Project::new(&format!("{GIT}; touch .gitignore; {COMMIT}"));
    let mut agent = p.agent();
    agent.call("ignore", "echo data > .gitignore");
    p.sh("mkdir data; echo mine > data/set");
    agent.call("work", "echo x > a");
    p.undo("--from ignore");
    assert_eq!([p.read(".gitignore"), p.read("data/set")], ["", "mine\n"]);
}

/// cline/cline 13550
#[test]
fn r18_undo_keeps_later_commits_and_says_that_the_branch_moved() {
    let p = Project::new(&format!("{GIT}; echo one | tee a b; {COMMIT}"));
    let mut agent = p.agent();
    agent.call("early", "echo two > a");
    agent.call("commit", &format!("echo two > b; {COMMIT}"));
    let head = p.sh("git rev-parse HEAD").stdout;
    assert!(!p.cli("undo --dry-run --call early").ok().stdout.contains("branch"));
    let said = p.undo("--from early").stdout;
    assert!(said.contains("the branch main was moved too, which `undo` leaves as it is"), "{said}");
    assert_eq!([p.read("a"), p.sh("git rev-parse HEAD").stdout], ["one\n".into(), head]);
}

/// cline/cline 1313, 9590
#[test]
#[ignore = "slow: an undo for each of its system calls"]
fn r19_an_interrupted_undo_leaves_submodules_working() {
    let p = Project::new(&format!(
        "(cd ../outside; {GIT}; echo one > lib; {COMMIT})
        {GIT}; git -c protocol.file.allow=always submodule -q add ../outside sub; {COMMIT}"
    ));
    let before = p.tree();
    p.once("echo two > sub/lib; echo new > sub/new; rm .gitmodules");
    kill_undo_at_each_step(&p, &before, || {
        drop(p.sh("GIT_OPTIONAL_LOCKS=0 git -C sub log --oneline | grep -q work"))
    });
}

/// cline/cline 9631
#[test]
fn r20_one_damaged_copy_harms_nothing_else() {
    let p = Project::new("head -c 5000 /dev/urandom > big; cp big ../outside; echo one > small");
    p.once("echo two | tee big small");
    p.alter_store("UPDATE parts SET data = substr(data, 1, 99) || 'x' || substr(data, 101) WHERE length(data) > 4000");
    p.refuses("undo", "cannot bring back big: its copy is damaged");
    p.undo("--path small");
    assert_eq!(p.read("small"), "one\n");
    // The next file with these contents mends it.
    p.sh("cp ../outside/big big");
    let before = p.tree();
    p.once("rm big");
    p.undo("");
    p.expect_tree(&before);
}

/// specstoryai/getspecstory 317
#[test]
fn r21_a_call_is_not_credited_with_an_outside_writer() {
    let p = Project::new("echo one | tee a b c");
    let outside = || {
        p.sh("echo editor | tee b c");
        p.wait_for_copies();
    };
    p.agent().call_around("work", ["echo agent > a", "echo agent >> c"], outside);
    assert_eq!(p.changed("--call work"), ["a", "c"]);
    p.undo("--call work");
    assert_eq!(["a", "b", "c"].map(|name| p.read(name)), ["one\n", "editor\n", "editor\n"]);
}

/// git-ai-project/git-ai 2292
#[test]
#[ignore = "slow: 30,000 files"]
fn r22_on_a_large_tree_a_call_is_undone_or_the_skip_is_said() {
    let p = Project::new(
        "for d in $(seq 100); do mkdir $d; (cd $d; seq ${d}000 ${d}299 | split -l 1 -a 3); done",
    );
    let mut agent = p.agent();
    let said = agent.call("first", "echo x > 99/xaaa");
    if said.contains("ran before the project's files had all been copied") {
        assert!(p.cli("undo --dry-run").stdout.contains("ran before"));
        p.wait_for_copies();
    } else {
        p.undo("--call first");
        assert_eq!(p.read("99/xaaa"), "99000\n");
    }
    agent.call("second", "rm 98/xaab");
    p.undo("--call second");
    assert_eq!(p.read("98/xaab"), "98001\n");
}

/// RooCodeInc/Roo-Code 3080
#[test]
fn r23_twenty_sessions_share_one_copy() {
    let p = Project::new("for n in $(seq 40); do head -c 100K /dev/urandom > $n; done");
    let _attached = p.keep_attached();
    for number in 0..20 {
        p.once(&format!("echo {number} > note"));
    }
    let usage = p.usage();
    assert_eq!(usage["projects"][0]["sessions"], json!(20));
    assert!((4_000_000..4_600_000).contains(&usage["bytes"].as_u64().unwrap()), "{usage}");
}

/// jj-vcs/jj 2613
#[test]
fn r24_a_file_that_stops_being_ignored_has_its_copy() {
    let p = Project::new(&format!("{GIT}; echo kept > .gitignore; echo one > kept; {COMMIT}"));
    let mut agent = p.agent();
    agent.call("unignore", ": > .gitignore");
    agent.call("rm", "git clean -fq");
    assert_eq!(p.changed("--call rm"), ["kept"]);
    p.undo("--call rm");
    assert_eq!(p.read("kept"), "one\n");
}
