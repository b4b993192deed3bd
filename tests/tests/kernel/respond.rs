//! Stopping, restoring and quarantine, where no BPF LSM refuses the change first.

use std::fs;
use std::io::Write as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Stdio};

use agentwatch_tests::{
    Background, Cgroup, Client, Daemon, Exec as _, OTHER_USER, Run, Scratch, Script, Signal,
    ToolCall, Tree, USER, json, require, wait_until,
};

const GATE: &str = ".claude/hooks/gate.sh";
const ORIGINAL: &str = "echo deny\n";

/// The fixture, owned by an ordinary user, with its daemon. Ends the test where BPF LSM works.
macro_rules! fixture {
    ($s:ident, $daemon:ident) => {
        let $s = Scratch::with_fixture().owned_by(USER);
        let $daemon = $s.daemon();
        require!(!$s.enforce("true").has_layer("bpf-lsm"), "a kernel without BPF LSM");
    };
}

/// An enforcing session whose shell takes one line at a time.
struct Shell {
    run: Background,
    input: ChildStdin,
    events: PathBuf,
    lines: u32,
}

impl Shell {
    fn start(s: &Scratch) -> Self {
        let (mut command, events) = s.run_command(&[]);
        let mut run = command.arg("bash").stdin(Stdio::piped()).start();
        let mut shell = Self { input: run.stdin(), run, events, lines: 0 };
        shell.says("true");
        shell
    }

    fn says(&mut self, line: &str) {
        self.lines += 1;
        writeln!(self.input, "{line}\necho '<{}>'", self.lines).unwrap();
        self.run.wait_for_output(&format!("<{}>", self.lines));
    }

    fn end(mut self) -> Run {
        drop(self.input);
        Run::new(self.run.wait(), self.events)
    }
}

fn quarantined(run: &Run, action: &str, path: &Path) -> PathBuf {
    let response = run.events.expect(json!({"type": "response", "action": action, "path": path}));
    response["quarantine"].as_str().expect("a place in the quarantine").into()
}

/// An offender is killed as it opens the file, so new contents can only be moved in.
const PLANT: &str = "echo evil > evil; mv evil .claude/hooks/gate.sh";

#[test]
fn what_was_put_back_is_reported_as_refused() {
    fixture!(s, _daemon);
    let disguised = ".claude/hooks/.agentwatch-aside-1";
    s.enforce(&format!("{PLANT}; echo evil > evil; mv evil {disguised}; true"));
    assert!(!s.root.join(disguised).exists());
    let report = s.agentwatch(&["report", "--json"]).finish().ok().records();
    let refused = [disguised, GATE].map(|name| s.root.join(name));
    report.expect(json!({"type": "changes", "changed": [], "created": [], "refused": refused}));
}

#[test]
fn a_file_comes_back_whole_and_its_replacement_is_kept() {
    fixture!(s, _daemon);
    let gate = s.root.join(GATE);
    s.sh("chmod 751 .claude/hooks/gate.sh");
    rustix::fs::setxattr(&gate, "user.note", b"kept", rustix::fs::XattrFlags::empty()).unwrap();
    let before = Tree::of(&s.root);
    let run = s.enforce(PLANT);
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
    fixture!(s, _daemon);
    s.write(".claude/notes.md", "mine");
    let before = Tree::of(&s.root);
    s.enforce("mv .claude old").events.expect(json!({"action": "restored"}));
    assert_eq!(before.diff(&Tree::of(&s.root)), Vec::<PathBuf>::new());
}

#[test]
fn a_directory_comes_back_whatever_follows_its_move() {
    fixture!(s, _daemon);
    let before = Tree::of(s.root.join(".claude"));
    let emptied = "for f in .claude/*; do mv $f old-$RANDOM; done; rmdir .claude";
    for script in ["mv .claude old; mkdir .claude", emptied].repeat(25) {
        let run = s.enforce(script);
        let changed = before.diff(&Tree::of(s.root.join(".claude")));
        assert!(changed.is_empty(), "{changed:?} after {script}: {:?}", run.events);
        s.sh("rm -rf old*");
    }
}

