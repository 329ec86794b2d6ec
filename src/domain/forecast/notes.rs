//! Says what a forecast assumes, and what it could not predict.

use super::{
    Draft, Forecast, JobForecast, Span,
    baseline::Baseline,
    jobs::DraftJob,
    rehearsal::MAX_RUNS,
    slots::{MAX_TIMES, MAX_TIMES_PER_JOB},
};
use crate::domain::{
    base::text::list_first,
    job::spec::PAYLOADS,
    run::plan::{Pool, Turn},
};

const NAMES_SHOWN: usize = 5;

pub fn list(
    forecast: &Forecast,
    jobs: &[DraftJob],
    draft: &Draft,
    baseline: Option<&Baseline>,
    span: Span,
) -> Vec<String> {
    let mut notes = baseline.map(|baseline| about_gateway(baseline, span)).unwrap_or_default();
    if !draft.is_scheduler_on {
        notes.push(
            "The scheduler is off, so no job has slots. See `enabled` under [scheduler], and TEND_SKIP_CRON.".into(),
        );
    }
    if forecast.predicted_until < forecast.until {
        notes.push(format!(
            "The predictions end at {}, because a limit is reached: {MAX_TIMES_PER_JOB} times for one job, {MAX_TIMES} \
             for all jobs, or {MAX_RUNS} runs. The counts of slots are complete. Use a shorter --for.",
            draft.catalog.zone.show(forecast.predicted_until)
        ));
    }
    let mut about_jobs = |text: &str, applies: &dyn Fn(&DraftJob, &JobForecast) -> bool| {
        let chosen = jobs.iter().zip(&forecast.jobs).filter(|(job, own)| job.job.is_active() && applies(job, own));
        let names: Vec<_> = chosen.map(|(job, _)| job.name().to_owned()).collect();
        if !names.is_empty() {
            notes.push(format!("{text}: {}.", list_first(&names, NAMES_SHOWN)));
        }
    };
    let has_work = |own: &JobForecast| own.slots > 0 || own.runs.is_some_and(|runs| runs > 0);
    about_jobs("Only the first times of these jobs are listed", &|_, own| own.times_truncated);
    about_jobs("These jobs have no past runs, so they are taken to succeed at once", &|job, own| {
        has_work(own) && own.based_on_runs == 0 && job.plan.pool() != Pool::None
    });
    about_jobs("The spend of these jobs is unknown, and is missing from the total", &|_, own| own.tokens.is_none());
    let removed = forecast.changes.as_ref().map_or(&[][..], |changes| &changes.removed);
    let is_gone = |name: &String| removed.contains(name) || jobs.binary_search_by(|job| job.name().cmp(name)).is_err();
    let is_stranded = |job: &DraftJob| job.job.definition.spec.upstreams().iter().any(is_gone);
    about_jobs("These jobs would never fire again, because they follow a job that is gone", &|job, _| is_stranded(job));
    about_jobs("These jobs wait for a person or an event, so their runs are not predicted", &|job, _| {
        !job.is_predictable && !is_stranded(job)
    });
    let has_failed = |name: &String| {
        jobs.binary_search_by(|job| job.name().cmp(name)).is_ok_and(|index| jobs[index].history.failed > 0)
    };
    about_jobs("The runs of these jobs assume that the jobs which they follow fail as often as before", &|job, _| {
        job.is_predictable && job.job.definition.spec.upstreams().iter().any(has_failed)
    });
    about_jobs("The work of these jobs changes, but their predictions rest on runs of the old work", &|job, own| {
        let changed = forecast.changes.as_ref().map_or(&[][..], |changes| &changes.changed);
        let found = changed.binary_search_by(|changed| changed.name.as_str().cmp(job.name()));
        let is_work = |key: &str| PAYLOADS.contains(&key) || ["gate", "model", "agent"].contains(&key);
        own.based_on_runs > 0 && found.is_ok_and(|index| changed[index].keys.iter().any(|change| is_work(&change.key)))
    });
    about_jobs("The mean run of these jobs spends as much as their own `budget`, so runs may fail", &|job, _| {
        let limit = job.plan.turn().and_then(|turn: &Turn| turn.budget);
        limit.is_some_and(|limit| limit.fraction_used(job.history.clone().without_gate().spend_of(1)).0 >= 1.0)
    });
    let open_runs = baseline.filter(|_| !span.begins_later()).map_or(&[][..], |baseline| &baseline.open_runs);
    let running: Vec<_> = open_runs.iter().filter_map(|run| Some((&run.job, run.running_since?))).collect();
    about_jobs(
        "These jobs are running now, for longer than past runs predict, and are taken to end at once",
        &|job, _| running.iter().any(|&(name, since)| name == job.name() && since + job.history.duration < span.now),
    );
    notes
}

fn about_gateway(baseline: &Baseline, span: Span) -> Vec<String> {
    let pause = baseline.pause.as_ref().map(|pause| {
        let end = if pause.until.is_some() { "until then" } else { "until `tend resume`" };
        format!("{}. The slots that the pause covers are skipped {end}.", pause.describe(span.now))
    });
    let safe_mode = "The gateway is in safe mode. The forecast assumes that `tend resume` ends it now.";
    let shared = format!("The pools of the {} gateways count as one, and pins are ignored.", baseline.gateways);
    pause
        .into_iter()
        .chain(baseline.is_safe_mode.then(|| safe_mode.to_owned()))
        .chain((baseline.gateways > 1).then_some(shared))
        .collect()
}
