use std::io;

use serde::{Deserialize, Serialize};

use super::convert::{freeze, thaw};
use crate::sys;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Owner {
    pub fn current() -> io::Result<Self> {
        freeze(&sys::Owner::current()?).map_err(io::Error::other)
    }

    pub fn with_rights<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        thaw::<sys::Owner>(self).with_rights(work)
    }
}
