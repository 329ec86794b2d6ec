//! Computes all the effects of a run's end, whether a worker, recovery or a cancellation ends it.

#[cfg(test)]
mod tests;

use super::{
    agent::quiet,
    base::text::truncate_middle,
    budget::lineage::Lineage,
    effect::Effect,
    job::{
        DisabledReason, alerts,
        health::{Health, Penalty},
    },
    message::{failed_tool, outbox::NewMessage, route::Route},
    run::{
        Origin, Status, UpdatePolicy, delegation,
        end::{Reason, RunEnd},
        gate::{self, GateOn},
        input::Input,
        journal::{Step, StepAction, StepResult},
        open_run::OpenRun,
        outage::Outage,
        plan::{Turn, Work},
        system_event::{self, NewSystemEvent},
        task,
        turn::{
            conversation::{self, Entry, Exchange},
            evidence,
            last_report::{self, LastReport},
            repetition::has_sent,
        },
    },
};
use crate::calendar::Timestamp;

/// The state that may have changed while the run was in progress, as it is at the run's end.
pub struct CurrentState {
    pub health: Health,
    pub updates: UpdatePolicy,
    /// The number of the job's events that have failed and have not been replayed.
    pub failed_events: usize,
    pub now: Timestamp,
}

/// Returns the effects that the store applies in the transaction that ends `run`.
pub fn effects_of_end(run: &OpenRun, run_end: &RunEnd, latest: &CurrentState) -> Vec<Effect> {
    if run.is_dry() {
        return Vec::new();
    }
    let mut effects = Vec::new();
    let is_silenced = task::is_background_command(run) && latest.updates == UpdatePolicy::Silent;
    if run.plan.goal.is_some() && !matches!(run.plan.work, Work::Memo(_)) {
        // The goal reports the outcome of its runs, so only the health of the models is reported here.
        effects.extend(alerts::model_health_effects(run, run.plan.alert.as_ref()));
    } else if !is_silenced || run_end.status == Status::Lost {
        effects.extend(deliver_result(run, run_end));
        effects.extend(alerts::for_run_end(run, run_end, &latest.health, latest.failed_events));
    }
    let is_reported = run.parent.is_some() && latest.updates == UpdatePolicy::DoneOnly
        || effects.iter().any(|effect| matches!(effect, Effect::Send(_) | Effect::Notify(_)));
    if !is_reported {
        effects.extend(latest.updates.report(run, run_end.status));
    }
    effects.extend(delegation::for_run_end(run, run_end, latest.updates));
    if let Some(job) = run.job.as_ref().filter(|_| run_end.reason != Some(Reason::Withdrawn)) {
        effects.extend(update_gate_hash(run, job, run_end));
        effects.extend(record_remark(run, job, run_end));
        effects.extend(record_failed_tools(run, run_end));
        effects.extend(update_last_report(run, job, run_end, latest.now));
        effects.extend(run.due_at.into_iter().flat_map(|due_at| job_changes(run, job, due_at, run_end, latest)));
    }
    if let Some(turn) = run.plan.turn() {
        if let Some(remember) = append_to_transcript(run, turn, run_end) {
            let noted =
                run.plan.route.clone().zip(conversation::turn_prompt(&run.steps).and_then(|prompt| prompt.notes_until));
            effects.push(remember);
            effects.extend(reorder_concurrent_results(run, turn));
            effects.extend(noted.map(|(route, seq)| Effect::MarkNoted { route, seq }));
        }
        effects.extend(append_detached_result(run, turn, run_end));
        effects.extend(system_event_effects(run, turn, run_end, latest.now));
        if let Some(alert) = evidence::own_answer(run, run_end).filter(|_| turn.is_checklist()) {
            effects.push(Effect::RecordAlert { agent: turn.agent.clone(), text: alert.to_owned() });
        }
        if let Some(session) = turn.persistent_session().filter(|_| run_end.reason == Some(Reason::RecoveryExhausted)) {
            effects.push(Effect::Tombstone { session: session.clone(), run: run.id.clone() });
        }
    }
    effects
}

