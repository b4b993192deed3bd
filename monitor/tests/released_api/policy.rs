use std::collections::BTreeMap;
use std::env;
use std::fmt::Debug;
use std::hash::Hash;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agentwatch::export::Settings;
use agentwatch::instance::Instance;
use agentwatch::policy::*;
use agentwatch::record::{Client, Grant, GrantKind, Mode, Name};
use agentwatch::store::Retention;
use jiff::Timestamp;
use serde_json::json;

use crate::support::*;

structs! {
    Answer { class: Class, allowed: bool, allowed_for_client: bool, bookkeeping: bool }
    Area { kind: AreaKind, globs: Vec<Name> }
    Bootstrap { manifest: Name, paths: Vec<Name>, until: Timestamp, too_long: bool }
    Guard {
        class: Class, source: String, globs: Vec<Name>, except: Vec<Name>, anchors: Vec<Name>,
        windows: Vec<usize>, hold: Hold,
    }
    Places {
        home: Option<Name>, cwd: Option<Name>, program: Option<Name>, moved: BTreeMap<String, Name>,
    }
    Rules {
        root: Name, workflow: Option<String>, hooked: Vec<Client>, sentinel: Name,
        guards: Vec<Guard>, movable: Vec<Name>, areas: Vec<Area>, withheld: Vec<Name>,
        settings: Vec<Name>, bootstrap: Vec<Bootstrap>, max_sentinel: Duration,
        max_unlock: Duration, user_activates: bool, notes: Vec<String>,
    }
    Ruling { class: Class, allowed: bool, rule: String, bookkeeping: bool }
    SessionSpec { root: Name, allow: Vec<Name>, outputs: Vec<Name>, mode: Mode, places: Places }
    Writable { path: Name, create: bool }
}
enums! {
    AreaKind { Root, Git, Bookkeeping, Temp, Device, Cache, Output, Host, User, Flag, Anywhere }
    Class { Locked, Protected, Allowed, Outside }
    Effect { Content, Metadata, EmptyDirectory, Entry }
    Hold { Place, State, Nothing, Metadata }
}
traits! {
    Answer => [Auto + Copy + Debug + Eq]
    Area, Bootstrap, Guard, Writable => [Auto + Clone + Debug + PartialEq + Serde]
    AreaKind => [Auto + Copy + Debug + Eq + Serde]
    Class => [Auto + Copy + Debug + Ord + Serde]
    Effect => [Auto + Copy + Debug + Eq + Hash]
    Hold => [Auto + Copy + Debug + Default + Eq + Serde]
    Host => [Clone + Debug + Default + Send + Sync + Unpin]
    Places, Rules, SessionSpec => [Auto + Clone + Debug + Default + PartialEq + Serde]
    Ruling => [Auto + Clone + Debug]
    Table => [Auto + Clone + Debug + Default]
    UserPolicy => [Auto]
}
const _: fn(&Host) -> (&bool, &Retention, &Settings) =
    |host| (&host.unlock_root_only, &host.retention, &host.export);

fn judge(rules: &Rules, path: &Name, grants: &[Grant]) -> Ruling {
    rules.judge(path.as_bytes(), Effect::Content, false, grants, Timestamp::now())
}

