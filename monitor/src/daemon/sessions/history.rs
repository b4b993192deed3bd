//! Whether a session has a history, and starting it.

use std::sync::Arc;

use anyhow::Result;

use crate::daemon::saved::{HistoryStart, SessionInfo};
use crate::daemon::services::Services;
use crate::files::Members;
use crate::history::{SessionHistory, Setup};
use crate::policies::Table;

/// Whether a session that is beginning, or is being taken over, has its history from now on.
pub(super) async fn is_due(services: &Services, info: &SessionInfo) -> bool {
    let (store, id) = (services.keepers.stores.of(info.owner.uid), info.id.clone());
    match info.history {
        HistoryStart::Never => false,
        HistoryStart::AtOnce => true,
        HistoryStart::AtFirstHook => {
            let quota = services.quotas.of(info.owner.uid);
            quota.work(move || Ok(store.has_session(&id))).await.unwrap_or(false)
        }
    }
}

/// `root_pid` sees the paths as the session does.
pub(super) async fn start(
    services: &Services,
    info: &Arc<SessionInfo>,
    table: Arc<Table>,
    root_pid: Option<u32>,
) -> Result<Arc<SessionHistory>> {
    let (keepers, engine) = (services.keepers.clone(), services.engine.of(info.owner.uid));
    let processes =
        Members { cgroup: info.cgroup.dir.to_path_buf(), moved: services.moved.clone() };
    let (instance, info) = (services.feed.instance.clone(), info.clone());
    let quota = services.quotas.of(info.owner.uid);
    let join = move || {
        keepers.join(Setup {
            instance: &instance,
            session: info.id.clone(),
            owner: info.owner.clone(),
            rules: &info.rules,
            table,
            processes,
            root_pid: root_pid.filter(|_| info.foreign),
            drain: Box::new(move || engine.catch_up()),
        })
    };
    Ok(Arc::new(quota.work(join).await?))
}

pub(super) fn failure_note(error: &anyhow::Error) -> String {
    format!("this session has no history, so `undo` will not work for it: {error:#}")
}