/// Returns the effect that delivers the run's result, either as a system event or as a message.
fn deliver_result(run: &OpenRun, run_end: &RunEnd) -> Option<Effect> {
    if let (Work::Event { text, deferred, wake }, Status::Succeeded, None) =
        (&run.plan.work, run_end.status, run_end.reason)
    {
        let mut wake = (**wake).clone();
        // The woken turn inherits the lineage, so that the messages that it sends can be traced to this run.
        if let (Work::Turn(turn), Some(_)) = (&mut wake.work, &run.input) {
            turn.lineage = Some(Lineage { agent: turn.agent.clone(), ..run.lineage() }.into());
        }
        let input = run
            .current_input()
            .map(|input| Input { text: truncate_middle(&input.text, system_event::MAX_INPUT_BYTES), ..input });
        let event =
            NewSystemEvent::new(text.clone(), system_event::source_of(run.job.as_deref().unwrap_or_default()), wake);
        return Some(Effect::QueueEvent(NewSystemEvent { deferred: *deferred, input, ..event }));
    }
    let is_abandoned_chat = run.plan.turn().is_some_and(Turn::is_chat) && !run.has_waiting_client();
    let route = run.plan.route.clone().or_else(|| is_abandoned_chat.then(Route::inbox));
    let route = route.filter(|_| run.parent.is_none())?;
    let text = evidence::own_answer(run, run_end).filter(|text| !has_sent(&run.steps, &route, text));
    let failed_tools = if run_end.is_deliverable() { evidence::failed_tools(run) } else { Vec::new() };
    if text.is_none() && run_end.files.is_empty() && failed_tools.is_empty() {
        return None;
    }
    let mut message = NewMessage::new(route, text.unwrap_or_default());
    for file in &run_end.files {
        match file {
            Ok(file) => message.files.push(file.clone()),
            Err(why) => {
                message.text = format!("{}\n({why}.)", message.text.trim_end()).trim_start_matches('\n').to_owned()
            }
        }
    }
    let is_markdown = !matches!(run.plan.work, Work::Command(_));
    if !failed_tools.is_empty() {
        (message.text, message.failed_tools) = (failed_tool::with_line(&failed_tools, &message.text), failed_tools);
    }
    // A conversation whose transcript gets the result needs the message only for its files.
    let in_transcript = run.plan.turn().and_then(Turn::conversation);
    let session = run.plan.asked_in.as_ref().filter(|&session| Some(session) != in_transcript);
    let session = session.or(in_transcript.filter(|_| !message.files.is_empty())).cloned();
    Some(Effect::Send(NewMessage { job: run.job.clone(), run: Some(run.id.clone()), session, is_markdown, ..message }))
}

/// Updates the stored hash of the gate's output, for a gate that passes only when its output changes. A success stores
/// the hash, and a gate that declined the run clears it.
fn update_gate_hash(run: &OpenRun, job: &str, run_end: &RunEnd) -> Option<Effect> {
    run.plan.gate.as_ref().filter(|gate| gate.on == GateOn::Change)?;
    let hash = match run_end.status {
        Status::Succeeded => Some(gate::hash(run.gate_output()?)),
        _ if gate::has_declined(run.gate_result()?) => None,
        _ => return None,
    };
    Some(Effect::SetGateHash { job: job.to_owned(), hash })
}

/// Records the result if the model wrote it alongside the quiet token.
fn record_remark(run: &OpenRun, job: &str, run_end: &RunEnd) -> Option<Effect> {
    let text =
        evidence::own_answer(run, run_end).filter(|_| run.plan.turn().is_some_and(|turn| !turn.is_checklist()))?;
    let conversation::TurnStep::Answered(answer) = conversation::next(run.payload_steps()) else { return None };
    quiet::strip_quiet_token(answer).map(|_| Effect::RecordRemark { job: job.to_owned(), text: text.to_owned() })
}

