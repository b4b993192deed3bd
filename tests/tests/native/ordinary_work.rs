//! Ordinary work under default enforcement, with a fresh home: nothing lost, refused or alerted.

use std::fs;
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;

use agentwatch_tests::{
    Client, Exec as _, Run, Scratch, Script, ToolCall, Tree, USER, Value, json, require,
    wait_until, which,
};

#[track_caller]
fn expect_quiet(run: &Run) {
    assert_eq!((run.status, &run.session()["lost"]), (0, &json!(0)), "{run:?}");
    run.events.expect_none(json!({"type": "alert"}));
    run.events.expect_none(json!({"type": "response"}));
    run.events.expect_none(json!({"outcome": "denied"}));
    assert!(!run.events.writes().is_empty(), "{run:?}");
}

/// Runs `script` as an ordinary user in the fixture. Each of its commands must succeed.
#[track_caller]
fn work(script: &str) -> Run {
    let s = Scratch::with_fixture().owned_by(USER);
    let _daemon = s.daemon();
    let run = s.enforce(&format!("set -e\n{script}"));
    expect_quiet(&run);
    run
}

#[test]
fn git_clones_commits_and_rebases() {
    work(
        "git clone -q \"$S/main\" clone; git clone -q --no-local \"$S/main\" copy
        cd clone; echo x > new; git add new; git -c user.name=d -c user.email=d@invalid commit -qm x
        cd ..; rm -rf clone copy
        echo x >> src/a.txt; git commit -qam x; git rebase -q plain; git tag t; git gc -q",
    );
}

#[test]
fn gcc_and_sed_work() {
    require!(which("gcc").is_some(), "gcc");
    work("echo 'int main(){return 1;}' > a.c; sed -i s/1/0/ a.c; gcc -O1 a.c -o a; ./a");
}

#[test]
fn python_caches_bytecode_outside_where_nothing_refuses_it() {
    let s = Scratch::new().owned_by(USER);
    let _daemon = s.daemon();
    s.write(s.outside.join("module.py"), "");
    let run = |script| s.run(&["--no-landlock"], &["sh", "-c", script]);
    run("PYTHONPATH=$S/outside python3 -c 'import module'")
        .ok()
        .events
        .expect_none(json!({"type": "alert"}));
    run("mkdir ~/__pycache__; echo x > ~/.yarnrc").events.expect(json!({"rule": "outside-root"}));
}

#[test]
fn vim_saves_a_file() {
    require!(which("vim").is_some(), "vim");
    let edit = "vim -N -n -T dumb --not-a-term -c 'normal ox' -c wq src/a.txt < /dev/null";
    let run = work(&format!("{edit}; {edit}; test $(wc -l < src/a.txt) = 3"));
    assert!(!run.stdout.contains("E13") && !run.stdout.contains("E88"), "{run:?}");
}

#[test]
fn npm_installs_a_package() {
    let probe = Scratch::new().command("sh").args(["-c", "command -v npm"]).finish();
    require!(probe.status == 0, "the system's npm");
    work(
        r#"mkdir dep; echo '{"name":"dep","version":"1.0.0","bin":"b.js"}' > dep/package.json
        echo '#!/bin/sh' > dep/b.js; echo {} > package.json; export npm_config_update_notifier=false
        npm pack --offline ./dep; npm install --offline ./dep-1.0.0.tgz; test -x node_modules/.bin/dep"#,
    );
}

#[test]
#[ignore = "slow: makes a venv"]
fn pip_installs_into_a_venv() {
    let probe = Scratch::new().command("python3").args(["-c", "import ensurepip"]).finish();
    require!(probe.status == 0, "the system's python3-venv");
    work(
        "mkdir -p w/dep-1.dist-info; cd w; touch dep.py dep-1.dist-info/RECORD
        printf 'Metadata-Version: 2.1\nName: dep\nVersion: 1\n' > dep-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > dep-1.dist-info/WHEEL
        python3 -m zipfile -c ../dep-1-py3-none-any.whl *; cd ..
        python3 -m venv v; v/bin/pip install --no-index dep-1-*.whl; v/bin/python -c 'import dep'",
    );
}

