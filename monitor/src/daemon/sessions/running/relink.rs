//! Searches a session's guarded files for the hard links that its grants have let it make.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time;

use super::RunningSession;
use crate::daemon::sessions::parts;
use crate::sys::lock;

/// How long before a grant ends the guarded files are searched for new hard links.
const RELINK_LEAD: Duration = Duration::from_millis(500);
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(60);

impl RunningSession {
    /// Searches whenever a second name may have outlived its grant.
    pub(crate) async fn keep_links_guarded(&self) -> Infallible {
        tokio::select! {
            never = self.relink_as_grants_end() => never,
            never = self.relink_after_late_links() => never,
        }
    }

    /// Guards the other names that closed files have by now, which a grant may have let the session
    /// make. Call it with the change lock.
    pub(super) async fn relink(&self) {
        let id = self.info.id.clone();
        let relink = async {
            let search = self.engine.call(move |engine| engine.link_search(&id)).await?;
            let Some(search) = search else { return Ok(()) };
            let links = parts::find_links(&self.services, &self.info, search).await?;
            self.publish(self.grants(), Some(links), Vec::new()).await
        };
        if let Err(error) = relink.await
            && self.info.cgroup.exists()
            && !self.services.idle.is_exiting()
        {
            let message = format!(
                "The hard links that a grant may have let the session make are not guarded: {error:#}."
            );
            self.alert(message, "Look for second names of protected files, with `find -links +1`.");
        }
    }

    /// Looks for new names of guarded files whenever a grant or a bootstrap window runs out. The
    /// kernel ends those by its own clock, so it also looks shortly before.
    async fn relink_as_grants_end(&self) -> Infallible {
        let mut done = Timestamp::now();
        loop {
            let mut ends = Vec::from_iter(lock(&self.grants).list.iter().map(|it| it.until));
            ends.extend(self.info.rules.bootstrap.iter().map(|window| window.until));
            let times = ends.into_iter().flat_map(|end| [end - RELINK_LEAD, end]);
            let Some(next) = times.filter(|&time| time > done).min() else {
                self.grants_changed.notified().await;
                continue;
            };
            // The timer stands still while the machine sleeps, and the grant's clock does not.
            let wait =
                Duration::try_from(next.duration_since(Timestamp::now())).unwrap_or_default();
            let _ =
                time::timeout(wait.min(CLOCK_CHECK_INTERVAL), self.grants_changed.notified()).await;
            if Timestamp::now() >= next {
                let _lock = self.change_lock.lock().await;
                done = next;
                self.relink().await;
            }
        }
    }

    /// Looks again after a `link` that passed its check under a grant, and ended after the grant.
    async fn relink_after_late_links(&self) -> Infallible {
        loop {
            self.late_link.notified().await;
            let _lock = self.change_lock.lock().await;
            self.relink().await;
        }
    }
}
