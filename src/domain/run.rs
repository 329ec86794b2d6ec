//! A run: one piece of work, from admission to a final status.

use super::{heartbeat, id::RunId, input::Input, plan::Plan, words};
use crate::calendar::Moment;

words! {
    pub enum Origin {
        Schedule = "schedule",
        Hook = "hook",
        Stream = "stream",
        OnExit = "on_exit",
        After = "after",
        Gmail = "gmail",
        /// `jobs run`.
        Manual = "manual",
        /// A scheduled tick.
        Heartbeat = "heartbeat",
        Wake = "wake",
        Chat = "chat",
        /// The continuation of a restart.
        Restart = "restart",
        Backfill = "backfill",
        /// `tend run`.
        Task = "task",
        /// It goes on from a lost run.
        Resolve = "resolve",
        Subagent = "subagent",
        /// An agent's `exec` in the background.
        Background = "background",
        /// A segment of one.
        Goal = "goal",
        Evaluation = "evaluation",
        /// The note of a completed goal in its agent's memory.
        Memo = "memo",
    }
}

impl Origin {
    /// Whether the clock admitted it.
    pub fn is_timed(self) -> bool {
        matches!(self, Self::Schedule | Self::Heartbeat)
    }

    /// Whether it has a place in its job's backlog.
    pub fn is_an_event(self) -> bool {
        matches!(self, Self::Hook | Self::Stream | Self::OnExit | Self::After | Self::Gmail)
    }

    /// What a skipped run counts.
    pub fn noun(self) -> &'static str {
        if self.is_an_event() { "event" } else { "slot" }
    }

    /// Whether a person asked for this very run, so that a pause lets it through.
    pub fn is_attended(self) -> bool {
        matches!(self, Self::Manual | Self::Chat | Self::Restart | Self::Task | Self::Resolve | Self::Memo)
    }
}

words! {
    pub enum Status {
        Queued = "queued",
        Running = "running",
        /// Parked until a retry, an approval or the end of its tasks. It holds no place in a pool.
        Waiting = "waiting",
        Succeeded = "succeeded",
        Failed = "failed",
        TimedOut = "timed_out",
        Cancelled = "cancelled",
        Lost = "lost",
        Skipped = "skipped",
    }
}

impl Status {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }

    /// The rest of a sentence that begins with the run.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Queued => "is queued",
            Self::Running => "is running",
            Self::Waiting => "is waiting",
            Self::Succeeded => "has succeeded",
            Self::Failed => "has failed",
            Self::TimedOut => "has timed out",
            Self::Cancelled => "was cancelled",
            Self::Lost => "is lost",
            Self::Skipped => "was skipped",
        }
    }
}

/// The order in which queued runs of one pool are claimed; within a rank, the oldest goes first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Rank {
    /// A tick that has done with giving way takes its lane next.
    Tick = 0,
    OnTime = 1,
    /// The newest missed slot, or an event. With the next rank, it takes at most half of a pool.
    Behind = 2,
    /// One of a series of past slots. The series is no overlap for a slot that is on time.
    Backlog = 3,
    /// An event that is not the first in its job's backlog, or whose job is disabled. No claim looks at it.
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

#[derive(Clone, Debug)]
pub struct NewRun {
    /// Given where it has to be known before the run is admitted.
    pub id: Option<RunId>,
    pub origin: Origin,
    /// The turn that asked for it.
    pub parent: Option<RunId>,
    pub job: Option<String>,
    pub due_at: Option<Moment>,
    pub plan: Plan,
    pub rank: Rank,
    pub not_before: Moment,
    /// Until then a tick gives way to its agent's other turns.
    pub yields_until: Moment,
    /// It is the only slot of its job.
    pub once: bool,
    /// It waits until its job's earlier runs have ended.
    pub in_line: bool,
    /// The idempotency key of the run that it goes on from.
    pub key: Option<String>,
    pub input: Option<Input>,
    pub asked_by: Option<String>,
    pub updates: Updates,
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
            not_before: Moment::AT_ONCE,
            yields_until: Moment::AT_ONCE,
            once: false,
            in_line: false,
            key: None,
            input: None,
            asked_by: None,
            updates: Updates::Silent,
        }
    }

    /// A wake waits a moment for others to merge with it, and shows in its heartbeat's history.
    pub fn wake(plan: Plan, now: Moment) -> Self {
        let job = plan.turn().map(|turn| heartbeat::job_name(&turn.agent));
        Self { job, not_before: now + heartbeat::WAKES_MERGE_WITHIN, ..Self::new(Origin::Wake, plan) }
    }

    /// Queued wakes with one key are one run.
    pub fn merge_key(&self) -> Option<String> {
        let turn = self.plan.turn().filter(|_| self.origin == Origin::Wake)?;
        if turn.is_checklist() { self.job.clone() } else { self.plan.event_key() }
    }
}

words! {
    pub enum Updates {
        DoneOnly = "done_only",
        StateChanges = "state_changes",
        /// That of a job's runs, which deliver for themselves.
        Silent = "silent",
    }
}
