//! What is shipped, as far as it can be tested without installing it.

use agentwatch_tests::{Exec as _, OTHER_USER, Scratch};

#[test]
fn the_host_policy_is_valid_as_shipped_and_with_every_setting_in_use() {
    let shipped = include_str!("../../../packaging/policy.toml");
    let in_use = |line: &'static str| match line.strip_prefix('#') {
        Some(setting) if !setting.starts_with(' ') => setting,
        _ => line,
    };
    let s = Scratch::new();
    for policy in [shipped.to_owned(), shipped.lines().map(in_use).collect::<Vec<_>>().join("\n")] {
        s.write(s.state.join("policy.toml"), policy);
        s.agentwatch(&["check", "file"]).finish().ok();
    }
}

/// A static glibc that goes on from /etc/passwd to the host's modules can crash in them.
#[test]
fn a_user_who_is_not_in_the_password_file_can_be_looked_up() {
    let s = Scratch::new().owned_by(OTHER_USER);
    s.write(s.dir.join("etc/nsswitch.conf"), "passwd: files systemd\n");
    s.isolated(|| s.agentwatch(&["check", "file"]).env_remove("HOME").finish().ok());
}
