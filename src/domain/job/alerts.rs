//! Builds the notices that the owner gets when a job, run, model or channel fails or recovers.

use super::{DisabledReason, health::Health};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        agent::sign_in::login_command,
        base::{
            session_key::SessionKey,
            text::{self, code_block, pluralize, start_of},
        },
        effect::Effect,
        message::{
            button::Button,
            notice::{Audience, FaultKey, Notice},
            route::Route,
        },
        run::{
            Origin, Status,
            end::{Reason, RunEnd},
            journal::with_stdout,
            open_run::OpenRun,
            output::how_to_read,
            plan::{Plan, Turn, TurnRequest, Work},
            resolution::{self, how_to_resolve},
            task::run_subject,
            turn::fallback,
        },
    },
};

/// Limits how much of a one-shot job's prompt or text a notice quotes.
const MAX_QUOTED_WORK_CHARS: usize = 2000;

/// Returns the failure and recovery effects for a run that has ended. `failed_events` is the number of its job's failed
/// events that could be replayed.
pub fn for_run_end(run: &OpenRun, run_end: &RunEnd, health: &Health, failed_events: usize) -> Vec<Effect> {
    if run_end.status == Status::Lost {
        return vec![Effect::Notify(run_lost(run, run_end))];
    }
    let is_missed_one_shot = run.is_one_shot && run_end.reason == Some(Reason::Missed);
    let audience = run.plan.alert.clone().or_else(|| is_missed_one_shot.then(|| Audience::or_inbox(None)));
    let mut effects = model_health_effects(run, audience.as_ref());
    // A chat on the command line shows the failure itself, and a task's failure is left to the agent that started it.
    if run.has_waiting_client() || run.parent.is_some() {
        return effects;
    }
    let replay = run.job.as_ref().and_then(|job| how_to_replay(job, failed_events));
    let replay = replay.map(|sentence| format!("\n{sentence}")).unwrap_or_default();
    let at_least_the_inbox = Audience::or_inbox(audience.as_ref());
    match &run.job {
        // A backfill runs a past slot, so its success does not show that the job's scheduled runs work again.
        Some(job) if health.is_recovered_by(run_end) && run.origin != Origin::Backfill => {
            let notice = run_notice(run, at_least_the_inbox, format!("{} has recovered.{replay}", run_subject(run)));
            effects.push(Effect::ClearFault(fault_key(run, job), notice));
        }
        _ => effects.extend(match failure_effect(run, run_end, at_least_the_inbox, &replay) {
            failure if audience.is_some() => failure,
            // `alert = false` suppresses the notice, but the job is still marked as failing.
            Some(Effect::ReportFault(cause, _)) => Some(Effect::MarkFailing(cause)),
            _ => None,
        }),
    }
    effects
}

/// Returns a sentence on how to replay the job's failed events, or `None` if no event has failed.
pub fn how_to_replay(job: &str, failed_events: usize) -> Option<String> {
    let events = pluralize(failed_events as i64, "failed event");
    (failed_events > 0).then(|| format!("`tend jobs replay {job}` gives it its {events} again."))
}

/// Returns the effects that record which of the run's models failed and which one answered. They keep a working
/// fallback from hiding that the model before it is failing.
pub fn model_health_effects(run: &OpenRun, audience: Option<&Audience>) -> Vec<Effect> {
    let failing = fallback::failing_models(&run.steps);
    let answered = fallback::last_model_to_answer(&run.steps);
    let Some(answered) = answered.filter(|answered| failing.iter().all(|(model, _)| model != answered)) else {
        // No model is answering. The run's own failure notice, if it has one, reports the errors. Only the primary
        // model is marked as failing, because a fallback might never be called again to show that it has recovered.
        let first = run.plan.turn().and_then(|turn| turn.model.as_deref());
        let down = fallback::unavailable_models(&run.steps)
            .into_iter()
            .filter(|&model| first.is_none_or(|first| first == model));
        return down.map(|model| Effect::MarkFailing(FaultKey::Model(model.to_owned()))).collect();
    };
    let audience = Audience::or_inbox(audience);
    let faults = failing.iter().map(|(model, error)| {
        let text = format!(
            "Model \"{model}\" is failing, and \"{answered}\" stands in for it: {error}\nSee `tend doctor --live`."
        );
        Effect::ReportFault(FaultKey::Model((*model).to_owned()), Notice::new(audience.clone(), text))
    });
    faults.chain([model_recovered(answered, audience.clone())]).collect()
}

pub fn model_recovered(model: &str, audience: Audience) -> Effect {
    Effect::ClearFault(
        FaultKey::Model(model.to_owned()),
        Notice::new(audience, format!("Model \"{model}\" answers again.")),
    )
}

/// Reports that a session has dropped earlier turns from its context without a summary of them.
pub fn turns_dropped(session: &SessionKey, cause: &str) -> Effect {
    let text =
        format!("Session {session} goes on without some of its earlier turns, and with no summary of them: {cause}");
    Effect::ReportFault(FaultKey::Session(session.clone()), Notice::new(Audience::Owner, text))
}

