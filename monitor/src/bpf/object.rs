//! The embedded programs, made to fit the running kernel.

use monitor_common::facts::CAST_PLACEHOLDER;

static EMBEDDED: &[u8] = aya::include_bytes_aligned!(env!("AGENTWATCH_PROGRAMS"));

/// `BPF_ALU64 | BPF_MOV | BPF_K` into `r0`, and `BPF_JMP | BPF_CALL` with `BPF_PSEUDO_KFUNC_CALL`.
const SET_R0: u64 = 0xb7;
const CALL_KERNEL_FUNCTION: u64 = 0x2085;

/// The ELF file, in words so that it is aligned.
pub(crate) struct Object(Vec<u64>);

impl Object {
    /// With the BTF id of `bpf_rdonly_cast`, the programs call that to read kernel memory directly.
    pub(crate) fn new(cast: Option<u32>) -> Self {
        let instruction = |code: u64, value: u32| code | u64::from(value) << 32;
        let word = |bytes: &[u8]| {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            let word = u64::from_le_bytes(word);
            let cast = cast.filter(|_| word == instruction(SET_R0, CAST_PLACEHOLDER));
            cast.map_or(word, |id| instruction(CALL_KERNEL_FUNCTION, id))
        };
        Self(EMBEDDED.chunks(8).map(word).collect())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the words are initialised, and have no padding.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), size_of_val(&self.0[..])) }
    }
}
