use std::path::{Path, PathBuf};

use crate::sys;

pub const HOME_VARIABLE: &str = sys::HOME_VARIABLE;

#[derive(Clone)]
pub struct Instance {
    pub(super) inner: sys::Instance,
}
debug_as!(Instance.inner);

impl Instance {
    pub fn from_env() -> Self {
        Self { inner: sys::Instance::from_env() }
    }

    pub fn at(dir: impl Into<PathBuf>) -> Self {
        Self { inner: sys::Instance::at(dir) }
    }

    forward! {
        fn home(&self) -> Option<&Path> = inner.home;
        fn run_dir(&self) -> PathBuf = inner.run_dir;
        fn state_dir(&self) -> PathBuf = inner.state_dir;
        fn socket(&self) -> PathBuf = inner.socket;
        fn host_policy(&self) -> PathBuf = inner.host_policy;
    }
}
