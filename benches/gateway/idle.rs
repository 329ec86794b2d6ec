//! Measures the CPU time and memory that a gateway uses while nothing is due.

use std::{fs, path::Path, thread::sleep, time::Duration};

use rustix::fs::{Advice, fadvise};

use crate::{jobs, pueue::Pueue, report::*, support::*};

/// How long to wait before measuring. The threads that only the boot needs have exited by then, so both CPU samples
/// count the same threads.
pub const SETTLES_WITHIN: Duration = Duration::from_secs(12);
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

/// Evicts the program from the page cache, as a reboot would. A freshly written file may be cached in huge pages, which
/// are mapped whole and so inflate the resident size.
fn uncache(program: &Path) {
    let file = fs::File::open(program).unwrap();
    file.sync_all().unwrap();
    fadvise(file, 0, None, Advice::DontNeed).unwrap();
}

/// Returns the CPU time of all the process's threads, as the kernel's scheduler counts it.
fn cpu_millis(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let counts = threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
    counts.map(|counts| counts.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6).sum()
}
