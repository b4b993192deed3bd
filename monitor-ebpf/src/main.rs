//! agentwatch's kernel programs. They need Linux 6.1 or later on x86-64 or arm64.
//!
//! The entry points are in `programs`. They unpack their context and call one of three modules:
//!
//! - `sensor` reports every system call that changes a file, as it returns.
//! - `process` follows forks, execs and exits, and records each process's subtree.
//! - `checks` refuses forbidden changes before they happen.
//!
//! Imports go one way, in the order that `docs/architecture.md` gives.
//!
//! Every loop of unknown length runs through `bpf_loop` with its state in a scratch area, which the
//! verifier does not track. So each loop body is checked once, however deep the path.
#![cfg_attr(target_arch = "bpf", no_std, no_main)]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch, core_intrinsics))]
#![cfg_attr(target_arch = "bpf", expect(internal_features, reason = "the target's only atomics"))]

#[cfg(target_arch = "bpf")]
mod bpf;
#[cfg(target_arch = "bpf")]
mod checks;
#[cfg(target_arch = "bpf")]
mod event;
#[cfg(target_arch = "bpf")]
mod globals;
#[cfg(target_arch = "bpf")]
mod maps;
#[cfg(target_arch = "bpf")]
mod path;
#[cfg(target_arch = "bpf")]
mod process;
#[cfg(target_arch = "bpf")]
mod processor;
#[cfg(target_arch = "bpf")]
mod programs;
#[cfg(target_arch = "bpf")]
mod scratch;
#[cfg(target_arch = "bpf")]
mod sensor;
#[cfg(target_arch = "bpf")]
mod syscall;
#[cfg(target_arch = "bpf")]
mod task;
#[cfg(target_arch = "bpf")]
mod verdict;
#[cfg(target_arch = "bpf")]
mod vfs;
#[cfg(target_arch = "bpf")]
mod words;

#[cfg(target_arch = "bpf")]
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never linked in: a program that could reach it would not pass the verifier.
#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

/// Lets workspace-wide cargo commands pass on the host, where there is nothing to run.
#[cfg(not(target_arch = "bpf"))]
fn main() {}
