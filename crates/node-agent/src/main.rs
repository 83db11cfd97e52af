//! The `node-agent` command.

fn main() -> std::process::ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    resolve_names_without_plugins();
    node_agent::main()
}

/// A static glibc would load the plugins that the node's `nsswitch.conf` names, which belong to
/// another glibc and can crash it. These two sources are built in.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code, reason = "glibc has no other way to set this, and no crate wraps it")]
fn resolve_names_without_plugins() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    // SAFETY: this is the signature in <nss.h>, both strings are static and end in NUL, and no
    // other thread exists yet.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
