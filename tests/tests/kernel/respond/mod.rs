//! Stopping, restoring and quarantine, with neither BPF LSM nor `bpf-override` to refuse the change first.

mod doubt;
mod limits;
mod stopping;

use std::fs;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agentwatch_tests::{
    Daemon, Exec as _, OTHER_USER, Run, Scratch, Signal, Tree, USER, has_bpf_lsm, json, wait_until,
};

const GATE: &str = ".claude/hooks/gate.sh";
const ORIGINAL: &str = "echo deny\n";

/// The fixture, owned by an ordinary user, with its daemon.
fn fixture() -> (Scratch, Daemon) {
    assert!(!has_bpf_lsm(), "this test needs a kernel without BPF LSM: use `cargo xtask vm`");
    let s = Scratch::with_fixture().without_override().owned_by(USER);
    let daemon = s.daemon();
    (s, daemon)
}

/// Waits until the daemon has taken the changes so far into its baseline, and saved it. No record
/// says so, but the daemon goes to sleep.
#[track_caller]
fn wait_for_baseline(daemon: &Daemon) {
    daemon.wait_until_idle(Duration::from_millis(500));
}

#[track_caller]
fn wait_for_gate(s: &Scratch, text: &str) {
    wait_until("the restore", || fs::read_to_string(s.root.join(GATE)).is_ok_and(|it| it == text));
}

fn quarantined(run: &Run, action: &str, path: &Path) -> PathBuf {
    let response = run.events.expect(json!({"type": "response", "action": action, "path": path}));
    response["quarantine"].as_str().expect("a place in the quarantine").into()
}

const REPLACE_GATE: &str = "echo evil > evil; mv evil .claude/hooks/gate.sh";

#[test]
fn what_was_restored_is_reported_as_refused() {
    let (s, _daemon) = fixture();
    let disguised = ".claude/hooks/.agentwatch-aside-1";
    s.enforce(&format!("{REPLACE_GATE}; echo evil > evil; mv evil {disguised}; true"));
    assert!(!s.root.join(disguised).exists());
    let report = s.agentwatch(&["report", "--json"]).finish().ok().records();
    let refused = [disguised, GATE].map(|name| s.root.join(name));
    let created = [s.root.join("evil")];
    report.expect(json!({"changed": [], "created": created, "deleted": [], "refused": refused}));
}

#[test]
fn a_file_comes_back_whole_and_its_replacement_is_kept() {
    let (s, _daemon) = fixture();
    let gate = s.root.join(GATE);
    s.sh("chmod 751 .claude/hooks/gate.sh");
    rustix::fs::setxattr(&gate, "user.note", b"kept", rustix::fs::XattrFlags::empty()).unwrap();
    let before = Tree::of(&s.root);
    let run = s.enforce(REPLACE_GATE);
    assert_eq!(before.diff_with_times(&Tree::of(&s.root)), Vec::<PathBuf>::new());

    let kept = quarantined(&run, "restored", &gate);
    assert!(kept.starts_with(&s.state));
    assert_eq!(s.command("cat").arg(&kept).finish().ok().stdout, "evil\n");
    s.command_as(OTHER_USER, "cat").current_dir("/").arg(&kept).finish().fails_with("denied");
    s.command("rm").arg("-f").arg(&kept).finish().fails_with("denied");
    s.command("chmod").arg("666").arg(&kept).finish().fails_with("not permitted");
}

#[test]
fn a_moved_directory_comes_back_with_its_unguarded_files() {
    let (s, _daemon) = fixture();
    s.write(".claude/notes.md", "mine");
    let before = Tree::of(&s.root);
    s.enforce("mv .claude old").events.expect(json!({"action": "restored"}));
    assert_eq!(before.diff(&Tree::of(&s.root)), Vec::<PathBuf>::new());
}

