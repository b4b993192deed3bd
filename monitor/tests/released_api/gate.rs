use std::error::Error;
use std::fmt::Debug;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use agentwatch::gate::caller::*;
use agentwatch::gate::client::*;
use agentwatch::gate::grants::*;
use agentwatch::gate::install::*;
use agentwatch::gate::shell::*;
use agentwatch::gate::{Gate, Intent, Refusal, change, hook, log};
use agentwatch::policy::{Class, Effect};
use agentwatch::record::{Body, Client, Decision, Grant, GrantKind, Mode, Name, Record, SessionId};
use agentwatch::server::connection::Connection;
use agentwatch::server::protocol::Context;
use serde::Serialize;
use serde_json::{Value, json};

use crate::support::*;

structs! {
    Intent { seen: Analysis, possible: Vec<Change> }
    Refusal { paths: Vec<Name>, reason: String }
    Held { session: Option<SessionId>, grant: Grant }
    Edit { path: PathBuf, before: Option<String>, after: Option<String> }
    Plan { edits: Vec<Edit>, notes: Vec<String> }
    Analysis {
        changes: Vec<Change>, partly_known: Vec<Change>, opaque: bool, agentwatch: Vec<Vec<String>>,
    }
    Change { path: PathBuf, effect: Effect, recursive: bool, by: String, git: bool }
}
enums! {
    Caller { InSession(Connection, Vec<Context>), CutOff, Outside(Option<Connection>) }
    Launcher { Program(PathBuf), Script }
    Site { Project(PathBuf), Host(PathBuf) }
}
traits! {
    Gate<'static>, Caller, Adapter, Grants, Launcher, Site => [Auto]
    Intent => [Auto + Debug + Default]
    Refusal, Edit => [Auto + Debug]
    Held => [Auto + Debug + Serialize]
    Plan => [Auto + Default]
    Analysis => [Auto + Clone + Debug + Default + Eq]
    Change => [Auto + Clone + Debug + Eq]
    TooComplex => [Auto + Clone + Eq + Error]
}

/// What Claude Code's hook answers to a `Write` of `path`.
pub fn hook_on_write(s: &Scratch, path: &str) -> Option<Value> {
    let payload = json!({"hook_event_name": "PreToolUse", "cwd": s.root, "tool_use_id": "c",
                         "tool_name": "Write", "tool_input": {"file_path": s.name(path)}});
    hook::answer(&s.instance, payload.to_string().as_bytes())
}

fn decide(s: &Scratch, caller: &Caller, command: &str) -> Option<Refusal> {
    Gate::new(&s.instance, caller, &s.root).decide(&Intent::command(command, &s.root).unwrap())
}

fn adapter(client: Client) -> &'static Adapter {
    ADAPTERS.into_iter().find(|adapter| adapter.client == client).unwrap()
}

#[test]
fn shell_commands_and_patches_are_analysed() {
    let s = Scratch::new();
    let variable = |name: &str| (name == "OUT").then(|| "out".to_owned());
    let analysed = |command: &str| analyse(command, &s.root, &variable);
    let changed = |path, effect, recursive, by: &str| Change {
        path: s.root.join(path),
        effect,
        recursive,
        by: by.into(),
        git: false,
    };
    let expected = Analysis {
        changes: vec![
            changed("out", Effect::Content, false, ">"),
            changed("core", Effect::Entry, true, "rm"),
        ],
        partly_known: Vec::new(),
        opaque: false,
        agentwatch: vec![vec!["lock".into()]],
    };
    assert_eq!(analysed("echo > $OUT; rm -r core; env agentwatch lock"), Ok(expected));
    assert_eq!(analysed("cat core/api.rs"), Ok(Analysis::default()));
    let unknown = analysed("echo > core/$(./name)").unwrap();
    assert!(unknown.opaque && unknown.partly_known[0].path == s.root.join("core/*"));

    let patch = "*** Begin Patch\n*** Delete File: core/api.rs\n*** End Patch";
    let paths = patch_changes(patch, &s.root).unwrap().into_iter().map(|change| change.path);
    assert_eq!(Vec::from_iter(paths), [s.root.join("core/api.rs")]);

    assert_eq!(const { (MAX_COMMAND, MAX_NESTING) }, (256 * 1024, 32));
    let deep = format!("{}:{}", "{ ".repeat(MAX_NESTING + 1), "; }".repeat(MAX_NESTING + 1));
    let TooComplex(text) = error(analysed(&deep));
    says(&text, "nests more than 32");
    assert_eq!(TooComplex(text.clone()).to_string(), text);
    let too_long = error(Intent::command(&" ".repeat(MAX_COMMAND + 1), &s.root));
    says(too_long.downcast_ref::<TooComplex>().unwrap(), "256 KiB");
    let Refusal { paths, reason } = Refusal::undecided(&too_long);
    assert!(paths.is_empty() && reason.ends_with(&too_long.to_string()));
}

