//! What `init --attach` registers.

use agentwatch_tests::{Exec as _, Scratch};

const CONFIG: &str = ".codex/config.toml";
const SCRIPT: &str = ".claude/hooks/block-harness-edit.sh";

#[test]
fn attaching_stays_until_it_is_turned_off() {
    let s = Scratch::new();
    s.write(CONFIG, "model = 'm'\n");
    let note = s.sh("git init -q; agentwatch init --attach --client claude,codex,gemini").stderr;
    assert!(note.contains("cannot use Landlock") && note.contains("daemon"), "{note}");
    assert_eq!(s.sh("agentwatch init").stdout, "");
    for file in [".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json"] {
        let text = s.read(file);
        assert_eq!(
            text.matches("agentwatch hook --attach").count(),
            text.matches("\"type\"").count()
        );
    }
    assert!(s.read(CONFIG).contains("daemon_auto_start = false"));

    s.sh("agentwatch init --no-attach; ! grep -r -e --attach .claude .codex .gemini ~");
    assert_eq!(s.read(CONFIG), "model = 'm'\n");
}

#[test]
fn the_script_attaches_and_comes_out_again() {
    let s = Scratch::new();
    s.sh("git init -q; agentwatch init --script --client claude,codex");
    s.sh("agentwatch init --script --attach; agentwatch init --script");
    assert!(s.read(SCRIPT).ends_with("exec agentwatch hook --attach\n"));
    assert_eq!(s.sh("agentwatch uninit >&2; ls -A").stdout, ".git\nagentwatch.toml\n");

    s.write(SCRIPT, "#!/bin/sh\nlogger hook\nexec agentwatch hook\n");
    s.agentwatch(&["init", "--script", "--attach"]).finish().fails_with("hook --attach");
}

#[test]
fn a_host_attaches_too() {
    let s = Scratch::new();
    s.sh("agentwatch init --attach --managed --prefix ../outside");
    assert!(s.read("../outside/etc/codex/hooks.json").contains("hook --attach"));
    assert!(s.read("../outside/etc/codex/config.toml").contains("daemon_auto_start = false"));
    s.sh("agentwatch uninit --managed --prefix ../outside");
    assert_eq!(s.sh("find ../outside -type f").stdout, "");
}
