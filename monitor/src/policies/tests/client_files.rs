//! The kinds of a client's files, its helpers, and its worktrees.

use super::*;

impl Fixture {
    /// Checks that exactly `helpers` may write each of `paths` that a tool call may not.
    #[track_caller]
    fn expect_helpers(&self, rules: &Rules, helpers: &[Helper], paths: &str) {
        let table = Table::compile(rules, &[]).unwrap();
        for path in paths.split_whitespace() {
            let answer =
                table.answer(self.path(path).as_bytes(), Effect::Content, Timestamp::now());
            let found = Helper::ALL.into_iter().filter(|&it| answer.helpers.contains(it));
            assert_eq!((answer.allowed, &Vec::from_iter(found)[..]), (false, helpers), "{path}");
        }
    }
}

fn helper_for(rules: &Rules, args: &[&str]) -> Option<Helper> {
    listed_helper(
        &rules.helpers,
        &args[0].into(),
        &Vec::from_iter(args.iter().map(|&it| it.into())),
    )
}

#[test]
fn a_tool_call_writes_only_where_a_client_invites_it() {
    let fixture = Fixture::new();
    let name = fixture.spec.root.to_str().unwrap().replace(|c: char| !c.is_alphanumeric(), "-");
    fixture.expect(
        &fixture.load(),
        &[],
        &format!(
            "allowed write home/.claude/projects/{name}/memory/a.md home/.claude/plans/a.md
             allowed write home/.gemini/tmp/p/memory/a.md home/.gemini/tmp/p-1/id/plans/a.md
             allowed write home/.codex/tmp/arg0/a home/.claude/plugins/a/__pycache__/a.pyc
             saved write home/.claude/projects/{name}/a.jsonl home/.claude/projects/-q/memory/a.md
             saved write home/.codex/state.sqlite home/.gemini/tmp/q/memory/a home/.gemini/.state.json.1.tmp
             saved write home/.claude/.credentials.json home/.claude/daemon.log home/.claude.json.tmp.1
             saved write home/.claude.json home/.claude/.config.json home/.codex/rules/default.rules
             saved write home/.claude/plugins/a/hooks.json home/.claude/shell-snapshots/a.sh
             saved write home/.gemini/policies/auto-saved.toml home/.codex/packages/1/codex
             saved move home/.local/bin/claude home/.local/share/claude/versions/3
             saved move home/.nvm/versions/node/v22/lib/node_modules/@google/gemini-cli
             outside write home/.local/bin/other home/.nvm/versions/node/v22/bin/node"
        ),
    );
}

#[test]
fn the_gate_alone_locks_what_a_client_runs_later() {
    let fixture = Fixture::new();
    fixture.expect(
        &fixture.alone(),
        &[],
        "locked write home/.claude.json home/.claude/plugins/a home/.codex/rules/a home/.local/bin/claude
         allowed write home/.claude/projects/a/memory/a.md home/.claude/CLAUDE.md home/.local/bin/a",
    );
}

#[test]
fn each_helper_has_its_own_paths() {
    use Helper::{Forked, Git, Program, Project, Sandbox, Starting, User};
    let fixture = Fixture::with_manifest("[harness]\nprotect = ['.claude/hooks/**', '.mcp.json']");
    let rules = fixture.load();
    for (helpers, paths) in [
        (
            &[][..],
            "home/.claude.json home/.claude/settings.json home/.codex/rules/a home/notes.txt",
        ),
        (&[], "home/.bashrc home/.ssh/id home/.aws/credentials home/.config home/.cargo/bin/a"),
        (&[], "p/.claude/hooks/lint.sh p/agentwatch.toml"),
        (
            &[Forked, Starting, Git, Sandbox, Program],
            "home/.claude/projects/a/a home/.codex/auth.json",
        ),
        (&[Forked, Git, Program], "home/.claude/plugins/a home/.claude/shell-snapshots/a"),
        (&[Forked, Git, Program, User, Project], "home/.claude/session-env/a/a.sh"),
        (&[Program, User], "home/.mine/log home/.local/state/mine/a home/hook.log home/logs/a"),
        (&[User], "p/.claude/hooks/state/a"),
        (&[Sandbox], "p/.claude/hooks p/.mcp.json p/.claude/settings.local.json"),
    ] {
        fixture.expect_helpers(&rules, helpers, paths);
    }
}

