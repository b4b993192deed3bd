//! `policy.d`, `policy validate`, `policy reload` and `require`.

use agentwatch_tests::{Exec as _, Scratch, USER, json, refuses_all};

#[test]
fn the_files_of_policy_d_add_up_in_the_order_of_their_names() {
    let s = Scratch::new();
    let allow = |name| format!("allow = [{:?}]\n", s.outside.join(name));
    s.write(s.state.join("policy.toml"), allow("a") + "mode = 'enforce'\n[users]\nflags = false");
    s.write(s.state.join("policy.d/10.toml"), allow("b") + "mode = 'enforce'");
    s.write(s.state.join("policy.d/20.toml"), "mode = 'audit'\n[users]\npolicy = false");
    s.write(s.state.join("policy.d/20.toml.dpkg-old"), "[broken");
    assert_eq!(s.agentwatch(&["policy", "validate"]).finish().ok().stdout.lines().count(), 3);
    let run = s.run(&[], &["sh", "-c", "cd $S/outside; mkdir a b c"]).ok();
    assert_eq!(run.events.alerts().paths(), [s.outside.join("c")]);
    s.run(&["--allow", "/srv"], &["true"]).output.fails_with("host policy");
    s.ask_edit(s.state.join("policy.d/30.toml")).refused("policy.d");
}

#[test]
fn validate_names_the_file_the_line_and_the_fix() {
    let s = Scratch::new();
    for (text, words) in [
        ("\nalow = []", "line 2"),
        ("require = ['bpf']", "bpf-lsm"),
        ("handoff = 'deny'", "refuse"),
        ("[watch]\nunit = 'a'\nroot = '/p'", "watch"),
        ("[[watch]]\nroot = '/p'", "exactly one of"),
        ("[[watch]]\nunit = 'a'\ncgroup = '/a'\nroot = '/p'", "exactly one of"),
        ("[[watch]]\nunit = 'a'", "root"),
        ("[[watch]]\nunit = 'a'\nroot = 'p'", "absolute"),
        ("[[watch]]\nunit = 'a'\nroot = '/p/%i'", "no instance"),
        ("[[watch]]\nunit = 'a.timer'\nroot = '/p'", "name the service"),
        ("[[watch]]\nunit = '*'\nroot = '/p'", "the daemon or systemd itself"),
        ("[[watch]]\ncgroup = '/'\nroot = '/p'", "the daemon or systemd itself"),
        ("[export.webhook]", "url_file"),
    ] {
        s.set_policy(text);
        s.agentwatch(&["policy", "validate"]).finish().fails_with(words).fails_with("test.toml");
        let file = s.write("new.toml", text);
        let output = s.agentwatch(&["policy", "validate", "--json"]).arg(file).finish();
        assert!(output.status != 0 && output.records()[0]["valid"] == false, "{output:?}");
    }
    s.agentwatch(&["policy", "validate", "missing.toml"]).finish().fails_with("no file");
    s.set_policy("");
    s.sh("chmod 600 $S/aw/policy.d/test.toml");
    s.agentwatch(&["policy", "validate"]).finish().fails_with("chmod");
}

#[test]
fn a_reload_of_a_bad_policy_fails_and_shows_in_the_health_check() {
    let s = Scratch::new();
    let health = |uid| s.agentwatch_as(uid, &["health"]).finish();
    assert!(health(0).status == 1 && health(0).stdout.contains("no daemon"));
    let _daemon = s.daemon();
    health(USER).ok();
    s.set_policy("mod = 'audit'");
    s.agentwatch(&["policy", "reload"]).finish().fails_with("test.toml");
    assert!(health(0).stdout.contains("test.toml") && health(USER).status == 1);
    s.set_policy("");
    s.agentwatch_as(USER, &["policy", "reload"]).finish().fails_with("only root");
    s.audit("agentwatch policy reload").output.fails_with("outside every session");
    s.agentwatch(&["policy", "reload"]).finish().ok();
    s.reads(&["health"]).expect(json!({"healthy": true, "problems": []}));
}

#[test]
fn with_less_than_is_required_nothing_starts_and_the_hook_refuses_writes() {
    let s = Scratch::new().owned_by(USER);
    let run =
        |flags: &[&str]| s.agentwatch(&["run"]).args(flags).args(["--", "touch", "ran"]).finish();
    s.set_policy("require = ['daemon']");
    run(&[]).fails_with("requires `daemon`");
    s.ask_edit("file").refused("requires `daemon`");
    s.ask_shell("make").refused("requires `daemon`");
    s.ask("Read", json!({"file_path": s.root.join("file")})).allowed();

    s.set_policy("require = ['tracepoints', 'landlock']");
    let _daemon = s.daemon();
    s.ask_edit("file").refused("requires `tracepoints`");
    run(&["--mode", "audit"]).fails_with("would only audit");
    assert!(!s.root.join("ran").exists());
    let mut shell = s.shell(&[]);
    s.write(
        "call.json",
        s.before_tool("Edit", json!({"file_path": s.root.join("file")})).to_string(),
    );
    assert_eq!(shell.eval("agentwatch hook < call.json"), "");

    s.set_policy("require = ['prevented']");
    s.agentwatch_as(0, &["policy", "reload"]).finish().ok();
    assert_eq!(run(&[]).status == 0, refuses_all());
    assert_eq!(shell.eval("agentwatch hook < call.json").contains("deny"), !refuses_all());
    assert_eq!(s.agentwatch(&["health"]).finish().status == 0, refuses_all());
}