#[test]
fn the_rules_and_their_table_judge_alike() {
    let (s, now) = (Scratch::new(), Timestamp::now());
    let rules = s.rules();
    let paths = ["core/api.rs", "harness/lint.sh", "src/main.rs", OUTSIDE].map(|path| s.name(path));
    let classes = [Class::Locked, Class::Protected, Class::Allowed, Class::Outside];
    let sentinel = [s.grant(GrantKind::Sentinel, "{core,harness}/**")];
    let unlocks = ["core/**", OUTSIDE].map(|glob| s.grant(GrantKind::Unlock, glob));
    for (grants, allowed) in [
        (&[][..], [false, false, true, false]),
        (&sentinel, [false, true, true, false]),
        (&unlocks, [true, false, true, true]),
    ] {
        let table = Table::compile(&rules, grants).unwrap();
        assert!(table.cells().len() > Table::default().cells().len());
        for ((path, class), allowed) in paths.iter().zip(classes).zip(allowed) {
            let ruling = judge(&rules, path, grants);
            assert_eq!((ruling.class, ruling.allowed, ruling.bookkeeping), (class, allowed, false));
            let answer = Answer { class, allowed, allowed_for_client: allowed, bookkeeping: false };
            assert_eq!(table.answer(path.as_bytes(), Effect::Content, now), answer);
            let allows = |at| table.allows(path.as_bytes(), Effect::Content, false, at);
            assert_eq!(
                (allows(now), allows(now + 60 * MINUTE)),
                (allowed, class == Class::Allowed)
            );
        }
    }
    assert_eq!(judge(&rules, &paths[1], &[]).rule, "harness/** (protect in agentwatch.toml)");
    for (path, advice) in
        paths.iter().zip(["agentwatch unlock", "/mend", "allowed", "agentwatch allow"])
    {
        says(rules.advice(path, &judge(&rules, path, &[])), advice);
    }

    let settings = s.name(".claude/settings.local.json");
    let saves =
        |client| rules.judge(settings.as_bytes(), Effect::Content, client, &[], now).allowed;
    assert!(rules.is_client_settings(&settings) && !rules.is_client_settings(&paths[1]));
    assert!(saves(true) && !saves(false));
    assert!(judge(&rules, &s.home.join(".claude/projects/a").into(), &[]).bookkeeping);
}

#[test]
fn the_rules_list_what_they_guard() {
    let s = Scratch::new();
    let rules = Rules::guarding(&s.instance, &Host::default(), &s.places(), &s.root).unwrap();
    let lint = s.name("harness/lint.sh");
    assert_eq!((&*rules.root, rules.workflow.as_deref()), (&*s.root, Some("/mend")));
    assert!(judge(&rules, &OUTSIDE.into(), &[]).allowed && !judge(&rules, &lint, &[]).allowed);
    assert!(rules.is_guarded(&lint) && !rules.is_guarded(&s.name("src")));
    assert!(rules.guard_starts().any(|start| start == s.name("harness")));
    let files = rules.guarded_files().unwrap();
    assert!(files.contains(&lint) && files.contains(&s.name(MANIFEST)));
    let beneath = |dir| rules.guarded_beneath(&s.name(dir), Effect::Entry, &[], Timestamp::now());
    let (path, ruling) = beneath("core").unwrap();
    assert!(path.starts_with(s.name("core")) && ruling.class == Class::Locked);
    assert!(beneath("src").is_none());
}

#[test]
fn a_grant_is_checked_against_the_rules() {
    let s = Scratch::new();
    let (mut rules, paths) = (s.rules(), [s.name("harness/lint.sh")]);
    let ask = |rules: &Rules, kind, lifetime| rules.grant(kind, &paths, lifetime, false, time());
    let grant = Grant { kind: GrantKind::Sentinel, paths: paths.to_vec(), until: time() + MINUTE };
    assert_eq!(ask(&rules, GrantKind::Sentinel, MINUTE).unwrap(), grant);
    says(error(ask(&rules, GrantKind::Sentinel, 121 * MINUTE)), "2h at most");
    says(error(ask(&rules, GrantKind::Unlock, MINUTE)), "only the user");
    rules.user_activates = true;
    says(error(ask(&rules, GrantKind::Sentinel, MINUTE)), "only the user");
}

