//! Of jobs.

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    calendar::Moment,
    domain::{
        id::RunId,
        import::{Candidate, Imported},
        job::{Disabled, Source},
        route::Route,
        run::Status,
        spec::JobSpec,
        timeline::{Mark, Stretch},
    },
    store::Page,
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    pub name: String,
    pub source: Source,
    /// The agent whose job it is.
    pub created_by: Option<String>,
    pub enabled: bool,
    pub disabled_reason: Option<Disabled>,
    pub next_at: Option<Moment>,
    /// The next three times.
    pub upcoming: Vec<Moment>,
    /// The zone that it follows, whether its own or the default.
    pub zone: String,
    pub route: Option<Route>,
    pub last_status: Option<Status>,
    /// In a row.
    pub failures: u32,
    pub backoff_until: Option<Moment>,
    /// Its events that have not ended.
    pub backlog: i64,
    /// Why its stream or its mailbox gives it none.
    pub watch_error: Option<String>,
    /// What becomes of a missed slot or event, in words.
    pub if_missed: String,
    /// Among them, that a pause or the scheduler keeps it from firing.
    pub warnings: Vec<String>,
    /// The oldest of its runs that have not ended. A run by hand would go beside it.
    pub open_run: Option<RunId>,
    /// The keys that it was defined with.
    #[serde(flatten)]
    #[schemars(with = "SetKeys")]
    pub keys: Map<String, Value>,
}

/// The schema of a job's keys in an answer, which leaves out those that are not set.
#[derive(JsonSchema)]
#[schemars(inline, transform = none_required)]
struct SetKeys {
    #[schemars(flatten)]
    _keys: JobSpec,
}

fn none_required(schema: &mut Schema) {
    schema.remove("required");
    schema.remove("additionalProperties");
    schema.get_mut("properties").and_then(|keys| keys.as_object_mut()?.shift_remove("enabled"));
}

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("additionalProperties" = false))]
pub struct NamedJob {
    pub name: String,
    // They are read later, so that a fault in one can name the job.
    #[serde(flatten)]
    #[schemars(with = "JobSpec")]
    pub keys: Map<String, Value>,
}

/// Null unsets a key, and a new trigger or payload replaces the old one.
#[derive(Deserialize, JsonSchema)]
pub struct JobChanges(#[schemars(with = "JobSpec")] pub Map<String, Value>);

#[derive(Serialize, JsonSchema)]
pub struct Preview {
    /// None for a job that waits for events.
    pub upcoming: Vec<Moment>,
    pub zone: String,
    pub warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Timeline {
    #[serde(flatten)]
    pub stretch: Stretch,
    #[serde(flatten)]
    pub page: Page<JobLine>,
}

#[derive(Serialize, JsonSchema)]
pub struct JobLine {
    pub job: JobView,
    pub past: Vec<Mark>,
    /// The first slot of each cell that has any.
    pub coming: Vec<Moment>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunJob {
    pub asked_by: Option<String>,
    /// The run whose input it gets.
    pub replay: Option<RunId>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Replayed {
    /// One for each failed event that is back in the backlog.
    pub runs: Vec<RunId>,
    /// How many more found no room there.
    pub left: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct Accepted {
    pub id: RunId,
    /// An earlier call had the same key, and this is its run.
    pub repeat: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    pub name: String,
}

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Range {
    /// An instant, a local time, a date, or how long ago ("2d")
    #[arg(long, value_name = "TIME")]
    pub from: String,
    /// The same, and included [default: now]
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
    /// Even where the history is too short to say which slots have succeeded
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
    pub jobs: Vec<Imported>,
}
