//! The rules and the replies for the owner's commands that run, pause and settle things.

use super::{CommandContext, Speaker};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        agent::approval::Approval,
        base::{
            id::RunId,
            problem::Problem,
            text::{one_line_excerpt, pluralize, start_of},
        },
        job::{Job, JobDefinition},
        message::{
            button::Button,
            outbox::{Message, MessageStatus},
            sending,
        },
        run::{
            NewRun, UpdatePolicy,
            end::Reason,
            resolution::{self, Resolution},
        },
    },
};

/// A service keeps a message for a gateway that is down. A `/run` that arrives later than this is no longer obeyed,
/// because the owner meant "now".
const MAX_RUN_DELAY: TimeDelta = TimeDelta::hours(1);
/// Limits the messages that one `/resolve` sends.
pub const MAX_OPEN_ITEMS: usize = 5;
const MESSAGE_SHOWN_CHARS: usize = 200;

/// Returns the run that `/run` admits. It never starts a second copy of a job that has an open run.
pub fn run_now(
    job: &JobDefinition,
    open_run: Option<&RunId>,
    CommandContext { by, catalog, now, .. }: CommandContext,
) -> Result<NewRun, Problem> {
    job.check_runnable()?;
    if let Some(run) = open_run {
        return Err(Problem::conflict(format!("job {:?} has an open run", job.name)).hint(format!("See `/why {run}`.")));
    } else if let Some(at) = by.written_at.filter(|&at| now - at > MAX_RUN_DELAY) {
        return Err(Problem::conflict(format!("that was written {}", at.relative_to(now)))
            .hint("Say it again if you still want it."));
    }
    let plan = catalog.plan(job);
    // The owner then hears of the end even if the job has nothing to say.
    let updates = if by.is_in(plan.route.as_ref()) { UpdatePolicy::DoneOnly } else { UpdatePolicy::Silent };
    Ok(NewRun { updates, ..job.run_or_wake_now(plan, Some(by.name.clone()), now) })
}

pub fn run_queued(job: &str, id: &RunId, run: &NewRun, by: &Speaker) -> String {
    let result = match &run.plan.route {
        route if by.is_in(route.as_ref()) => "Its result comes here.".to_owned(),
        Some(route) => format!("Its result goes to {route}. `/why {job}` shows how it went."),
        None => format!("It sends no result. `/why {job}` shows how it went."),
    };
    format!("Job `{job}` is queued as {id}. {result}")
}

/// Returns the reply to pausing or resuming one job. `next` is its next slot. `was_open` is the run that it had open
/// before, and `open_run` the one that it still has.
pub fn job_switched(
    job: &Job,
    next: Option<Timestamp>,
    (was_open, open_run): (Option<&RunId>, Option<&RunId>),
    idle_warnings: Vec<String>,
    now: Timestamp,
) -> String {
    let name = &job.definition.name;
    if job.disabled.is_some() {
        let open = match (was_open, open_run) {
            (_, Some(run)) => format!(" Its open run, {run}, goes on."),
            (Some(run), None) => format!(" Its waiting run, {run}, is cancelled."),
            (None, None) => String::new(),
        };
        return format!("Job `{name}` is paused until `/resume {name}`.{open}");
    }
    let next = next.map(|at| format!(", and is next due {}", at.relative_to(now))).unwrap_or_default();
    let warnings = idle_warnings.into_iter().map(|why| format!(" But {why}."));
    format!("Job `{name}` is resumed{next}.{}", warnings.collect::<String>())
}

pub fn all_paused(length: Option<TimeDelta>) -> String {
    let until = length.map_or_else(|| "until `/resume all`".to_owned(), |length| format!("for {length}"));
    format!("All unattended work is paused {until}. Recurring slots are skipped, and one-shots and events wait.")
}

/// `paused_jobs` counts the jobs that were paused one by one, which stay so.
pub fn all_resumed(paused_jobs: i64) -> String {
    let rest = format!(" That leaves {} paused by name: see `/jobs`.", pluralize(paused_jobs, "job"));
    format!("Unattended work goes on.{}", if paused_jobs > 0 { &rest } else { "" })
}

pub fn run_resolved(run: &RunId, resolution: Resolution, next: Option<&RunId>) -> String {
    match (resolution, next) {
        (Resolution::Happened, Some(next)) => {
            format!("{run} counts as having taken effect. {next} goes on from there.")
        }
        (_, Some(next)) => format!("{run} is taken up again, as {next}."),
        (_, None) => format!("{run} is let go."),
    }
}

/// Something that waits for the owner's decision, as `/resolve` shows it.
pub struct OpenItem {
    pub text: String,
    pub buttons: Vec<Button>,
    /// The run and the job that ask, if the item is a request. A reply to the item finds the request through them.
    pub run: Option<RunId>,
    pub job: Option<String>,
}

impl OpenItem {
    pub fn request(
        Approval { id, run, question, expires_at, .. }: &Approval,
        job: Option<String>,
        now: Timestamp,
    ) -> Self {
        let asker = job.as_ref().map_or_else(|| format!("Run {run}"), |job| format!("Job \"{job}\""));
        Self {
            text: question.named_prompt(id, &asker, (*expires_at - now).rounded()),
            buttons: question.buttons(id),
            run: Some(run.clone()),
            job,
        }
    }

    pub fn lost_run(id: &RunId, label: &str, reason: Option<Reason>, error: Option<String>) -> Self {
        let cause = one_line_excerpt(&error.unwrap_or_default());
        Self::with_commands(format!("{id} ({label}) is lost: {cause}."), resolution::buttons(id, reason))
    }

    pub fn message(Message { id, route, status, text, .. }: &Message) -> Self {
        let state = if *status == MessageStatus::Unknown { "may or may not have reached" } else { "did not reach" };
        let start = start_of(&one_line_excerpt(text), MESSAGE_SHOWN_CHARS);
        Self::with_commands(format!("{id} {state} {route}: {start}"), sending::buttons(id, *status))
    }

    /// Spells the buttons out, for a service that has none.
    fn with_commands(text: String, buttons: Vec<Button>) -> Self {
        let commands = buttons.iter().map(|Button { label, command }| format!("\n- {label}: `{command}`"));
        Self { text: format!("{text}\n{}", commands.collect::<String>()), buttons, run: None, job: None }
    }
}

/// Returns the last line of the reply to a bare `/resolve`, which has found at least `count` items.
pub fn open_items_closing(count: usize) -> String {
    match count {
        0 => "Nothing waits for your decision.",
        MAX_OPEN_ITEMS.. => "There may be more. Settle these, and say `/resolve` again.",
        _ => "That is all that waits for your decision.",
    }
    .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        fixtures::{self, NOW, OWNER_CHAT, operator_in, session},
        job::{JobSource, spec::JobSpec},
    };

    #[test]
    fn a_job_is_not_run_beside_its_open_run_or_long_after_the_command() {
        let (catalog, session, open) = (fixtures::catalog(), session("main/main"), RunId::random());
        let spec = JobSpec { manual: Some(true), say: Some("Hello".to_owned()), ..JobSpec::default() };
        let job = catalog.define("hello", JobSource::Cli, spec);
        for (open_run, minutes_late, is_run) in [(None, 60, true), (None, 61, false), (Some(&open), 0, false)] {
            let by = Speaker { written_at: Some(NOW - TimeDelta::minutes(minutes_late)), ..operator_in(OWNER_CHAT) };
            let context = CommandContext { session: &session, by: &by, catalog: &catalog, now: NOW };
            assert_eq!(run_now(&job, open_run, context).is_ok(), is_run, "{open_run:?} {minutes_late}");
        }
    }
}