#[test]
fn rules_built_by_hand_have_their_json_and_their_effect() {
    let guard = Guard {
        class: Class::Protected,
        source: "a test".into(),
        globs: vec!["/p/g/**".into()],
        except: vec!["/p/g/free".into()],
        anchors: vec!["/p/anchor".into()],
        windows: vec![0],
        hold: Hold::Nothing,
    };
    let paths = vec!["/p/g/new".into()];
    let window = Bootstrap { manifest: "/p/m".into(), paths, until: time(), too_long: false };
    assert!(window.is_open(time() - MINUTE) && !window.is_open(time()));
    assert!(!Bootstrap { too_long: true, ..window.clone() }.is_open(time() - MINUTE));
    let rules = Rules {
        root: "/p".into(),
        workflow: Some("/w".into()),
        hooked: vec![Client::Claude],
        sentinel: "/p/s".into(),
        guards: vec![guard],
        movable: vec!["/p/*".into()],
        areas: vec![Area { kind: AreaKind::Root, globs: vec!["/p/**".into()] }],
        withheld: vec!["/p/key".into()],
        settings: vec!["/p/g/settings".into()],
        bootstrap: vec![window],
        max_sentinel: MINUTE,
        max_unlock: 2 * MINUTE,
        user_activates: true,
        notes: vec!["n".into()],
    };
    let json = json!({
        "root": "/p", "workflow": "/w", "hooked": ["claude"], "sentinel": "/p/s",
        "guards": [{"class": "protected", "source": "a test", "globs": ["/p/g/**"],
                    "except": ["/p/g/free"], "anchors": ["/p/anchor"], "windows": [0],
                    "hold": "nothing"}],
        "movable": ["/p/*"], "areas": [{"kind": "root", "globs": ["/p/**"]}],
        "withheld": ["/p/key"], "settings": ["/p/g/settings"],
        "bootstrap": [{"manifest": "/p/m", "paths": ["/p/g/new"], "until": TIME,
                       "too_long": false}],
        "max_sentinel": {"secs": 60, "nanos": 0}, "max_unlock": {"secs": 120, "nanos": 0},
        "user_activates": true, "notes": ["n"],
    });
    round_trip(&rules, json);
    let allowed = |path: &str| {
        rules.judge(path.as_bytes(), Effect::Entry, false, &[], time() - MINUTE).allowed
    };
    let paths = ["/p/a", "/p/g/free", "/p/g/new", "/p/g/a", "/p/key", "/tmp/a"];
    assert_eq!(paths.map(allowed), [true, true, true, false, false, false]);

    let places = Places {
        home: Some("/h".into()),
        cwd: Some("/c".into()),
        program: Some("/x".into()),
        moved: [("TMPDIR".into(), "/t".into())].into(),
    };
    let (allow, outputs) = (vec!["/a".into()], vec!["/o".into()]);
    let json = json!({
        "root": "/p", "allow": ["/a"], "outputs": ["/o"], "mode": "audit",
        "places": {"home": "/h", "cwd": "/c", "program": "/x", "moved": {"TMPDIR": "/t"}},
    });
    round_trip(&SessionSpec { root: "/p".into(), allow, outputs, mode: Mode::Audit, places }, json);
}

#[test]
fn each_variant_has_its_name() {
    let classes = [Class::Locked, Class::Protected, Class::Allowed, Class::Outside];
    spelled(&classes, "locked protected allowed outside");
    assert_eq!(classes.map(Class::name), ["locked", "protected", "allowed", "outside"]);
    assert!(classes.is_sorted());
    spelled(
        &[Hold::default(), Hold::State, Hold::Nothing, Hold::Metadata],
        "place state nothing metadata",
    );
    use AreaKind::*;
    let kinds = [Root, Git, Bookkeeping, Temp, Device, Cache, Output, Host, User, Flag, Anywhere];
    spelled(&kinds, "root git bookkeeping temp device cache output host user flag anywhere");
    assert_eq!(const { (Class::Locked.name(), Flag.describe()) }, ("locked", "--allow"));
    assert_eq!(
        Effect::ALL,
        [Effect::Content, Effect::Metadata, Effect::EmptyDirectory, Effect::Entry]
    );
}

#[test]
fn the_allowed_set_at_the_grain_of_a_fence() {
    let s = Scratch::new();
    let allow = ["/srv/out/**", "/srv/log.txt", "/srv/some/*.o"].map(Name::from).into();
    let rules =
        Rules::load(&s.instance, &Host::default(), &SessionSpec { allow, ..s.spec() }).unwrap();
    let (out, all) = (Writable { path: "/srv/out".into(), create: true }, rules.writable());
    assert!(
        all.contains(&out) && all.contains(&Writable { path: rules.root.clone(), create: false })
    );
    round_trip(&out, json!({"path": "/srv/out", "create": true}));
    assert!(rules.files_to_create().any(|file| file == "/srv/log.txt".into()));
    assert_eq!(Vec::from_iter(rules.opened_whole()), ["/srv/some".into()]);
    let granted = Vec::from_iter(Writable::granted(&s.grant(GrantKind::Unlock, "/{a,b}/*")));
    assert_eq!(granted, ["/a", "/b"].map(|path| Writable { path: path.into(), create: false }));
}

