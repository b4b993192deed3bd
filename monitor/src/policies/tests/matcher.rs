//! The globs against another implementation, and the table against the judge.

use fastrand::Rng;

use super::*;
use crate::policies::pattern::{self, Reach};

fn random_path(rng: &mut Rng) -> String {
    let names = ["a", "b", "ab", "ba", "abc", "c", "a.tmp.1", "a~", "é", "[", "4913"];
    (0..rng.usize(1..5)).map(|_| format!("/{}", rng.choice(names).unwrap())).collect()
}

fn random_glob(rng: &mut Rng) -> String {
    // globset lets a negated class match a slash, unless it is listed.
    let names = [
        "a",
        "b",
        "ab",
        "c",
        "é",
        "**",
        "**",
        "*",
        "a*",
        "*b",
        "?",
        "??",
        "*a*",
        "[ab]",
        "[!a/]*",
        "[a-c]b",
        "{a,b}",
        "{a*,c}",
        "{a/b,c}",
        "a{b,{bc,.*}}",
        r"\[",
        "[[]",
    ];
    (0..rng.usize(1..4)).map(|_| format!("/{}", rng.choice(names).unwrap())).collect()
}

#[test]
fn globs_mean_what_they_mean_to_globset() {
    let (mut rng, mut matched) = (Rng::with_seed(1), 0);
    for _ in 0..300 {
        let glob = random_glob(&mut rng);
        // The one difference: here `dir/**` matches `dir` itself.
        let forms = [&glob, glob.trim_end_matches("/**")].map(|form| {
            globset::GlobBuilder::new(form)
                .literal_separator(true)
                .build()
                .unwrap()
                .compile_matcher()
        });
        for path in (0..100).map(|_| random_path(&mut rng)) {
            let ours = pattern::matches(glob.as_bytes(), Reach::Exact, path.as_bytes());
            assert_eq!(ours, forms.iter().any(|form| form.is_match(&path)), "{glob} on {path}");
            matched += usize::from(ours);
        }
    }
    assert!(matched > 1000, "only {matched} paths matched");
}

#[test]
fn a_directory_is_searched_if_anything_beneath_it_can_match() {
    let (mut rng, mut pruned) = (Rng::with_seed(3), 0);
    for _ in 0..3000 {
        let (glob, dir, rest) =
            (random_glob(&mut rng), random_path(&mut rng), random_path(&mut rng));
        for pattern in pattern::Pattern::all(glob.as_bytes(), Reach::Covered) {
            if !pattern.reaches_beneath(dir.as_bytes()) {
                assert!(!pattern.matches(format!("{dir}{rest}").as_bytes()), "{glob} in {dir}");
                pruned += 1;
            }
        }
    }
    assert!(pruned > 1000, "only {pruned} directories were left out");
}

#[test]
fn the_followed_paths_are_the_guarded_ones() {
    let (mut rng, mut guarded) = (Rng::with_seed(4), 0);
    for _ in 0..200 {
        let rules = std::sync::Arc::new(random_policy(&mut rng).0);
        let followed = FollowedPaths::of(rules.clone());
        for path in (0..30).map(|_| PathBuf::from(random_path(&mut rng))) {
            assert_eq!(followed.contains(&path), rules.is_guarded(&path), "{path:?}: {rules:?}");
            guarded += usize::from(followed.contains(&path));
        }
    }
    assert!(guarded > 300, "only {guarded} paths were guarded");
}

fn random_policy(rng: &mut Rng) -> (Rules, Vec<Grant>) {
    use AreaKind::{Cache, Device, Flag, Output, Root};
    let globs = |rng: &mut Rng, most| {
        (0..rng.usize(..=most)).map(|_| random_glob(rng).as_str().into()).collect()
    };
    let time = |rng: &mut Rng| Timestamp::from_second(rng.i64(0..4)).unwrap();
    let mut rules = Rules {
        withheld: globs(rng, 1),
        movable: globs(rng, 1),
        settings: globs(rng, 1),
        ..Rules::default()
    };
    let (paths, until, too_long) = (globs(rng, 2), time(rng), rng.u8(..4) == 0);
    rules.bootstrap.push(Bootstrap { manifest: BytePath::default(), paths, until, too_long });
    for _ in 0..rng.usize(..4) {
        let class = rng.choice([Class::Locked, Class::Protected]).unwrap();
        rules.guards.push(Guard {
            except: globs(rng, 1),
            anchors: globs(rng, 1),
            fixed: globs(rng, 1),
            windows: (0..rng.usize(..2)).collect(),
            ancestors: rng
                .choice([
                    AncestorProtection::Fixed,
                    AncestorProtection::State,
                    AncestorProtection::Free,
                    AncestorProtection::Metadata,
                ])
                .unwrap(),
            ..Guard::new(class, "", globs(rng, 2))
        });
        let extent = rng.choice([Extent::Unguarded, Extent::Whole, Extent::MountPoint]).unwrap();
        let allowance = Allowance::of_client("", extent, globs(rng, 1));
        rules.allowances.push(Allowance { client: rng.bool(), except: globs(rng, 1), ..allowance });
        let kind = rng.choice([Root, Cache, Device, Output, Flag]).unwrap();
        rules.areas.push(Area { kind, globs: globs(rng, 3) });
    }
    let grants = (0..rng.usize(..3)).map(|_| {
        let kind = rng.choice([GrantKind::Sentinel, GrantKind::Unlock]).unwrap();
        Grant { kind, paths: globs(rng, 2), until: time(rng) }
    });
    let grants = grants.collect();
    (rules, grants)
}

