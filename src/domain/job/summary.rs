//! Describes a job on one line of Markdown, for a list in a chat. The line never has the job's command or variables.

use super::{
    DisabledReason, Job,
    catalog::Catalog,
    spec::{JobSpec, TRIGGERS},
};
use crate::{
    calendar::Timestamp,
    domain::{
        base::text::{one_line_excerpt, start_of},
        run::Status,
    },
};

const PURPOSE_SHOWN_CHARS: usize = 80;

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