#[test]
fn the_host_policy_binds_sessions_and_users() {
    let s = Scratch::new();
    let load = |text| {
        s.write(s.instance.host_policy(), text);
        Host::load(&s.instance)
    };
    let usual = Host::load(&s.instance).unwrap();
    assert_eq!((usual.unlock_root_only, &usual.retention), (false, &Retention::default()));
    assert_eq!(usual.default_mode(&s.places()).unwrap(), Mode::Enforce);

    let host = load(
        "allow = ['/srv/elsewhere/**']\nmode = 'audit'\nusers = {policy = false, flags = false}\n\
         grants = {unlock = 'root', max_unlock = '1m'}\nretention = {max_size = '2MB'}",
    );
    let host = host.unwrap().clone();
    assert_eq!((host.unlock_root_only, host.retention.max_size), (true, 2_000_000));
    assert_eq!(host.default_mode(&s.places()).unwrap(), Mode::Audit);
    let rules = Rules::load(&s.instance, &host, &s.spec()).unwrap();
    assert!(judge(&rules, &OUTSIDE.into(), &[]).allowed && rules.max_unlock == MINUTE);
    let spec = SessionSpec { allow: vec!["/x".into()], ..s.spec() };
    says(error(Rules::load(&s.instance, &host, &spec)), "leave out `--allow`");
    says(error(UserPolicy::open(&host, &s.places())), "does not let users");
    says(error(load("\nalow = []")), "line 2: unknown key `alow`; did you mean `allow`?");
}

#[test]
fn the_user_policy_is_added_to() {
    let s = Scratch::new();
    let file = s.home.join(".config/agentwatch/policy.toml");
    s.write(&file, "# mine\nmode = 'audit'\nallow = []\n");
    let mut policy = UserPolicy::open(&Host::default(), &s.places()).unwrap();
    assert_eq!(policy.path, file);
    let notes = Name::from(s.home.join("notes"));
    assert_eq!(policy.allow(&notes).unwrap(), ("~/notes".into(), true));
    assert_eq!(policy.allow(&notes).unwrap(), ("~/notes".into(), false));
    assert_eq!(policy.text(), "# mine\nmode = 'audit'\nallow = [\"~/notes\"]\n");
    assert_eq!(Host::default().default_mode(&s.places()).unwrap(), Mode::Audit);
}

#[test]
fn places_follow_the_environment() {
    alone(|s| {
        // SAFETY: the process has one thread.
        unsafe { env::set_var("XDG_CONFIG_HOME", "/config") };
        let places = Places::from_env();
        assert_eq!(
            (places.home.as_deref(), places.cwd.as_deref()),
            (Some(&*s.home), Some(&*s.root))
        );
        assert_eq!(places.program, env::current_exe().ok().map(Name::from));
        assert_eq!(places.moved, [("XDG_CONFIG_HOME".into(), "/config".into())].into());
        assert_eq!(places.user_policy(), Some("/config/agentwatch/policy.toml".into()));
        assert_eq!(places.user_state_dir(), Some(s.home.join(".local/state/agentwatch")));
        assert_eq!(places.state_dir(&Instance::at("/i")), Some("/i/gate".into()));
        assert_eq!(Places::default().user_policy(), None::<PathBuf>);
    });
}

#[test]
fn helpers_for_paths_and_globs() {
    let s = Scratch::new();
    symlink("core", s.name("link")).unwrap();
    assert_eq!(MANIFEST, "agentwatch.toml");
    assert_eq!(resolve(&s.name("link/new")), s.root.join("core/new"));
    assert_eq!(tidy(Path::new("/a/./b/../c")), Path::new("/a/c"));
    assert_eq!(escape(Path::new("/a/[id]*")), r"/a/\[id]\*".into());
    assert_eq!(expand(&"/{a,b}/*".into()), ["/a/*".into(), "/b/*".into()]);
    assert_eq!([shell_word("a.rs"), shell_word("it's")], ["a.rs", r"'it'\''s'"]);
    let absolute = |glob: &str| absolute_glob(glob.as_ref(), &s.root, &s.places());
    assert_eq!(absolute("link/*.rs").unwrap(), s.name("core/*.rs"));
    assert_eq!(absolute("~/a/").unwrap(), s.home.join("a/**").into());
    says(error(absolute("{a")), "is not a glob");
    assert_eq!(*default_root(&s.name("core")).unwrap(), s.root);
    assert_eq!(io_kind(&error(default_root(&s.name("missing")))), Some(ErrorKind::NotFound));
    assert_eq!(governing_root(&s.name("core/api.rs")).as_deref(), Some(&*s.root));
    assert_eq!(governing_root(&s.root), None);
}
