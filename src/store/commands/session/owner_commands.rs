//! Carries out the chat commands with which the owner steers jobs, settles what is open, and sets up a chat.

use crate::{
    config::zones,
    domain::{
        base::{id::MessageId, problem::Problem},
        chat::{
            CommandContext, MessageOutcome, OwnerAction,
            settings::ChatSettings,
            steering::{self, MAX_OPEN_ITEMS, OpenItem},
        },
        gateway::pause::idle_warnings,
        message::outbox::{MessageStatus, NewMessage},
        run::resolution::Resolution,
    },
    store::{
        Result, cascade,
        commands::{gateway::pause, message::manual, run::resolutions},
        db::tx::Tx,
        queries::{self, jobs::load_listed_job},
        tables::{self, approvals, jobs, messages, outbox, runs, sessions},
    },
};

/// Executes the command and returns the reply.
pub fn execute(tx: &Tx, action: &OwnerAction, context: CommandContext, is_scheduler_on: bool) -> Result<String> {
    context.by.require_operator()?;
    match action {
        OwnerAction::Run(name) => run_job(tx, name, context),
        OwnerAction::PauseJob(name) => switch_job(tx, name, false, context, is_scheduler_on),
        OwnerAction::ResumeJob(name) => switch_job(tx, name, true, context, is_scheduler_on),
        OwnerAction::PauseAll(length) => pause::begin(tx, false, *length).map(|()| steering::all_paused(*length)),
        OwnerAction::ResumeAll => {
            let paused_jobs = "SELECT count(*) FROM jobs WHERE disabled = 'operator' AND removed_at IS NULL";
            let paused_jobs = tx.scalar(paused_jobs, &[])?.unwrap_or_default();
            pause::end(tx).map(|()| steering::all_resumed(paused_jobs))
        }
        OwnerAction::ListOpen => list_open(tx, context),
        OwnerAction::ResolveRun(name, resolution) => resolve_run(tx, name, *resolution),
        OwnerAction::ResolveMessage(id, outcome) => resolve_message(tx, id, *outcome),
        OwnerAction::Model(choice) => {
            change_settings(tx, context, |settings| settings.choose_model(choice.as_deref(), context))
        }
        OwnerAction::Think(choice) => {
            change_settings(tx, context, |settings| settings.choose_reasoning(choice.as_deref(), context))
        }
        OwnerAction::Explain(usage) => Ok((*usage).to_owned()),
    }
}

fn run_job(tx: &Tx, name: &str, context: CommandContext) -> Result<String> {
    let listed = load_listed_job(tx, jobs::require(tx, &jobs::spelling_of(tx, name)?)?)?;
    let run = steering::run_now(&listed.job.definition, listed.open_run.as_ref(), context)?;
    runs::admit(tx, &run).map(|id| steering::run_queued(&listed.job.definition.name, &id, &run, context.by))
}

fn switch_job(tx: &Tx, name: &str, is_enabled: bool, context: CommandContext, is_scheduler_on: bool) -> Result<String> {
    let name = jobs::spelling_of(tx, name)?;
    let was_open = load_listed_job(tx, jobs::require(tx, &name)?)?.open_run;
    cascade::switch_job(tx, &name, is_enabled, &context.by.name)?;
    let listed = load_listed_job(tx, jobs::require(tx, &name)?)?;
    let next = listed.job.upcoming(1, zones::find).first().copied();
    let warnings = idle_warnings(&listed.job.definition, tables::pause::active(tx)?.as_ref(), is_scheduler_on);
    Ok(steering::job_switched(&listed.job, next, (was_open.as_ref(), listed.open_run.as_ref()), warnings, tx.now))
}

fn resolve_run(tx: &Tx, name: &str, resolution: Resolution) -> Result<String> {
    let id = queries::runs::run_to_resolve(tx, &jobs::spelling_of(tx, name)?)?;
    resolutions::resolve(tx, &id, resolution).map(|next| steering::run_resolved(&id, resolution, next.as_ref()))
}

fn resolve_message(tx: &Tx, id: &MessageId, outcome: MessageOutcome) -> Result<String> {
    // An old button must not send again what has been dismissed, or is already on its way.
    let status = messages::require(tx, id)?.status;
    if !matches!(status, MessageStatus::Failed | MessageStatus::Unknown) {
        return Err(Problem::conflict(format!("{id} is {status}, so there is nothing to settle")).into());
    }
    let message = match outcome {
        MessageOutcome::Arrived => manual::confirm(tx, id)?,
        MessageOutcome::Retry => manual::retry(tx, id)?,
        MessageOutcome::Dismiss => manual::dismiss(tx, id)?,
    };
    let state = if message.status == MessageStatus::Pending { "on its way" } else { message.status.as_str() };
    Ok(format!("{id} to {} is {state}.", message.route))
}

/// Shows everything that waits for the owner. In a chat each item is a message of its own, so that it has its buttons.
fn list_open(tx: &Tx, CommandContext { by, .. }: CommandContext) -> Result<String> {
    by.require_operator_in_private()?;
    let requests = "SELECT id FROM approvals WHERE status = 'pending' ORDER BY seq DESC LIMIT $1";
    let mut items = Vec::new();
    for id in tx.column(requests, &[&MAX_OPEN_ITEMS])? {
        let request = approvals::require(tx, &id)?;
        let job = tx.scalar("SELECT job FROM runs WHERE id = $1 AND job IS NOT NULL", &[&request.run])?;
        items.push(OpenItem::request(&request, job, tx.now));
    }
    items.extend(tx.all(
        "SELECT id, coalesce(job, origin) AS label, reason, error FROM runs
         WHERE status = 'lost' AND resolution IS NULL ORDER BY seq DESC LIMIT $1",
        &[&MAX_OPEN_ITEMS],
        |row| {
            Ok(OpenItem::lost_run(&row.get("id")?, &row.get::<String>("label")?, row.get("reason")?, row.get("error")?))
        },
    )?);
    let undelivered = "SELECT id FROM messages WHERE status = $1 ORDER BY seq DESC LIMIT $2";
    for status in [MessageStatus::Unknown, MessageStatus::Failed] {
        for id in tx.column(undelivered, &[&status, &MAX_OPEN_ITEMS])? {
            items.push(OpenItem::message(&messages::require(tx, &id)?));
        }
    }
    let closing = steering::open_items_closing(items.len());
    items.truncate(MAX_OPEN_ITEMS);
    let Some(chat) = &by.chat else {
        return Ok(items.into_iter().map(|item| item.text + "\n\n").chain([closing]).collect());
    };
    for OpenItem { text, buttons, run, job } in items {
        // Only a notice can belong to a run without counting as its result.
        outbox::queue(
            tx,
            &NewMessage { buttons, notice: run.is_some(), run, job, ..NewMessage::new(chat.clone(), text) },
        )?;
    }
    Ok(closing)
}

fn change_settings(
    tx: &Tx,
    CommandContext { session, .. }: CommandContext,
    change: impl FnOnce(&mut ChatSettings) -> std::result::Result<String, Problem>,
) -> Result<String> {
    let mut settings = sessions::chat_settings(tx, session)?;
    let reply = change(&mut settings)?;
    sessions::set_chat_settings(tx, session, &settings).map(|()| reply)
}
