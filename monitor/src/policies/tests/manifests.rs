//! Manifests: what they protect, how they nest, and what they can never relax.

use super::*;

#[test]
fn protection_covers_what_is_missing_and_the_directories_above() {
    let fixture = Fixture::with_manifest(
        r#"[harness]
        protect = ["./.claude/hooks/**", "tools/ci", "rules/", "docs//*.md", "{a,b/c}.txt"]
        exclude = ["**/__pycache__", "agentwatch.toml", ".claude/settings.json", "tools/ci/keys"]
        [[locked]]
        name = "keys"
        touches = "tools/ci/keys/**"
        exclude = ["**/*.pyc"]"#,
    );
    let rules = fixture.load();
    fixture.expect(
        &rules,
        &[],
        "protected write p/.claude/hooks/a/b p/tools/ci/x p/rules/x p/docs/a.md p/b/c.txt
         protected mkdir p/rules
         protected move p/docs p/b
         protected write p/b
         allowed mkdir p/tools p/docs
         allowed chmod p/tools
         allowed write p/tools/cix p/docs/a/b.md p/rules/__pycache__/a.pyc p/tools/ci/keys/a.pyc
         locked write p/tools/ci/keys/a p/agentwatch.toml
         locked move p/tools p/tools/ci
         saved write p/.claude/settings.json",
    );
    let rule = |path| {
        rules.judge(fixture.path(path).as_bytes(), Effect::Entry, false, &[], Timestamp::now()).rule
    };
    assert_eq!(rule("p/.claude/hooks/x"), ".claude/hooks/** (protect in agentwatch.toml)");
    assert_eq!(
        rule("p/tools"),
        r#"a directory above tools/ci/keys/** (locked design "keys" in agentwatch.toml)"#
    );
}

#[test]
fn a_wildcard_holds_only_the_directories_above_its_matches() {
    let fixture = Fixture::with_manifest("[harness]\nprotect = ['**/CLAUDE.md']");
    fixture.write("p/a/b/CLAUDE.md", "");
    fixture.write("p/c/other.md", "");
    fixture.expect(
        &fixture.load(),
        &[],
        "protected move p/a p/a/b p/CLAUDE.md p/c/CLAUDE.md
         allowed move p/c p/a/other p/target",
    );
    let rules = fixture.alone();
    let reached =
        |dir| rules.guarded_beneath(&fixture.path(dir), Effect::Entry, &[], Timestamp::now());
    assert_eq!(reached("p/a").unwrap().0, fixture.path("p/a/b/CLAUDE.md"));
    assert!(reached("p/c").is_none());
}

#[test]
fn links_are_protected_together_with_their_targets() {
    let fixture =
        Fixture::with_manifest("[harness]\nprotect = ['.claude/hooks/**', '**/CLAUDE.md']");
    fixture.link("p/.claude/hooks", "../via");
    fixture.link("p/via", "real");
    fixture.link("p/real/gate.sh", "../scripts/gate.sh");
    fixture.link("p/real/off.sh", "/dev/null");
    fixture.link("p/real/up", "..");
    fixture.link("p/real/loop", "loop");
    fixture.link("p/CLAUDE.md", "AGENTS.md");
    fixture.write("p/scripts/gate.sh", "");
    for rules in [fixture.load(), fixture.alone()] {
        fixture.expect(
            &rules,
            &[],
            "protected write p/real/new p/scripts/gate.sh p/AGENTS.md
             protected move p/.claude/hooks p/via p/scripts
             allowed write p/scripts/other /dev/null p/a",
        );
    }
    let files = fixture.load().guarded_files().unwrap();
    let listed = |path| files.contains(&fixture.path(path));
    assert!(
        ["p/agentwatch.toml", "p/.claude/hooks", "p/real", "p/real/off.sh", "p/scripts/gate.sh"]
            .map(listed)
            == [true; 5]
    );
    assert!(["p/.claude/hooks/gate.sh", "p/AGENTS.md", "p"].map(listed) == [false; 3]);
}