#[test]
fn an_intent_follows_links_as_the_tool_would() {
    let s = Scratch::new();
    let (link, target) = (s.root.join("link"), s.root.join("core/api.rs"));
    symlink(&target, &link).unwrap();
    let (write, removal) =
        (change(&link, Effect::Content, "Write"), change(&link, Effect::Entry, "rm"));
    assert_eq!((&write.path, write.recursive), (&target, false));
    assert_eq!((&removal.path, removal.recursive), (&link, true));
    let Intent { seen, possible } = Intent::write(&link, "Write");
    assert_eq!((seen.changes, possible[0].by.as_str()), (vec![write], "Write"));
    assert!(!Intent::changes(vec![removal]).only_reads() && Intent::default().only_reads());
    assert!(Intent::command("ls", &s.root).unwrap().only_reads());
}

#[test]
fn the_gate_decides_by_where_the_caller_stands() {
    alone(|s| {
        let (outside, stray) = (Caller::find(&s.instance), format!("touch {OUTSIDE}"));
        assert!(matches!(outside, Caller::Outside(None)));
        for caller in [&outside, &Caller::CutOff] {
            assert!(decide(s, caller, "touch a").is_none() && decide(s, caller, &stray).is_none());
            let refusal = decide(s, caller, "sed -i s/a/b/ harness/lint.sh").unwrap();
            assert_eq!(refusal.paths, [s.name("harness/lint.sh")]);
            says(refusal.reason, "which is protected");
            says(decide(s, caller, "agentwatch unlock a").unwrap().reason, "only the user");
        }
        let intent = Intent::command("touch a core/b", &s.root).unwrap();
        let rulings = Gate::new(&s.instance, &outside, &s.root).rulings(&intent).unwrap();
        assert_eq!(
            Vec::from_iter(rulings.iter().map(|it| it.class)),
            [Class::Allowed, Class::Locked]
        );

        let _listener = UnixListener::bind(s.instance.socket()).unwrap();
        let in_session = |mode| {
            let grants = vec![s.grant(GrantKind::Sentinel, "harness/**")];
            let context = Context { session: "s".into(), mode, rules: s.rules(), grants };
            Caller::InSession(Connection::open(&s.instance).unwrap().unwrap(), vec![context])
        };
        assert!(decide(s, &in_session(Mode::Enforce), "touch harness/a").is_none());
        assert_eq!(decide(s, &in_session(Mode::Enforce), &stray).unwrap().paths, [OUTSIDE.into()]);
        assert!(decide(s, &in_session(Mode::Audit), &stray).is_none());
    });
}

#[test]
fn the_hook_answers_and_keeps_a_log() {
    alone(|s| {
        assert_eq!(hook_on_write(s, "a"), None);
        let answer = hook_on_write(s, "core/api.rs").unwrap();
        assert_eq!(answer["hookSpecificOutput"]["permissionDecision"], "deny");

        let dir = s.instance.state_dir().join("gate");
        assert_eq!(log::directory(&s.instance).unwrap(), dir);
        assert_eq!(log::allow_log(&s.instance).unwrap(), dir.join("allow.jsonl"));
        let decision = |line| match serde_json::from_str::<Record>(line).unwrap().body {
            Body::Call(call) => (call.decision, call.client.unwrap()),
            other => panic!("{other:?}"),
        };
        let log = s.read(dir.join("allow.jsonl"));
        let expected = [Decision::Allow, Decision::Deny].map(|it| (it, Client::Claude));
        assert_eq!(Vec::from_iter(log.lines().map(decision)), expected);
    });
}

#[test]
fn a_client_among_the_ancestors_is_not_the_user() {
    alone(|s| {
        // Standard input is not a terminal.
        assert_eq!(is_typed(), rustix::process::geteuid().is_root());
        rustix::thread::set_name(c"codex").unwrap();
        let beneath = fork(|| {
            let myself = procfs::process::Process::myself().unwrap();
            assert_eq!([client_above(), client_above_process(&myself)], [Some("codex"); 2]);
            says(error(require_user(&s.instance, "unlock")), "`unlock` is the user's, and codex");
        });
        assert!(wait(beneath).success());
    });
}

