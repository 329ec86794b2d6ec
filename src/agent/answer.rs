//! Converts a turn's final answer into the end of its run: the answer is sent, suppressed, or treated as a failure.

use crate::{
    clock,
    domain::{
        agent::quiet,
        message::failed_tool,
        run::{
            Status,
            end::{Reason, RunEnd},
            open_run::OpenRun,
            plan::{Turn, TurnRequest},
            turn::{
                evidence, files,
                repetition::{has_written_to, sent_messages, without_quiet_token},
            },
        },
    },
    store::{Journal, Stop},
};

/// Returns whether someone still expects an answer from the turn. A task, a goal and a chat without a route always do.
/// Any other turn needs a route to which it has not already sent a message.
pub fn is_expected(run: &OpenRun, turn: &Turn) -> bool {
    match (&turn.ask, &run.plan.route) {
        (TurnRequest::Task(_) | TurnRequest::Goal, _) | (TurnRequest::Chat(_), None) => true,
        (_, Some(route)) => !has_written_to(&run.steps, route),
        (_, None) => false,
    }
}

/// Decides how the run ends when the model has answered in plain text.
pub async fn from_text(journal: &Journal, turn: &Turn, text: &str) -> Result<RunEnd, Stop> {
    let run = &journal.run;
    if text.trim().is_empty() {
        return Ok(match is_expected(run, turn) && sent_messages(&run.steps).next().is_none() {
            true => RunEnd::failed(Reason::EmptyAnswer, "the model's answer was empty"),
            false => RunEnd::suppressed(Reason::Quiet, String::new()),
        });
    }
    let alert = match &turn.ask {
        // A chat shares its session with heartbeats, so the model may copy the quiet token from them. The token is
        // removed unless the person asked about it, or is at a terminal and would otherwise see nothing.
        TurnRequest::Chat(said) if run.plan.route.is_some() && !mentions_token(said) => without_quiet_token(text),
        TurnRequest::Chat(_) | TurnRequest::Task(_) | TurnRequest::Goal => Some(text),
        _ => turn.quiet.text_to_send(text),
    };
    // A model that remarks on every quiet run would otherwise send the same words each time.
    let job =
        run.job_name().map(str::to_owned).filter(|_| !turn.is_checklist() && quiet::strip_quiet_token(text).is_some());
    if let (Some(remark), Some(job)) = (alert, job)
        && journal.store.last_remark(job).await?.is_some_and(|last| last.is_repeated_by(remark, clock::now()))
    {
        return Ok(RunEnd::suppressed(Reason::RepeatedAlert, remark.to_owned()));
    }
    let remark =
        files::unshown_remark(&run.plan.files, &run.steps).map(|remark| format!("\n\n{remark}")).unwrap_or_default();
    from_response(journal, turn, alert.is_some(), &format!("{}{remark}", alert.unwrap_or(text))).await
}

/// Decides how the run ends once it is known whether the model wants to notify. A repeated alert is suppressed.
pub async fn from_response(journal: &Journal, turn: &Turn, notify: bool, text: &str) -> Result<RunEnd, Stop> {
    if !notify {
        return Ok(RunEnd::suppressed(Reason::Quiet, text.to_owned()));
    }
    // An answer to an event is always sent, even if its text repeats the last alert.
    if turn.is_checklist() && journal.run.events.is_empty() {
        let last = journal.store.last_alert(turn.agent.clone()).await?;
        if last.is_some_and(|last| last.is_repeated_by(text, clock::now())) {
            return Ok(RunEnd::suppressed(Reason::RepeatedAlert, text.to_owned()));
        }
    }
    Ok(RunEnd::succeeded(Some(text.to_owned())))
}

/// Checks the end that the model's answer asks for against the journal. A missing call of `must_call` fails the run,
/// and a tool whose calls all failed is named in the result, even if the model was quiet.
pub async fn checked(journal: &Journal, run_end: RunEnd) -> Result<RunEnd, Stop> {
    let run = &journal.run;
    if let Some(failure) = evidence::missing_call_failure(run) {
        return Ok(failure);
    }
    let failed = evidence::failed_tools(run);
    if failed.is_empty() || run_end.status != Status::Succeeded {
        return Ok(run_end);
    }
    let answer = run_end.output.as_deref().filter(|_| run_end.reason != Some(Reason::Quiet));
    let result = failed_tool::with_line(&failed, answer.unwrap_or_default());
    // The line is left unsent only if it is all that the reader would get from the run, and they have had it lately.
    let answers_a_task = run.events.iter().any(|event| event.is_task_result);
    let has_other_news = run_end.is_deliverable() || answers_a_task || sent_messages(&run.steps).next().is_some();
    if let Some(job) = evidence::reporting_job(run).filter(|_| !has_other_news)
        && journal.store.reported_failures(job.to_owned()).await?.covers(&failed, clock::now())
    {
        return Ok(RunEnd::suppressed(Reason::RepeatedAlert, result));
    }
    Ok(RunEnd::succeeded(Some(result)))
}

fn mentions_token(text: &str) -> bool {
    text.split_whitespace().any(|word| without_quiet_token(word) != Some(word))
}
