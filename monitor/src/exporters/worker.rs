//! The thread of one output.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::watch;
use tokio::{runtime, time};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Order {
    Run,
    /// End as soon as there is nothing to do but wait.
    Finish,
    /// End after the present step.
    Stop,
}

/// What an output has been told.
pub(crate) struct Control(watch::Receiver<Order>);

impl Control {
    pub(crate) fn is_dismissed(&self) -> bool {
        *self.0.borrow() == Order::Stop
    }

    /// Waits for `event`, unless the output is to end first.
    pub(crate) async fn wait<T>(&mut self, event: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = event => Some(result),
            _ = self.0.wait_for(|order| *order != Order::Run) => None,
        }
    }

    /// Waits after `failures` in a row: twice as long each time, and at least what was `asked`.
    pub(crate) async fn back_off(&mut self, failures: u32, asked: Duration) -> Option<()> {
        let pause = FIRST_PAUSE.saturating_mul(1 << failures.min(16)).min(LONGEST_PAUSE);
        // So that a fleet does not return to a receiver all at once.
        let jitter = f64::from(jiff::Timestamp::now().subsec_microsecond() % 1000) / 2000.0;
        self.wait(time::sleep(pause.mul_f64(1.0 - jitter).max(asked))).await
    }
}

/// The place of one output, which is empty until it is configured.
#[derive(Default)]
pub(crate) struct Worker(Option<(watch::Sender<Order>, JoinHandle<()>)>);

impl Worker {
    /// Runs `work` on a thread where it may block, once the dismissed one before it has ended.
    pub(crate) fn start<F>(
        &mut self,
        name: &'static str,
        work: impl FnOnce(Control) -> F + Send + 'static,
    ) where
        F: Future<Output = ()>,
    {
        let before = self.0.take();
        let (control, heard) = watch::channel(Order::Run);
        let run = move || {
            if let Some((_, thread)) = before {
                let _ = thread.join();
            }
            match runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(work(Control(heard))),
                Err(error) => tracing::error!("cannot run the {name} export: {error}"),
            }
        };
        match thread::Builder::new().name(name.to_owned()).spawn(run) {
            Ok(thread) => self.0 = Some((control, thread)),
            Err(error) => tracing::error!("cannot start a thread for the {name} export: {error}"),
        }
    }

    pub(crate) fn dismiss(&self) {
        self.order(Order::Stop);
    }

    pub(crate) fn finish(&self) {
        self.order(Order::Finish);
    }

    fn order(&self, order: Order) {
        if let Some((control, _)) = self.0.as_ref().filter(|it| *it.0.borrow() != Order::Stop) {
            control.send_replace(order);
        }
    }

    pub(crate) async fn ended(self) {
        if let Some((control, _)) = self.0 {
            control.closed().await;
        }
    }
}
