//! Reads a guest's serial console for its result.

use std::io::{self, BufRead as _, BufReader};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// How long a guest may run.
const BOOT_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// Shows the console until the guest has finished, and returns how many tests passed.
pub fn watch(label: &str, output: impl io::Read + Send + 'static) -> Result<u32> {
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(output).split(b'\n').map_while(Result::ok).try_for_each(|l| sender.send(l))
    });
    let deadline = Instant::now() + BOOT_TIMEOUT;
    let mut console = Console::default();
    while console.status.is_none() {
        let line = match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) => line,
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => bail!("not finished after {BOOT_TIMEOUT:?}"),
        };
        let line = String::from_utf8_lossy(&line);
        console.read(line.trim_end());
        println!("[{label}] {}", line.trim_end());
    }
    console.verdict()
}

/// What a guest has said so far.
#[derive(Default)]
struct Console {
    passed: u32,
    status: Option<String>,
}

impl Console {
    fn read(&mut self, line: &str) {
        if let Some((_, counts)) = line.split_once("test result: ok. ") {
            self.passed += counts.split(' ').next().and_then(|n| n.parse().ok()).unwrap_or(0);
        } else if let Some(status) = line.strip_prefix("guest finished: ") {
            self.status = Some(status.into());
        }
    }

    fn verdict(self) -> Result<u32> {
        match self.status.as_deref() {
            Some("ok") => Ok(self.passed),
            Some(failure) => bail!("{failure}"),
            None => bail!("the guest died before it finished"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(output: &'static str) -> Result<u32> {
        watch("test", output.as_bytes())
    }

    #[test]
    fn only_a_guest_that_finishes_well_passes() {
        let good =
            "test result: ok. 2 passed;\r\ntest result: ok. 3 passed;\r\nguest finished: ok\r\n";
        assert_eq!(judge(good).unwrap(), 5);
        assert!(judge("guest finished: the script failed\n").is_err());
        assert!(judge("Kernel panic - not syncing\n").is_err());
    }
}
