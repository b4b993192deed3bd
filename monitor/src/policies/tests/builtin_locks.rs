//! What is locked with no manifest.

use super::*;
use crate::records::Client;
use crate::sys::budget::Resource;

#[test]
fn the_builtin_locks_need_no_manifest() {
    let fixture = Fixture::new();
    fixture.expect(
        &fixture.load(),
        &[],
        "locked write p/agentwatch.toml p/.claude/.improve-tooling-active p/.claude
         locked write instance/policy.toml instance/any home/.config/agentwatch/policy.toml
         locked write /etc/claude-code/managed-settings.d/x.json /etc/codex/hooks.json
         locked move p p/.claude home/.claude home/.codex home
         allowed chmod p/.claude
         saved write p/.claude/settings.json p/.claude/settings.local.json home/.claude/settings.json
         saved move p/.codex/hooks.json home/.codex/config.toml home/.gemini/settings.json
         saved move home/.gemini/settings.json.1-2.tmp
         allowed mkdir p/.claude p/.claude/skills
         allowed chmod p
         allowed write p/.claude/notes.md p/sub/agentwatch.toml p/.claude/settings.json.tmp.1.a",
    );
    let exe = std::env::current_exe().unwrap();
    fixture.expect(&fixture.load(), &[], &format!("locked write {}", exe.display()));
}

#[test]
fn moved_and_linked_settings_are_locked_where_they_are() {
    let mut fixture = Fixture::new();
    fixture.spec.places.moved.insert("CLAUDE_CONFIG_DIR".into(), fixture.path("cc"));
    fixture.spec.places.moved.insert("CODEX_HOME".into(), fixture.path("cx"));
    fixture.write("p/dotfiles/gemini.json", "{}");
    fixture.link("home/.gemini/settings.json", "../../p/dotfiles/gemini.json");
    fixture.write("home/notes.txt", "");
    fixture.link("p/.claude/settings.local.json", "../../home/notes.txt");
    fixture.write("p/sub/.claude/notes.md", "");
    fixture.spec.places.cwd = Some(fixture.path("p/sub"));
    fixture.expect(
        &fixture.load(),
        &[],
        "saved write cc/settings.json cx/hooks.json home/.claude/settings.json p/dotfiles/gemini.json
         saved write p/sub/.claude/settings.json p/sub/.gemini/settings.json
         saved write cc/.claude.json cc/projects/x cx/log/x
         locked write home/notes.txt",
    );
}

#[test]
fn a_repository_can_be_made_and_removed_at_the_root() {
    let fixture = Fixture::new();
    fixture.expect(
        &fixture.load(),
        &[],
        "allowed mkdir p/.git p/.git/hooks
         allowed write p/.git/hooks/pre-commit.sample p/clone/.git/hooks/pre-commit
         allowed move p/.git p/.git/hooks p/.git/hooks/pre-commit.sample
         locked write p/.git/hooks/pre-commit",
    );
}

#[test]
fn git_hooks_are_locked_wherever_git_looks_for_them() {
    let fixture = Fixture::new();
    fixture.git("p", "init -q");
    fixture.git("p", "config core.hooksPath tools/hooks#1");
    fixture.link("p/.git/hooks/pre-push", "../../scripts/check.sh");
    fixture.expect(
        &fixture.load(),
        &[],
        "locked write p/.git/hooks/pre-commit p/tools/hooks#1/lib/x p/scripts/check.sh
         locked move p/.git p/.git/hooks p/tools
         allowed write p/.git/hooks/update.sample p/tools/other",
    );
    for (setting, lines) in [
        ("/dev/null", "allowed write /dev/null"),
        (".", "allowed write p/a\nlocked write p/pre-push"),
    ] {
        fixture.git("p", &format!("config core.hooksPath {setting}"));
        fixture.expect(&fixture.load(), &[], lines);
    }
}

