//! Injects the simulation's faults: crashes, freezes, stops, clock jumps, a full disk and outages.

use std::time::Duration;

use tokio::time::sleep;

use super::{
    driver::{Gateway, Simulation},
    world::Outage,
};
use crate::{
    calendar::TimeDelta,
    domain::gateway::phase::Phase,
    store::{StoreError, simulated::PendingTransaction},
};

/// The transactions that a worker makes on a run or a send that it has claimed. These must be fenced.
const FENCED: [&str; 6] = ["begin_step", "finish_step", "finish_run", "park_run", "interrupt_run", "settle_send"];

impl Simulation {
    /// Lets the gateway work up to a random write, and injects a fault there. Returns the gateway that is running
    /// afterwards.
    pub async fn next_fault(&mut self, mut gateway: Gateway) -> Gateway {
        let writes = self.random.usize(..80);
        let next = Vec::from_iter(self.work(&mut gateway, TimeDelta::hours(20), writes).await);
        self.wake_stale_workers(&gateway).await;
        self.checker.assert_rows_are_sound();
        // An outage lasts through the next few faults.
        self.world.state().outages.retain(|_| self.random.u32(..4) > 0);
        match self.random.u32(..120) {
            0..40 => return self.replace_gateway(gateway, next).await,
            40..62 => self.jump(&gateway, "a suspend", TimeDelta::days(5)),
            62..68 => self.jump(&gateway, "a small step back", TimeDelta::hours(-20)),
            68..71 => self.jump(&gateway, "a large step back", TimeDelta::days(-4)),
            71..73 => {
                self.commit(next);
                self.wrong_clock(&mut gateway).await;
                return gateway;
            }
            73..80 if *gateway.is_ready.borrow() => {
                self.world.trace("the disk is full");
                self.disk.set_full(true);
                self.commit(next);
                let length = self.random_duration(TimeDelta::seconds(90));
                self.work(&mut gateway, length, usize::MAX).await;
                self.disk.set_full(false);
                return gateway;
            }
            80..92 => {
                self.commit(next);
                self.begin_outage(&mut gateway).await;
                return gateway;
            }
            92..95 => {
                self.commit(next);
                self.run_fault_free_day(&mut gateway).await;
                self.world.state().is_fault_free = false;
                return gateway;
            }
            _ => self.operate().await,
        }
        self.commit(next);
        gateway
    }

    /// Crashes, freezes or stops the gateway, and boots a new one after a random downtime.
    async fn replace_gateway(&mut self, mut gateway: Gateway, mut next: Vec<PendingTransaction>) -> Gateway {
        let how = ["a crash before", "a crash after", "a freeze at", "a stop at", "a hurried stop at"]
            [self.random.usize(..5)];
        self.world.trace(format_args!("{how} {:?}", next.first().map(PendingTransaction::name)));
        match how {
            "a crash before" => gateway.task.abort(),
            "a crash after" => {
                gateway.task.abort();
                next.iter_mut().for_each(|pending| pending.is_unanswered = true);
                self.commit(std::mem::take(&mut next));
            }
            "a freeze at" => {}
            _ => {
                gateway.bus.set_phase(*self.random.choice(&[Phase::Draining, Phase::DrainEnding]).unwrap());
                gateway.stages.drain.cancel();
                if how == "a hurried stop at" {
                    gateway.stages.interrupt.cancel();
                }
                self.commit(std::mem::take(&mut next));
                self.work(&mut gateway, TimeDelta::hours(2), usize::MAX).await;
                assert!(gateway.task.is_finished(), "the drain did not end");
            }
        }
        sleep(Duration::from_secs(1)).await;
        if how == "a freeze at" {
            self.stale.push((gateway, next));
        }
        let longest = [TimeDelta::seconds(5), TimeDelta::seconds(5), TimeDelta::hours(3), TimeDelta::days(6)]
            [self.random.usize(..4)];
        let downtime = self.random_duration(longest);
        self.world.jump(downtime);
        self.boot()
    }

    /// Runs the pending writes of the frozen gateways, and asserts that they are fenced off. An admission belongs to no
    /// claim, so it may succeed if it is still current.
    async fn wake_stale_workers(&mut self, current: &Gateway) {
        if !*current.is_ready.borrow() {
            return;
        }
        for (mut gateway, mut held) in std::mem::take(&mut self.stale) {
            held.extend(std::iter::from_fn(|| gateway.waiting.try_recv().ok()));
            gateway.task.abort();
            for mut pending in held {
                pending.is_unanswered = true;
                let name = pending.name();
                if FENCED.contains(&name) || name == "admit_occurrences" {
                    self.world.trace(format_args!("a stale write: {name}"));
                    let outcome = self.commit(vec![pending]).remove(0);
                    let is_refused = matches!(outcome, Err(StoreError::Fenced));
                    assert!(is_refused || name == "admit_occurrences", "a stale worker's {name} was not fenced off");
                }
            }
        }
    }

    fn jump(&mut self, gateway: &Gateway, what: &str, limit: TimeDelta) {
        let by = self.random_duration(limit);
        self.jump_by(gateway, what, by);
    }

    fn jump_by(&mut self, gateway: &Gateway, what: &str, by: TimeDelta) {
        self.checker.check_changes();
        self.world.trace(format_args!("{what}, by {}", by.abs()));
        self.world.jump(by);
        // This stands in for the gateway's own clock check, which would cost the simulation a wake-up every 10 s.
        let bus = gateway.bus.clone();
        let noticed_after = self.random_duration(TimeDelta::seconds(10));
        tokio::spawn(async move {
            sleep(noticed_after.to_std()).await;
            bus.notify_clock_jump();
        });
    }

    async fn wrong_clock(&mut self, gateway: &mut Gateway) {
        let error = TimeDelta::days(self.random.i64(31..200) * [1, -1][self.random.usize(..2)]);
        let length = self.random_duration(TimeDelta::hours(6));
        self.jump_by(gateway, "a wrong clock", error);
        self.work(gateway, length, usize::MAX).await;
        self.jump_by(gateway, "its correction", error * -1);
    }

    async fn begin_outage(&mut self, gateway: &mut Gateway) {
        let outage = Outage::ALL[self.random.usize(..Outage::ALL.len())];
        self.world.trace(format_args!("an outage of: {outage:?}"));
        self.world.state().outages.push(outage);
        if outage != Outage::Channel {
            let calls = self.random.usize(..16);
            self.call_hook(calls).await;
        }
        let longest = [TimeDelta::minutes(20), TimeDelta::hours(8), TimeDelta::days(2)][self.random.usize(..3)];
        let length = self.random_duration(longest);
        self.work(gateway, length, usize::MAX).await;
    }

    /// Returns a random duration between zero and `limit`, which may be negative.
    pub fn random_duration(&mut self, limit: TimeDelta) -> TimeDelta {
        TimeDelta::from_millis(self.random.i64(0..limit.abs().millis()) * limit.millis().signum())
    }
}
