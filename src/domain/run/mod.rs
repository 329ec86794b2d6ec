//! The rules for runs. A run is one piece of work, from admission to a final status. This folder covers its plan, its
//! wait in the queue, the journal of its steps, its end, and its recovery after a crash.
//!
//! This file has the basic types of a run.

pub mod attempt;
pub mod audit;
pub mod command;
pub mod delegation;
pub mod display;
pub mod dry_run;
pub mod end;
pub mod gate;
pub mod handover;
pub mod input;
pub mod journal;
pub mod ledger;
pub mod open_run;
pub mod outage;
pub mod output;
pub mod parking;
#[cfg(test)]
pub mod pin;
pub mod plan;
pub mod queue;
pub mod recovery;
pub mod resolution;
pub mod start_error;
mod status;
pub mod system_event;
pub mod task;
pub mod turn;

pub use self::status::Status;
use self::{input::Input, plan::Plan};
use super::base::id::RunId;
use crate::{calendar::Timestamp, domain::base::string_enum};

string_enum! {
    /// What caused a run.
    pub enum Origin {
        Schedule = "schedule",
        /// The host has booted.
        Boot = "boot",
        Hook = "hook",
        Stream = "stream",
        OnExit = "on_exit",
        After = "after",
        Gmail = "gmail",
        /// A person ran `jobs run`.
        Manual = "manual",
        /// The run is a scheduled heartbeat tick.
        Heartbeat = "heartbeat",
        Wake = "wake",
        Chat = "chat",
        /// The run continues the work that requested a restart.
        Restart = "restart",
        Backfill = "backfill",
        /// A person ran `tend run`.
        Task = "task",
        /// The run continues a lost run.
        Resolve = "resolve",
        Subagent = "subagent",
        /// An agent called `exec` in the background.
        Background = "background",
        /// The run is a turn that works towards a goal.
        Goal = "goal",
        Evaluation = "evaluation",
        /// The run records a completed goal in its agent's memory.
        Memo = "memo",
    }
}

impl Origin {
    /// Returns whether the run was admitted by the scheduler's clock.
    pub fn is_timed(self) -> bool {
        matches!(self, Self::Schedule | Self::Heartbeat)
    }

    /// Returns whether an event triggered the run, in which case it waits in its job's backlog.
    pub fn is_event(self) -> bool {
        matches!(self, Self::Hook | Self::Stream | Self::OnExit | Self::After | Self::Gmail)
    }

    /// Returns the word for what a skipped run counts: "event" or "slot".
    pub fn noun(self) -> &'static str {
        if self.is_event() { "event" } else { "slot" }
    }

    /// Returns whether a person asked for this particular run. A pause does not hold back such a run.
    pub fn is_attended(self) -> bool {
        matches!(self, Self::Manual | Self::Chat | Self::Restart | Self::Task | Self::Resolve | Self::Memo)
    }
}

/// The order in which queued runs of one pool are claimed; within a rank, the oldest goes first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Rank {
    /// A heartbeat tick. Once it has stopped yielding to other turns, it is the next to take its session's lane.
    Tick = 0,
    OnTime = 1,
    /// The newest missed slot, or an event. This rank and the next together take at most half of a pool.
    Behind = 2,
    /// One of a series of past slots. These runs do not count as an overlap for a slot that is on time.
    Backlog = 3,
    /// An event that is not the first in its job's backlog, or whose job is disabled. Claims ignore this rank.
    Held = 4,
}

impl Rank {
    pub fn from_number(number: i64) -> Self {
        [Self::Tick, Self::OnTime, Self::Behind, Self::Held]
            .into_iter()
            .find(|&rank| rank as i64 == number)
            .unwrap_or(Self::Backlog)
    }
}

/// A run that is about to be admitted.
#[derive(Clone, Debug)]
pub struct NewRun {
    /// The id to use, if the caller needs to know it before the run is admitted.
    pub id: Option<RunId>,
    pub origin: Origin,
    /// The turn that started this run.
    pub parent: Option<RunId>,
    pub job: Option<String>,
    pub due_at: Option<Timestamp>,
    pub plan: Plan,
    pub rank: Rank,
    pub not_before: Timestamp,
    /// Until this time, a heartbeat tick lets its agent's other turns go first.
    pub yields_until: Timestamp,
    /// Whether the run is the only slot of a one-shot job.
    pub is_one_shot: bool,
    /// Whether the run waits until its job's earlier runs have ended.
    pub waits_for_earlier_runs: bool,
    /// The idempotency key of the run that this one continues.
    pub inherited_key: Option<String>,
    pub input: Option<Input>,
    pub asked_by: Option<String>,
    pub updates: UpdatePolicy,
}

impl NewRun {
    pub fn new(origin: Origin, plan: Plan) -> Self {
        Self {
            id: None,
            origin,
            parent: None,
            job: None,
            due_at: None,
            plan,
            rank: Rank::OnTime,
            not_before: Timestamp::IMMEDIATELY,
            yields_until: Timestamp::IMMEDIATELY,
            is_one_shot: false,
            waits_for_earlier_runs: false,
            inherited_key: None,
            input: None,
            asked_by: None,
            updates: UpdatePolicy::Silent,
        }
    }

    /// Returns the key by which queued wakes are merged into one run. Other runs have no key.
    pub fn merge_key(&self) -> Option<String> {
        let turn = self.plan.turn().filter(|_| self.origin == Origin::Wake)?;
        if turn.is_checklist() { self.job.clone() } else { self.plan.event_key() }
    }
}

string_enum! {
    /// Which of a task's status changes are reported to whoever started it.
    pub enum UpdatePolicy {
        DoneOnly = "done_only",
        StateChanges = "state_changes",
        /// Nothing is reported. A job's runs use this, because they deliver their own results.
        Silent = "silent",
    }
}