#[test]
fn an_include_is_relative_to_itself_and_relaxes_nothing_above_it() {
    let fixture = Fixture::with_manifest(
        "[harness]\nprotect = ['h/top/**']\nexclude = ['**/*.pyc']\ninclude = ['h/m.toml', 'h/n']",
    );
    fixture.write(
        "p/h/m.toml",
        "[harness]\nprotect = ['own/**', '../ci/**']\nexclude = ['top/**', 'own/free']\ninclude = ['n/agentwatch.toml']
         [bootstrap]\npaths = ['top/**']\nuntil = 2999-01-01T00:00:00Z",
    );
    fixture.write("p/h/n/agentwatch.toml", "[harness]\nprotect = ['deep']");
    fixture.expect(
        &fixture.load(),
        &[],
        "protected write p/h/top/a p/h/own/a p/ci/a p/h/n/deep
         allowed write p/own/a p/h/own/free p/h/own/a.pyc
         locked write p/h/m.toml p/h/n/agentwatch.toml",
    );
}

#[test]
fn a_bad_entry_names_its_line() {
    let cases = [
        ("protect = ['a',\n'../x']", "line 3: `../x` is outside the project"),
        ("protect = ['{a,../x}']", "`../x` is outside the project"),
        ("protect = ['/scripts/**']", "with no leading `/`"),
        ("protect = ['~/.ssh']", "outside the project"),
        ("protect = ['a[']", "`a[` is not a glob"),
        ("protect = ['!a']", "under `exclude`"),
        ("sentinel = '../s'", "outside the project"),
        ("sentinel = '.'", "is a directory"),
        ("include = ['gone.toml']", "gone.toml does not exist"),
        ("include = ['out.toml']", "leaves the project"),
        ("include = ['a.toml']", "cycle (agentwatch.toml → a.toml → agentwatch.toml)"),
        ("max_ttl = 60", "line 2: expected a length of time"),
        ("activate = 'users'", "did you mean `user`?"),
        ("[bootstrap]\npaths = ['a']", "missing field `until`"),
        ("[bootstrap]\npaths = ['a']\nuntil = 'soon'", "line 4: expected a time"),
    ];
    for (text, wanted) in cases {
        let fixture = Fixture::with_manifest(&format!("[harness]\n{text}"));
        fixture.write("p/a.toml", "[harness]\ninclude = ['agentwatch.toml']");
        fixture.write("home/m.toml", "");
        fixture.link("p/out.toml", "../home/m.toml");
        assert!(fixture.error().contains(wanted), "{text}: {}", fixture.error());
    }
}

#[test]
fn a_planted_manifest_relaxes_nothing_and_a_worktree_stands_alone() {
    let mut fixture = Fixture::with_manifest("[harness]\nprotect = ['.claude/**', 's/h/**']");
    fixture.git("p", "init -q");
    fixture.git("p", "add .");
    fixture.git("p", "commit -qm x");
    fixture.git("p", "worktree add -q .claude/worktrees/x");
    fixture.write("p/s/agentwatch.toml", "[harness]\nexclude = ['**']");
    fixture.write("p/s/.git", "gitdir: ../.git/worktrees/x");
    let root_of = |path| governing_root(&fixture.path(path));
    assert_eq!(root_of("p/s/h/a"), Some(fixture.path("p/s")));
    assert_eq!(root_of("p/.claude/worktrees/x/src/a"), Some(fixture.path("p/.claude/worktrees/x")));
    assert_eq!(root_of("p/.claude/worktrees/x"), Some(fixture.path("p")));
    assert_eq!(root_of("p"), None);

    fixture.spec.root = fixture.path("p/s");
    fixture.expect(&fixture.load(), &[], "protected write p/s/h/a");
    fixture.spec.root = fixture.path("p/.claude/worktrees/x");
    fixture.expect(
        &fixture.load(),
        &[],
        "allowed write p/.claude/worktrees/x/src/a\nprotected write p/.claude/worktrees/x/s/h/a",
    );
}
