//! Takes samples in turn, and prints them.

use std::time::Duration;
use std::{fmt, fs, thread};

/// The samples of one contender, in rising order.
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn new(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub fn nth(&self, index: usize) -> f64 {
        self.0[index]
    }

    pub fn percentile(&self, percent: usize) -> f64 {
        self.nth(self.0.len() * percent / 100)
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} ({:.3} to {:.3})", self.median(), self.0[0], self.0[self.0.len() - 1])
    }
}

/// A name, and a way to take one sample.
pub type Contender<'a> = (&'a str, &'a dyn Fn() -> f64);

/// The order in which `count` contenders are sampled: each once a round, starting one further on each time.
pub fn turns(rounds: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..rounds).flat_map(move |round| (0..count).map(move |step| (round + step) % count))
}

/// Samples the contenders in turn, and prints each beside the first. Returns the medians.
pub fn compare<const N: usize>(
    title: &str,
    rounds: usize,
    contenders: [Contender<'_>; N],
) -> [f64; N] {
    let mut values = [const { Vec::new() }; N];
    for turn in turns(rounds, N) {
        pause();
        values[turn].push(contenders[turn].1());
    }
    let samples = values.map(Samples::new);
    heading(&format!("{title}; median of {rounds}"));
    let base = samples[0].median();
    for ((name, _), samples) in contenders.iter().zip(&samples) {
        let (text, median) = (samples.to_string(), samples.median());
        line(name, format_args!("{text:32} {:+9.3} {:8.3} x", median - base, median / base));
    }
    samples.map(|samples| samples.median())
}

/// Lets the daemon and the kernel finish with the last session, which would slow what comes next.
pub fn pause() {
    thread::sleep(Duration::from_millis(500));
}

pub fn heading(title: &str) {
    println!("\n{title}");
}

pub fn line(name: &str, value: impl fmt::Display) {
    println!("  {name:44} {value}");
}

/// Prints a figure beside the most that it should be.
pub fn target(name: &str, value: f64, most: f64) {
    let verdict = if value <= most { "met" } else { "MISSED" };
    line(&format!("=> {name}"), format_args!("{value:.3}, at most {most:.3}: {verdict}"));
}

/// Prints what the figures are measured on.
pub fn machine() {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
    let models: Vec<_> =
        cpus.lines().filter_map(|line| line.strip_prefix("model name\t: ")).collect();
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    println!("{} x {}, Linux {}", models.len(), models[0], kernel.trim());
}
