//! Simulates the clock, the commands, the model and the message receiver. They fail at random, and count the effects
//! that reach them.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use fastrand::Rng;
use futures_util::{FutureExt, future::BoxFuture};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::id::RunId,
        message::{
            outbox::{MessageStatus, REPEAT_MARK},
            sending::{self, SendOutcome},
        },
        run::{
            journal::{Exit, Reply, StepResult, ToolCall},
            turn::request::{Message, Part},
        },
    },
    probe,
    store::{self, Store},
};

/// The duration of a hang, which is longer than any timeout.
const FOR_EVER: Duration = Duration::from_secs(100_000);

/// A dependency that is down for longer than any retries last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    /// The system that the commands work on is down, so each command fails immediately.
    Target,
    /// Each command hangs.
    Commands,
    Model,
    /// The model rejects every request, which counts against the job.
    Requests,
    /// The owner's channel is down.
    Channel,
}

impl Outage {
    pub const ALL: [Self; 5] = [Self::Target, Self::Commands, Self::Model, Self::Requests, Self::Channel];
}

pub struct World {
    /// An instant on the virtual timers, and what the wall clock showed at that instant.
    clock: Mutex<(Instant, Timestamp)>,
    state: Mutex<State>,
    /// The store, which is used to check that each effect was recorded before it began.
    pub store: OnceLock<Store>,
}

#[derive(Default)]
pub struct State {
    random: Rng,
    /// How many times the effect of each idempotency key has happened.
    pub effects: BTreeMap<String, u32>,
    /// How many times each message has arrived.
    pub deliveries_by_key: BTreeMap<String, u32>,
    /// The notices that have reached the owner's channel, each with its time.
    pub notices_received: Vec<(Timestamp, String)>,
    pub drops_reminders: bool,
    pub passed_checks: u32,
    pub outages: Vec<Outage>,
    /// Whether random failures are turned off.
    pub is_fault_free: bool,
    /// Violations of invariants. A worker's task would swallow a panic, so the `InvariantChecker` panics on these
    /// instead.
    pub violations: Vec<String>,
    pub trace: Vec<String>,
}

/// Runs a read on the simulation's direct store, which answers immediately. The read is `unconstrained` because tokio
/// would otherwise force a yield after many reads in a row.
pub fn read<T>(read: impl Future<Output = store::Result<T>>) -> Option<T> {
    tokio::task::unconstrained(read).now_or_never().unwrap().ok()
}

