//! Computes all the effects of a run's end, whether a worker, recovery or a cancellation ends it.

use super::{
    agent::quiet,
    base::text::clip,
    budget::lineage::Lineage,
    effect::Effect,
    job::{
        Disabled, alerts,
        health::{Health, Penalty},
    },
    message::{outbox::NewMessage, route::Route},
    run::{
        Origin, Status, Updates, delegation,
        end::{Ending, Reason},
        gate::{self, GateOn},
        input::Input,
        journal::{Action, Step, StepResult},
        open_run::OpenRun,
        outage::Outage,
        plan::{Turn, Work},
        system_event::{self, NewEvent},
        task,
        turn::{
            conversation::{self, Entry, Exchange},
            repetition::has_sent,
        },
    },
};
use crate::calendar::Moment;

/// The state that may have changed while the run was in progress, as it is at the run's end.
pub struct Latest {
    pub health: Health,
    pub updates: Updates,
    /// The number of the job's events that have failed and have not been replayed.
    pub failed_events: usize,
    pub now: Moment,
}

/// Returns the effects that the store applies in the transaction that ends `run`.
pub fn conclude(run: &OpenRun, ending: &Ending, latest: &Latest) -> Vec<Effect> {
    let mut effects = Vec::new();
    let is_silenced = task::is_background_command(run) && latest.updates == Updates::Silent;
    if run.plan.goal.is_some() && !matches!(run.plan.work, Work::Memo(_)) {
        // The goal reports the outcome of its runs, so only the health of the models is reported here.
        effects.extend(alerts::models(run, run.plan.alert.as_ref()));
    } else if !is_silenced || ending.status == Status::Lost {
        effects.extend(result(run, ending));
        effects.extend(alerts::after(run, ending, &latest.health, latest.failed_events));
    }
    let is_reported = run.parent.is_some() && latest.updates == Updates::DoneOnly
        || effects.iter().any(|effect| matches!(effect, Effect::Send(_) | Effect::Notify(_)));
    if !is_reported {
        effects.extend(latest.updates.report(run, ending.status));
    }
    effects.extend(delegation::after(run, ending, latest.updates));
    if let Some(job) = run.job.as_ref().filter(|_| ending.reason != Some(Reason::Withdrawn)) {
        effects.extend(gate_memory(run, job, ending));
        effects.extend(remark_memory(run, job, ending));
        effects.extend(run.due_at.into_iter().flat_map(|due_at| job_changes(run, job, due_at, ending, latest)));
    }
    if let Some(turn) = run.plan.turn() {
        if let Some(remember) = transcript(run, turn, ending) {
            let noted =
                run.plan.route.clone().zip(conversation::opening(&run.steps).and_then(|opening| opening.notes_until));
            effects.push(remember);
            effects.extend(results_that_came_meanwhile(run, turn));
            effects.extend(noted.map(|(route, seq)| Effect::MarkNoted { route, seq }));
        }
        effects.extend(word_for_the_conversation(run, turn, ending));
        effects.extend(events(run, turn, ending, latest.now));
        if let Some(alert) = ending.result().filter(|_| turn.is_checklist()) {
            effects.push(Effect::NoteAlert { agent: turn.agent.clone(), text: alert.to_owned() });
        }
        if let Some(session) = turn.lasting_session().filter(|_| ending.reason == Some(Reason::RecoveryExhausted)) {
            effects.push(Effect::Tombstone { session: session.clone(), run: run.id.clone() });
        }
    }
    effects
}