#[test]
fn grants_are_kept_in_files_without_a_daemon() {
    as_root(|s| {
        assert!(client_above().is_none() && require_user(&s.instance, "x").unwrap().is_none());
        let grants = Grants::new(s.instance.clone(), s.root.clone());
        let kinds = |held: Vec<Held>| Vec::from_iter(held.iter().map(|it| it.grant.kind));
        let refused = || ["harness/a", "core/a"].map(|path| hook_on_write(s, path).is_some());

        let held = grants.activate(&[s.name("harness/a")], MINUTE).unwrap();
        let until = held[0].grant.until;
        let json = json!([{"session": null, "kind": "sentinel", "paths": [s.name("harness/a")],
                           "until": until}]);
        assert_eq!((json!(held), refused()), (json, [false, true]));
        let unlock = |session| grants.unlock(&[s.name("core/a")], MINUTE, session);
        says(error(unlock(Some("gone".into()))), "no session");
        assert_eq!(
            (kinds(unlock(None).unwrap()), refused()),
            (vec![GrantKind::Unlock], [false; 2])
        );
        let (held, fault) = grants.list().unwrap();
        assert!(held.len() == 2 && fault.is_none());
        assert_eq!(kinds(grants.deactivate().unwrap()), [GrantKind::Sentinel]);
        assert_eq!(kinds(grants.lock(None).unwrap()), [GrantKind::Unlock]);
        assert_eq!(refused(), [true; 2]);
    });
}

#[test]
fn the_hook_is_installed_in_a_project_and_taken_out() {
    let adapters: [&Adapter; 3] = ADAPTERS;
    let known = [(Client::Gemini, "gemini"), (Client::Codex, "codex"), (Client::Claude, "claude")];
    assert_eq!(adapters.map(|adapter| (adapter.client, adapter.program)), known);

    let s = Scratch::new();
    let site = Site::Project(s.root.clone());
    let likely = || Vec::from_iter(site.likely_clients().iter().map(|adapter| adapter.client));
    assert_eq!(likely(), [Client::Claude]);
    s.write(".gemini/settings.json", "{}");
    assert_eq!(likely(), [Client::Gemini]);

    let plan = site.init(&ADAPTERS, &Launcher::Script).unwrap();
    assert!(!plan.notes.is_empty() && !s.name(SCRIPT_PATH).exists());
    assert!(matches!(plan.apply(), (made, Ok(())) if made == plan.edits.len()));
    assert_eq!(SCRIPT_PATH, ".claude/hooks/block-harness-edit.sh");
    says(s.read(SCRIPT_PATH), "agentwatch hook");
    let hooked = s.rules().hooked;
    assert!(known.iter().all(|(client, _)| hooked.contains(client)));
    assert!(site.init(&ADAPTERS, &Launcher::Script).unwrap().edits.is_empty());

    site.uninit(&ADAPTERS).unwrap().apply().1.unwrap();
    assert!(s.rules().hooked.is_empty() && !s.name(".claude").exists());
}

#[test]
fn the_hook_is_installed_for_a_host() {
    let s = Scratch::new();
    let site = Site::Host(s.dir.clone());
    assert!(ADAPTERS.iter().all(|it| site.likely_clients().iter().any(|l| l.client == it.client)));
    let launcher = Launcher::Program("/opt/agentwatch".into());
    site.init(&[adapter(Client::Claude)], &launcher).unwrap().apply().1.unwrap();
    let settings = s.dir.join("etc/claude-code/managed-settings.d/agentwatch.json");
    says(s.read(settings), "/opt/agentwatch hook");
}

#[test]
fn edits_are_shown_and_made() {
    let s = Scratch::new();
    let path = s.root.join("new/file");
    let Edit { path: _, before, after } = Edit::of(path.clone()).unwrap();
    assert_eq!((before, after), (None, None));
    let edit = |after: Option<&str>| Edit {
        after: after.map(Into::into),
        ..Edit::of(path.clone()).unwrap()
    };
    let create = edit(Some("a\n"));
    assert_eq!(
        create.diff(),
        format!("--- /dev/null\n+++ {}\n@@ -0,0 +1 @@\n+a\n", path.display())
    );
    create.apply().unwrap();
    assert_eq!(s.read(&path), "a\n");
    assert_eq!(
        [create, edit(Some("b")), edit(None)].map(|it| it.action()),
        ["create", "update", "remove"]
    );
    let (made, result) = Plan { edits: vec![edit(None), edit(None)], notes: Vec::new() }.apply();
    assert_eq!((made, io_kind(&error(result))), (1, Some(ErrorKind::NotFound)));

    let turn: File = take_turn(&path).unwrap();
    let second = File::open(s.name("new")).unwrap();
    assert!(matches!(second.try_lock(), Err(TryLockError::WouldBlock)));
    save(&path, "first", 0o600).unwrap();
    save(&path, "second", 0o644).unwrap();
    drop(turn);
    let mode = fs::metadata(&path).unwrap().permissions().mode() & 0o777;
    assert_eq!((&*s.read(&path), mode), ("second", 0o600));
}
