//! Takes a user's shell to the limits that only running sessions can reach.

use std::fs;

use crate::{Shell, wait_until};

/// `hold DIR FLAG...` starts a session in the background, with `$BEFORE` in front of `run`. It prints what `run`
/// says until that has started or failed. The command is `$SCRIPT`, and then a long sleep.
const HOLD: &str = r#"
    hold() {
        exec {said}< <(exec $BEFORE agentwatch run --root "$@" -- bash -c "cd $1; $SCRIPT
                       echo started; exec sleep 3600 > /dev/null 2>&1" 2>&1)
        held+=($!)
        while read -ru $said line; do echo "$line"; [ "$line" != started ] || break; done
    }
    project() { mkdir -p $1/kept; echo "[harness]"$'\n'"protect = [$2]" > $1/agentwatch.toml; }"#;

/// Most of the 256 that a user may have. The rest are for the other limits.
const IDLE_SESSIONS: usize = 180;
pub const MAX_WATCHES: &str = "/proc/sys/fs/inotify/max_user_watches";

/// Each goes on from the file `go` until the file `stop`.
const FLOODS: [(&str, &str); 3] = [
    // Records and alerts, with long paths.
    (
        "",
        r#"d=$(printf "%0200d/" {1..15}); mkdir -p $d
           for f in {1..200}; do : > $d/$i-$f; mkdir -p ~/$i-$f 2> /dev/null; done"#,
    ),
    // Hook calls of a megabyte.
    (
        "",
        r#"printf "{\"session_id\":\"s\",\"cwd\":\"$PWD\",\"hook_event_name\":\"PreToolUse\",\"tool_use_id\":\"t$i\",
             \"tool_name\":\"Bash\",\"tool_input\":{\"command\":\"echo %01000000d\"}}" 0 | agentwatch hook"#,
    ),
    // Copies that do not compress.
    ("--history", "head -c 2M /dev/urandom > copy-$i; sleep 0.2; rm -f copy-$((i - 3))"),
];
pub(super) const FLOOD_COUNT: usize = FLOODS.len();

/// Starts the floods, which wait for the file `go`, and sessions up to each limit.
pub(super) fn fill(shell: &mut Shell) {
    shell.eval(HOLD);
    for (flags, flood) in FLOODS {
        let script = format!(
            "(for ((i = 0; ; i++)); do {flood}\n until [ -e ../go ]; do sleep 1; done; [ ! -e ../stop ] || break; done) &> /dev/null &"
        );
        start(
            shell,
            &format!("project floods; SCRIPT='{script}' hold floods --mode audit {flags}"),
        );
    }
    fill_quarantine(shell);
    for _ in 0..IDLE_SESSIONS {
        start(shell, "project idle; hold idle --mode audit");
    }
    fill_watches(shell);
    shell.ok("project links \"'kept'\"; cd links; touch kept/{1..5400}; cp -al kept other");
    until_refused(shell, "hold links --mode audit", "files that have other hard links");
    shell.ok(r#"project mounts; mkdir mounts/top; cd mounts; cat > mount.sh <<< '
        mount -t tmpfs none mounts/top
        for i in {1..11}; do mkdir mounts/top/$i; mount --rbind mounts/top mounts/top/$i; done
        exec "$@"'"#);
    let with_mounts =
        "BEFORE='unshare --map-current-user --keep-caps --mount bash -e mounts/mount.sh'";
    until_refused(
        shell,
        &format!("{with_mounts} hold mounts --mode audit"),
        "for the kernel to know",
    );
    // The last one that started makes room for the few entries of those that follow.
    shell.ok("kill ${held[-2]}");
    wait_until("its session to end", || shell.run("kill -0 ${held[-2]} 2> /dev/null") != 0);

    fill_tables(shell);
}

/// Ends them all.
pub(super) fn end(shell: &mut Shell) {
    shell.eval(": > stop; kill ${held[@]} 2> /dev/null");
    wait_until("the sessions to end", || shell.run("kill -0 ${held[@]} 2> /dev/null") != 0);
}

#[track_caller]
fn start(shell: &mut Shell, script: &str) -> String {
    let said = shell.eval(script);
    assert!(said.ends_with("started\n"), "{script}: {said}");
    said
}

#[track_caller]
fn until_refused(shell: &mut Shell, script: &str, words: &str) {
    let refusal = (0..50).map(|_| shell.eval(script)).find(|said| !said.ends_with("started\n"));
    assert!(refusal.as_ref().is_some_and(|it| it.contains(words)), "no {words:?} in {refusal:?}");
}

/// No layer can see what a moved directory holds, so these files are displaced under each.
fn fill_quarantine(shell: &mut Shell) {
    let script = "for i in {1..9}; do mkdir ../new/$i; truncate -s 127M ../new/$i/key; mv ../new/$i kept; done";
    shell.ok("project displaced \"'kept/*/key'\"; mkdir new");
    start(shell, &format!("SCRIPT='{script}' hold displaced --allow new"));
    for index in 1..=9 {
        wait_until("a file to be displaced", || {
            shell.run(&format!("[ -e displaced/kept/{index}/key ]")) != 0
        });
    }
    let is_full =
        "agentwatch tail --no-follow --since 1h --json | grep -q 'your quarantine is full'";
    wait_until("a full quarantine", || shell.run(is_full) == 0);
}

/// A grant whose table then finds no room must stay closed.
fn fill_tables(shell: &mut Shell) {
    // Each `?` doubles the table.
    let glob = |length| format!("kept/*a{}", "?".repeat(length));
    let (granted, file) = (glob(11), "kept/a-not-opened");
    let script = format!(
        "(until [ -e ../full ]; do sleep 1; done; agentwatch sentinel activate --path \"{granted}\" --ttl 1h
          : > {file}) &> ../refusal &"
    );
    start(
        shell,
        &format!("project granting \"'kept'\"; SCRIPT='{script}' hold granting --mode audit"),
    );
    for length in [14, 12] {
        shell.ok(&format!("project tables \"'{}'\"", glob(length)));
        until_refused(shell, "hold tables --mode audit", "MiB in the kernel");
    }
    shell.ok(": > full");
    let has_alert = format!(
        "agentwatch tail --no-follow --since 1h --json --path granting/{file} | grep -q '\"type\":\"alert\"'"
    );
    wait_until("the write's alert", || shell.run(&has_alert) == 0);
    let refusal = shell.eval("cat refusal");
    assert!(refusal.contains("MiB in the kernel"), "{refusal}");
}

fn fill_watches(shell: &mut Shell) {
    let share = fs::read_to_string(MAX_WATCHES).unwrap().trim().parse::<usize>().unwrap() / 2;
    shell.ok(&format!("project wide \"'kept'\"; cd wide/kept; seq {share} | xargs mkdir"));
    let said = start(shell, "hold wide --mode audit");
    assert!(said.contains("inotify watches"), "{said}");
}
