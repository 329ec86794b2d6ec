//! What a gateway costs while nothing is due.

use std::{fs, path::Path, thread::sleep, time::Duration};

use rustix::fs::{Advice, fadvise};

use crate::{jobs, pueue::Pueue, report::*, support::*};

/// The threads that only the boot needed have ended by then, so the same ones are counted twice.
const SETTLES_WITHIN: Duration = Duration::from_secs(12);
const MINUTE: Duration = Duration::from_secs(60);

pub fn measure() {
    let mut pueue = Pueue::new();
    let mut gateways = [
        ("no jobs", jobs::stored(0)),
        ("1,000 jobs added by command", jobs::stored(1000)),
        ("1,000 jobs in the config", jobs::declared(1000)),
    ];
    [pueue.daemon_program(), env!("CARGO_BIN_EXE_tend").into()].iter().for_each(|program| uncache(program));
    pueue.start();
    for (_, tend) in &mut gateways {
        tend.start();
        tend.run("status");
    }
    sleep(SETTLES_WITHIN);
    let [.., (_, fullest)] = &gateways;
    let cpu = || [fullest.pid(), pueue.pid()].map(cpu_millis);
    let before = cpu();
    sleep(MINUTE);
    row("idle CPU time in a minute, 1,000 jobs", "ms", [0, 1].map(|which| cpu()[which] - before[which]), "pueue");
    for (jobs, tend) in &gateways {
        let resident = [tend.pid(), pueue.pid()].map(|pid| memory_kib(pid, "VmRSS") as f64 / 1024.0);
        row(&format!("idle memory, {jobs}"), "MiB", resident, "an empty pueue");
    }
}

/// As after a reboot. A file that has just been written may be cached in huge pieces, and those are mapped whole.
fn uncache(program: &Path) {
    let file = fs::File::open(program).unwrap();
    file.sync_all().unwrap();
    fadvise(file, 0, None, Advice::DontNeed).unwrap();
}

/// Of all its threads, by the scheduler's own count.
fn cpu_millis(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let counts = threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
    counts.map(|counts| counts.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6).sum()
}