pub fn server_failed(server: &str, error: &str) -> Effect {
    let text = format!("MCP server \"{server}\" is failing: {}\nSee `tend doctor --live`.", text::quote_error(error));
    Effect::ReportFault(FaultKey::Server(server.to_owned()), Notice::new(Audience::Owner, text))
}

pub fn sign_in_needed(server: &str, cause: &str) -> Effect {
    let command = login_command(server);
    let text = format!("MCP server \"{server}\" needs you to sign in, as {cause}.\nType `{command}`.");
    Effect::ReportFault(FaultKey::SignIn(server.to_owned()), Notice::new(Audience::Owner, text))
}

pub fn sign_in_not_needed(server: &str) -> Effect {
    let text = format!("MCP server \"{server}\" no longer needs you to sign in.");
    Effect::ClearFault(FaultKey::SignIn(server.to_owned()), Notice::new(Audience::Owner, text))
}

pub fn server_recovered(server: &str) -> Effect {
    Effect::ClearFault(
        FaultKey::Server(server.to_owned()),
        Notice::new(Audience::Owner, format!("MCP server \"{server}\" works again.")),
    )
}

/// Returns the effect that reports a failed, timed-out or unexpectedly skipped run, or `None` for any other end.
fn failure_effect(run: &OpenRun, run_end: &RunEnd, audience: Audience, replay: &str) -> Option<Effect> {
    let what = match (run_end.status, run_end.reason) {
        (Status::Failed, _) => "failed",
        (Status::TimedOut, _) => "timed out",
        (Status::Skipped, Some(Reason::NoModel | Reason::Missed)) if run_end.error.is_some() => "was skipped",
        _ => return None,
    };
    let error = quoted_error(run_end);
    let work = if run.is_one_shot { quote_work(&run.plan) } else { String::new() };
    let text = format!("{} {what}: {error}{work}{replay}\nSee `tend why {}`.", run_subject(run), run.id);
    let buttons = Vec::from_iter(run.job.as_ref().map(|_| Button::new("Why?", format!("/why {}", run.id))));
    let run_notice = |run, audience, text| Notice { buttons, ..run_notice(run, audience, text) };
    Some(match (&run.job, primary_model(run)) {
        // A run without a job, or of a one-shot job, will not recur, so it always gets a notice of its own.
        (None, _) => Effect::Notify(run_notice(run, audience, text)),
        _ if run.is_one_shot => Effect::Notify(run_notice(run, audience, text)),
        // A manual run that hits a budget does not show that the job itself is failing.
        _ if run.origin == Origin::Manual && run_end.reason == Some(Reason::Budget) => {
            Effect::Notify(run_notice(run, audience, text))
        }
        (_, Some(model)) if run_end.reason == Some(Reason::ProviderOutage) => {
            let text = format!("Model \"{model}\" is failing, and the jobs that use it back off.\n{text}");
            Effect::ReportFault(FaultKey::Model(model.clone()), run_notice(run, audience, text))
        }
        (Some(job), _) => Effect::ReportFault(fault_key(run, job), run_notice(run, audience, text)),
    })
}

/// Returns the key under which repeated failures of this run's job are grouped.
fn fault_key(run: &OpenRun, job: &str) -> FaultKey {
    run.woken_agent().cloned().map_or_else(|| FaultKey::Job(job.to_owned()), FaultKey::Wakes)
}

/// Builds the notice for a lost run, which says how to resolve it.
pub fn run_lost(run: &OpenRun, run_end: &RunEnd) -> Notice {
    let id = &run.id;
    let error = quoted_error(run_end);
    let (next, buttons) = match (run_end.reason, run.plan.turn().and_then(Turn::persistent_session)) {
        (Some(Reason::RecoveryExhausted), Some(session)) => {
            (format!("Session {session} takes no more turns until `{}`.", session.reset_command()), Vec::new())
        }
        (reason, _) => (how_to_resolve(id, reason), resolution::buttons(id, reason)),
    };
    let full_stop = if error.contains('\n') { "" } else { "." };
    let work = if run.is_one_shot { quote_work(&run.plan) } else { String::new() };
    let evidence = how_to_read(id, &run.steps).map(|sentence| format!("\n{sentence}")).unwrap_or_default();
    let text = format!("{} is lost: {error}{full_stop}{work}{evidence}\n{next}", run_subject(run));
    Notice { buttons, ..run_notice(run, Audience::or_inbox(run.plan.alert.as_ref()), text) }
}

/// Returns the effect that reports a run which has worked for its `warn_after`, or `None` if the job's alerts are off.
/// The notice may be held back until after the run has ended, so it does not say that the run is still going.
pub fn run_is_slow(run: &OpenRun) -> Option<Effect> {
    let (job, warn_after, Plan { alert, timeout, .. }) = (run.job.as_ref()?, run.plan.warn_after?, &run.plan);
    let text = format!(
        "Job \"{job}\" is slow: {id} has worked for over {warn_after}, its `warn_after`. Only its timeout of {timeout} \
         ends it.\nWatch it with `tend jobs logs {job} --follow`, or see `tend why {id}`.",
        id = run.id,
    );
    let notice = run_notice(run, alert.clone()?, text);
    Some(if run.is_one_shot {
        Effect::Notify(notice)
    } else {
        Effect::ReportFault(FaultKey::Slow(job.clone()), notice)
    })
}

