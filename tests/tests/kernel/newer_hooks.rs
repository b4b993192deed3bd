//! The hooks that only newer kernels have.

use std::fs;

use agentwatch_tests::{Scratch, json, refusing_layer};

#[test]
fn chattr_is_refused_where_the_kernel_has_a_hook_for_it() {
    let s = Scratch::new();
    s.write("agentwatch.toml", "[harness]\nprotect = [\"gate.sh\"]\n");
    s.sh("touch gate.sh work");
    let run = s.enforce("chattr +d work && chattr +d gate.sh");
    let types = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let has_hook = String::from_utf8_lossy(&types).contains("security_inode_file_setattr");
    let is_refused = has_hook && refusing_layer().is_some();
    let denied = run
        .events
        .matching(json!({"op": "xattr", "outcome": "denied", "path": s.root.join("gate.sh")}));
    assert_eq!([run.status != 0, !denied.is_empty()], [is_refused; 2], "{run:?}");
}
