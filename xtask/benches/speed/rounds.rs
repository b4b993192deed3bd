//! Compares contenders round by round, so that a slow spell of the machine touches them alike.

use std::fmt;
use std::ops::{Div, Sub};

use crate::bench::Bench;
use crate::figures::{Contender, Samples, heading, line, pause, turns};

/// One figure for each round, in their order.
#[derive(Clone)]
pub struct Rounds(Vec<f64>);

impl Rounds {
    fn with(&self, other: &Self, combine: fn(f64, f64) -> f64) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(&a, &b)| combine(a, b)).collect())
    }

    /// The median, and the ends of its 95% confidence interval. That is the sign test's, which assumes
    /// nothing of the distribution, and needs six rounds.
    fn estimate(&self) -> [f64; 3] {
        let (samples, count) = (Samples::new(self.0.clone()), self.0.len());
        assert!(count >= 6, "too few rounds for a confidence interval");
        // The chance that exactly `left_out + 1` samples lie below the true median, and that no more do.
        let mut exactly = count as f64 / 2f64.powi(count as i32);
        let (mut at_most, mut left_out) = (exactly + exactly / count as f64, 0);
        while at_most <= 0.025 {
            left_out += 1;
            exactly *= (count - left_out) as f64 / (left_out + 1) as f64;
            at_most += exactly;
        }
        [samples.median(), samples.nth(left_out), samples.nth(count - 1 - left_out)]
    }

    pub fn show(&self, name: &str) {
        line(&format!("=> {name}"), self);
    }

    /// Prints it beside the most that it should be.
    pub fn target(&self, name: &str, most: f64) {
        let verdict = match self.estimate() {
            [_, _, high] if high <= most => "met",
            [_, low, _] if low > most => "MISSED",
            _ => "cannot be told from the noise",
        };
        line(&format!("=> {name}"), format_args!("{self}, at most {most}: {verdict}"));
    }
}

impl Sub for &Rounds {
    type Output = Rounds;

    fn sub(self, other: Self) -> Rounds {
        self.with(other, |a, b| a - b)
    }
}

impl Div for &Rounds {
    type Output = Rounds;

    fn div(self, other: Self) -> Rounds {
        self.with(other, |a, b| a / b)
    }
}

impl fmt::Display for Rounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, low, high] = self.estimate();
        f.pad(&format!("{median:.3} [{low:.3}, {high:.3}]"))
    }
}

/// What `time` adds to `bare`, over what `peer` adds.
pub fn added_over(time: &Rounds, peer: &Rounds, bare: &Rounds) -> Rounds {
    &(time - bare) / &(peer - bare)
}

/// Samples each contender once a round, and prints each with the processor time that the daemon took
/// for a sample, what it did afterwards included.
pub fn paired<const N: usize>(
    bench: &Bench,
    title: &str,
    rounds: usize,
    contenders: [Contender<'_>; N],
) -> [Rounds; N] {
    let (mut times, mut of_daemon) = ([const { Vec::new() }; N], [const { Vec::new() }; N]);
    pause();
    for turn in turns(rounds, N) {
        let before = bench.daemon_seconds();
        times[turn].push(contenders[turn].1());
        pause();
        of_daemon[turn].push(bench.daemon_seconds() - before);
    }
    heading(&format!("{title}; median of {rounds} [95% confidence]"));
    let times = times.map(Rounds);
    for (((name, _), time), of_daemon) in contenders.iter().zip(&times).zip(of_daemon) {
        let (added, seconds) = (time - &times[0], Samples::new(of_daemon).median());
        line(name, format_args!("{time:34} added {added:32} daemon {seconds:.2} s"));
    }
    times
}
