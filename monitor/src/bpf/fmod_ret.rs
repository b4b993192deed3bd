//! Loads, attaches and pins `fmod_ret` programs, which aya 0.14 cannot.
//!
//! aya-obj parses and relocates the object, and the programs use the maps that aya has made. What is
//! left is four commands of `bpf(2)`. aya's own links cannot be made from a descriptor, and finding a
//! program by its id would need `CAP_SYS_ADMIN`, which the service does not have.

use std::collections::HashMap;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use anyhow::{Context as _, Result};
use aya_obj::Object;
use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_prog_type};

use super::raw::{bpf, bpf_fd, zeroed};

/// An object whose programs are ready to be loaded.
pub(crate) struct Loader {
    object: Object,
    /// The object's own BTF. The verifier needs it for the callbacks of `bpf_loop`.
    btf: OwnedFd,
}

impl Loader {
    /// `maps` are the object's maps by name, as aya has made them.
    pub(crate) fn new(bytes: &[u8], maps: &HashMap<String, OwnedFd>) -> Result<Self> {
        let mut object = Object::parse(bytes)?;
        let features = aya::features();
        let btf_features = features.btf().context("this kernel takes no BTF")?;
        let btf = object.fixup_and_sanitize_btf(btf_features)?.context("the object has no BTF")?;
        let btf = btf.to_bytes();
        let mut attr = zeroed();
        attr.__bindgen_anon_7.btf = btf.as_ptr() as u64;
        attr.__bindgen_anon_7.btf_size = btf.len() as u32;
        // SAFETY: `btf` outlives the call, which returns a descriptor.
        let btf = unsafe { bpf_fd(bpf_cmd::BPF_BTF_LOAD, &attr) }.context("BPF_BTF_LOAD")?;

        let declared = std::mem::take(&mut object.maps);
        let made = declared
            .iter()
            .filter_map(|(name, map)| Some((name.as_str(), maps.get(name)?.as_raw_fd(), map)));
        let text_sections = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_maps(made, &text_sections)?;
        object.relocate_calls(&text_sections)?;
        object.sanitize_functions(features);
        Ok(Self { object, btf })
    }

    /// Loads the program `name` for the kernel function with this BTF id.
    pub(crate) fn load(&self, name: &str, target: u32) -> io::Result<OwnedFd> {
        let program = self.object.programs.get(name).ok_or(io::ErrorKind::NotFound)?;
        let function = &self.object.functions[&program.function_key()];
        let func_info = function.func_info.func_info_bytes();
        let mut attr = zeroed();
        // SAFETY: every member of the union is integers alone, and all bytes are set.
        let load = unsafe { &mut attr.__bindgen_anon_3 };
        load.prog_type = bpf_prog_type::BPF_PROG_TYPE_TRACING as u32;
        load.expected_attach_type = bpf_attach_type::BPF_MODIFY_RETURN as u32;
        load.attach_btf_id = target;
        load.insns = function.instructions.as_ptr() as u64;
        load.insn_cnt = function.instructions.len() as u32;
        load.license = program.license.as_ptr() as u64;
        load.prog_btf_fd = self.btf.as_raw_fd().cast_unsigned();
        load.func_info = func_info.as_ptr() as u64;
        load.func_info_cnt = function.func_info.len() as u32;
        load.func_info_rec_size = function.func_info_rec_size as u32;
        // The name's last byte stays NUL.
        for (to, from) in load.prog_name.iter_mut().take(15).zip(name.bytes()) {
            *to = libc::c_char::from_ne_bytes([from]);
        }
        // SAFETY: all that `attr` points to outlives the call, which returns a descriptor.
        unsafe { bpf_fd(bpf_cmd::BPF_PROG_LOAD, &attr) }
    }
}

/// Attaches a loaded program to its function, and returns the link.
pub(crate) fn attach(program: &OwnedFd) -> io::Result<OwnedFd> {
    let mut attr = zeroed();
    attr.raw_tracepoint.prog_fd = program.as_raw_fd().cast_unsigned();
    // SAFETY: `attr` points to nothing, and the call returns a descriptor.
    unsafe { bpf_fd(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &attr) }
}

pub(crate) fn pin(link: &OwnedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut attr = zeroed();
    attr.__bindgen_anon_4.pathname = path.as_ptr() as u64;
    attr.__bindgen_anon_4.bpf_fd = link.as_raw_fd().cast_unsigned();
    // SAFETY: `path` outlives the call.
    unsafe { bpf(bpf_cmd::BPF_OBJ_PIN, &attr) }.map(drop)
}
