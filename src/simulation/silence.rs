//! Simulates outside work that calls two jobs with `expect`, and now and then stops calling. The checks are that each
//! silence has one alarm and one recovery notice, and that Tend's own downtime raises no alarm.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use tokio::{sync::broadcast::Receiver, time::Instant};

use super::world::{World, read};
use crate::{
    bus::{Bus, Change},
    calendar::{Cron, TimeDelta, Timestamp, Zone},
    domain::{
        job::trigger::{
            event::TriggerEvent,
            expect::{Signal, state::MAX_INTERRUPTED_WAITS},
        },
        run::{Origin, Status, end::Reason},
    },
    store::Store,
};

pub const JOBS: &str = "[jobs.by-interval]\nhook = { secret = 'a-secret-of-a-caller' }\nexpect = '9h'\ngrace = '10m'\n\
                        [jobs.by-cron]\nhook = { secret = 'a-secret-of-a-caller' }\nexpect = '30 2,14 * * *'\n";
const INTERVAL: TimeDelta = TimeDelta::hours(9);
const CRON: &str = "30 2,14 * * *";
/// The longest wait of either job, with its grace, a DST change and a margin.
const LONGEST_WAIT: TimeDelta = TimeDelta::minutes(14 * 60 + 5);
/// The longest that the recovery notice of a flapping fault is held back, with a margin.
const LONGEST_HOLD: TimeDelta = TimeDelta::hours(25);
/// A gateway notices a jump of the clock within this time, so it sees only the sum of two jumps that are closer.
const JUMP_NOTICED_WITHIN: Duration = Duration::from_secs(11);
/// A call that is this late was due while the world stood still, in a suspend or between two gateways.
const LOST_AFTER: TimeDelta = TimeDelta::seconds(1);
/// A step back of this size is the correction of a wrong clock, after which no deadline stays in the future.
const CORRECTION: TimeDelta = TimeDelta::days(30);

pub struct Callers {
    world: Arc<World>,
    store: Store,
    zone: Zone,
    random: Rng,
    changes: Receiver<Change>,
    callers: [Caller; 2],
    last_look: (Timestamp, Instant),
    /// When the clock last jumped, and whether it has stepped back since a gateway last had time to notice.
    last_jump: Option<Instant>,
    has_stepped_back: bool,
    /// The latest time at which Tend was down or its clock jumped.
    disturbed_at: Timestamp,
}

#[derive(Default)]
struct Caller {
    job: &'static str,
    cron: Option<Cron>,
    next_at: Timestamp,
    /// How many of its next calls the caller leaves out.
    calls_to_skip: u32,
    last_heard_at: Timestamp,
    /// When a call last ended a silence.
    recovered_at: Timestamp,
    /// Whether an alarm would be justified, and how many calls were lost, since Tend last heard a call.
    may_alarm: bool,
    lost_calls: u32,
    has_alarm: bool,
    owner_thinks_silent: bool,
    /// Whether the last notice said that further news is held back.
    is_flapping: bool,
}

impl Callers {
    pub fn new(world: Arc<World>, store: Store, zone: Zone, seed: u64) -> Self {
        let now = world.time();
        let callers = [("by-interval", None), ("by-cron", CRON.parse().ok())].map(|(job, cron)| {
            let mut caller = Caller { job, cron, next_at: now, last_heard_at: now, ..Caller::default() };
            caller.next_at = caller.next_after(now, &zone);
            caller
        });
        Self {
            world,
            store,
            zone,
            random: Rng::with_seed(seed),
            changes: Bus::default().subscribe(),
            callers,
            last_look: (now, Instant::now()),
            last_jump: None,
            has_stepped_back: false,
            disturbed_at: now,
        }
    }

    /// Follows a gateway that is booting.
    pub fn listen_to(&mut self, bus: &Bus) {
        self.check_changes();
        self.changes = bus.subscribe();
        self.disturbed_at = self.disturbed_at.max(self.world.time());
    }

    /// Checks what has been committed, and makes the calls that are due. Returns when the next call is due.
    pub fn act(&mut self, is_draining: bool) -> Instant {
        self.check_changes();
        self.follow_clock();
        let now = self.world.time();
        if is_draining || self.store.write_fault().borrow().is_some() {
            self.disturbed_at = self.disturbed_at.max(now);
        }
        for index in 0..self.callers.len() {
            self.assert_nothing_is_overdue(&self.callers[index]);
            while self.callers[index].next_at <= now {
                self.call(index, is_draining);
            }
        }
        let next_at = self.callers.iter().map(|caller| caller.next_at).min().unwrap();
        Instant::now() + (next_at - now).to_std()
    }

