//! Applies `Effect` values inside the transaction that caused them.

use super::{
    Result, Store, definitions, delegation, events, evidence, goals, heartbeats, jobs, notices, outbox, preambles,
    runs, sentinel, sessions, transcripts, tx::Tx,
};
use crate::domain::{effect::Effect, ending::Reason};

impl Store {
    /// Applies an effect in a transaction of its own. This is for an effect that is not part of a run's step.
    pub async fn apply(&self, effect: Effect) -> Result<()> {
        self.write("apply", move |tx: &Tx| apply(tx, [&effect])).await
    }
}

pub(super) fn apply<'a>(tx: &Tx, effects: impl IntoIterator<Item = &'a Effect>) -> Result<()> {
    effects.into_iter().try_for_each(|effect| match effect {
        Effect::Send(message) => outbox::queue(tx, message).map(drop),
        Effect::Notify(notice) => notices::send(tx, notice),
        Effect::Fault(fault_key, notice) => notices::fault(tx, fault_key, notice),
        Effect::MarkFailing(fault_key) => notices::mark_failing(tx, fault_key),
        Effect::Mend(fault_key, notice) => notices::mend(tx, fault_key, notice),
        Effect::Admit(run) => runs::admit(tx, run).map(drop),
        Effect::QueueEvent(event) => events::queue(tx, event),
        Effect::DropEvent { seq, is_consumed } => events::delete(tx, *seq, *is_consumed),
        Effect::Delegate(task) => delegation::admit(tx, task),
        Effect::ReportToParent { task, text } => delegation::report_to_parent(tx, task, text),
        Effect::CancelTasks { parent } => delegation::cancel_tasks(tx, parent),
        Effect::DefineJob { job, is_new: true, by } => definitions::add(tx, job, by),
        Effect::DefineJob { job, is_new: false, by } => definitions::edit(tx, job, by),
        Effect::RemoveJob { job, by } => definitions::remove(tx, job, by),
        Effect::Restart(sentinel) => sentinel::leave_for_an_agent(tx, sentinel),
        Effect::Summarise { session, until, text } => transcripts::summarise(tx, session, *until, text),
        Effect::ReturnEvent { seq, wait } => events::give_back(tx, *seq, *wait),
        Effect::Wake { agent } => events::wake(tx, agent),
        Effect::Remember { session, turn } => transcripts::append(tx, session, turn),
        Effect::MoveBehind { session, turn, seen } => transcripts::move_behind(tx, session, turn, *seen),
        Effect::Omit { turn, model, omission } => transcripts::omit(tx, turn, model, *omission),
        Effect::KeepPreamble(preamble) => preambles::insert(tx, preamble),
        Effect::MarkNoted { route, seq } => tx
            .execute("UPDATE chats SET noted_until = $2 WHERE route = $1 AND noted_until < $2", &[route, seq])
            .map(drop),
        Effect::AdvanceWatermark { job, due_at } => {
            let advance = "UPDATE jobs SET watermark = $2 WHERE name = $1 AND coalesce(watermark, 0) < $2";
            tx.execute(advance, &[job, due_at]).map(drop)
        }
        Effect::SetHealth { job, health } => jobs::set_health(tx, job, health),
        Effect::HoldQueued { job, until } => {
            let hold =
                "UPDATE runs SET not_before = $2 WHERE job = $1 AND ended_at IS NULL AND in_line AND NOT attended
                        AND attempt = 0 AND not_before < $2";
            tx.execute(hold, &[job, until]).map(drop)
        }
        Effect::SetGateHash { job, hash } => {
            tx.execute("UPDATE jobs SET gate_hash = $2 WHERE name = $1", &[job, hash]).map(drop)
        }
        Effect::Disable { job, why, notice } => jobs::disable(tx, job, *why, notice),
        Effect::Tombstone { session, run } => sessions::tombstone(tx, session, run),
        Effect::Retire { job, due_at, why } => jobs::retire(tx, job, *due_at, *why),
        Effect::MendOneShot { job } => jobs::mend_one_shot(tx, job),
        Effect::NoteRemark { job, text } => {
            tx.execute("UPDATE jobs SET remark = $2, remarked_at = $3 WHERE name = $1", &[job, text, &tx.now]).map(drop)
        }
        Effect::ReplaceScratch { agent, revision, text } => {
            heartbeats::replace_scratch(tx, agent, Some(*revision), text).map(drop)
        }
        Effect::SetGoal(update) => goals::set(tx, update),
        Effect::OrderGoal { goal, order, by } => goals::order(tx, goal, order, by),
        Effect::NoteEvidence { goal, run, deed } => {
            evidence::record(tx, goal, run, std::slice::from_ref(deed)).map(drop)
        }
        Effect::Withdraw(run) => runs::cancel(tx, run, Some(Reason::GoalChanged)),
        Effect::NoteAlert { agent, text } => heartbeats::note_alert(tx, agent, text),
    })
}