#[test]
fn the_registered_gate_and_the_scripts_in_front_of_it_are_locked() {
    let fixture = Fixture::new();
    let settings = |event: &str, commands: &[&str]| {
        let hooks: Vec<_> = commands.iter().map(|c| serde_json::json!({"command": c})).collect();
        serde_json::json!({"hooks": {event: [{"hooks": hooks}]}}).to_string()
    };
    let commands = [r#""$CLAUDE_PROJECT_DIR"/"my tools"/outer.sh 2>>log.txt"#, "sh ./format.sh"];
    fixture.write("p/.claude/settings.json", settings("PreToolUse", &commands));
    fixture.write("p/my tools/outer.sh", "exec \"$(dirname \"$0\")/../inner.sh\" <./data.txt");
    fixture.write("p/inner.sh", "#!/bin/sh\nexec ~/.cache/agentwatch hook");
    fixture.write("p/format.sh", "# runs after the agentwatch hook\nrustfmt");
    fixture.write(
        "home/.gemini/settings.json",
        settings("BeforeTool", &["./wrap.sh agentwatch guard-check"]),
    );
    fixture.write("home/.codex/hooks.json", "{ broken");
    for file in ["p/log.txt", "p/data.txt", "p/wrap.sh", "home/.cache/agentwatch"] {
        fixture.write(file, "");
    }
    let rules = fixture.load();
    assert_eq!(rules.hooked, [Client::Claude, Client::Gemini]);
    let outer = fixture.path("p/my tools/outer.sh");
    assert_eq!(
        rules.judge(outer.as_bytes(), Effect::Content, false, &[], Timestamp::now()).class,
        Class::Locked
    );
    fixture.expect(
        &rules,
        &[],
        "locked write p/inner.sh p/wrap.sh home/.cache/agentwatch
         allowed write p/format.sh p/log.txt p/data.txt",
    );
}

#[test]
fn an_instance_that_holds_the_root_locks_only_its_own_files() {
    let fixture = Fixture::new();
    let rules =
        Rules::load(&Instance::at(&fixture.top), &HostPolicy::default(), &fixture.spec).unwrap();
    fixture.expect(
        &rules,
        &[],
        "allowed write p/a\nlocked write policy.toml agentwatch.sock gate/x",
    );
}

#[test]
fn rules_survive_the_socket_and_stay_small() {
    let rules = Fixture::new().load();
    let json = serde_json::to_string(&rules).unwrap();
    assert_eq!(serde_json::from_str::<Rules>(&json).unwrap(), rules);
    assert!(json.len() < 48 << 10, "{} bytes", json.len());
}

#[test]
fn the_gate_alone_lets_an_agent_remove_the_plain_directory_that_it_is_in() {
    let fixture = Fixture::new();
    fixture.git("p", "init -q");
    let beneath = || {
        fixture.alone().guarded_beneath(&fixture.spec.root, Effect::Entry, &[], Timestamp::now())
    };
    fixture.expect(&fixture.alone(), &[], "allowed move p\nlocked move p/.claude p/.git home");
    assert!(beneath().is_none());
    fixture.write("p/.claude/settings.json", "{}");
    fixture.expect(&fixture.alone(), &[], "locked chmod p/.claude");
    assert_eq!(beneath().unwrap().0, fixture.path("p/.claude/settings.json"));
    fixture.write("p/agentwatch.toml", "");
    fixture.expect(&fixture.alone(), &[], "locked move p");
}

#[test]
fn the_tables_of_256_ordinary_sessions_fit_a_users_budget() {
    let harness = Vec::from_iter(crate::clients::all().flat_map(|it| it.paths.harness));
    let fixture = Fixture::with_manifest(&format!("[harness]\nprotect = {harness:?}"));
    fixture.git("p", "init -q");
    // A session pays for two.
    let bytes = 2 * size_of_val(Table::compile(&fixture.load(), &[]).unwrap().cells());
    assert!(256 * bytes < Resource::Tables.limit() / 10 * 9, "{bytes} bytes each");
}