    fn follow_clock(&mut self) {
        let (now, instant) = (self.world.time(), Instant::now());
        let (then, instant_then) = std::mem::replace(&mut self.last_look, (now, instant));
        let jump = now - (then + TimeDelta::from_millis((instant - instant_then).as_millis() as i64));
        if jump.abs() <= TimeDelta::from_millis(2) {
            return;
        }
        let is_blurred = self.last_jump.replace(instant).is_some_and(|last| instant - last < JUMP_NOTICED_WITHIN);
        let is_back = jump < TimeDelta::ZERO;
        let is_correction = is_back && jump.abs() > CORRECTION;
        self.disturbed_at = if is_correction { now } else { self.disturbed_at.max(now).max(then) };
        self.has_stepped_back = is_back || is_blurred && self.has_stepped_back;
        for caller in &mut self.callers {
            // A step back can hide a step forward, in which a call was lost.
            caller.may_alarm |= is_blurred && self.has_stepped_back;
            if is_back {
                caller.last_heard_at = caller.last_heard_at.min(now);
                caller.recovered_at = caller.recovered_at.min(now);
                caller.next_at =
                    if caller.cron.is_some() { caller.next_after(now, &self.zone) } else { caller.next_at + jump };
            }
        }
    }

    fn call(&mut self, index: usize, is_draining: bool) {
        let (now, is_fault_free) = (self.world.time(), self.world.state().is_fault_free);
        let caller = &mut self.callers[index];
        let is_lost = is_draining || now - caller.next_at > LOST_AFTER;
        caller.next_at = caller.next_after(caller.next_at, &self.zone);
        if is_fault_free {
            caller.calls_to_skip = 0;
        } else if !is_lost && caller.calls_to_skip == 0 && self.random.u32(..6) == 0 {
            caller.calls_to_skip = self.random.u32(1..6);
        }
        if caller.calls_to_skip > 0 {
            (caller.calls_to_skip, caller.may_alarm) = (caller.calls_to_skip - 1, true);
            return;
        }
        let event = TriggerEvent::new(caller.job, Origin::Hook, "a call".to_owned(), String::new());
        if is_lost || read(self.store.record_call(event, Signal::Success)).is_none() {
            caller.lost_calls += 1;
            return;
        }
        if std::mem::take(&mut caller.lost_calls) > 0 && !caller.has_alarm {
            self.world.trace(format_args!("{} has lost a call, with no alarm", caller.job));
        }
        if caller.has_alarm {
            caller.recovered_at = now;
        }
        (caller.last_heard_at, caller.may_alarm, caller.has_alarm) = (now, false, false);
        self.check_changes();
        let Caller { job, owner_thinks_silent, is_flapping, .. } = self.callers[index];
        assert!(!owner_thinks_silent || is_flapping, "{job} has called, and the owner has not heard of it");
    }

    fn check_changes(&mut self) {
        while let Ok(change) = self.changes.try_recv() {
            match change {
                Change::Run { id, status: Status::Failed, .. } => {
                    let run = read(self.store.run(id)).map(|detail| detail.run);
                    let job = run.filter(|run| run.reason == Some(Reason::Silence)).and_then(|run| run.job);
                    let caller = self.callers.iter_mut().find(|caller| Some(caller.job) == job.as_deref());
                    caller.into_iter().for_each(Caller::check_alarm);
                }
                Change::Message { id, route, .. } if route.is_inbox() => {
                    let text = read(self.store.message(id)).unwrap().text;
                    self.callers.iter_mut().for_each(|caller| caller.check_notice(&text, &self.world));
                }
                _ => {}
            }
        }
        for Caller { job, has_alarm, owner_thinks_silent, .. } in &self.callers {
            assert!(!has_alarm || *owner_thinks_silent, "{job} is silent, and the owner has not heard of it");
        }
    }

    fn assert_nothing_is_overdue(&self, caller: &Caller) {
        let (job, now) = (caller.job, self.world.time());
        let waited = now - self.disturbed_at.max(caller.last_heard_at);
        assert!(caller.has_alarm || waited <= LONGEST_WAIT, "{job} has been silent for {waited}, with no alarm");
        let is_held = caller.owner_thinks_silent && !caller.has_alarm;
        let held_for = now - self.disturbed_at.max(caller.recovered_at);
        assert!(!is_held || held_for <= LONGEST_HOLD, "{job} has called for {held_for}, with no recovery notice");
    }
}

impl Caller {
    fn next_after(&self, at: Timestamp, zone: &Zone) -> Timestamp {
        self.cron.as_ref().map_or(at + INTERVAL, |cron| cron.next_after(at, zone).unwrap())
    }

    fn check_alarm(&mut self) {
        let job = self.job;
        assert!(self.may_alarm || self.lost_calls >= MAX_INTERRUPTED_WAITS, "{job} has had a false alarm");
        assert!(!std::mem::replace(&mut self.has_alarm, true), "one silence of {job} has had two alarms");
    }

    fn check_notice(&mut self, text: &str, world: &World) {
        let job = self.job;
        if text.starts_with(&format!("Job \"{job}\" has gone silent")) {
            assert!(self.has_alarm, "{job} calls, and the owner hears that it is silent");
            (self.owner_thinks_silent, self.is_flapping) = (true, text.contains("It comes and goes"));
        } else if text.starts_with(&format!("Job \"{job}\" has recovered")) {
            world.trace(format_args!("{job} calls again"));
            assert!(!self.has_alarm, "{job} is silent, and the owner hears that it has recovered");
            assert!(std::mem::take(&mut self.owner_thinks_silent), "{job} has had a recovery notice too many");
        }
    }
}
