//! Which layers a session gets, and what they say when they refuse or fail.

use std::io;
use std::os::unix::process::CommandExt as _;
use std::process::Command;

use agentwatch_tests::{Exec as _, Scratch, Tree, USER, has_bpf_lsm, json, refuses_all};

#[test]
fn the_host_policy_turns_the_override_layer_off() {
    let s = Scratch::new().without_override();
    let run = s.enforce("true").ok();
    assert_eq!(
        run.session()["layers"],
        json!(["tracepoints", if has_bpf_lsm() { "bpf-lsm" } else { "landlock" }])
    );
    let why = if has_bpf_lsm() { "not needed" } else { "the host policy turns it off" };
    s.agentwatch(&["doctor", "--require", "bpf-override"]).finish().fails_with(why);
}

#[test]
fn an_unlock_opens_an_outside_path_at_once_where_there_is_no_landlock() {
    let s = Scratch::new().owned_by(USER);
    let _daemon = s.daemon();
    let mut shell = s.shell(&[]);
    assert_eq!(Tree::of(&s.home).0.len() <= 1, refuses_all(), "only Landlock needs placeholders");
    assert_ne!(shell.run("touch $S/outside/file"), 0);
    s.agentwatch_as(0, &["unlock", s.outside.to_str().unwrap()]).finish().ok();
    assert_eq!(shell.run("touch $S/outside/file") == 0, refuses_all());
}

#[test]
fn a_refused_mount_is_recorded_and_explained() {
    let s = Scratch::new().owned_by(USER);
    let _daemon = s.daemon();
    s.sh("mkdir lower upper work merged");
    let run = s.enforce(
        "unshare -Urm --propagation unchanged mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work x merged",
    );
    assert_ne!(run.status, 0);
    let alert = run.events.expect(json!({"type": "alert", "rule": "mount-refused"}));
    let advice = if refuses_all() { "storage driver" } else { "--no-landlock" };
    assert!(alert["advice"].as_str().unwrap().contains(advice), "{alert}");

    // A mount that the user may not make anyway is not agentwatch's refusal.
    let plain = s.run(&["--no-landlock"], &["unshare", "-U", "mount", "--bind", "lower", "merged"]);
    assert_ne!(plain.status, 0);
    plain.events.expect_none(json!({"rule": "mount-refused"}));
}

/// Has a system call fail with `errno` in `command`.
fn break_call(command: &mut Command, number: i64, errno: i32) -> &mut Command {
    let instruction = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, number as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno.cast_unsigned()),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    // SAFETY: the closure makes two `prctl` calls, and the filter outlives them.
    unsafe {
        command.pre_exec(move || {
            let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            match libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        })
    }
}

#[test]
fn a_fence_that_fails_starts_nothing() {
    let s = Scratch::new().owned_by(USER);
    let run = |call, errno| {
        break_call(&mut s.agentwatch(&["run", "--", "touch", "ran"]), call, errno).finish()
    };
    run(libc::SYS_landlock_create_ruleset, libc::EPERM).fails_with("--no-landlock");
    run(libc::SYS_landlock_add_rule, libc::ENOMEM).fails_with("--no-landlock");
    run(libc::SYS_landlock_restrict_self, libc::E2BIG).fails_with("Landlock");
    assert!(!s.root.join("ran").exists());

    let absent = run(libc::SYS_landlock_create_ruleset, libc::ENOSYS).ok();
    assert!(absent.stderr.contains("layers: none") && s.root.join("ran").exists(), "{absent:?}");
}

#[test]
fn an_old_kernel_gets_one_sentence() {
    let s = Scratch::new();
    let output = s.command("setarch").args(["--uname-2.6", "agentwatch", "daemon"]).finish();
    assert_eq!(output.fails_with("needs 6.1 or later").stderr.lines().count(), 1);
}
