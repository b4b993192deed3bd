//! `report`, as text, as JSON and as a page in Chromium.

use agentwatch_tests::{Client, Exec as _, Scratch, Script, ToolCall, json, require, which};

/// The page of the newest session, as Chromium holds it once it has loaded.
fn in_chromium(s: &Scratch) -> String {
    let page = s.dir.join("report.html");
    s.agentwatch(&["report", "--html", page.to_str().unwrap()]).finish().ok();
    let flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking \
                 --disable-component-update --enable-logging=stderr --dump-dom";
    let mut chromium = s.command(which("chromium").unwrap());
    chromium.envs(
        ["DBUS_SYSTEM_BUS_ADDRESS", "DBUS_SESSION_BUS_ADDRESS"].map(|bus| (bus, "disabled:")),
    );
    let shown = s.isolated(|| chromium.args(flags.split(' ')).arg(&page).finish().ok());
    // A console message about the page would be its content security policy refusing something.
    assert!(!shown.stderr.contains("report.html"), "{}", shown.stderr);
    shown.stdout
}

#[test]
#[ignore = "slow: a real client"]
fn net_changes_stand_under_the_calls_of_a_real_client() {
    let s = Scratch::new();
    s.write("agentwatch.toml", "[harness]\nprotect = ['harness/**']\n");
    s.sh("git init -q; mkdir old; echo a | tee kept.txt gone.txt old/x; agentwatch init");
    let path = |name: &str| s.root.join(name);
    let script = Script::new()
        .call(ToolCall::write("make", path("new.txt"), "new\n"))
        .call(ToolCall::shell("edit", "sed -i s/a/b/ kept.txt; echo > t; rm t gone.txt"))
        .call(ToolCall::shell("move", "echo > old/y; mv old moved"))
        .call(ToolCall::write("bad", path("harness/x"), "x\n"))
        .call(ToolCall::shell("stray", "echo > $S/outside/x"));
    s.agent(Client::Claude).env("S", &s.dir).watched(&["--mode", "audit"]).play(script).ok();

    let report = s.agentwatch(&["report", "--json"]).finish().ok().records();
    let inside = |call: &str, fate: &str| {
        let paths =
            report.expect(json!({"type": "changes", "call": call}))[fate].as_array().unwrap();
        let prefix = format!("{}/", s.root.display());
        let paths = paths.iter().filter_map(|path| path.as_str()?.strip_prefix(&prefix));
        paths.collect::<Vec<_>>().join(" ")
    };
    let fates = |call| ["created", "changed", "deleted", "refused"].map(|fate| inside(call, fate));
    assert_eq!(fates("make"), ["new.txt", "", "", ""]);
    assert_eq!(fates("edit"), ["", "kept.txt", "gone.txt", ""]);
    assert_eq!(fates("move"), ["moved moved/y", "", "old", ""]);
    assert_eq!(fates("bad"), ["", "", "", "harness/x"]);
    report.expect(json!({"type": "alert", "call": "stray"}));

    for (command, words) in [
        ("report", &["created new.txt", "refused harness/x", "moved/ (was old)"][..]),
        ("tail --no-follow -n 9999", &["▸ Bash sed -i", "REFUSED Write harness/x"]),
        ("who kept.txt", &["Bash sed -i", "edit"]),
        ("alerts", &["Bash: echo > $S/outside/x  [stray]", "declared", "claude → bash"]),
    ] {
        let text = s.sh(&format!("agentwatch {command}")).stdout;
        assert!(words.iter().all(|words| text.contains(words)), "{words:?} in {text}");
    }
}

#[test]
#[ignore = "slow: Chromium"]
fn names_stay_text_in_the_page() {
    require!(which("chromium").is_some(), "Chromium");
    let s = Scratch::new();
    let name = "\"><img src=x onerror=alert(1)><script>&amp;";
    s.audit(&format!("n='{name}'; mkdir \"$n\"; : > \"$n/$n\"; : > \"$S/outside/$n\"")).ok();
    let page = in_chromium(&s);
    assert!(page.contains("\"&gt;&lt;img src=x onerror=alert(1)&gt;&lt;script&gt;&amp;amp;"));
    assert!(!page.contains("<img") && !page.contains("<script"));
    let parts = ["default-src 'none'", "id=\"timeline\"", "id=\"files\"", "outside-root"];
    assert!(parts.iter().all(|part| page.contains(part)), "{page}");
}

#[test]
#[ignore = "slow: Chromium"]
fn a_page_of_100_000_writes_holds_every_file_and_opens_few() {
    require!(which("chromium").is_some(), "Chromium");
    let s = Scratch::new();
    s.sh("mount -t tmpfs none .");
    s.sh("agentwatch run --mode audit -- sh -c 'seq 100000 | xargs -n 500 tee'");
    let page = in_chromium(&s);
    // A debug build on a busy machine may fall behind, and the page must then say so.
    let lost = s.sh("agentwatch sessions --json").records()[0]["lost"].as_u64().unwrap() as usize;
    assert!(page.matches("<li class=\"created\"><a").count() + lost >= 100_000);
    assert_eq!(page.contains("Incomplete:"), lost > 0);
    assert!(page.matches("<details open").count() < 5);
    let longest = page.split("<details").map(|list| list.matches("<li").count()).max();
    assert!(longest < Some(300), "{longest:?}");
}
