//! The request and response bodies for jobs.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::id::RunId,
        forecast::timeline::Mark,
        job::{
            DisabledReason, JobSource,
            import::{Candidate, CandidateReport},
            spec::JobSpec,
            timeline::{TimelineMark, TimelineRange},
            trigger::expect::state::CallStatus,
        },
        message::route::Route,
        run::{Status, display::ShownAs},
    },
    store::Page,
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    pub name: String,
    pub source: JobSource,
    /// The file that declares the job, if it is from the config.
    pub file: Option<String>,
    /// The agent that created the job, if any.
    pub created_by: Option<String>,
    pub enabled: bool,
    pub disabled_reason: Option<DisabledReason>,
    pub next_at: Option<Timestamp>,
    /// The next three times at which the job runs.
    pub upcoming: Vec<Timestamp>,
    /// The job's time zone, whether its own or the default.
    pub zone: String,
    pub route: Option<Route>,
    pub last_status: Option<Status>,
    /// How the job's oldest open run is shown, or else its latest run.
    pub shown_as: Option<ShownAs>,
    /// When the job runs, in words.
    #[serde(default)]
    pub schedule: String,
    /// Changes whenever the job's keys do. Pass it to an edit, so that it overwrites no newer one.
    #[serde(default)]
    pub version: String,
    /// The number of consecutive failures.
    pub failures: u32,
    pub backoff_until: Option<Timestamp>,
    /// The number of the job's events whose runs have not ended.
    pub backlog: i64,
    /// The error that keeps the job's stream or mailbox from producing events.
    pub watch_error: Option<String>,
    /// For a job with `expect`, when its last call came and when the next is due.
    pub calls: Option<CallStatus>,
    /// A description of what happens to a missed slot or event.
    pub if_missed: String,
    /// Warnings about the job, such as that a pause or a disabled scheduler keeps it from firing.
    pub warnings: Vec<String>,
    /// The job's oldest run that has not ended. A manual run would start alongside it.
    pub open_run: Option<RunId>,
    /// The keys that the job was defined with.
    #[serde(flatten)]
    #[schemars(with = "SetKeys")]
    pub keys: Map<String, Value>,
}

/// The schema of a job's keys in a response, which leaves out the keys that are not set.
#[derive(JsonSchema)]
#[schemars(inline, transform = make_keys_optional)]
struct SetKeys {
    #[schemars(flatten)]
    _keys: JobSpec,
}

fn make_keys_optional(schema: &mut Schema) {
    schema.remove("required");
    schema.remove("additionalProperties");
    schema.get_mut("properties").and_then(|keys| keys.as_object_mut()?.shift_remove("enabled"));
}

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("additionalProperties" = false))]
pub struct NamedJob {
    pub name: String,
    // The keys are parsed later, so that an error in one of them can name the job.
    #[serde(flatten)]
    #[schemars(with = "JobSpec")]
    pub keys: Map<String, Value>,
}

/// Null unsets a key, and a new trigger or payload replaces the old one.
#[derive(Deserialize, JsonSchema)]
pub struct JobChanges(#[schemars(with = "JobSpec")] pub Map<String, Value>);

#[derive(Serialize, JsonSchema)]
pub struct Preview {
    /// When the job would run, in words.
    pub schedule: String,
    /// The next times at which the job would run. The list is empty for a job that waits for events.
    pub upcoming: Vec<Timestamp>,
    pub zone: String,
    pub warnings: Vec<String>,
}

/// A key of a job, with what a form needs to ask for it.
#[derive(Serialize, JsonSchema)]
pub struct JobKey {
    pub name: String,
    /// The heading under which `tend jobs add --help` lists the key.
    pub group: Option<String>,
    /// The key applies only to a job that has one of these. If the list is empty, it applies to any job.
    pub needs: &'static [&'static str],
    /// The values that the config offers, such as its agents or its routes. Others may be valid too.
    pub suggestions: Vec<String>,
    /// The JSON Schema of the key's value, with its description.
    pub schema: Value,
}

/// The coming week, as `tend plan` predicts it for the running config.
#[derive(Serialize, JsonSchema)]
pub struct WeekForecast {
    pub zone: String,
    /// The start of the first cell of each job's `marks`, and the end of the last.
    pub from: Timestamp,
    pub until: Timestamp,
    /// What would be skipped, be kept waiting or run out of budget, in sentences.
    pub findings: Vec<String>,
    pub spend: Vec<String>,
    pub notes: Vec<String>,
    /// The jobs that have work to do, with those first that need attention.
    pub jobs: Vec<JobWeek>,
    /// How many further jobs have work to do.
    pub more_jobs: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct JobWeek {
    pub name: String,
    pub slots: i64,
    /// The usual duration of a run, if the job has run before.
    pub duration: Option<TimeDelta>,
    pub marks: Vec<Mark>,
}

#[derive(Serialize, JsonSchema)]
pub struct Timeline {
    #[serde(flatten)]
    pub stretch: TimelineRange,
    #[serde(flatten)]
    pub page: Page<TimelineRow>,
}

#[derive(Serialize, JsonSchema)]
pub struct TimelineRow {
    pub job: JobView,
    pub past: Vec<TimelineMark>,
    /// The first upcoming slot in each cell of the timeline that has one.
    pub coming: Vec<Timestamp>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunJob {
    pub asked_by: Option<String>,
    /// An earlier run whose event the new run gets as its input. A job's name means its open or latest run.
    pub replay: Option<String>,
    /// Variables for the job's command and gate, in this run only. They are stored with the run as plain text.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Up to 1 MiB of text, which a command gets on stdin and a model as untrusted data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// Holds back every write, command and send. The run's `held_back` shows them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Replayed {
    /// A new run for each failed event that was put back in the backlog.
    pub runs: Vec<RunId>,
    /// The number of failed events that did not fit in the backlog.
    pub left: usize,
    /// The number of failed events that cannot be replayed, because their input was pruned.
    #[serde(default)]
    pub pruned: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct Accepted {
    pub id: RunId,
    /// True if an earlier call had the same key. `id` is then the run of that call.
    pub repeat: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    pub name: String,
}

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct BackfillRange {
    /// The start of the range: an instant, a local time, a date, or how long ago ("2d")
    #[arg(long, value_name = "TIME")]
    pub from: String,
    /// The end of the range, inclusive, in the same forms [default: now]
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
    /// Backfill even where the history is too short to show which slots have succeeded
    #[arg(long)]
    #[serde(default)]
    pub force: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    pub jobs: Vec<Candidate>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ImportReport {
    pub jobs: Vec<CandidateReport>,
}
