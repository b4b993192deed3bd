//! The syntax of globs, which are bytes like the paths that they match. A "name" here is one path
//! component.

use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use anyhow::{Context as _, bail, ensure};

use crate::records::Glob;
use crate::sys::BytePath;

/// The most globs that the braces of one may stand for.
const MAX_ALTERNATIVES: usize = 1024;
/// The most bytes that those may have together.
const MAX_EXPANDED_BYTES: usize = 256 << 10;
/// The length of the longest glob: twice that of a path, which may need an escape for each byte.
const MAX_LENGTH: usize = 2 * monitor_common::PATH_MAX;

/// One element of a glob that has no braces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Token {
    /// This byte.
    Byte(u8),
    /// `?` or a class: one byte of a name, from these inclusive ranges.
    Class(Vec<(u8, u8)>),
    /// `*`: any bytes of one name.
    Star,
    /// `/**`: any number of names, each with the slash before it.
    Deep,
}

/// The slash between names.
pub(crate) const SLASH: Token = Token::Byte(b'/');

/// The ranges of the bytes that a name can hold.
pub(crate) const NAME_BYTES: [(u8, u8); 2] = [(1, b'/' - 1), (b'/' + 1, u8::MAX)];

/// Whether `byte` has a meaning of its own at the top level of a glob.
pub(crate) fn is_special(byte: u8) -> bool {
    b"*?[{}\\".iter().fold(false, |is, &special| is | (byte == special))
}

/// Whether `text` has no such byte.
pub(crate) fn is_literal(text: &[u8]) -> bool {
    !has(text, is_special)
}

/// With no early exit, the compiler tests many bytes at once.
fn has(text: &[u8], is_wanted: impl Fn(u8) -> bool) -> bool {
    text.iter().fold(false, |has, &byte| has | is_wanted(byte))
}

/// Whether [`alternatives`] would give `glob` itself.
fn is_single(glob: &[u8]) -> bool {
    glob.len() <= MAX_LENGTH && !has(glob, |byte| (byte == b'{') | (byte == b'}') | (byte == b'['))
}

/// The glob that names exactly `path`, whatever bytes are in it.
pub(crate) fn escape(path: &Path) -> Glob {
    if is_literal(path.as_os_str().as_bytes()) {
        return path.into();
    }
    let mut glob = Vec::new();
    for &byte in path.as_os_str().as_bytes() {
        if is_special(byte) {
            glob.push(b'\\');
        }
        glob.push(byte);
    }
    glob.as_slice().into()
}

/// The literal `dir`, then the glob `rest`.
pub(crate) fn join(dir: &Path, rest: impl AsRef<[u8]>) -> Glob {
    let (dir, rest) = (escape(dir), rest.as_ref());
    if rest.is_empty() {
        return dir;
    }
    let dir = dir.as_bytes();
    [dir.strip_suffix(b"/").unwrap_or(dir), b"/", rest].concat().as_slice().into()
}

/// Splits a glob without braces into the path before its first name with a wildcard, and the rest.
pub(crate) fn split(glob: &[u8]) -> (BytePath, &[u8]) {
    if is_literal(glob) {
        return (glob.into(), b"");
    }
    if let Some(dir) = glob.strip_suffix(b"/**").filter(|dir| !dir.is_empty() && is_literal(dir)) {
        return (dir.into(), b"**");
    }
    let (mut path, mut at) = (Vec::with_capacity(glob.len()), 0);
    let (mut path_end, mut rest_start) = (0, 0);
    while let Some(&byte) = glob.get(at) {
        at += 1;
        match byte {
            b'\\' => {
                path.extend(glob.get(at));
                at += 1;
            }
            b'/' => {
                (path_end, rest_start) = (path.len().max(1), at);
                path.push(byte);
            }
            _ if is_special(byte) => return (path[..path_end].into(), &glob[rest_start..]),
            _ => path.push(byte),
        }
    }
    (path.as_slice().into(), b"")
}

/// The globs that the braces in `glob` stand for. Fails if it is malformed in any way.
pub(crate) fn checked_alternatives(glob: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    ensure!(!glob.is_empty(), "it is empty");
    ensure!(glob.len() <= MAX_LENGTH, "it is longer than {MAX_LENGTH} bytes");
    ensure!(!glob.contains(&0), "it has a NUL, which no path has");
    let all = alternatives(glob)?;
    for one in &all {
        tokens(one)?;
        let (_, rest) = split(one);
        let mut names = rest.split(|&byte| byte == b'/');
        ensure!(!names.any(|name| name == b".."), "`..` cannot follow a wildcard");
    }
    Ok(all)
}

/// The globs that the braces in `glob` stand for, in order. A malformed glob, which no checked
/// input holds, stands for none.
pub(crate) fn expand(glob: &Glob) -> Vec<Glob> {
    if is_single(glob.as_bytes()) {
        return vec![glob.clone()];
    }
    let all = alternatives(glob.as_bytes()).unwrap_or_default();
    all.iter().map(|one| one.as_slice().into()).collect()
}

