//! Measures the time from launch to the first response, and to the retry of a model call that a crash interrupted.

use std::{
    os::unix::net::UnixStream,
    path::Path,
    sync::mpsc,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{commands::succeeds, jobs, pueue::Pueue, report::*, support::*};

pub fn measure() {
    let mut pueue = Pueue::new();
    let mut of_pueue = || (millis_of(|| pueue.start()), pueue.stop()).0;
    for (jobs, mut tend) in [
        ("no jobs", jobs::stored(0)),
        ("10,000 jobs added by command", jobs::stored(10_000)),
        ("10,000 jobs in the config", jobs::declared(10_000)),
    ] {
        row(&format!("start to ready, {jobs}"), "ms", medians(|| to_ready(&mut tend), &mut of_pueue), "an empty pueue");
    }
    resumption();
}

pub fn await_socket(socket: &Path) {
    while UnixStream::connect(socket).is_err() {
        sleep(Duration::from_micros(200));
    }
}

/// Returns the milliseconds from launching the gateway until it has answered `status`.
pub fn to_ready(tend: &mut Tend) -> f64 {
    let took = millis_of(|| {
        tend.spawn(&[]);
        await_socket(&tend.path("state/control.sock"));
        succeeds(tend.command("status"));
    });
    tend.stop();
    took
}

fn resumption() {
    let (called, calls) = mpsc::channel();
    let model = Model::scripted(move |ask| {
        called.send(Instant::now()).unwrap();
        if ask.number % 2 == 0 { Say::Hang } else { Say::text("Done.") }
    });
    let [mut tend, mut beside] = [10_000; 2].map(jobs::stored);
    let job = "[jobs.brief]\nevery = '1d'\nprompt = 'Brief me.'\n[gateway]\ncrash_loop = { boots = 1000 }";
    tend.write("config.toml", model.config() + job);
    tend.start();
    let to_the_call = || {
        tend.run("jobs run brief");
        calls.recv().unwrap();
        tend.kill();
        let launched = Instant::now();
        tend.spawn(&[]);
        let took = calls.recv().unwrap() - launched;
        tend.settle();
        took.as_secs_f64() * 1e3
    };
    let both = medians(to_the_call, || to_ready(&mut beside));
    row("launch after SIGKILL to the resumed call, 10,000 jobs", "ms", both, "start to ready");
}
