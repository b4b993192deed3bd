//! What commands ask of a store, through the daemon or, as root, directly.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use super::change::{Change, ChangeId};
use super::store::{Overview, Selection, Store, Usage};
use crate::files::Hash;
use crate::records::SessionId;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Ask {
    /// Whether a session has a history.
    Has {
        session: SessionId,
    },
    /// The daemon first stores what a running session has done up to now.
    Overview {
        session: SessionId,
        selection: Selection,
        /// The peer means to undo or redo it, and is refused now if it may not.
        to_change: bool,
    },
    Changes {
        session: SessionId,
        selection: Selection,
        after: ChangeId,
    },
    /// One compressed part of a copy.
    Part {
        hash: Hash,
        number: u32,
    },
    /// A copy has been found damaged. The store checks that, and makes it again when it can.
    Damaged {
        hash: Hash,
    },
    /// These changes are about to be undone, or have been redone.
    Mark {
        session: SessionId,
        changes: Vec<ChangeId>,
        is_undone: bool,
    },
    /// Waits a moment for a running session's first copy.
    FirstCopy {
        session: SessionId,
    },
    Usage,
    Purge,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Answer {
    Has(bool),
    Overview(Box<Overview>),
    Changes(Vec<Change>),
    /// In base64.
    Part(Option<String>),
    Usage(Usage),
    Done,
    NotYet,
}

impl Store {
    /// `is_followed` says that the session runs, and that its changes up to now have been stored.
    pub(crate) fn answer(&self, ask: Ask, is_followed: bool) -> Result<Answer> {
        Ok(match ask {
            Ask::Has { session } => Answer::Has(self.has(&session)?),
            Ask::Overview { session, selection, .. } => {
                Answer::Overview(self.overview(&session, &selection, is_followed)?.into())
            }
            Ask::Changes { session, selection, after } => {
                Answer::Changes(self.changes(&session, &selection, after)?)
            }
            Ask::Part { hash, number } => {
                Answer::Part(self.part(&hash, number)?.map(|part| BASE64_STANDARD.encode(part)))
            }
            Ask::Damaged { hash } => self.drop_if_damaged(&hash).map(|()| Answer::Done)?,
            Ask::Mark { session, changes, is_undone } => {
                self.mark(&session, &changes, is_undone).map(|()| Answer::Done)?
            }
            Ask::FirstCopy { .. } if is_followed => Answer::Done,
            Ask::FirstCopy { .. } => Answer::NotYet,
            Ask::Usage => Answer::Usage(self.usage()?),
            Ask::Purge => Answer::Usage(self.purge().and_then(|()| self.usage())?),
        })
    }
}
