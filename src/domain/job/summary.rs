//! Describes a job in a few words, for a list. The words never have the job's command or variables.

use super::{
    DisabledReason, Job,
    catalog::Catalog,
    spec::{JobSpec, TRIGGERS},
    trigger::expect::Expect,
};
use crate::{
    calendar::{Cron, Timestamp},
    domain::{
        base::text::{one_line_excerpt, start_of},
        run::Status,
    },
};

const PURPOSE_SHOWN_CHARS: usize = 80;

/// Returns a job's line of Markdown in a chat's list.
pub fn summary_line(job: &Job, last_status: Option<Status>, catalog: &Catalog, now: Timestamp) -> String {
    let (name, spec) = (&job.definition.name, &job.definition.spec);
    let state = match (job.disabled, job.upcoming(1, catalog.find_zone).first()) {
        (Some(DisabledReason::Operator), _) => "paused".to_owned(),
        (Some(why), _) => why.describe().to_owned(),
        (None, Some(at)) => format!("next {}", at.relative_to(now)),
        (None, None) => "enabled".to_owned(),
    };
    let last = last_status.map(|status| format!(", last run {}", status.describe())).unwrap_or_default();
    let purpose = spec.description.as_ref().or(spec.say.as_ref()).or(spec.prompt.as_ref()).or(spec.event.as_ref());
    let purpose = purpose.map(|text| format!(": {}", start_of(&one_line_excerpt(text), PURPOSE_SHOWN_CHARS)));
    format!("- `{name}` ({}; {state}{last}){}", trigger(spec), purpose.unwrap_or_default())
}

/// Says when a job runs, such as "at 07:00 on Monday to Friday".
pub fn schedule_in_words(spec: &JobSpec) -> String {
    let of_cron = |expression: &str| expression.parse::<Cron>().map_or_else(|_| expression.to_owned(), Cron::in_words);
    let words = match spec {
        JobSpec { cron: Some(expression), .. } => of_cron(expression),
        JobSpec { expect: Some(Expect::Every(interval)), .. } => format!("expects a call every {interval}"),
        JobSpec { expect: Some(cron), .. } => format!("expects a call {}", of_cron(&cron.to_string())),
        JobSpec { hook: Some(_), .. } => "on each call to its webhook".to_owned(),
        JobSpec { stream: Some(_), .. } => "when its stream prints a line".to_owned(),
        JobSpec { on_exit: Some(_), .. } => "when its watched command exits".to_owned(),
        JobSpec { after: Some(jobs), .. } => format!("after {}", jobs.names().join(" and ")),
        JobSpec { gmail: Some(mailbox), .. } => format!("on each mail to {}", mailbox.account),
        _ if spec.is_manual() => "only by hand".to_owned(),
        _ => trigger(spec),
    };
    words + &spec.active_hours.map(|hours| format!(", within {hours}")).unwrap_or_default()
}

fn trigger(spec: &JobSpec) -> String {
    let keys = spec.keys();
    match (&spec.cron, spec.every, spec.one_shot_time()) {
        (Some(cron), ..) => format!("`{cron}`"),
        (_, Some(interval), _) => format!("every {interval}"),
        (.., Some(_)) => "once".to_owned(),
        _ if spec.at.is_some() => "at boot".to_owned(),
        _ => TRIGGERS.into_iter().find(|key| keys.contains_key(*key)).unwrap_or_default().to_owned(),
    }
}
