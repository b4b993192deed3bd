use jiff::Timestamp;

use super::fold::{Fold, LineKind};
use crate::cli::view::{script, words};

/// The lines for a script whose steps are `gap` milliseconds apart, each with how long it waited.
fn fold(text: &str, gap: i64) -> Vec<(String, i64)> {
    let (mut fold, mut lines) = (Fold::new("/p".into()), Vec::new());
    let mut writes = script(text).into_iter();
    for now in 0..writes.len() as i64 * gap + 2000 {
        let time = Timestamp::from_millisecond(now).unwrap();
        for line in fold.release(time) {
            let text = match line.kind {
                LineKind::Aggregate { directory, count, .. } => format!("{count} in {directory}"),
                LineKind::Save => format!("save {}", line.write.path),
                _ => words::describe_write(&line.write, "/p".as_ref()),
            };
            lines.push((text, now - line.time.as_millisecond()));
        }
        if let Some(write) = (now % gap == 0).then(|| writes.next()).flatten() {
            fold.push(time, write);
        }
    }
    lines
}

fn texts(script: &str, gap: i64) -> Vec<String> {
    fold(script, gap).into_iter().map(|(text, _)| text).collect()
}

#[test]
fn a_save_through_a_temporary_file_is_one_line() {
    for (script, gap) in [
        ("create a.tmp.1.f; chmod a.tmp.1.f; rename a.tmp.1.f a", 200),
        ("create sedAb12Cd; chown sedAb12Cd; rename sedAb12Cd a", 200),
        ("create x; rename x a", 5),
        ("create 4913; unlink 4913; rename a a~; create a; chmod a; unlink a~", 5),
    ] {
        assert_eq!(texts(script, gap), ["save /p/a"], "{script}");
    }
}

#[test]
fn a_temporary_file_that_stays_is_shown() {
    assert_eq!(texts("create a.tmp; rename b b~", 1), ["create a.tmp", "rename b → b~"]);
}

#[test]
fn ordinary_lines_keep_their_order_and_hardly_wait() {
    let lines =
        fold("create a; utime a; open target/x; unlink b; mkdir c; failed d; open /dev/null", 1);
    let expected = ["create a", "delete b", "mkdir c"];
    assert!(
        lines.iter().zip(expected).all(|(line, text)| line.0 == text && line.1 <= 20),
        "{lines:?}"
    );
    assert_eq!(lines[3..], [("write target/x".into(), 1000)]);
}

#[test]
fn build_output_is_counted_but_a_refusal_in_it_is_not() {
    let script =
        "create target/a; create target/b/c; denied .git/hooks/x; rename target/a target/d";
    assert_eq!(texts(script, 1), ["write .git/hooks/x (refused)", "3 in /p/target"]);
}

#[test]
fn a_build_directory_that_is_made_under_another_name_is_noise_too() {
    let script = "mkdir targetX; create targetX/TAG; rename targetX target; create target/a";
    assert_eq!(texts(script, 1), ["2 in /p/target"]);
}

#[test]
fn a_burst_is_counted_whole() {
    let script: Vec<_> = (0..900).map(|n| format!("create out/{}/{n}", n % 7)).collect();
    let lines = texts(&script.join("; "), 1);
    assert_eq!(lines[30..], ["870 in /p/out"]);
    assert_eq!(texts(&script[..100].join("; "), 10).len(), 100);
}