#[test]
fn cargo_builds_with_a_git_dependency() {
    // As root, who can reach the toolchain that built this test.
    let s = Scratch::with_fixture();
    let toolchain = PathBuf::from(env!("CARGO")).with_file_name("");
    let path = format!("export PATH=\"{}:$PATH\"", toolchain.display());
    s.sh(&format!(
        "{path}; cargo new -q --lib \"$S/dep\"; cd \"$S/dep\"; git add .
        git -c user.name=d -c user.email=d@invalid commit -qm x"
    ));
    let run = s.enforce(&format!(
        "set -e; {path}; cargo new -q app; cd app
        echo \"dep.git = 'file://$S/dep'\" >> Cargo.toml; cargo build; cargo run"
    ));
    expect_quiet(&run);
    assert!(!run.stderr.contains("warning"), "{run:?}");
}

fn run_conversation(client: Client) -> Scratch {
    let s = Scratch::with_fixture().owned_by(USER);
    let _daemon = s.daemon();
    let file = s.root.join("src/new.txt");
    let script = Script::new()
        .call(ToolCall::write("write", &file, "one\n"))
        .call(ToolCall::read("read", &file))
        .call(ToolCall::edit("edit", &file, "one", "two"))
        .call(ToolCall::shell(
            "shell",
            "git add . && git commit -qm x && mktemp && echo $((6 * 7))nd",
        ));
    let run = s.agent(client).watched(&[]).play(script);
    expect_quiet(&run);
    assert!(run.result("read").contains("one"), "{}", run.result("read"));
    assert!(run.result("shell").contains("42nd"), "{}", run.result("shell"));
    assert_eq!(s.sh("git show HEAD:src/new.txt").stdout, "two\n");
    // The policy allows the client its own directory, so the fence must not refuse it either.
    let own = run.events.under(s.home.join(format!(".{}", client.name())));
    own.expect_none(json!({"outcome": "failed", "errno": libc::EACCES}));
    s
}

#[test]
#[ignore = "slow: a real client"]
fn claude_code_works_and_saves_its_config() {
    let s = run_conversation(Client::Claude);
    let config: Value = serde_json::from_str(&s.read(s.home.join(".claude.json"))).unwrap();
    assert!(config["firstStartTime"].is_string(), "{config}");
}

#[test]
#[ignore = "slow: a real client"]
fn codex_works() {
    run_conversation(Client::Codex);
}

#[test]
#[ignore = "slow: a real client"]
fn gemini_works() {
    run_conversation(Client::Gemini);
}

#[test]
fn bubblewrap_works_or_the_user_is_told_what_to_do() {
    require!(which("bwrap").is_some(), "bubblewrap");
    let run = Scratch::new().run(&[], &["bwrap", "--ro-bind", "/", "/", "true"]);
    assert_eq!(run.stderr.contains("--mode audit"), run.status != 0, "{run:?}");
}

#[test]
fn a_session_that_used_nothing_leaves_home_as_it_was() {
    let s = Scratch::new();
    let before = (Tree::of(&s.home), fs::metadata(&s.home).unwrap().modified().unwrap());
    s.enforce("true").ok();
    assert_eq!(before, (Tree::of(&s.home), fs::metadata(&s.home).unwrap().modified().unwrap()));
}

#[test]
fn claudes_config_stays_writable_after_another_client_replaces_it() {
    let s = Scratch::new();
    let config = s.write(s.home.join(".claude.json"), "[1]");
    let inode = || fs::metadata(&config).unwrap().ino();
    let fenced = inode();
    let script = "echo ready; until [ -e go ]; do sleep 0.01; done; echo ' ' >> ~/.claude.json";
    let (mut command, events) = s.run_command(&[]);
    let mut run = command.arg(s.install_stand_in("claude")).args(["-c", script]).start();
    run.wait_for_output("ready");
    s.sh("cd; printf [2] > new; mv new .claude.json");
    let landlocked = s.home.join(".claude.json.agentwatch").exists();
    wait_until("the fenced inode", || !landlocked || inode() == fenced);
    s.write("go", "");
    expect_quiet(&Run::new(run.wait(), events));
    assert_eq!(s.read(&config), "[2] \n");
    assert_eq!(fs::read_dir(&s.home).unwrap().count(), 1);
}