fn update_last_report(run: &OpenRun, job: &str, run_end: &RunEnd, now: Timestamp) -> Option<Effect> {
    match LastReport::of(run, run_end, now) {
        Some(report) => Some(Effect::RecordReport { job: job.to_owned(), report: Box::new(report) }),
        None => last_report::applies_to(run).then(|| Effect::DropUndeliveredReport { job: job.to_owned() }),
    }
}

/// Records the failed tools that the result tells of.
fn record_failed_tools(run: &OpenRun, run_end: &RunEnd) -> Option<Effect> {
    let job = evidence::reporting_job(run).filter(|_| run_end.is_deliverable())?;
    let failed = evidence::failed_tools(run);
    (!failed.is_empty()).then(|| Effect::RecordFailedTools { job: job.to_owned(), failed })
}

/// Returns the updates to the run's job: its watermark, health and backoff, and whether it is retired or disabled.
fn job_changes(run: &OpenRun, job: &str, due_at: Timestamp, run_end: &RunEnd, latest: &CurrentState) -> Vec<Effect> {
    let mut effects = Vec::new();
    if run_end.status == Status::Succeeded {
        effects.push(Effect::AdvanceWatermark { job: job.to_owned(), due_at });
        effects.extend((run.origin == Origin::Manual).then(|| Effect::MarkOneShotDone { job: job.to_owned() }));
    }
    if run.is_one_shot {
        let why = match (run_end.status, run_end.reason) {
            (Status::Succeeded, _) => DisabledReason::Done,
            (Status::Skipped, Some(Reason::Gate | Reason::Missed)) => DisabledReason::Skipped,
            _ => DisabledReason::Failed,
        };
        effects.push(Effect::RetireOneShot { job: job.to_owned(), due_at, why });
        return effects;
    }
    let health = latest.health.after_run(run_end, Penalty::of(run.origin, run.plan.turn().is_some()), latest.now);
    let (limit, span) = (run.plan.disable_after, run.plan.disable_span.unwrap_or_default());
    if health.strikes > latest.health.strikes && health.should_disable(limit, span, latest.now) {
        let notice = alerts::job_disabled(run, run_end, health.strikes);
        effects.push(Effect::Disable { job: job.to_owned(), why: DisabledReason::Failures, notice });
    }
    effects
        .extend(health.backs_off_until(latest.now).map(|until| Effect::DelayQueuedRuns { job: job.to_owned(), until }));
    effects.extend((health != latest.health).then(|| Effect::SetHealth { job: job.to_owned(), health }));
    effects
}

/// Returns the effect that appends the turn to its session's transcript. A heartbeat with nothing to report is left
/// out, and so is a turn that failed before it did anything. A turn that the provider refused is kept and marked as
/// refused, so that a series of refusals can be distinguished from a single one.
fn append_to_transcript(run: &OpenRun, turn: &Turn, run_end: &RunEnd) -> Option<Effect> {
    let session = turn.persistent_session().filter(|_| conversation::turn_prompt(&run.steps).is_some())?.clone();
    let (is_kept, fallback_answer) = match run_end.status {
        Status::Succeeded => {
            let is_quiet_tick = turn.is_checklist() && run_end.deliverable_output().is_none() && run.events.is_empty();
            (!is_quiet_tick, run_end.deliverable_output().unwrap_or(conversation::NOTHING_TO_REPORT).to_owned())
        }
        status => {
            let used_tool =
                run.steps.iter().any(|step| matches!(step.action, StepAction::Tool(_) | StepAction::Acp { .. }));
            let was_refused = run.steps.iter().any(|step| {
                matches!((&step.action, &step.result), (StepAction::Model { .. }, Some(StepResult::Refusal(_))))
            });
            (
                used_tool || was_refused || run_end.reason == Some(Reason::Interrupted),
                format!(
                    "{}it {}.{})",
                    conversation::UNFINISHED_PREFIX,
                    status.describe(),
                    describe_outside_calls(&run.steps)
                ),
            )
        }
    };
    is_kept.then(|| {
        let mut entries = conversation::transcript(&run.steps, &fallback_answer);
        if let Some(correction) = evidence::correction(run, run_end) {
            entries.extend([Entry::User(correction), Entry::answer("Noted.")]);
        }
        Effect::AppendTurn { session, turn: Exchange::of(run, entries) }
    })
}

