//! The thread of one exporter.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::watch;
use tokio::{runtime, time};

const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Instruction {
    Run,
    /// End as soon as there is nothing to do but wait.
    Finish,
    /// End after the present step.
    Stop,
}

/// The exporter's end of the channel that tells it to finish or stop.
pub(crate) struct Control(watch::Receiver<Instruction>);

impl Control {
    pub(crate) fn is_stopped(&self) -> bool {
        *self.0.borrow() == Instruction::Stop
    }

    /// Waits for `event`, unless the exporter is to end first.
    pub(crate) async fn wait<T>(&mut self, event: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = event => Some(result),
            _ = self.0.wait_for(|instruction| *instruction != Instruction::Run) => None,
        }
    }

    /// Waits after `failures` in a row: twice as long each time, and at least what was `asked`.
    pub(crate) async fn back_off(&mut self, failures: u32, asked: Duration) -> Option<()> {
        let pause = INITIAL_BACKOFF.saturating_mul(1 << failures.min(16)).min(MAX_BACKOFF);
        // Jitter, so that the machines of a fleet do not all retry at once.
        let jitter = f64::from(jiff::Timestamp::now().subsec_microsecond() % 1000) / 2000.0;
        self.wait(time::sleep(pause.mul_f64(1.0 - jitter).max(asked))).await
    }
}

/// The thread of one exporter. It is empty until the exporter is first started.
#[derive(Default)]
pub(crate) struct ExportWorker(Option<(watch::Sender<Instruction>, JoinHandle<()>)>);

impl ExportWorker {
    /// Runs `work` on a thread where it may block. That thread first joins the stopped one before
    /// it, so two never use the same cursor file or port.
    pub(crate) fn start<F>(
        &mut self,
        name: &'static str,
        work: impl FnOnce(Control) -> F + Send + 'static,
    ) where
        F: Future<Output = ()>,
    {
        let before = self.0.take();
        let (control, receiver) = watch::channel(Instruction::Run);
        let run = move || {
            if let Some((_, thread)) = before {
                let _ = thread.join();
            }
            match runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(work(Control(receiver))),
                Err(error) => tracing::error!("cannot run the {name} export: {error}"),
            }
        };
        match thread::Builder::new().name(name.to_owned()).spawn(run) {
            Ok(thread) => self.0 = Some((control, thread)),
            Err(error) => tracing::error!("cannot start a thread for the {name} export: {error}"),
        }
    }

    pub(crate) fn stop(&self) {
        self.instruct(Instruction::Stop);
    }

    pub(crate) fn finish(&self) {
        self.instruct(Instruction::Finish);
    }

    /// `Stop` is final: no later instruction replaces it.
    fn instruct(&self, instruction: Instruction) {
        if let Some((control, _)) = self.0.as_ref().filter(|it| *it.0.borrow() != Instruction::Stop)
        {
            control.send_replace(instruction);
        }
    }

    pub(crate) async fn ended(self) {
        if let Some((control, _)) = self.0 {
            control.closed().await;
        }
    }
}
