//! agentwatch's kernel programs. They need Linux 6.1 or later on x86-64.
//!
//! - `sensor` reports every system call that changes a file, as it returns.
//! - `process` follows forks, execs and exits, and hands each process its branch.
//! - `lsm` refuses forbidden changes before they happen.
//! - `mounts` surveys a session's mounts when the daemon asks.
//!
//! Every loop of unknown length runs through `bpf_loop` with its state in a scratch area, which the
//! verifier does not track. So each loop body is checked once, however deep the path.
#![cfg_attr(target_arch = "bpf", no_std, no_main)]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch, core_intrinsics))]
#![cfg_attr(target_arch = "bpf", expect(internal_features, reason = "the target's only atomics"))]

#[cfg(target_arch = "bpf")]
mod ancestry;
#[cfg(target_arch = "bpf")]
mod bpf;
#[cfg(target_arch = "bpf")]
mod dcache;
#[cfg(target_arch = "bpf")]
mod lsm;
#[cfg(target_arch = "bpf")]
mod maps;
#[cfg(target_arch = "bpf")]
mod mounts;
#[cfg(target_arch = "bpf")]
mod path;
#[cfg(target_arch = "bpf")]
mod process;
#[cfg(target_arch = "bpf")]
mod scratch;
#[cfg(target_arch = "bpf")]
mod sensor;
#[cfg(target_arch = "bpf")]
mod task;
#[cfg(target_arch = "bpf")]
mod verdict;
#[cfg(target_arch = "bpf")]
mod vfs;
#[cfg(target_arch = "bpf")]
mod walk;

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
