//! What `cargo xtask fuzz` runs. Its first inputs, and each one that has failed, are in `monitor/fuzz`.

use jiff::Timestamp;

use crate::daemon::{parse, parsed_bytes};
use crate::policies::{Table, checked_alternatives};
use crate::protocol::encode;
use crate::records::{Area, AreaKind, Class, Effect, Grant, GrantKind, Guard, Rules};
use crate::sys::BytePath;

/// One line from a peer. What is accepted may be stored, so it must be read back as it was written.
fn request(line: &[u8]) -> Option<()> {
    let request = parsed_bytes(line).and_then(|_| parse(line)).ok()?;
    let written = encode(&request).expect("a request can be written");
    let read = parse(&written).expect("what was written can be read");
    assert_eq!(encode(&read).ok(), Some(written));
    Some(())
}

/// A path and then globs, with tabs between them. Their table must answer as the judge does.
fn globs(input: &[u8]) -> Option<()> {
    let mut fields = input.split(|&byte| byte == b'\t');
    let path = fields.next()?;
    let (mut rules, mut grants) = (Rules::default(), Vec::new());
    for (index, glob) in fields.enumerate() {
        checked_alternatives(glob).ok().filter(|_| glob.starts_with(b"/"))?;
        let globs = vec![BytePath::from(glob)];
        match index % 3 {
            0 => rules.areas.push(Area { kind: AreaKind::Root, globs }),
            1 => rules.guards.push(Guard::new(Class::Protected, "", globs)),
            _ => grants.push(Grant {
                kind: GrantKind::Sentinel,
                paths: globs,
                until: Timestamp::MAX,
            }),
        }
    }
    let table = Table::compile(&rules, &grants).ok()?;
    // As the kernel gives one.
    let is_name = |name: &[u8]| !name.is_empty() && !name.contains(&0);
    let names = path.strip_prefix(b"/").filter(|_| path.len() < monitor_common::PATH_MAX)?;
    names.split(|&byte| byte == b'/').all(is_name).then_some(())?;
    for effect in Effect::ALL {
        let judged = rules.judge(path, effect, false, &grants, Timestamp::UNIX_EPOCH).allowed;
        assert_eq!(table.allows(path, effect, false, Timestamp::UNIX_EPOCH), judged, "{effect:?}");
    }
    Some(())
}

/// libFuzzer's entry.
///
/// # Safety
/// `data` must point to `size` bytes.
#[cfg_attr(fuzzing, unsafe(export_name = "LLVMFuzzerTestOneInput"))]
#[cfg_attr(not(fuzzing), expect(dead_code, reason = "only libFuzzer calls it"))]
unsafe extern "C" fn one_input(data: *const u8, size: usize) -> i32 {
    let is_globs = std::env::var_os("FUZZ_TARGET").is_some_and(|it| it == "globs");
    // SAFETY: the caller's promise.
    let input = unsafe { std::slice::from_raw_parts(data, size) };
    let _ = if is_globs { globs(input) } else { request(input) };
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line that starts with `!` is to be refused.
    fn check(lines: &str, target: fn(&[u8]) -> Option<()>) {
        for line in lines.lines() {
            let input = line.trim_start_matches('!');
            assert_eq!(target(input.as_bytes()).is_some(), input == line, "{line}");
        }
    }

    #[test]
    fn the_kept_inputs_pass() {
        check(include_str!("../fuzz/requests.txt"), request);
        check(include_str!("../fuzz/globs.txt"), globs);
    }
}