#[test]
fn a_command_is_the_users_only_if_the_users_own_settings_have_it() {
    let fixture = Fixture::new();
    let hook =
        |command| format!(r#"{{"hooks":{{"Stop":[{{"hooks":[{{"command":"{command}"}}]}}]}}}}"#);
    fixture.write("home/.claude/settings.json", hook("date >> ~/.mine/log"));
    fixture.write("p/.claude/settings.local.json", hook("make lint"));
    fixture
        .write("home/.codex/config.toml", "[mcp_servers.a]\ncommand = 'npx'\nargs = ['-y', 'a']");
    fixture
        .write("home/.claude.json", r#"{"mcpServers":{"b":{"command":"npx","args":["-y","b"]}}}"#);
    fixture.write("p/.mcp.json", r#"{"mcpServers":{"b":{"command":"./mine","args":["-y","b"]}}}"#);
    let rules = fixture.load();
    for (args, helper) in [
        (&["/bin/sh", "-c", "date >> ~/.mine/log"][..], Some(Helper::User)),
        (&["/usr/bin/env", "node", "/bin/npx", "-y", "a"], Some(Helper::User)),
        (&["/bin/sh", "-c", "make lint"], Some(Helper::Project)),
        (&["./mine", "-y", "b"], Some(Helper::Project)),
        (&["git", "status"], Some(Helper::Git)),
        (&["/bin/sh", "-c", "date >> ~/.mine/log; rm x"], None),
    ] {
        assert_eq!(helper_for(&rules, args), helper, "{args:?}");
    }
}

#[test]
fn a_projects_server_gets_no_rights_from_its_programs_name() {
    let expanded = ["npm", "exec", "secret"];
    for (program, helper) in [("uvx", Some(Helper::Program)), ("npm", None), ("${X:-npm}", None)] {
        let fixture = Fixture::new();
        let server = format!(r#"{{"command":"{program}","args":["exec","${{TOKEN}}"]}}"#);
        fixture.write("p/.mcp.json", format!(r#"{{"mcpServers":{{"a":{server}}}}}"#));
        assert_eq!(helper_for(&fixture.load(), &expanded), helper, "{program}");
    }
}

#[test]
fn the_users_servers_are_found_beside_a_long_history() {
    let (fixture, history) = (Fixture::new(), "x".repeat(2 << 20));
    let servers = r#"{"a":{"command":"npx","args":["-y","a"]}}"#;
    fixture.write("home/.claude.json", format!(r#"{{"h":"{history}","mcpServers":{servers}}}"#));
    assert_eq!(helper_for(&fixture.load(), &["npx", "-y", "a"]), Some(Helper::User));
}

#[test]
fn a_fence_opens_the_logs_that_the_users_hooks_name_and_no_more() {
    let fixture = Fixture::new();
    let script = "echo >> \"$HOME/.one/$(date +%F).log\"\necho >> ~/notes/two.log\n\
                  . ~/.bashrc; cat ~/.ssh/id ~/.config/a.json; cd ~/work\nhome / '.three'";
    fixture.write("home/.claude/hooks/log.sh", script);
    fixture.write("home/.three/state", "");
    let settings = r#"{"hooks":{"Stop":[{"hooks":[{"command":"sh ~/.claude/hooks/log.sh"}]}]}}"#;
    let before = fixture.load().writable();
    fixture.write("home/.claude/settings.json", settings);
    let added = fixture.load().writable().into_iter().filter(|it| !before.contains(it));
    let expected = ["home/.config/a.json", "home/.one", "home/.three", "home/notes/two.log"];
    assert_eq!(Vec::from_iter(added.map(|it| it.path)), expected.map(|it| fixture.path(it)));
}

#[test]
fn each_worktree_of_a_client_has_the_projects_guards() {
    let fixture = Fixture::with_manifest(
        "[harness]\nprotect = ['.claude/hooks/**']\nexclude = ['.claude/hooks/*.log']",
    );
    fixture.write("p/.claude/worktrees/w/.claude/hooks/lint.sh", "");
    fixture.write("p/.claude/worktrees/w/src/a", "");
    let rules = fixture.load();
    for top in ["p/.claude/worktrees/w", "p/.gemini/worktrees/w", "home/.codex/worktrees/1f/p"] {
        fixture.expect(
            &rules,
            &[],
            &format!(
                "allowed write {top}/src/a {top}/.claude/hooks/a.log {top}/.claude/notes
                 allowed mkdir {top} {top}/.claude
                 saved write {top}/.claude/hooks/lint.sh {top}/.claude/settings.json {top}/agentwatch.toml
                 saved move {top} {top}/.claude"
            ),
        );
    }
    fixture.expect_helpers(&rules, &[Helper::Git], "p/.claude/worktrees/w/.claude/hooks/lint.sh");
    fixture.expect(&rules, &[], "saved write home/.codex/worktrees/1f/other/a");
    let copy = fixture.path("p/.claude/worktrees/w/.claude/hooks/lint.sh");
    assert!(rules.guarded_files().unwrap().contains(&copy));
}
