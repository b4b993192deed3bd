//! What the exporters get from the daemon.

use std::sync::Arc;

use tokio::sync::watch;

use super::metrics::Metrics;
use crate::storage::Cursor;
use crate::sys::Instance;

#[derive(Clone)]
pub(crate) struct Feed {
    /// Where the store is.
    pub instance: Instance,
    /// Changes after each commit, to the last cursor stored. It is 0 until the first.
    pub commits: watch::Receiver<Cursor>,
    pub metrics: Arc<Metrics>,
}
