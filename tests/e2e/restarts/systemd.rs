//! Tests what systemd hears during a restart and a stop.

use std::{
    os::unix::net::UnixDatagram,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use rustix::process::Signal;

use super::*;

/// The lines that a gateway has sent to its `NOTIFY_SOCKET`.
struct Systemd(Arc<Mutex<Vec<String>>>);

impl Systemd {
    fn start(tend: &mut Tend) -> Self {
        let (path, heard) = (tend.path("notify"), Arc::<Mutex<Vec<String>>>::default());
        let (socket, listener) = (UnixDatagram::bind(&path).unwrap(), Arc::downgrade(&heard));
        socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        thread::spawn(move || {
            let mut datagram = [0; 4096];
            while let (length, Some(heard)) = (socket.recv(&mut datagram).unwrap_or(0), listener.upgrade()) {
                heard.lock().unwrap().extend(String::from_utf8_lossy(&datagram[..length]).lines().map(str::to_owned));
            }
        });
        tend.start_installed(&[("NOTIFY_SOCKET", path.to_str().unwrap()), ("WATCHDOG_USEC", "600000")]);
        Self(heard)
    }

    /// Returns each value that was sent for this key.
    fn values(&self, key: &str) -> Vec<String> {
        let heard = self.0.lock().unwrap();
        heard.iter().filter_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.to_owned())).collect()
    }

    #[track_caller]
    fn await_pings(&self) {
        let so_far = self.values("WATCHDOG").len();
        until(|| self.values("WATCHDOG").len() >= so_far + 2);
    }
}

#[test]
fn the_watchdog_is_fed_throughout_a_restart_which_is_neither_a_stop_nor_a_crash() {
    let latch = Latch::default();
    let held = latch.clone();
    let model = Model::scripted(move |_| Say::text("Done.").after(&held));
    let jobs = format!("{BACKUP}[jobs.turn]\nat = '0s'\nprompt = 'Go.'");
    let mut tend = Tend::new(&format!("{}[gateway]\ncrash_loop = {{ boots = 2 }}{jobs}", model.config()));
    let systemd = Systemd::start(&mut tend);
    tend.first_line("backup");
    model.await_count(1);

    tend.install_wrapper("hold() if $is_check");
    let old = thread::scope(|scope| {
        let restart = scope.spawn(|| tend.begin_restart());
        tend.await_held_binary();
        tend.install_real_binary();
        systemd.await_pings();
        assert_eq!(tend.run("run --wait -- echo served"), "served\n");
        tend.release_binary();
        restart.join().unwrap()
    });
    await_state(&tend, "restarting");
    systemd.await_pings();
    latch.open();
    tend.await_restart(&old);
    systemd.await_pings();

    for _ in 0..2 {
        assert_eq!(tend.restart()["state"], "ready");
    }
    until(|| systemd.values("STATUS").last().is_some_and(|status| status == "ready"));
    assert_eq!((systemd.values("STOPPING"), tend.notices()), (Vec::new(), Vec::new()));
    tend.finish_backup();
}

#[test]
fn the_watchdog_is_fed_during_a_slow_migration() {
    let mut tend = Tend::new(BACKUP);
    let systemd = Systemd::start(&mut tend);
    tend.first_line("backup");
    tend.install_wrapper(
        "$ENV{TEND_TEST_MIGRATION} = 'CREATE TABLE later (n INTEGER) STRICT'; hold() unless $is_check",
    );
    let old = tend.begin_restart();
    tend.await_held_binary();
    // The migration has to wait for this lock.
    let database = rusqlite::Connection::open(tend.path("state/tend.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    tend.release_binary();
    systemd.await_pings();
    drop(database);
    tend.await_restart(&old);
    tend.finish_backup();
}

#[test]
fn a_stop_asks_systemd_for_as_much_time_as_the_drain_may_take() {
    let mut tend = Tend::new(&format!("[gateway]\ndrain = '2h'{BACKUP}"));
    let systemd = Systemd::start(&mut tend);
    tend.first_line("backup");
    tend.signal(Signal::TERM);
    let covers_the_drain = |micros: &String| micros.parse::<u128>().unwrap() > Duration::from_secs(7200).as_micros();
    until(|| systemd.values("EXTEND_TIMEOUT_USEC").iter().any(covers_the_drain));
    systemd.await_pings();
    tend.write("finish", "");
    assert!(tend.exit().success());
}
