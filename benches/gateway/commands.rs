//! Measures CLI commands from spawn to exit.

use std::process::{Command, Stdio};

use crate::{jobs, pueue::Pueue, report::*};

pub fn measure() {
    let (mut tend, pueue, mut added) = (jobs::stored(10_000), Pueue::serving(), 0..);
    tend.start();
    let both = medians(|| succeeds(tend.command("status")), || succeeds(pueue.command("status")));
    row("`status`, 10,000 jobs", "ms", both, "that of an empty pueue");
    let add = || succeeds(tend.command(&format!("jobs add new-{} --every 1d --run true", added.next().unwrap())));
    let both = medians(add, || succeeds(pueue.command("add --stashed true")));
    row("`jobs add`, 10,000 jobs", "ms", both, "pueue's `add`");
}

/// Runs the command, asserts that it succeeds, and returns how many milliseconds it took.
#[track_caller]
pub fn succeeds(mut command: Command) -> f64 {
    let mut status = None;
    let took = millis_of(|| status = command.stdout(Stdio::null()).stderr(Stdio::null()).status().ok());
    assert!(status.is_some_and(|status| status.success()), "{command:?}: {status:?}");
    took
}
