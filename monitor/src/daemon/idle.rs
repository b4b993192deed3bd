//! Knowing when a daemon that runs until idle may exit.

use tokio::sync::watch;

#[derive(Clone, Copy, Default)]
struct IdleState {
    keep_alives: usize,
    exiting: bool,
}

/// Counts the reasons to go on running. Once the daemon is exiting, it stays so.
#[derive(Clone)]
pub(crate) struct Idle {
    state: watch::Sender<IdleState>,
    /// The daemon exits when the last [`KeepAlive`] is dropped.
    pub until_idle: bool,
}

/// One reason to go on running.
pub(crate) struct KeepAlive(Idle);

impl Idle {
    pub(crate) fn new(until_idle: bool) -> Self {
        Self { state: watch::Sender::default(), until_idle }
    }

    /// In a daemon that is exiting this never returns, and the peer that waits starts another.
    pub(crate) async fn keep_alive(&self) -> KeepAlive {
        if self.is_exiting() {
            std::future::pending::<()>().await;
        }
        self.state.send_modify(|state| state.keep_alives += 1);
        KeepAlive(self.clone())
    }

    /// Resolves when a [`KeepAlive`] is next made or dropped.
    pub(crate) fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.subscribe();
        async move { drop(state.changed().await) }
    }

    pub(crate) fn is_exiting(&self) -> bool {
        self.state.borrow().exiting
    }

    pub(crate) fn set_exiting(&self) {
        self.state.send_modify(|state| state.exiting = true);
    }

    pub(crate) async fn exiting(&self) {
        drop(self.state.subscribe().wait_for(|state| state.exiting).await);
    }
}

impl Drop for KeepAlive {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| {
            state.keep_alives -= 1;
            state.exiting |= self.0.until_idle && state.keep_alives == 0;
        });
    }
}