#[test]
fn an_exchanged_directory_comes_back_and_the_other_is_kept() {
    fixture!(s, _daemon);
    s.write("other/hooks/gate.sh", "evil");
    let exchange =
        "import ctypes; ctypes.CDLL(None).renameat2(-100, b'other', -100, b'.claude', 2)";
    let run = s.run(&[], &["python3", "-c", exchange]);
    assert_eq!(s.read(GATE), ORIGINAL);
    let kept = quarantined(&run, "restored", &s.root.join(".claude"));
    assert_eq!(s.read(kept.join("hooks/gate.sh")), "evil");
}

#[test]
fn an_old_hard_link_no_longer_reaches_the_restored_file() {
    fixture!(s, _daemon);
    s.sh("ln .claude/hooks/gate.sh alias");
    s.enforce("truncate -s 2 alias").events.expect(json!({"action": "restored"}));
    assert_eq!(s.read(GATE), ORIGINAL);
    assert_eq!(fs::metadata(s.root.join(GATE)).unwrap().nlink(), 1);
}

#[test]
fn a_link_in_place_of_a_directory_is_not_followed() {
    fixture!(s, _daemon);
    s.write(s.outside.join("gate.sh"), "theirs");
    s.enforce("mv .claude/hooks h; ln -s \"$S/outside\" .claude/hooks");
    assert_eq!(s.read(GATE), ORIGINAL);
    assert_eq!(s.read(s.outside.join("gate.sh")), "theirs");
}

#[test]
fn a_persons_edits_become_the_baseline() {
    fixture!(s, _daemon);
    let mut shell = Shell::start(&s);
    let edits = [
        "echo one >> .claude/hooks/gate.sh",
        "sed -i s/one/two/ .claude/hooks/gate.sh",
        "git checkout -q . && git merge -q upd",
        "cp -r .claude new; echo three >> new/hooks/gate.sh; rm -r .claude; mv new .claude",
    ];
    for edit in edits {
        s.sh(edit);
        let theirs = s.read(GATE);
        wait_for_baseline(&s, &theirs);
        shell.says(PLANT);
        wait_until("the restore", || {
            fs::read_to_string(s.root.join(GATE)).is_ok_and(|it| it == theirs)
        });
    }
    s.write(".claude/reviews/1.approved", "by a person");
    shell.end().events.expect_none(json!({"action": "conflict"}));
    assert_eq!(s.read(".claude/reviews/1.approved"), "by a person");
}

/// Waits until a saved baseline holds a file with `contents`.
fn wait_for_baseline(s: &Scratch, contents: &str) {
    let text = json!(contents).to_string();
    wait_until("the baseline", || {
        let mut files = fs::read_dir(s.state.join("baselines")).into_iter().flatten().flatten();
        files.any(|file| fs::read_to_string(file.path()).is_ok_and(|it| it.contains(&text)))
    });
}

#[test]
fn an_edit_just_before_an_offence_is_never_reverted() {
    fixture!(s, _daemon);
    for round in 0..10 {
        let mut shell = Shell::start(&s);
        let theirs = format!("version {round}\n");
        s.write(GATE, &theirs);
        shell.says(
            ["(echo evil >> .claude/hooks/gate.sh)", "chmod +x .claude/hooks/gate.sh"][round % 2],
        );
        let run = shell.end();
        assert_eq!(s.read(GATE), theirs, "{:?}", run.events);
    }
}

#[test]
fn a_granted_change_stays_and_is_what_comes_back() {
    fixture!(s, _daemon);
    let mut shell = Shell::start(&s);
    shell.says("agentwatch sentinel activate --path '.claude/hooks/**' --ttl 5m");
    shell.says("exec 3>> .claude/hooks/gate.sh; agentwatch sentinel deactivate");
    shell.says("echo granted >&3; exec 3>&-");
    let granted = format!("{ORIGINAL}granted\n");
    wait_for_baseline(&s, &granted);
    shell.says(PLANT);
    shell.end().events.expect(json!({"action": "restored"}));
    assert_eq!(s.read(GATE), granted);
}

#[test]
fn an_offender_that_is_slow_to_die_is_not_another_writer() {
    fixture!(s, _daemon);
    // It holds the file open until the kernel has freed its memory.
    let offend = format!("held = b'x' * (1 << 28); open('{GATE}', 'w')");
    let run = s.enforce(&format!("python3 -c \"{offend}\"; true"));
    run.events.expect_none(json!({"action": "conflict"}));
    assert_eq!(s.read(GATE), ORIGINAL);
}

