//! An attached program, of either loader.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::Result;
use aya::programs::links::FdLink;

use super::fmod_ret;

/// The program stays attached until this is dropped and any pin is removed.
pub(crate) enum Link {
    Aya(FdLink),
    FmodRet(OwnedFd),
}

impl Link {
    pub(crate) fn pin(self, path: &Path) -> Result<Self> {
        Ok(match self {
            Self::Aya(link) => Self::Aya(link.pin(path)?.into()),
            Self::FmodRet(link) => fmod_ret::pin(&link, path).map(|()| Self::FmodRet(link))?,
        })
    }
}