/// Builds the notice for a job that is disabled after `failures` consecutive failures.
pub fn job_disabled(run: &OpenRun, run_end: &RunEnd, failures: u32) -> Notice {
    let job = run.job.as_deref().unwrap_or_default();
    let error = quoted_error(run_end);
    let text = format!(
        "Job \"{job}\" is disabled, after {} in a row. The last: {error}\nOnce it is mended: `tend jobs enable {job}`.",
        pluralize(failures, "failure"),
    );
    run_notice(run, Audience::or_inbox(run.plan.alert.as_ref()), text)
}

/// Reports a job whose slots have been skipped for a long time. Without an `audience`, no notice is sent and the job
/// only appears in the list of troubles.
pub fn long_skipped(
    job: &str,
    audience: Option<Audience>,
    reason: Reason,
    (slots, length): (i64, TimeDelta),
) -> Effect {
    let Some(audience) = audience else { return Effect::MarkFailing(FaultKey::Job(job.to_owned())) };
    let text = format!(
        "Job \"{job}\" has been skipped for {} and {}, last because {}.\nSee `tend why {job}`.",
        pluralize(slots, "slot"),
        length.rounded(),
        reason.why_skipped(),
    );
    Effect::ReportFault(FaultKey::Job(job.to_owned()), Notice::about_job(audience, job, text))
}

pub fn config_refused(error: &str) -> Notice {
    let text = format!(
        "The saved config is refused:\n{}\nThe last good one stays in force for now, but Tend would not start again with \
         this file. `tend config check` says when it is mended.",
        code_block(error),
    );
    Notice::new(Audience::Owner, text)
}

pub fn config_recovered() -> Notice {
    Notice::new(Audience::Owner, "The saved config is good again, and in force.")
}

/// Reports that a channel's listener is failing. The notice avoids `route`, the channel's own route, which may be
/// broken too.
pub fn listener_failed(channel: &str, route: Route, error: &str) -> Effect {
    let text =
        format!("Channel \"{channel}\" hears no messages: {error}. Tend keeps trying.\nSee `tend channels status`.");
    Effect::ReportFault(FaultKey::Listener(channel.to_owned()), Notice::new(Audience::OwnerAvoiding(route), text))
}

pub fn listener_recovered(channel: &str) -> Effect {
    Effect::ClearFault(
        FaultKey::Listener(channel.to_owned()),
        Notice::new(Audience::Owner, format!("Channel \"{channel}\" hears again.")),
    )
}

/// Retires a one-shot job that missed its time, and always reports it, because no later slot will make up for it.
pub fn one_shot_missed(job: &str, due_at: Timestamp, plan: &Plan) -> [Effect; 2] {
    let what = format!("was due at {due_at}, and is skipped as missed.{}", quote_work(plan));
    one_shot_skipped(job, due_at, Audience::or_inbox(plan.alert.as_ref()), &what)
}

/// Retires and reports a one-shot job that may already have run after the restored backup was made.
pub fn one_shot_skipped_after_restore(job: &str, due_at: Timestamp) -> [Effect; 2] {
    one_shot_skipped(job, due_at, Audience::Owner, "is skipped, as it may have run after the restored backup was made.")
}

fn one_shot_skipped(job: &str, due_at: Timestamp, audience: Audience, what: &str) -> [Effect; 2] {
    let text = format!("Job \"{job}\" {what}\nTo run it now: `tend jobs run {job}`.");
    [
        Effect::RetireOneShot { job: job.to_owned(), due_at, why: DisabledReason::Skipped },
        Effect::Notify(Notice::about_job(audience, job, text)),
    ]
}

fn quoted_error(run_end: &RunEnd) -> String {
    text::quote_error(&with_stdout(
        run_end.error.as_deref().unwrap_or_default(),
        run_end.output.as_deref().unwrap_or_default(),
    ))
}

/// Quotes a one-shot job's prompt or text on lines of its own. The job may be a reminder, and then the notice has to
/// deliver the reminder in its place.
fn quote_work(plan: &Plan) -> String {
    let (label, text) = match &plan.work {
        Work::Turn(Turn { ask: TurnRequest::Prompt(prompt), .. }) => ("Its prompt", prompt),
        Work::Say(text) | Work::Event { text, .. } => ("Its text", text),
        _ => return String::new(),
    };
    format!("\n{label}:\n{}", code_block(&start_of(text.trim(), MAX_QUOTED_WORK_CHARS)))
}

fn primary_model(run: &OpenRun) -> Option<&String> {
    run.plan.turn()?.model.as_ref()
}

fn run_notice(run: &OpenRun, audience: Audience, text: String) -> Notice {
    Notice { job: run.job.clone(), run: Some(run.id.clone()), ..Notice::new(audience, text) }
}