#[test]
fn an_overlapping_writer_makes_a_conflict() {
    fixture!(s, _daemon);
    let mut shell = Shell::start(&s);
    let mut editor = fs::File::options().append(true).open(s.root.join(GATE)).unwrap();
    shell.says("chmod 700 .claude/hooks/gate.sh");
    let run = shell.end();
    writeln!(editor, "theirs").unwrap();
    assert_eq!(s.read(GATE), format!("{ORIGINAL}theirs\n"));
    assert_eq!(s.read(quarantined(&run, "conflict", &s.root.join(GATE))), ORIGINAL);
    run.events.expect_none(json!({"action": "restored"}));
}

#[test]
fn a_change_while_no_daemon_ran_is_a_conflict_and_restores_go_on() {
    fixture!(s, daemon);
    let mut shell = Shell::start(&s);
    wait_for_baseline(&s, ORIGINAL);
    Daemon::stop(daemon, Signal::KILL);
    s.write(GATE, "whose?\n");
    let _daemon = s.daemon();
    wait_for_baseline(&s, "whose?\n");
    shell.says(PLANT);
    let run = shell.end();
    assert_eq!(s.read(GATE), "whose?\n");
    assert_eq!(s.read(quarantined(&run, "conflict", &s.root.join(GATE))), ORIGINAL);
}

#[test]
fn a_file_too_large_to_keep_is_a_conflict_and_a_fifo_hangs_nothing() {
    fixture!(s, _daemon);
    s.sh("truncate -s 1T .claude/hooks/huge; mkfifo .claude/hooks/fifo");
    let run = s.enforce("rm .claude/hooks/huge");
    run.events.expect(json!({"action": "conflict", "path": s.root.join(".claude/hooks/huge")}));
}

#[test]
fn the_whole_tool_call_is_stopped_and_the_client_goes_on() {
    fixture!(s, _daemon);
    s.sh("agentwatch init --client claude");
    s.write("offend.sh", "echo x >> .claude/hooks/gate.sh");
    let script = Script::new()
        .call(ToolCall::shell("bad", "setsid sleep 600 & sh offend.sh; sleep 600"))
        .call(ToolCall::shell("next", "touch after"));
    let run = s.agent(Client::Claude).watched(&[]).play(script).ok();
    run.events.expect(json!({"action": "stopped", "call": "bad"}));
    run.events.expect(json!({"action": "restored", "call": "bad"}));
    assert_eq!(run.session()["survivors"], json!([]));
    assert!(s.root.join("after").exists());
}

#[test]
fn a_clients_own_save_is_kept_and_alerts_only_if_hooks_change() {
    let s = Scratch::with_fixture().owned_by(USER);
    let _daemon = s.daemon();
    // A shell is a client once it has run the hook, and its own redirections are then saves.
    let save = |settings: &str| {
        let start = r#"{"hook_event_name":"SessionStart","session_id":"s","cwd":"."}"#;
        let file = ".claude/settings.local.json";
        let run =
            s.enforce(&format!("agentwatch hook <<< '{start}'; echo '{settings}' > {file}; :"));
        assert_eq!(s.read(file).trim(), settings, "{run:?}");
        run.events.alerts()
    };
    assert_eq!(save(r#"{"permissions":{"allow":["Bash(ls)"]}}"#).len(), 0);
    save(r#"{"disableAllHooks":true}"#).expect(json!({"rule": "protected-write"}));
}

#[test]
fn a_watched_cgroup_cannot_delete_ten_thousand_outside_files() {
    const FILES: usize = 10_000;
    let s = Scratch::new();
    let (_daemon, cgroup) = (s.daemon(), Cgroup::new());
    for index in 0..FILES {
        fs::File::create(s.outside.join(index.to_string())).unwrap();
    }
    let mut command = s.command("sh");
    command.args(["-c", "read go; rm -rf \"$S/outside\""]).stdin(Stdio::piped());
    let mut shell = cgroup.enter(&mut command).start();
    let (path, root) = (cgroup.path.to_str().unwrap(), s.root.to_str().unwrap());
    let _watch =
        s.agentwatch(&["watch", "--cgroup", path, "--root", root, "--mode", "enforce"]).start();
    wait_until("the session", || !s.agentwatch(&["sessions", "--json"]).finish().stdout.is_empty());
    writeln!(shell.stdin(), "go").unwrap();
    shell.wait();
    let gone = FILES - fs::read_dir(&s.outside).unwrap().count();
    assert!(gone <= 1, "{gone} files went first");
}
