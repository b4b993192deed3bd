//! Each user's store: copies of contents by their hash, the last known version of each project's
//! files, and the changes of each session. It is one SQLite database, which only root can open.
//!
//! | File | Holds |
//! |---|---|
//! | `objects` | the copies |
//! | `copier` | making copies, within the bounds |
//! | `packer` | compressing them |
//! | `index` | the last known versions |
//! | `log` | writing sessions, calls, changes and notes |
//! | `read` | reading them |
//! | `tidy` | what the bounds and a purge remove |

mod copier;
mod database;
mod index;
mod log;
mod objects;
mod packer;
mod read;
mod schema;
mod tidy;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

pub(crate) use copier::{Copier, Purpose};
pub(crate) use database::Store;
pub(super) use index::{Index, Project, Row};
pub(super) use log::{Log, NewSession, SessionKey};
pub(crate) use objects::unpack;
pub(crate) use read::{Overview, Selection};
pub(crate) use tidy::Usage;

use super::limits::Limits;
use crate::sys::budget::Budget;
use crate::sys::{Account, Instance, lock};

/// The stores of one instance. Each is open only while it is in use.
#[derive(Clone)]
pub(crate) struct Stores {
    dir: PathBuf,
    limits: Arc<Mutex<Limits>>,
    open: Arc<Mutex<HashMap<u32, Weak<Store>>>>,
}

impl Stores {
    pub(crate) fn new(instance: &Instance, limits: Limits) -> Self {
        let dir = instance.state_dir().join("history");
        Self { dir, limits: Arc::new(Mutex::new(limits)), open: Arc::default() }
    }

    pub(crate) fn set_limits(&self, limits: Limits) {
        *lock(&self.limits) = limits;
    }

    pub(crate) fn of(&self, uid: u32) -> Arc<Store> {
        let budget = Budget::of(uid);
        let account = (budget.account.0 != uid && Account::of(budget.account.0) == budget.account)
            .then(|| self.of(budget.account.0));
        let mut open = lock(&self.open);
        open.get(&uid).and_then(Weak::upgrade).unwrap_or_else(|| {
            let store = Arc::new(Store::new(
                self.dir.join(uid.to_string()),
                self.limits.clone(),
                budget,
                account,
            ));
            open.retain(|_, store| store.strong_count() > 0);
            open.insert(uid, Arc::downgrade(&store));
            store
        })
    }

    /// Removes what is too old from every user's store.
    pub(crate) fn expire(&self) {
        let entries = std::fs::read_dir(&self.dir).into_iter().flatten().flatten();
        for uid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            if let Err(error) = self.of(uid).tidy() {
                tracing::warn!("cannot tidy the history of uid {uid}: {error:#}");
            }
        }
    }
}
