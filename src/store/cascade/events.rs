//! Admits a job's events as runs, moves its backlog forward, and deletes system events.

use super::{apply_effects, end_run, load_or_write_off_run};
use crate::{
    bus::Worker,
    calendar::{SlotRange, Timestamp},
    domain::{
        base::{id::RunId, problem::Problem},
        job::{
            DisabledReason, Job,
            trigger::{
                admission::{self, BacklogDecision, EventSkip, UNREADABLE_EVENT_DETAIL},
                event::{self, AdmitOutcome, MAX_BACKLOG_EVENTS, TriggerEvent},
                source::EventSource,
                watch,
            },
        },
        run::{
            NewRun, Origin, Rank,
            end::{Reason, RunEnd},
            input::Input,
            plan::Plan,
            system_event::{self, SystemEvent},
        },
    },
    store::{
        Result, StoreError,
        db::tx::Tx,
        tables::{
            chats, jobs, outbox, runs,
            skips::{self, SkipCause},
            system_events,
            triggers::{backlog, inputs},
        },
    },
};

/// Admits an event to `job` and records its key. Refuses the event if the job does not accept it.
pub fn admit_event(tx: &Tx, job: &Job, event: &TriggerEvent) -> Result<AdmitOutcome> {
    let TriggerEvent { job: name, origin, key, .. } = event;
    // An event that a watcher has already read cannot be returned to its source, so it is queued even for a disabled
    // job.
    let is_accepted = job.accepts_events() || !matches!(origin, Origin::Hook | Origin::After);
    let Some(binding) =
        job.definition.event_binding.as_ref().filter(|binding| is_accepted && binding.source.origin() == *origin)
    else {
        let problem = Problem::conflict(format!("job {name:?} is disabled, and takes no events"));
        return Err(problem.hint(format!("See `tend why {name}`.")).into());
    };
    if *origin == Origin::Hook {
        apply_effects(tx, [&watch::recovered(name, &binding.plan)])?;
    }
    let Some(run) = run_for_event(tx, job, &binding.plan, event)? else { return Ok(AdmitOutcome::BacklogFull) };
    backlog::record_key(tx, name, key.as_ref(), &run)?;
    Ok(AdmitOutcome::Run(run))
}

/// Makes the first event in the backlog claimable once the job's backoff and its `min_gap` have passed. If the job is
/// not active, all its events are held instead.
pub fn advance_backlog(tx: &Tx, job: &Job) -> Result<()> {
    let (name, Some(binding)) = (&job.definition.name, &job.definition.event_binding) else { return Ok(()) };
    if !job.is_active() {
        return backlog::hold_backlog(tx, name);
    }
    let first = "SELECT seq, rank FROM backlog WHERE job = $1 ORDER BY seq LIMIT 1";
    let seq: i64 = match tx.first(first, &[name], |row| Ok((row.get("seq")?, row.get("rank")?)))? {
        None if backlog::length(tx, name)? > MAX_BACKLOG_EVENTS / 2 => return Ok(()),
        None => return apply_effects(tx, [&event::backlog_cleared(name, &binding.plan)]),
        Some((seq, Rank::Held)) => seq,
        Some(_) => return Ok(()),
    };
    let mut not_before = jobs::health(tx, name)?.backs_off_until(tx.now).unwrap_or(Timestamp::IMMEDIATELY);
    if let EventSource::Stream { min_gap, .. } = binding.source {
        let last_start = "SELECT attempts.started_at FROM runs CROSS JOIN attempts
                          WHERE job = $1 AND seq < $2 AND origin = 'stream' AND run = id AND number = 1
                          ORDER BY seq DESC LIMIT 1";
        let last_start: Option<Timestamp> = tx.scalar(last_start, &[name, &seq])?;
        not_before = last_start.map_or(not_before, |at| not_before.max(at.min(tx.now) + min_gap));
    }
    tx.wake(Worker::Runner);
    let release =
        "UPDATE runs SET rank = $2, not_before = CASE WHEN attempt = 0 THEN $3 ELSE not_before END WHERE seq = $1";
    tx.fenced(release, &[&seq, &Rank::Behind, &not_before])
}

/// Advances the backlog of the named job, after one of its events has been dealt with.
pub fn advance_backlog_of(tx: &Tx, job: &str) -> Result<()> {
    jobs::find_readable(tx, job)?.map_or(Ok(()), |job| advance_backlog(tx, &job))
}

/// Updates the backlog after its job has changed. Events that have not started are held while the job is inactive, and
/// they run the job's latest plan.
pub fn sync_backlog_with_job(tx: &Tx, old: &Job, job: &Job) -> Result<()> {
    let name = &job.definition.name;
    let Some(binding) = &job.definition.event_binding else { return withdraw_backlog(tx, name) };
    if job.definition.event_binding != old.definition.event_binding {
        backlog::replan_backlog(tx, name, &*chats::resolve_last_route(tx, &binding.plan)?)?;
    }
    backlog::hold_backlog(tx, name)?;
    advance_backlog(tx, job)
}