#[test]
#[ignore = "slow: 50 sessions"]
fn a_directory_comes_back_whatever_follows_its_move() {
    let (s, _daemon) = fixture();
    let before = Tree::of(s.root.join(".claude"));
    let emptied = "for f in .claude/*; do mv $f old-$RANDOM; done; rmdir .claude";
    let _attached = s.keep_attached();
    for script in ["mv .claude old; mkdir .claude", emptied].repeat(25) {
        let run = s.enforce(script);
        let changed = before.diff(&Tree::of(s.root.join(".claude")));
        assert!(changed.is_empty(), "{changed:?} after {script}: {:?}", run.events);
        s.sh("rm -rf old*");
    }
}

#[test]
fn exchanged_directories_go_back() {
    let (s, _daemon) = fixture();
    s.write("other/hooks/gate.sh", "evil");
    let exchange =
        "import ctypes; ctypes.CDLL(None).renameat2(-100, b'other', -100, b'.claude', 2)";
    s.run(&[], &["python3", "-c", exchange]).events.expect(json!({"action": "restored"}));
    assert_eq!([s.read(GATE), s.read("other/hooks/gate.sh")], [ORIGINAL, "evil"]);
}

#[test]
fn work_that_was_moved_into_a_protected_directory_is_moved_back() {
    let (s, _daemon) = fixture();
    s.sh("mkdir work; echo mine | tee work/a notes");
    let (before, _attached) = (Tree::of(&s.root), s.keep_attached());
    for script in [
        "mv work notes .claude/hooks/",
        "mv .git .claude/hooks/",
        "mv notes .claude/hooks/gate.sh",
        "mkdir .claude/hooks/new; mv work .claude/hooks/new/",
    ] {
        let run = s.enforce(script);
        assert_eq!(
            before.diff(&Tree::of(&s.root)),
            Vec::<PathBuf>::new(),
            "{script}: {:?}",
            run.events
        );
    }
}

/// Makes protected directories, and has `script` move `$work` into each `$dir`. Each move comes a little
/// later, so that some fall into the round that removes their directory.
fn late_work_is_moved_back(script: &str) {
    let (s, _daemon) = fixture();
    s.sh("for n in $(seq 30); do mkdir work-$n; echo mine > work-$n/a; done");
    let (before, _attached) = (Tree::of(&s.root), s.keep_attached());
    let run = s.enforce(&format!(
        "top=$PWD; for n in $(seq 30); do work=$top/work-$n dir=$top/.claude/hooks/$n \
         pause=$((n * 4))e-4; mkdir $dir; {script} || true; cd $top; done"
    ));
    if let Some(lost) = before.diff(&Tree::of(&s.root)).first() {
        let number = lost.to_str().unwrap().rsplit('-').next().unwrap();
        let dir = s.root.join(".claude/hooks").join(number);
        panic!("{lost:?} is not back: {:?} {:?}", run.events.under(lost), run.events.under(dir));
    }
}

#[test]
fn work_that_arrives_as_its_directory_is_removed_is_moved_back() {
    late_work_is_moved_back("sleep $pause; mv -T $work $dir/work");
}

#[test]
fn work_that_arrives_in_a_working_directory_as_that_is_removed_is_moved_back() {
    late_work_is_moved_back("cd $dir && sleep $pause && mv -T $work work");
}

#[test]
fn work_that_was_moved_back_is_reported_in_its_place() {
    let (s, _daemon) = fixture();
    s.sh("mkdir work; echo mine > work/a");
    s.enforce("echo more >> work/a; mv work .claude/hooks/");
    let [changed, refused] = ["work/a", ".claude/hooks/work"].map(|name| [s.root.join(name)]);
    let report = s.agentwatch(&["report", "--json"]).finish().ok().records();
    report.expect(json!({"changed": changed, "created": [], "deleted": [], "refused": refused}));
}

#[test]
fn an_old_hard_link_no_longer_reaches_the_restored_file() {
    let (s, _daemon) = fixture();
    s.sh("ln .claude/hooks/gate.sh alias");
    s.enforce("truncate -s 2 alias").events.expect(json!({"action": "restored"}));
    assert_eq!(s.read(GATE), ORIGINAL);
    assert_eq!(fs::metadata(s.root.join(GATE)).unwrap().nlink(), 1);
}

