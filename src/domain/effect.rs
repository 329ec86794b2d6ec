//! Consequences as values. The store applies them in the transaction of their cause.

use super::{
    conversation::{Exchange, Omission},
    event::NewEvent,
    goal::{Order, Pursuit},
    health::Health,
    id::{GoalId, RunId},
    job::{Disabled, Job},
    journal::Deed,
    message::NewMessage,
    notice::{Cause, Notice},
    restart::Sentinel,
    route::Route,
    run::NewRun,
    session::SessionKey,
    turn::request::Preamble,
};
use crate::calendar::{Moment, Span};

#[derive(Clone, Debug)]
pub enum Effect {
    Send(NewMessage),
    /// A notice that is always sent.
    Notify(Notice),
    /// A notice that folds with others of its cause.
    Fault(Cause, Notice),
    /// The cause fails, which shows among the troubles, but sends no notice.
    MarkFailing(Cause),
    /// The cause works. The notice is sent if the owner was told otherwise.
    Mend(Cause, Notice),
    Admit(NewRun),
    QueueEvent(NewEvent),
    DropEvent {
        seq: i64,
        /// A turn has dealt with it.
        is_consumed: bool,
    },
    /// Refuses the whole transaction if the turn, or its session, has its fill of tasks.
    Delegate(NewRun),
    /// For a turn that waits for its tasks. If that has ended, the owner gets `text`.
    ReportToParent {
        task: RunId,
        text: String,
    },
    CancelTasks {
        parent: RunId,
    },
    /// Adds a job, or replaces it if it is still at its revision. Refuses the whole transaction otherwise.
    DefineJob {
        job: Box<Job>,
        is_new: bool,
        by: String,
    },
    RemoveJob {
        job: String,
        by: String,
    },
    /// Refuses the whole transaction if it comes too soon after the last.
    Restart(Box<Sentinel>),
    /// `text` stands from now on for the session's turns up to that one.
    Summarise {
        session: SessionKey,
        until: i64,
        text: String,
    },
    /// Its turn failed, and another takes it after the wait.
    ReturnEvent {
        seq: i64,
        wait: Span,
    },
    /// Admits turns for the agent's events that are ready and untaken.
    Wake {
        agent: String,
    },
    Remember {
        session: SessionKey,
        turn: Exchange,
    },
    /// Moves the session's turns after the one numbered `seen` behind `turn`, which was not shown them.
    MoveBehind {
        session: SessionKey,
        turn: RunId,
        seen: i64,
    },
    /// Later turns leave that much of this one out of their requests to `model`.
    Omit {
        turn: RunId,
        model: String,
        omission: Omission,
    },
    KeepPreamble(Preamble),
    /// What jobs sent to this chat, up to that message, is now in its session's transcript.
    MarkNoted {
        route: Route,
        seq: i64,
    },
    AdvanceWatermark {
        job: String,
        due_at: Moment,
    },
    SetHealth {
        job: String,
        health: Health,
    },
    /// The slots that the job has queued back off with it.
    HoldQueued {
        job: String,
        until: Moment,
    },
    SetGateHash {
        job: String,
        hash: Option<String>,
    },
    /// Takes a job off its schedule. The notice is sent if it was on it, and replaces any that is held back.
    Disable {
        job: String,
        why: Disabled,
        notice: Notice,
    },
    /// The session takes no more turns until it is reset.
    Tombstone {
        session: SessionKey,
        run: RunId,
    },
    /// The one slot of a one-shot has had its run.
    Retire {
        job: String,
        due_at: Moment,
        why: Disabled,
    },
    /// A run by hand has done the work of a one-shot that had failed. Any other job stays as it is.
    MendOneShot {
        job: String,
    },
    /// The job has sent this text, which its model gave beside the quiet token.
    NoteRemark {
        job: String,
        text: String,
    },
    /// Refuses the whole transaction if the scratch is no longer at `revision`.
    ReplaceScratch {
        agent: String,
        revision: i64,
        text: String,
    },
    /// Refuses the whole transaction if its session has an open goal.
    SetGoal(Box<Pursuit>),
    /// Refuses the whole transaction if the goal does.
    OrderGoal {
        goal: GoalId,
        order: Order,
        by: String,
    },
    NoteEvidence {
        goal: GoalId,
        run: RunId,
        deed: Deed,
    },
    /// Cancels a run that its goal no longer wants.
    Withdraw(RunId),
    NoteAlert {
        agent: String,
        text: String,
    },
}