impl World {
    pub fn new(start: Timestamp, random: Rng) -> Self {
        let state = Mutex::new(State { random, ..State::default() });
        Self { clock: Mutex::new((Instant::now(), start)), state, store: OnceLock::new() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn time(&self) -> Timestamp {
        let (then, shown) = *self.clock.lock().unwrap();
        shown + TimeDelta::from_millis(then.elapsed().as_millis() as i64)
    }

    /// Moves the wall clock without moving the timers.
    pub fn jump(&self, by: TimeDelta) {
        self.clock.lock().map(|mut clock| clock.1 = clock.1 + by).unwrap();
    }

    pub fn trace(&self, what: impl std::fmt::Display) {
        let line = format!("{} {what}", self.time());
        self.state().trace.push(line);
    }

    fn store(&self) -> &Store {
        self.store.get().unwrap()
    }
}

impl State {
    /// Returns a random number from 0 to 99, where low numbers mean failures. It is always 99 while failures are turned
    /// off.
    fn roll(&mut self) -> u32 {
        if self.is_fault_free { 99 } else { self.random.u32(..100) }
    }

    fn after_random_delay<T: Send + 'static>(&mut self, max_seconds: u64, outcome: T) -> BoxFuture<'static, T> {
        sleep(Duration::from_millis(self.random.u64(..max_seconds * 1000))).map(|()| outcome).boxed()
    }

    fn take_effect(&mut self, key: &str) {
        let times = self.effects.entry(key.to_owned()).or_default();
        *times += 1;
        if *times > 1 {
            self.violations.push(format!("the effect of {key} was repeated"));
        }
    }
}

impl probe::World for World {
    fn now(&self) -> Timestamp {
        self.time()
    }

    fn command(&self, run: &RunId, script: &str, key: Option<&str>) -> BoxFuture<'static, Exit> {
        if let Some(millis) = script.strip_prefix("take ") {
            let done = Exit { code: Some(0), ..Exit::default() };
            return sleep(Duration::from_millis(millis.parse().unwrap())).map(|()| done).boxed();
        }
        let steps = read(self.store().run(run.clone())).unwrap().steps;
        self.trace(format_args!("{run} runs {script}"));
        let mut state = self.state();
        if steps.last().is_none_or(|step| step.result.is_some()) {
            state.violations.push(format!("{run} ran a command that was not written down first"));
        }
        let exit = |code, stdout: String| Exit { code: Some(code), stdout, ..Exit::default() };
        let roll = state.roll();
        match (script, script.strip_prefix("exec ").or(key)) {
            _ if state.outages.contains(&Outage::Commands) => {
                return sleep(FOR_EVER).map(move |()| exit(1, String::new())).boxed();
            }
            _ if roll < 12 || state.outages.contains(&Outage::Target) => {
                return state.after_random_delay(3, exit(1, String::new()));
            }
            ("check", _) if roll < 50 => return state.after_random_delay(3, exit(1, format!("gap {roll}"))),
            ("check", _) => state.passed_checks += 1,
            ("gate" | "idempotent", _) | (_, None) => {}
            (_, Some(key)) => state.take_effect(key),
        }
        let done = exit(0, format!("output {}", roll % 3));
        if roll < 15 { sleep(FOR_EVER).map(|()| done).boxed() } else { state.after_random_delay(25, done) }
    }

    fn ask(&self, messages: &[Message]) -> BoxFuture<'static, StepResult> {
        let opening = match messages.last() {
            Some(Message::User(parts)) if let [Part::Text(opening)] = &parts[..] => opening.as_str(),
            _ => "",
        };
        let key = opening.split_once(", key ").and_then(|(_, rest)| rest.split(']').next());
        let call = key.map(|key| ToolCall {
            id: "call".to_owned(),
            name: "exec".to_owned(),
            arguments: json!({"command": format!("exec {key}")}),
        });
        let mut state = self.state();
        let result = match state.roll() {
            _ if state.outages.contains(&Outage::Model) => {
                StepResult::Busy { error: "it answered 503".to_owned(), retry_after: None }
            }
            _ if state.outages.contains(&Outage::Requests) => StepResult::Invalid("it answered 400".to_owned()),
            ..5 => StepResult::Outage("its key is refused".to_owned()),
            5..8 | 11..20 => StepResult::Busy { error: "its reply was lost".to_owned(), retry_after: None },
            8..11 => StepResult::Invalid("it answered 400".to_owned()),
            _ if opening.contains("<criteria>") => StepResult::Reply(Reply {
                text: json!({"score": 1, "completed": true}).to_string(),
                ..Reply::default()
            }),
            roll => StepResult::Reply(Reply {
                text: format!("answer {roll}"),
                calls: Vec::from_iter(call),
                ..Reply::default()
            }),
        };
        state.after_random_delay(8, result)
    }

    fn send(&self, send: &sending::SendAttempt) -> BoxFuture<'static, SendOutcome> {
        let stored = read(self.store().message(send.message.clone())).unwrap();
        self.trace(format_args!("{} is sent", send.message));
        let mut state = self.state();
        if (stored.status, stored.tries) != (MessageStatus::Sending, send.try_number) {
            state.violations.push(format!("{} was sent before that was written down", send.message));
        }
        let roll = state.roll();
        let error = "simulated".to_owned();
        let (has_arrived, outcome) = match roll {
            _ if roll < 10 || state.outages.contains(&Outage::Channel) => {
                (false, SendOutcome::NotSent { error, retry_after: None })
            }
            10..12 => (false, SendOutcome::Rejected { error }),
            12..17 => (roll.is_multiple_of(2), SendOutcome::Unknown { error }),
            _ => (true, SendOutcome::Delivered { provider_id: send.idempotency_key() }),
        };
        if has_arrived
            && send.notice
            && !(state.drops_reminders && crate::domain::trouble::reminder::is_reminder(&send.text))
        {
            state.notices_received.push((self.time(), send.text.clone()));
        }
        let deliveries = state.deliveries_by_key.entry(send.idempotency_key()).or_default();
        let is_unmarked_repeat = has_arrived && *deliveries > 0 && !send.text.starts_with(REPEAT_MARK);
        *deliveries += u32::from(has_arrived);
        if is_unmarked_repeat {
            state.violations.push(format!("{} arrived twice", send.message));
        }
        state.after_random_delay(2, outcome)
    }
}