#[test]
#[ignore = "slow: many random rule sets"]
fn the_table_answers_as_the_judge_does() {
    let (mut rng, mut answers) = (Rng::with_seed(2), [0, 0]);
    for _ in 0..150 {
        let (rules, grants) = random_policy(&mut rng);
        let table = Table::compile(&rules, &grants).unwrap();
        for _ in 0..150 {
            let path = random_path(&mut rng);
            let (effect, client) = (rng.choice(Effect::ALL).unwrap(), rng.bool());
            let now = Timestamp::from_second(rng.i64(0..4)).unwrap();
            let allowed = rules.judge(path.as_bytes(), effect, client, &grants, now).allowed;
            let compiled = table.allows(path.as_bytes(), effect, client, now);
            assert_eq!(compiled, allowed, "{effect:?} {client} {path} {now} {rules:?} {grants:?}");
            let [ruling, for_client] = [false, true]
                .map(|client| rules.judge(path.as_bytes(), effect, client, &grants, now));
            let answer = TableAnswer {
                class: rules.judge(path.as_bytes(), effect, false, &[], Timestamp::MAX).class,
                allowed: ruling.allowed,
                allowed_for_client: for_client.allowed,
                bookkeeping: ruling.bookkeeping,
                ..table.answer(path.as_bytes(), effect, now)
            };
            assert_eq!(table.answer(path.as_bytes(), effect, now), answer, "{path} {rules:?}");
            answers[usize::from(allowed)] += 1;
        }
    }
    assert!(answers.iter().all(|&count| count > 2000), "{answers:?}");
}

fn allowing(globs: Vec<Glob>) -> Rules {
    Rules { areas: vec![Area { kind: AreaKind::Root, globs }], ..Rules::default() }
}

#[test]
fn any_byte_in_a_name_can_be_escaped_and_told_apart() {
    let name = |byte: u8| BytePath::from(&[b'/', byte, b'x'][..]);
    let bytes = || (1..=u8::MAX).filter(|&byte| byte != b'/');
    for parity in 0..2 {
        let rules =
            allowing(bytes().filter(|b| b % 2 == parity).map(|b| escape(&name(b))).collect());
        let (table, now) = (Table::compile(&rules, &[]).unwrap(), Timestamp::now());
        for byte in bytes() {
            let (path, wanted) = (name(byte), byte % 2 == parity);
            assert_eq!(
                table.allows(path.as_bytes(), Effect::Content, false, now),
                wanted,
                "{path}"
            );
            assert_eq!(
                rules.judge(path.as_bytes(), Effect::Content, false, &[], now).allowed,
                wanted
            );
        }
    }
}

#[test]
fn a_thousand_rules_compile() {
    let kinds = ["d#/**", "src/m#/*.rs", "**/n#.md", "t#/**/*.sh"];
    let globs: Vec<_> = (0..1000).map(|n| kinds[n % 4].replace('#', &n.to_string())).collect();
    let fixture = Fixture::with_manifest(&format!("[harness]\nprotect = {globs:?}"));
    fixture.expect(
        &fixture.load(),
        &[],
        "protected write p/d996/x p/src/m997/a.rs p/a/b/n998.md p/t999/a/b.sh
         allowed write p/d997/x p/src/m997/a/b.rs p/a/n999.md p/t999/b.py",
    );
}

#[test]
fn tangled_rules_are_an_error_and_never_slow_to_judge() {
    let rules = allowing(vec![format!("/*a{}", "?".repeat(40)).as_str().into()]);
    assert!(Table::compile(&rules, &[]).unwrap_err().to_string().contains("too tangled"));
    let (glob, path) = ("/**/*a*a".repeat(20) + "b", "/aaaaaaa".repeat(500));
    assert!(!pattern::matches(glob.as_bytes(), Reach::Covered, path.as_bytes()));
}

#[test]
fn a_malformed_glob_says_what_is_wrong() {
    let many = "{a,b}".repeat(11);
    let cases = [
        ("a[b", "`[` is not closed"),
        ("a{b", "`{` is not closed"),
        ("a}", "has no `{`"),
        ("a\\", "ends in a backslash"),
        ("[z-a]", "runs backwards"),
        ("[é]", "only ASCII"),
        ("*/../a", "`..` cannot follow"),
        ("", "empty"),
        (&many, "more than 1024"),
    ];
    for (glob, wanted) in cases {
        let error = checked_alternatives(glob.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(wanted), "{glob}: {error}");
    }
}