/// The same on bytes, failing on unbalanced or too many braces.
pub(crate) fn alternatives(glob: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    let (mut done, mut pending, mut bytes) = (Vec::new(), vec![glob.to_vec()], 0);
    while let Some(glob) = pending.pop() {
        let marks = if is_single(&glob) { Vec::new() } else { first_braces(&glob)? };
        let [open, .., close] = marks[..] else {
            bytes += glob.len();
            ensure!(
                bytes <= MAX_EXPANDED_BYTES,
                "its braces stand for more than {} KiB of globs",
                MAX_EXPANDED_BYTES >> 10
            );
            done.push(glob);
            continue;
        };
        ensure!(
            done.len() + pending.len() + marks.len() - 1 <= MAX_ALTERNATIVES,
            "its braces stand for more than {MAX_ALTERNATIVES} globs"
        );
        let choices = marks.windows(2).rev().map(|pair| &glob[pair[0] + 1..pair[1]]);
        pending.extend(choices.map(|choice| [&glob[..open], choice, &glob[close + 1..]].concat()));
    }
    Ok(done)
}

/// Fails if the braces of `globs` make more than `max_bytes` of them. It stops at the first that does.
pub(crate) fn check_expanded_size<'a>(
    globs: impl IntoIterator<Item = &'a Glob>,
    max_bytes: usize,
) -> anyhow::Result<()> {
    let mut bytes = 0;
    for glob in globs.into_iter().map(Glob::as_bytes) {
        bytes += match glob.contains(&b'{') {
            true => alternatives(glob).unwrap_or_default().iter().map(Vec::len).sum(),
            false => glob.len(),
        };
        ensure!(
            bytes <= max_bytes,
            "with their braces spelt out the globs are more than {} KiB: use fewer, or wildcards",
            max_bytes >> 10
        );
    }
    Ok(())
}

/// The offsets of the first `{`, of its own commas and of its `}`; none if there are no braces.
fn first_braces(glob: &[u8]) -> anyhow::Result<Vec<usize>> {
    let (mut marks, mut depth, mut at) = (Vec::new(), 0, 0);
    while let Some(&byte) = glob.get(at) {
        match (byte, depth) {
            (b'\\', _) => at += 1,
            (b'[', _) => at = class(glob, at + 1)?.1 - 1,
            (b'{', 0) | (b',', 1) => {
                marks.push(at);
                depth = 1;
            }
            (b'{', _) => depth += 1,
            (b'}', 0) => bail!("a `}}` has no `{{`; write `\\}}` for the character"),
            (b'}', 1) => {
                marks.push(at);
                return Ok(marks);
            }
            (b'}', _) => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    ensure!(depth == 0, "a `{{` is not closed; write `\\{{` for the character");
    Ok(marks)
}

/// The elements of a glob without braces. A trailing slash reads as `/**`.
pub(crate) fn tokens(glob: &[u8]) -> anyhow::Result<Vec<Token>> {
    let (mut tokens, mut at) = (Vec::with_capacity(glob.len() + 1), 0);
    while at < glob.len() {
        let (token, next) = match glob[at..] {
            [b'/'] => (Token::Deep, at + 1),
            [b'/', b'*', b'*'] | [b'/', b'*', b'*', b'/', ..] => (Token::Deep, at + 3),
            [b'*', ..] => (Token::Star, at + 1),
            [b'?', ..] => (Token::Class(NAME_BYTES.into()), at + 1),
            [b'[', ..] => class(glob, at + 1)?,
            [b'\\'] => bail!("it ends in a backslash"),
            [b'\\', byte, ..] => (Token::Byte(byte), at + 2),
            _ => (Token::Byte(glob[at]), at + 1),
        };
        if !matches!(token, Token::Star | Token::Deep) || tokens.last() != Some(&token) {
            tokens.push(token);
        }
        at = next;
    }
    Ok(tokens)
}

/// The class whose members begin at `start`, and the offset after its `]`.
fn class(glob: &[u8], start: usize) -> anyhow::Result<(Token, usize)> {
    let negated = matches!(glob.get(start), Some(b'!' | b'^'));
    let first = start + usize::from(negated);
    // A `]` in first place is a member.
    let length = glob.iter().skip(first + 1).position(|&byte| byte == b']');
    let end = first + 1 + length.context("a `[` is not closed; write `\\[` for the character")?;
    let mut members = &glob[first..end];
    ensure!(members.is_ascii(), "a class holds only ASCII; use braces for other characters");
    let mut ranges = Vec::new();
    while let [low, b'-', high, rest @ ..] | [low @ high, rest @ ..] = members {
        ensure!(low <= high, "a range in a class runs backwards");
        ranges.push(*low..=*high);
        members = rest;
    }
    let wanted = |byte| ranges.iter().any(|range| range.contains(&byte)) != negated;
    Ok((Token::Class(name_bytes(wanted)), end + 1))
}

/// The ranges of the `wanted` bytes, among those that a name can hold.
fn name_bytes(wanted: impl Fn(u8) -> bool) -> Vec<(u8, u8)> {
    let mut ranges: Vec<(u8, u8)> = Vec::new();
    for byte in (1..=u8::MAX).filter(|&byte| byte != b'/' && wanted(byte)) {
        match ranges.last_mut() {
            Some((_, high)) if *high == byte - 1 => *high = byte,
            _ => ranges.push((byte, byte)),
        }
    }
    ranges
}
