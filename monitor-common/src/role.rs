//! What a process is to its client, and how the first program of a client's child decides that.
//!
//! A hook writes within a millisecond of its start, sooner than the daemon could tell the programs
//! about it. So the daemon lists the keys of the commands that a client may start as helpers, and
//! the programs look each child of a client up as it first executes something.
#![doc(hidden)]

use crate::Effect;
use crate::maps::Role;
use crate::matcher::VERDICT_CELLS;

/// A tool call's process, or one with no client above it.
pub const NONE: u16 = 0;
/// A client. Only the daemon gives this role.
pub const CLIENT: u16 = Role::Client as u16;
/// A process that is never killed. Only the released library gives this role.
pub const SPARED: u16 = Role::Spared as u16;
/// A program that runs the hook and is no client. Its children start subtrees, and that is all.
pub const HOOK_CALLER: u16 = 3;
/// A child of a client that has not executed anything yet. The programs give this role and those
/// after it.
pub const FORKED: u16 = 4;
/// A program with a client's name, until the daemon has seen what it is.
pub const STARTING: u16 = 5;
/// The client's git, until it executes another program. Descendants inherit this role and those
/// after it.
pub const GIT: u16 = 6;
/// The client's sandbox, until it executes the tool's command.
pub const SANDBOX: u16 = 7;
/// Another program that the client runs for itself.
pub const PROGRAM: u16 = 8;
/// A hook or MCP server from the user's settings.
pub const USER: u16 = 9;
/// A hook or MCP server from the project's.
pub const PROJECT: u16 = 10;
/// No process has this role. Its [`right`]s go to any process while it runs git.
pub const RUNS_GIT: u16 = 11;
/// A service manager's or container runtime's process that has come into a watched cgroup to set it up. It is
/// in no session until it executes the program that it came for.
pub const ENTERING: u16 = 12;

/// Where the role is in the flags of an event.
pub const FLAG_SHIFT: u32 = 8;

/// The cell of a verdict, from its first, with the [`right`]s of the helpers.
pub const RIGHTS_CELL: usize = VERDICT_CELLS + 1;

/// The bit that lets a helper with `role` have the effect with this discriminant.
#[inline(always)]
pub const fn right(role: u16, effect: u32) -> u64 {
    1 << ((role as u32 * Effect::ALL.len() as u32 + effect) % u64::BITS)
}

/// How many bytes of the last argument [`Keys::prefix`] covers.
pub const PREFIX_BYTES: u32 = 24;

/// The keys of a command line, which is fed to it byte by byte with a NUL after each argument.
///
/// They cover its end, since a script's interpreter puts words of its own at the start.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Keys {
    /// Of the last two arguments.
    pub pair: u32,
    /// Of the last.
    pub last: u32,
    /// Of the start of the last, or 0 if it is shorter than [`PREFIX_BYTES`].
    pub prefix: u32,
    /// The same for the third, which is the script of `sh -c SCRIPT ARGUMENTS`.
    pub script: u32,
    /// How many arguments have begun.
    count: u32,
    /// The bytes of the last, its NUL included, or 0 once that has come.
    length: u32,
}

impl Keys {
    /// Takes the next byte.
    #[inline(always)]
    pub const fn push(&mut self, byte: u8) {
        if self.length == 0 {
            (self.pair, self.last, self.prefix) = (self.last, FNV_BASIS, 0);
            self.count += 1;
        }
        (self.pair, self.last) = (fnv(self.pair, byte), fnv(self.last, byte));
        self.length = if byte == 0 { 0 } else { self.length + 1 };
        if self.length == PREFIX_BYTES {
            self.prefix = self.last;
            if self.count == 3 {
                self.script = self.last;
            }
        }
    }
}

/// The key of a program's name as the kernel keeps it: 15 bytes at most, padded with NULs.
#[inline(always)]
pub const fn name_key(name: [u8; 16]) -> u32 {
    let (mut key, mut at) = (FNV_BASIS, 0);
    while at < name.len() {
        key = fnv(key, name[at]);
        at += 1;
    }
    key
}

const FNV_BASIS: u32 = 0x811c_9dc5;

#[inline(always)]
const fn fnv(hash: u32, byte: u8) -> u32 {
    (hash ^ byte as u32).wrapping_mul(0x0100_0193)
}
