//! Writes over time, in a bounded number of equal bins.

use jiff::Timestamp;

const MAX_BINS: usize = 160;

/// A histogram whose bins widen as time goes on.
pub(crate) struct Activity {
    start: Timestamp,
    bin_micros: u64,
    /// The writes in each bin.
    pub bins: Vec<u64>,
}

impl Activity {
    pub(crate) fn new(start: Timestamp) -> Self {
        Self { start, bin_micros: 100, bins: Vec::new() }
    }

    /// The bin of `time`, which lies beyond the last unless [`Activity::add`] has reached it.
    pub(crate) fn bin(&self, time: Timestamp) -> usize {
        (time.duration_since(self.start).as_micros().max(0) as u64 / self.bin_micros) as usize
    }

    pub(crate) fn add(&mut self, time: Timestamp, writes: u64) {
        while self.bin(time) >= MAX_BINS {
            self.bins = self.bins.chunks(2).map(|pair| pair.iter().sum()).collect();
            self.bin_micros *= 2;
        }
        let bin = self.bin(time);
        self.bins.resize(self.bins.len().max(bin + 1), 0);
        self.bins[bin] += writes;
    }
}