/// Returns the effect that delivers the run's result, either as a system event or as a message.
fn result(run: &OpenRun, ending: &Ending) -> Option<Effect> {
    if let (Work::Event { text, deferred, wake }, Status::Succeeded, None) =
        (&run.plan.work, ending.status, ending.reason)
    {
        let mut wake = (**wake).clone();
        // The woken turn inherits the lineage, so that the messages that it sends can be traced to this run.
        if let (Work::Turn(turn), Some(_)) = (&mut wake.work, &run.input) {
            turn.lineage = Some(Lineage { agent: turn.agent.clone(), ..run.lineage() }.into());
        }
        let input =
            run.current_input().map(|input| Input { text: clip(&input.text, system_event::MOST_INPUT_BYTES), ..input });
        let event = NewEvent::new(text.clone(), system_event::source_of(run.job.as_deref().unwrap_or_default()), wake);
        return Some(Effect::QueueEvent(NewEvent { deferred: *deferred, input, ..event }));
    }
    let is_abandoned_chat = run.plan.turn().is_some_and(Turn::is_chat) && !run.has_a_listener();
    let route = run.plan.route.clone().or_else(|| is_abandoned_chat.then(Route::inbox));
    let (route, text) = (route.filter(|_| run.parent.is_none())?, ending.result()?);
    if has_sent(&run.steps, &route, text) {
        return None;
    }
    let message = NewMessage::new(route, text);
    let is_markdown = !matches!(run.plan.work, Work::Command(_));
    Some(Effect::Send(NewMessage { job: run.job.clone(), run: Some(run.id.clone()), is_markdown, ..message }))
}

/// Updates the stored hash of the gate's output, for a gate that passes only when its output changes. A success stores
/// the hash, and a gate that declined the run clears it.
fn gate_memory(run: &OpenRun, job: &str, ending: &Ending) -> Option<Effect> {
    run.plan.gate.as_ref().filter(|gate| gate.on == GateOn::Change)?;
    let hash = match ending.status {
        Status::Succeeded => Some(gate::hash(run.gate_output()?)),
        _ if gate::says_no(run.gate_result()?) => None,
        _ => return None,
    };
    Some(Effect::SetGateHash { job: job.to_owned(), hash })
}

/// Records the result if the model wrote it alongside the quiet token.
fn remark_memory(run: &OpenRun, job: &str, ending: &Ending) -> Option<Effect> {
    let text = ending.result().filter(|_| run.plan.turn().is_some_and(|turn| !turn.is_checklist()))?;
    let conversation::Next::Answered(answer) = conversation::next(run.payload_steps()) else { return None };
    quiet::remark_in(answer).map(|_| Effect::NoteRemark { job: job.to_owned(), text: text.to_owned() })
}

/// Returns the updates to the run's job: its watermark, health and backoff, and whether it is retired or disabled.
fn job_changes(run: &OpenRun, job: &str, due_at: Moment, ending: &Ending, latest: &Latest) -> Vec<Effect> {
    let mut effects = Vec::new();
    if ending.status == Status::Succeeded {
        effects.push(Effect::AdvanceWatermark { job: job.to_owned(), due_at });
        effects.extend((run.origin == Origin::Manual).then(|| Effect::MendOneShot { job: job.to_owned() }));
    }
    if run.once {
        let why = match (ending.status, ending.reason) {
            (Status::Succeeded, _) => Disabled::Done,
            (Status::Skipped, Some(Reason::Gate | Reason::Missed)) => Disabled::Skipped,
            _ => Disabled::Failed,
        };
        effects.push(Effect::Retire { job: job.to_owned(), due_at, why });
        return effects;
    }
    let health = latest.health.after(ending, Penalty::of(run.origin, run.plan.turn().is_some()), latest.now);
    let (limit, span) = (run.plan.disable_after, run.plan.disable_span.unwrap_or_default());
    if health.strikes > latest.health.strikes && health.has_struck_out(limit, span, latest.now) {
        let notice = alerts::disabled(run, ending, health.strikes);
        effects.push(Effect::Disable { job: job.to_owned(), why: Disabled::Failures, notice });
    }
    effects.extend(health.backs_off_until(latest.now).map(|until| Effect::HoldQueued { job: job.to_owned(), until }));
    effects.extend((health != latest.health).then(|| Effect::SetHealth { job: job.to_owned(), health }));
    effects
}

