//! Applies each `Effect` that a rule returned, inside the transaction of its cause.

use super::{
    act_on_goal, add_job, cancel_run, cancel_subtasks, delete_system_event, disable_job, edit_job, remove_job,
    set_goal, switch_job,
};
use crate::{
    domain::{effect::Effect, run::end::Reason},
    store::{
        Result,
        db::tx::Tx,
        tables::{
            evidence, files, heartbeats,
            jobs::{self, reports},
            outbox, restart, runs, sessions, steps, subtasks, system_events, transcripts,
        },
    },
};

pub fn apply_effects<'a>(tx: &Tx, effects: impl IntoIterator<Item = &'a Effect>) -> Result<()> {
    effects.into_iter().try_for_each(|effect| match effect {
        Effect::Send(message) => outbox::queue(tx, message).map(drop),
        Effect::Notify(notice) => outbox::notify(tx, notice),
        Effect::ReportFault(fault_key, notice) => outbox::report_fault(tx, fault_key, notice),
        Effect::MarkFailing(fault_key) => outbox::mark_failing(tx, fault_key),
        Effect::ClearFault(fault_key, notice) => outbox::report_recovery(tx, fault_key, notice),
        Effect::Admit(run) => runs::admit(tx, run).map(drop),
        Effect::QueueEvent(event) => system_events::queue(tx, event),
        Effect::DropEvent { seq, is_consumed } => delete_system_event(tx, *seq, *is_consumed),
        Effect::Delegate(task) => subtasks::admit(tx, task),
        Effect::ReportToParent { task, text } => subtasks::report_to_parent(tx, task, text),
        Effect::CancelTasks { parent } => cancel_subtasks(tx, parent),
        Effect::DefineJob { job, is_new: true, by } => add_job(tx, job, by),
        Effect::DefineJob { job, is_new: false, by } => edit_job(tx, job, by),
        Effect::SwitchJob { job, is_enabled, by } => switch_job(tx, job, *is_enabled, by),
        Effect::RemoveJob { job, by } => remove_job(tx, job, by),
        Effect::Restart(record) => restart::request_for_agent(tx, record),
        Effect::Summarise { session, until, text } => transcripts::set_summary(tx, session, *until, text),
        Effect::RequeueEvent { seq, wait } => system_events::requeue(tx, *seq, *wait),
        Effect::Wake { agent } => system_events::wake(tx, agent),
        Effect::AppendTurn { session, turn } => transcripts::append(tx, session, turn),
        Effect::MoveTurnsAfter { session, turn, seen } => {
            transcripts::move_unseen_turns_after(tx, session, turn, *seen)
        }
        Effect::Omit { turn, model, omission } => transcripts::record_omission(tx, turn, model, *omission),
        Effect::KeepImage { run, image } => {
            files::put(tx, image).and_then(|()| files::keep_for_run(tx, &image.attachment, run))
        }
        Effect::StorePreamble(preamble) => steps::insert_preamble(tx, preamble),
        Effect::MarkNoted { route, seq } => tx
            .execute("UPDATE chats SET noted_until = $2 WHERE route = $1 AND noted_until < $2", &[route, seq])
            .map(drop),
        Effect::AdvanceWatermark { job, due_at } => {
            let advance = "UPDATE jobs SET watermark = $2 WHERE name = $1 AND coalesce(watermark, 0) < $2";
            tx.execute(advance, &[job, due_at]).map(drop)
        }
        Effect::SetHealth { job, health } => jobs::set_health(tx, job, health),
        Effect::DelayQueuedRuns { job, until } => {
            let hold = "UPDATE runs SET not_before = $2, is_backing_off = TRUE
                        WHERE job = $1 AND ended_at IS NULL AND in_line AND NOT attended AND attempt = 0 AND not_before < $2";
            tx.execute(hold, &[job, until]).map(drop)
        }
        Effect::SetGateHash { job, hash } => {
            tx.execute("UPDATE jobs SET gate_hash = $2 WHERE name = $1", &[job, hash]).map(drop)
        }
        Effect::Disable { job, why, notice } => disable_job(tx, job, *why, notice),
        Effect::Tombstone { session, run } => sessions::tombstone(tx, session, run),
        Effect::RetireOneShot { job, due_at, why } => jobs::retire_one_shot(tx, job, *due_at, *why),
        Effect::MarkOneShotDone { job } => jobs::mark_one_shot_done(tx, job),
        Effect::RecordRemark { job, text } => {
            tx.execute("UPDATE jobs SET remark = $2, remarked_at = $3 WHERE name = $1", &[job, text, &tx.now]).map(drop)
        }
        Effect::RecordReport { job, report } => reports::record_report(tx, job, report),
        Effect::DropUndeliveredReport { job } => reports::drop_if_undelivered(tx, job),
        Effect::RecordFailedTools { job, failed } => reports::record_failures(tx, job, failed),
        Effect::ReplaceScratch { agent, revision, text } => {
            heartbeats::replace_scratch(tx, agent, Some(*revision), text).map(drop)
        }
        Effect::SetGoal(update) => set_goal(tx, update),
        Effect::ApplyGoalAction { goal, action, by } => act_on_goal(tx, goal, action, by),
        Effect::RecordEvidence { goal, run, record } => {
            evidence::record(tx, goal, run, std::slice::from_ref(record)).map(drop)
        }
        Effect::CancelGoalRun(run) => cancel_run(tx, run, Some(Reason::GoalChanged)),
        Effect::RecordAlert { agent, text } => heartbeats::record_alert(tx, agent, text),
    })
}