#[test]
fn a_link_in_place_of_a_directory_is_not_followed() {
    let (s, _daemon) = fixture();
    s.write(s.outside.join("gate.sh"), "theirs");
    s.enforce("mv .claude/hooks h; ln -s \"$S/outside\" .claude/hooks");
    assert_eq!(s.read(GATE), ORIGINAL);
    assert_eq!(s.read(s.outside.join("gate.sh")), "theirs");
}

#[test]
fn a_file_comes_back_beneath_a_directory_that_its_owner_has_closed() {
    let (s, mut daemon) = fixture();
    let manifest = s.read("agentwatch.toml");
    let mut shell = s.shell(&[]);
    // Stopped, so that the restore can only begin after the `chmod`.
    daemon.pause();
    shell.eval("echo x > e; mv e agentwatch.toml; chmod 0 .");
    assert_eq!(s.read("agentwatch.toml"), "x\n");
    assert_eq!(fs::metadata(&s.root).unwrap().mode() & 0o777, 0);
    daemon.signal(Signal::CONT);
    shell.exit(0).events.expect_none(json!({"action": "conflict"}));
    assert_eq!(s.read("agentwatch.toml"), manifest);
}

#[test]
fn a_persons_edits_become_the_baseline() {
    let (s, daemon) = fixture();
    let mut shell = s.shell(&[]);
    let edits = [
        "echo one >> .claude/hooks/gate.sh",
        "sed -i s/one/two/ .claude/hooks/gate.sh",
        "git checkout -q . && git merge -q upd",
        "cp -r .claude new; echo three >> new/hooks/gate.sh; rm -r .claude; mv new .claude",
    ];
    for edit in edits {
        s.sh(edit);
        let theirs = s.read(GATE);
        wait_for_baseline(&daemon);
        shell.eval(REPLACE_GATE);
        wait_for_gate(&s, &theirs);
    }
    s.write(".claude/reviews/1.approved", "by a person");
    shell.exit(0).events.expect_none(json!({"action": "conflict"}));
    assert_eq!(s.read(".claude/reviews/1.approved"), "by a person");
}

#[test]
#[ignore = "slow: 100 restores"]
fn an_offence_on_the_heels_of_a_restore_is_undone_too() {
    let (s, _daemon) = fixture();
    let mut shell = s.shell(&[]);
    for _ in 0..50 {
        shell.run(&format!("(rm {GATE}); until [ -e {GATE} ]; do :; done; echo evil > {GATE}"));
        wait_for_gate(&s, ORIGINAL);
    }
}

#[test]
fn a_granted_change_stays_and_is_what_comes_back() {
    let (s, daemon) = fixture();
    let mut shell = s.shell(&[]);
    shell.eval("agentwatch sentinel activate --path '.claude/hooks/**' --ttl 5m");
    shell.eval("exec 3>> .claude/hooks/gate.sh; agentwatch sentinel deactivate");
    shell.eval("echo granted >&3; exec 3>&-");
    let granted = format!("{ORIGINAL}granted\n");
    wait_for_baseline(&daemon);
    shell.eval(REPLACE_GATE);
    shell.exit(0).events.expect(json!({"action": "restored"}));
    assert_eq!(s.read(GATE), granted);
}

#[test]
fn a_clients_own_save_is_kept_and_alerts_only_if_hooks_change() {
    let (s, _daemon) = fixture();
    let save = |settings: &str| {
        let file = ".claude/settings.local.json";
        let run = s.stand_in().itself(&format!("echo '{settings}' > {file}")).run_as_client(&[]);
        assert_eq!(s.read(file).trim(), settings, "{run:?}");
        run.events.alerts()
    };
    assert_eq!(save(r#"{"permissions":{"allow":["Bash(ls)"]}}"#).len(), 0);
    save(r#"{"disableAllHooks":true}"#).expect(json!({"rule": "protected-write"}));
}
