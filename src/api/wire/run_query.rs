//! The query that narrows a list of runs, which is also the flags of the commands that list them.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    calendar::{TimeBound, Timestamp, Zone},
    domain::{
        base::problem::Problem,
        run::{Status, display::RunGroup},
    },
    store::RunCriteria,
};

#[derive(Deserialize, JsonSchema, clap::Args)]
pub struct RunQuery {
    /// Only runs with this status: queued, running, waiting, succeeded, failed, timed_out, cancelled, lost or skipped
    #[arg(long)]
    status: Option<Status>,
    /// Only runs that were due or started since this time: "2027-03-14", "2027-03-14 07:00", or "2d" for that long ago
    #[arg(long, value_name = "TIME")]
    since: Option<TimeBound>,
    /// Only runs that were due or started up to this time; a date includes that whole day
    #[arg(long, value_name = "TIME")]
    until: Option<TimeBound>,
}

impl RunQuery {
    /// Returns the query's parameters, for a request.
    pub fn pairs(&self) -> Vec<(&'static str, Option<String>)> {
        let [since, until] = [self.since, self.until].map(|bound| bound.map(|bound| bound.to_string()));
        vec![("status", self.status.map(|status| status.to_string())), ("since", since), ("until", until)]
    }

    /// Resolves the times, and fails if they leave no range.
    pub fn resolve(&self, now: Timestamp, zone: &Zone) -> Result<RunCriteria, Problem> {
        let (since, until) = TimeBound::resolve_range(self.since, self.until, now, zone)
            .map_err(|cause| Problem::invalid(cause).hint("Give the earlier time as `since`."))?;
        Ok(RunCriteria { status: self.status, since, until, ..RunCriteria::default() })
    }
}

/// The parameters of a list of runs that the commands do not have.
#[derive(Deserialize, JsonSchema)]
pub struct RunListQuery {
    /// Only the runs that are `failures` (failed, timed out or lost), `pending` (queued or waiting), or `unresolved`
    /// (lost, and counted as such in the status). This overrides `status`.
    group: Option<RunGroup>,
    /// Leave out each run's `output`.
    #[serde(default)]
    brief: bool,
}

impl RunListQuery {
    pub fn apply_to(&self, criteria: RunCriteria) -> RunCriteria {
        RunCriteria { group: self.group, is_brief: self.brief, ..criteria }
    }
}
