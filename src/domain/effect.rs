//! Effects are state changes described as values. Rules return them, and the store applies them in the same transaction
//! as the change that caused them.

use super::{
    base::{
        id::{GoalId, RunId},
        session_key::SessionKey,
    },
    gateway::restart::RestartRecord,
    goal::{GoalAction, GoalUpdate},
    job::{DisabledReason, Job, health::Health},
    message::{
        attachment::File,
        failed_tool::FailedTool,
        notice::{FaultKey, Notice},
        outbox::NewMessage,
        route::Route,
    },
    run::{
        NewRun,
        journal::ToolRecord,
        system_event::NewSystemEvent,
        turn::{
            conversation::{Exchange, Omission},
            last_report::LastReport,
            request::Preamble,
        },
    },
};
use crate::calendar::{TimeDelta, Timestamp};

#[derive(Clone, Debug)]
pub enum Effect {
    Send(NewMessage),
    /// Sends a notice unconditionally.
    Notify(Notice),
    /// Records a failure and reports it. Repeated failures with the same key are combined into a few notices.
    ReportFault(FaultKey, Notice),
    /// Records a failure, so that it appears in the list of troubles, but sends no notice.
    MarkFailing(FaultKey),
    /// Clears a fault. The recovery notice is sent only if the owner was told of the fault.
    ClearFault(FaultKey, Notice),
    Admit(NewRun),
    QueueEvent(NewSystemEvent),
    /// Deletes a system event.
    DropEvent {
        seq: i64,
        /// Whether a turn has handled the event.
        is_consumed: bool,
    },
    /// Admits a task. Fails the whole transaction if the turn or its session already has the maximum number of tasks.
    Delegate(NewRun),
    /// Delivers a task's result to the turn that is waiting for it. If that turn has ended, the owner gets `text`.
    ReportToParent {
        task: RunId,
        text: String,
    },
    CancelTasks {
        parent: RunId,
    },
    /// Adds a job, or replaces it if its revision has not changed. Otherwise it fails the whole transaction.
    DefineJob {
        job: Box<Job>,
        is_new: bool,
        by: String,
    },
    /// Enables or disables a job. Fails the whole transaction if the job cannot be switched.
    SwitchJob {
        job: String,
        is_enabled: bool,
        by: String,
    },
    RemoveJob {
        job: String,
        by: String,
    },
    /// Requests a restart of the gateway. Fails the whole transaction if the previous restart was too recent.
    Restart(Box<RestartRecord>),
    /// Stores `text` as the summary that replaces the session's turns up to the one numbered `until`.
    Summarise {
        session: SessionKey,
        until: i64,
        text: String,
    },
    /// Requeues a system event whose turn failed. Another turn takes it after `wait`.
    RequeueEvent {
        seq: i64,
        wait: TimeDelta,
    },
    /// Admits turns for the agent's system events that are ready and that no turn has taken.
    Wake {
        agent: String,
    },
    /// Appends a turn to the session's transcript.
    AppendTurn {
        session: SessionKey,
        turn: Exchange,
    },
    /// Moves the session's turns that come after number `seen` to after `turn`, which did not see them.
    MoveTurnsAfter {
        session: SessionKey,
        turn: RunId,
        seen: i64,
    },
    /// Records which part of `turn` later turns must omit from their requests to `model`.
    Omit {
        turn: RunId,
        model: String,
        omission: Omission,
    },
    /// Stores an image of the result with which the effect is committed, and keeps it until the run has ended.
    KeepImage {
        run: RunId,
        image: File,
    },
    /// Stores a turn's system prompt and tools under their hash.
    StorePreamble(Preamble),
    /// Records that the messages that jobs sent to this chat, up to number `seq`, are in its session's transcript.
    MarkNoted {
        route: Route,
        seq: i64,
    },
    /// Raises the job's watermark, the due time of its latest successful run, to `due_at`.
    AdvanceWatermark {
        job: String,
        due_at: Timestamp,
    },
    SetHealth {
        job: String,
        health: Health,
    },
    /// Delays the job's queued runs until its backoff ends.
    DelayQueuedRuns {
        job: String,
        until: Timestamp,
    },
    SetGateHash {
        job: String,
        hash: Option<String>,
    },
    /// Disables a job. The notice is sent only if the job was enabled, and replaces any notice that is being held back.
    Disable {
        job: String,
        why: DisabledReason,
        notice: Notice,
    },
    /// Blocks the session from taking turns until it is reset.
    Tombstone {
        session: SessionKey,
        run: RunId,
    },
    /// Takes a one-shot job off the schedule, because its only slot has been run or skipped.
    RetireOneShot {
        job: String,
        due_at: Timestamp,
        why: DisabledReason,
    },
    /// Records that a manual run has done the work of a failed one-shot job. It has no effect on any other job.
    MarkOneShotDone {
        job: String,
    },
    /// Records that the job has sent this text, which its model wrote alongside the quiet token.
    RecordRemark {
        job: String,
        text: String,
    },
    /// Stores the report that the job's next turns are shown.
    RecordReport {
        job: String,
        report: Box<LastReport>,
    },
    /// Drops the job's last report if it was not delivered. Only its message shows that, and that is pruned in time.
    DropUndeliveredReport {
        job: String,
    },
    /// Records that the job's result has told of these tools' failure, so that a repeat of it can be suppressed.
    RecordFailedTools {
        job: String,
        failed: Vec<FailedTool>,
    },
    /// Replaces the agent's scratch. Fails the whole transaction if the scratch is no longer at `revision`.
    ReplaceScratch {
        agent: String,
        revision: i64,
        text: String,
    },
    /// Creates a goal. Fails the whole transaction if the session already has an open goal.
    SetGoal(Box<GoalUpdate>),
    /// Applies an action to a goal. Fails the whole transaction if the goal rejects the action.
    ApplyGoalAction {
        goal: GoalId,
        action: GoalAction,
        by: String,
    },
    /// Records a tool call as evidence for a goal.
    RecordEvidence {
        goal: GoalId,
        run: RunId,
        record: ToolRecord,
    },
    /// Cancels a run that its goal no longer needs.
    CancelGoalRun(RunId),
    /// Records the latest alert of the agent's heartbeat, so that a repeat of it can be suppressed.
    RecordAlert {
        agent: String,
        text: String,
    },
}
