//! The `agentwatch` command.

fn main() -> std::process::ExitCode {
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") && agentwatch::cli::may_look_up_names() {
        use_built_in_name_services();
    }
    agentwatch::cli::main()
}

/// The shipped binary is static, so that a hook starts quickly. glibc would still try to load the
/// host's name service modules into it, and can crash in them.
#[cfg(target_env = "gnu")]
fn use_built_in_name_services() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"passwd", c"files"), (c"hosts", c"files dns")] {
        // SAFETY: both strings end in NUL and live for ever, and there is no other thread yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