/// Ends the idle runs in the backlog of a job that was removed or no longer has an event trigger. The keys of events
/// that never started are deleted, so that such an event is not a duplicate if it is sent again.
pub fn withdraw_backlog(tx: &Tx, job: &str) -> Result<()> {
    let delete_unstarted_keys =
        "DELETE FROM event_keys WHERE job = $1 AND run IN (SELECT id FROM backlog WHERE job = $1 AND attempt = 0)";
    tx.execute(delete_unstarted_keys, &[&job])?;
    let waiting: Vec<RunId> = tx.column("SELECT id FROM backlog WHERE job = $1 AND is_idle", &[&job])?;
    let mut notice = None;
    for id in &waiting {
        let Some(run) = load_or_write_off_run(tx, id)? else { continue };
        end_run(tx, &run, &if run.attempt == 0 { RunEnd::withdrawn() } else { RunEnd::retry_withdrawn() })?;
        run.due_at
            .filter(|_| run.is_one_shot)
            .map_or(Ok(()), |due_at| jobs::retire_one_shot(tx, job, due_at, DisabledReason::Failed))?;
        notice.get_or_insert_with(|| event::backlog_dropped(job, waiting.len(), &run.plan));
    }
    apply_effects(tx, &notice)
}

/// Deletes events that the agent will not handle, and sends their text to the owner.
pub fn give_events_to_owner(tx: &Tx, events: &[SystemEvent], why: &str) -> Result<()> {
    events.iter().try_for_each(|event| delete_system_event(tx, event.seq, false))?;
    system_event::forward_to_owner(events, why).map_or(Ok(()), |notice| outbox::notify(tx, &notice))
}

/// Deletes an event. If it carried a task's result, that result is marked as taken or blocked. If it came from a job,
/// that job's backlog advances.
pub fn delete_system_event(tx: &Tx, seq: i64, is_consumed: bool) -> Result<()> {
    system_events::finish_handover(tx, seq, is_consumed)?;
    let source: String =
        tx.scalar("DELETE FROM events WHERE seq = $1 RETURNING source", &[&seq])?.ok_or(StoreError::Fenced)?;
    system_event::job_from_source(&source).map_or(Ok(()), |job| advance_backlog_of(tx, job))
}

/// Returns the input for the event's run, or the reason why the event gets no run.
pub fn input_of_event(tx: &Tx, event: &TriggerEvent) -> Result<std::result::Result<Input, EventSkip>> {
    let sender: Option<RunId> = match &event.message {
        Some(message) => tx.scalar("SELECT run FROM messages WHERE id = $1", &[message])?,
        None => None,
    };
    let sender_chain = sender.map(|run| inputs::job_chain_of(tx, &run)).transpose()?;
    Ok(admission::input_for_run(event, sender_chain))
}

/// Creates the event's run, or records a skip, and returns its id. Returns `None` for a webhook call that finds the
/// backlog full.
fn run_for_event(tx: &Tx, job: &Job, plan: &Plan, event: &TriggerEvent) -> Result<Option<RunId>> {
    let TriggerEvent { job: name, origin, .. } = event;
    let skip = |why| skips::record(tx, name, *origin, why, SlotRange::one(tx.now)).map(Some);
    let input = match input_of_event(tx, event)? {
        Ok(input) => input,
        Err(EventSkip::Ping) => return skip(SkipCause::plain(Reason::Ping)),
        Err(EventSkip::Unreadable) => return skip(SkipCause::missed(UNREADABLE_EVENT_DETAIL)),
        Err(EventSkip::Echo) => {
            apply_effects(tx, [&event::echo_skipped(name, plan)])?;
            return skip(SkipCause::plain(Reason::Echo));
        }
    };
    let decision = admission::decide_backlog(*origin, backlog::length(tx, name)?);
    if decision != BacklogDecision::Admit {
        apply_effects(tx, [&event::backlog_full(name, *origin, plan)])?;
    }
    match decision {
        BacklogDecision::Refuse => return Ok(None),
        BacklogDecision::Skip => return skip(SkipCause::plain(Reason::BacklogFull)),
        BacklogDecision::Admit | BacklogDecision::AdmitLast => {}
    }
    let is_one_shot = job.definition.timing.is_once();
    let run = NewRun {
        job: Some(name.clone()),
        due_at: Some(if is_one_shot { job.anchor } else { tx.now }),
        is_one_shot,
        rank: Rank::Held,
        waits_for_earlier_runs: true,
        input: Some(input),
        ..NewRun::new(*origin, plan.clone())
    };
    skips::end_streak(tx, name)?;
    let id = runs::admit(tx, &run)?;
    advance_backlog(tx, job).map(|()| Some(id))
}