/// Lists the tool calls that an outside agent had begun when it was cut off. Those calls are not journalled as steps,
/// so a later turn learns of them only from this text.
fn describe_outside_calls(steps: &[Step]) -> String {
    let tool_records = steps.iter().flat_map(|step| match &step.result {
        Some(StepResult::Cut { tool_records, .. }) => tool_records.as_slice(),
        _ => &[],
    });
    // After a crash, not even the calls are known.
    let cut_by_crash = |step: &Step| {
        matches!(step.action, StepAction::Acp { .. })
            && step.result.as_ref().and_then(StepResult::error) == Some(conversation::CUT_BY_CRASH)
    };
    if steps.iter().any(cut_by_crash) {
        return format!(" {}", conversation::CUT_BY_CRASH);
    }
    let calls: String = tool_records.map(|record| format!("\n- {}", record.call)).collect();
    if calls.is_empty() { calls } else { format!(" It had begun these calls, which may have taken effect:{calls}\n") }
}

/// Moves the results that jobs added to the conversation during a chat turn to after that turn. The next request then
/// begins with the whole of this turn's request.
fn reorder_concurrent_results(run: &OpenRun, turn: &Turn) -> Option<Effect> {
    let session = turn.persistent_session().filter(|_| run.origin == Origin::Chat)?.clone();
    let seen = run.steps.iter().find_map(|step| step.action.layout())?.last_turn;
    Some(Effect::MoveTurnsAfter { session, turn: run.id.clone(), seen })
}

/// Appends a detached turn's prompt and result to the conversation that it ran beside.
fn append_detached_result(run: &OpenRun, turn: &Turn, run_end: &RunEnd) -> Option<Effect> {
    let asked = Entry::User(conversation::turn_prompt(&run.steps)?.text.clone());
    let answer = Entry::answer(run_end.deliverable_output()?);
    Some(Effect::AppendTurn { session: turn.beside.clone()?, turn: Exchange::of(run, vec![asked, answer]) })
}

/// Decides for each system event that the turn took whether it is consumed, retried or forwarded to the owner.
fn system_event_effects(run: &OpenRun, turn: &Turn, run_end: &RunEnd, now: Timestamp) -> Vec<Effect> {
    if run.plan.event_key().is_none() {
        return Vec::new();
    }
    // A lost turn may have acted on its events, and a cancelled one was not wanted, so only a failure is retried.
    let (waits, why) = match run_end.status {
        Status::Failed | Status::TimedOut if run.has_side_effects() => {
            (&[][..], format!("its turn {} failed after it had acted", run.id))
        }
        Status::Failed if run_end.reason == Some(Reason::PromptTooLarge) => {
            (&[][..], "it does not fit the model's window".to_owned())
        }
        Status::Failed | Status::TimedOut => {
            (&system_event::EVENT_RETRY_DELAYS[..], "its turns kept failing".to_owned())
        }
        status => (&[][..], format!("its turn {} {}", run.id, status.describe())),
    };
    let mut effects = Vec::new();
    let mut dropped = Vec::new();
    for event in &run.events {
        // During a provider outage, an event gets further turns for as long as a one-shot job would wait.
        let is_outage = run_end.reason == Some(Reason::ProviderOutage) && !waits.is_empty();
        let outage = is_outage.then(|| Outage::new(now - event.created_at, &run.steps)).and_then(Outage::wait);
        match waits.get(event.failed_turns).copied().or(outage) {
            Some(wait) => effects.push(Effect::RequeueEvent { seq: event.seq, wait }),
            None => dropped.push(event),
        }
    }
    let is_consumed = run_end.status == Status::Succeeded;
    effects.extend(dropped.iter().map(|event| Effect::DropEvent { seq: event.seq, is_consumed }));
    if !is_consumed {
        effects.extend(system_event::forward_to_owner(dropped, &why).map(Effect::Notify));
    }
    effects.push(Effect::Wake { agent: turn.agent.clone() });
    effects
}
