//! A call whose end is reported before its shell starts.

use super::*;

/// Begins and ends a call that may write, with no shell.
fn end_early(w: &mut World, call: &str, command: &str) {
    w.begin(Call { opaque: true, ..bash(call, command) });
    w.end(call, false);
}

/// How many calls have been found to run elsewhere by now, with nothing flushed.
fn found_elsewhere(w: &mut World) -> u64 {
    w.correlator.tick(w.now, &mut w.out);
    w.correlator.flush_records(&mut w.out);
    let count = |record: &Record| match &record.body {
        Body::Alert(alert) if alert.rule == AlertRule::ToolsElsewhere => Some(alert.count),
        _ => None,
    };
    w.out.records.iter().filter_map(count).max().unwrap_or(0)
}

#[test]
fn a_late_shell_is_bound_to_its_call_and_raises_no_alert() {
    let script = claude_script("make");
    for (client, args, variable) in [
        ("/bin/claude", ["/bin/bash", "-c", &script], None),
        ("/bin/copilot", ["/bin/bash", "-c", "make"], Some("conversation")),
        ("/bin/codex", ["codex-linux-sandbox", "--", "bash"], Some("late")),
    ] {
        for is_forked_in_time in [true, false] {
            let mut w = World::with(&[client], &[Layer::Gate]);
            w.begin(Call { opaque: true, ..bash("late", "make") });
            let forked = is_forked_in_time.then(|| w.fork(w.client));
            w.end("late", false);
            w.begin(bash("next", "true"));
            w.wait(9000);
            let shell = forked.unwrap_or_else(|| w.fork(w.client));
            w.exec(shell, &args, variable);
            assert_eq!(attribution(&w.write(shell, "out")), implied("late"), "{client}");
            assert_eq!(w.rules(), [], "{client}");
            w.replays();
        }
    }
}

#[test]
fn no_alert_is_raised_after_what_may_have_been_the_shell() {
    let cases: [fn(&mut World); 5] = [
        |w| _ = w.run("again", "make"),
        |w| _ = w.shell("make --rewritten"),
        |w| _ = w.spawn(w.client, &["/bin/sh", "-c", "make"]),
        |w| {
            _ = w.spawn(w.client, &["/bin/bash", "-c", "{ unset -f command && TMOUT= command read"])
        },
        |w| {
            _ = w.feed(Body::Loss(Loss {
                count: 1,
                cause: LossCause::Overflow,
                processes: 0,
                since: None,
            }))
        },
    ];
    for (n, meanwhile) in cases.into_iter().enumerate() {
        let mut w = World::claude();
        end_early(&mut w, "late", "make");
        meanwhile(&mut w);
        assert!(!w.rules().contains(&AlertRule::ToolsElsewhere), "case {n}");
    }
}

#[test]
fn a_shell_that_never_comes_is_alerted_when_the_wait_is_over() {
    let mut w = World::claude();
    end_early(&mut w, "far", "make");
    w.run("near", "true");
    w.spawn(w.client, &["/bin/sh", "-c", "status-line"]);
    w.wait(9000);
    assert_eq!(found_elsewhere(&mut w), 0);
    w.now = w.correlator.deadline().unwrap();
    assert_eq!((found_elsewhere(&mut w), w.correlator.deadline()), (1, None));
    w.replays();
}

#[test]
fn only_the_latest_calls_wait() {
    let mut w = World::claude();
    (0..20).for_each(|n| end_early(&mut w, &format!("far{n}"), "make"));
    assert_eq!(found_elsewhere(&mut w), 4);
    assert_eq!(w.alerts()[0].count, 20);
    w.replays();
}