/// Returns the effect that appends the turn to its session's transcript. A heartbeat with nothing to report is left
/// out, and so is a turn that failed before it did anything. A turn that the provider refused is kept and marked as
/// refused, so that a series of refusals can be distinguished from a single one.
fn transcript(run: &OpenRun, turn: &Turn, ending: &Ending) -> Option<Effect> {
    let session = turn.lasting_session().filter(|_| conversation::opening(&run.steps).is_some())?.clone();
    let (is_kept, fallback_answer) = match ending.status {
        Status::Succeeded => {
            let is_quiet_tick = turn.is_checklist() && ending.result().is_none() && run.events.is_empty();
            (!is_quiet_tick, ending.result().unwrap_or("Nothing to report.").to_owned())
        }
        status => {
            let used_a_tool = run.steps.iter().any(|step| matches!(step.action, Action::Tool(_) | Action::Acp { .. }));
            let was_refused = run.steps.iter().any(|step| {
                matches!((&step.action, &step.result), (Action::Model { .. }, Some(StepResult::Refusal(_))))
            });
            (
                used_a_tool || was_refused || ending.reason == Some(Reason::Interrupted),
                format!("(This turn did not finish: it {}.{})", status.describe(), outside_calls(&run.steps)),
            )
        }
    };
    is_kept.then(|| {
        let entries = conversation::transcript(&run.steps, &fallback_answer);
        Effect::Remember { session, turn: Exchange::of(run, entries) }
    })
}

/// Lists the tool calls that an outside agent had begun when it was cut off. Those calls are not journalled as steps,
/// so a later turn learns of them only from this text.
fn outside_calls(steps: &[Step]) -> String {
    let deeds = steps.iter().flat_map(|step| match &step.result {
        Some(StepResult::Cut { deeds, .. }) => deeds.as_slice(),
        _ => &[],
    });
    let calls: String = deeds.map(|deed| format!("\n- {}", deed.call)).collect();
    if calls.is_empty() { calls } else { format!(" It had begun these calls, which may have taken effect:{calls}\n") }
}

/// Moves the results that jobs added to the conversation during a chat turn to after that turn. The next request then
/// begins with the whole of this turn's request.
fn results_that_came_meanwhile(run: &OpenRun, turn: &Turn) -> Option<Effect> {
    let session = turn.lasting_session().filter(|_| run.origin == Origin::Chat)?.clone();
    let seen = run.steps.iter().find_map(|step| step.action.layout())?.last_turn;
    Some(Effect::MoveBehind { session, turn: run.id.clone(), seen })
}

/// Appends a detached turn's prompt and result to the conversation that it ran beside.
fn word_for_the_conversation(run: &OpenRun, turn: &Turn, ending: &Ending) -> Option<Effect> {
    let asked = Entry::User(conversation::opening(&run.steps)?.text.clone());
    let answer = Entry::answer(ending.result()?);
    Some(Effect::Remember { session: turn.beside.clone()?, turn: Exchange::of(run, vec![asked, answer]) })
}

/// Decides for each system event that the turn took whether it is consumed, retried or forwarded to the owner.
fn events(run: &OpenRun, turn: &Turn, ending: &Ending, now: Moment) -> Vec<Effect> {
    if run.plan.event_key().is_none() {
        return Vec::new();
    }
    // A lost turn may have acted on its events, and a cancelled one was not wanted, so only a failure is retried.
    let (waits, why) = match ending.status {
        Status::Failed | Status::TimedOut if run.has_acted() => {
            (&[][..], format!("its turn {} failed after it had acted", run.id))
        }
        Status::Failed if ending.reason == Some(Reason::PromptTooLarge) => {
            (&[][..], "it does not fit the model's window".to_owned())
        }
        Status::Failed | Status::TimedOut => (&system_event::RETRY_AFTER[..], "its turns kept failing".to_owned()),
        status => (&[][..], format!("its turn {} {}", run.id, status.describe())),
    };
    let mut effects = Vec::new();
    let mut dropped = Vec::new();
    for event in &run.events {
        // During a provider outage, an event gets further turns for as long as a one-shot job would wait.
        let is_an_outage = ending.reason == Some(Reason::ProviderOutage) && !waits.is_empty();
        let outage = is_an_outage.then(|| Outage::new(now - event.created_at, &run.steps)).and_then(Outage::wait);
        match waits.get(event.failed_turns).copied().or(outage) {
            Some(wait) => effects.push(Effect::ReturnEvent { seq: event.seq, wait }),
            None => dropped.push(event),
        }
    }
    let is_consumed = ending.status == Status::Succeeded;
    effects.extend(dropped.iter().map(|event| Effect::DropEvent { seq: event.seq, is_consumed }));
    if !is_consumed {
        effects.extend(system_event::hand_over(dropped, &why).map(Effect::Notify));
    }
    effects.push(Effect::Wake { agent: turn.agent.clone() });
    effects
}
