//! Answers the chat commands that only read, such as `/jobs` and `/why`.

use std::{collections::BTreeSet, sync::Arc};

use super::why::why;
use crate::{
    calendar::{Day, TimeDelta},
    clock,
    config::Config,
    domain::{
        base::{id::RunId, problem::Problem, session_key::SessionKey},
        budget::{limits::BudgetUsage, spend::UsageGrouping},
        chat::{
            CommandContext, Report, Speaker, menu,
            replies::{self, StatusFacts, UsageLine},
            shell_advice::with_chat_commands,
        },
        gateway::pause::idle_warnings,
        job::summary::summary_line,
        run::output::chunks::Streams,
    },
    store::{self, JobFilter, ListedJob, Paging, Store, StoreError, Usage},
};

/// These limits keep a reply within a screen or two of a phone.
const MAX_JOBS_SHOWN: usize = 40;
const MAX_USAGE_LINES: usize = 10;
const LOG_LINES: usize = 30;
/// How many days before today the longer total of `/usage` begins.
const USAGE_EARLIER_DAYS: i64 = 29;

/// Returns the reply to a command, in Markdown. A refusal, such as that of an unknown job, is a reply too.
pub async fn reply_to(
    report: &Report,
    session: &SessionKey,
    by: &Speaker,
    store: &Store,
    config: &Arc<Config>,
) -> store::Result<String> {
    let context = CommandContext { session, by, catalog: &config.catalog, now: clock::now() };
    let reply = match answer(report, context, store, config).await {
        Err(StoreError::Refused(problem)) => replies::refusal(problem, by)?,
        reply => reply?,
    };
    Ok(config.secrets.redactor.redact_text(&reply))
}

async fn answer(
    report: &Report,
    context: CommandContext<'_>,
    store: &Store,
    config: &Arc<Config>,
) -> store::Result<String> {
    let CommandContext { session, by, now, .. } = context;
    if report.is_for_owner() {
        by.require_operator_in_private()?;
    }
    Ok(match report {
        Report::Help => menu::help(by.is_operator),
        Report::Status | Report::Why(None) => {
            with_chat_commands(&replies::status(status_facts(store, config).await?, context), by)
        }
        Report::Tasks => {
            let only_of = (!by.is_operator || !by.is_private).then(|| (session.clone(), by.chat.clone()));
            replies::tasks(&store.open_tasks(only_of, replies::MAX_TASKS_SHOWN).await?, now)
        }
        Report::Jobs(word) => with_chat_commands(&list_jobs(store, config, word, MAX_JOBS_SHOWN).await?, by),
        Report::Why(Some(subject)) => {
            let explanation = why(store, config, &store.spelling_of_job(subject.clone()).await?).await?;
            with_chat_commands(&format!("{}\nNext: `{}`", explanation.sentences.join("\n"), explanation.next), by)
        }
        Report::Logs(None) => return Err(Problem::invalid("name a job, as in `/logs backup`").into()),
        Report::Logs(Some(name)) => logs(store, store.spelling_of_job(name.clone()).await?).await?,
        Report::Usage => usage(store, config).await?,
    })
}

/// Lists up to `limit` of the jobs whose name contains `word`, one on each line.
pub async fn list_jobs(store: &Store, config: &Config, word: &str, limit: usize) -> store::Result<String> {
    let filter = JobFilter { all: true, search: word.to_owned(), ..JobFilter::default() };
    let page = store.jobs(filter, Paging { limit: Some(limit), cursor: None }).await?;
    let now = clock::now();
    let line = |ListedJob { job, last_status, .. }: &ListedJob| summary_line(job, *last_status, &config.catalog, now);
    let pause = store.active_pause().await?;
    let enabled = page.items.iter().map(|listed| &listed.job).filter(|job| job.disabled.is_none());
    let warnings: BTreeSet<_> =
        enabled.flat_map(|job| idle_warnings(&job.definition, pause.as_ref(), config.scheduler.enabled)).collect();
    let warnings: String = warnings.iter().map(|why| format!("\n\nEven if a job is due, {why}.")).collect();
    Ok(replies::jobs(page.items.iter().map(line).collect(), page.next.is_some(), word) + &warnings)
}

async fn status_facts(store: &Store, config: &Arc<Config>) -> store::Result<StatusFacts> {
    let (overview, troubles) = store.trouble_facts(Some(config.clone())).await?;
    Ok(StatusFacts {
        troubles,
        enabled_jobs: overview.jobs.enabled,
        running_runs: overview.runs.running,
        queued_runs: overview.runs.queued + overview.runs.waiting,
        goals: overview.goals.into_iter().map(|view| view.goal).collect(),
        next_slot: overview.next.into_iter().next().map(|slot| (slot.job, slot.at)),
    })
}

/// Shows the end of what a run has printed. `name` is the run's id, or the job whose latest run is meant.
async fn logs(store: &Store, name: String) -> store::Result<String> {
    let id = match store.latest_started_run(name.clone()).await? {
        Some(id) => id,
        None if let Ok(id) = name.parse::<RunId>() => id,
        None => return store.job(name.clone()).await.map(|_| format!("Job `{name}` has not run yet.")),
    };
    let mut cursor = store.output_tail(id.clone(), Streams::Both, LOG_LINES).await?;
    let (run, mut printed) = (store.run(id).await?.run, String::new());
    loop {
        let batch = store.read_output(cursor, Streams::Both).await?;
        if batch.chunks.is_empty() {
            return Ok(replies::logs(&run, &printed, clock::now()));
        }
        printed.extend(batch.chunks.into_iter().map(|chunk| chunk.text));
        cursor = batch.next;
    }
}

async fn usage(store: &Store, config: &Config) -> store::Result<String> {
    let zone = &config.catalog.zone;
    let today = Day::of(clock::now(), zone);
    let noon = today.ends_at - TimeDelta::hours(12);
    let lines = async |by, since| -> store::Result<Vec<UsageLine>> {
        let page = store.usage(by, since, Paging { limit: Some(usize::MAX), cursor: None }).await?;
        Ok(page.items.into_iter().map(|Usage { name, tokens, cost, .. }| UsageLine { name, tokens, cost }).collect())
    };
    let by_job = lines(UsageGrouping::Job, today).await?;
    let month = lines(UsageGrouping::Day, Day::of(noon - TimeDelta::days(USAGE_EARLIER_DAYS), zone)).await?;
    let budgets = store.budget_usages(config.budgets.clone(), today).await?;
    Ok(replies::usage(&by_job, MAX_USAGE_LINES, &month, budgets.iter().map(BudgetUsage::describe)))
}
