//! Collects samples and prints the table of results.

use std::time::Instant;

/// The number of samples per measurement. It is odd, so that the median is an actual sample.
const SAMPLES: usize = 41;

pub fn head() {
    println!("{:<58}{:>13}{:>13}{:>8}  beside is", "", "tend", "beside", "ratio");
}

pub fn row(what: &str, unit: &str, [tend, beside]: [f64; 2], beside_is: &str) {
    println!("{what:<58}{tend:>9.1} {unit:<3}{beside:>9.1} {unit:<3}{:>7.2}x  {beside_is}", tend / beside);
}

pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) * percent / 100]
}

/// Returns the median of each measurement. The two alternate, so that a busy moment on the machine affects both.
pub fn medians(one: impl FnMut() -> f64, other: impl FnMut() -> f64) -> [f64; 2] {
    medians_of(SAMPLES, one, other)
}

pub fn medians_of(count: usize, mut one: impl FnMut() -> f64, mut other: impl FnMut() -> f64) -> [f64; 2] {
    let (ones, others) = (0..count).map(|_| (one(), other())).unzip();
    [ones, others].map(|samples| percentile(samples, 50))
}

pub fn millis_of<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1e3
}
