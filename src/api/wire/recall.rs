//! The body of a search with `recall`, which is also the flags of `tend recall`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    calendar::{TimeBound, Timestamp, Zone},
    domain::{
        base::problem::Problem,
        recall::{DEFAULT_LIMIT, Kind, MAX_LIMIT, Search},
    },
};

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct RecallRequest {
    /// Any text. Leave it out to read everything from `since` to `until` in order
    #[arg(allow_hyphen_values = true)]
    pub query: Option<String>,
    /// Only from this time on: "2027-03-14", "yesterday", or "2d" for that long ago
    #[arg(long, value_name = "TIME")]
    since: Option<TimeBound>,
    /// Only up to this time; a date includes that whole day
    #[arg(long, value_name = "TIME")]
    until: Option<TimeBound>,
    /// Only notes, chats or results
    #[arg(long = "in", value_name = "KIND")]
    #[serde(rename = "in")]
    kind: Option<Kind>,
    /// Leave out what a stranger may have written or influenced
    #[arg(long)]
    #[serde(default)]
    trusted: bool,
    /// How many passages to give, up to 1000 [default: 25]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// How many passages to pass over first
    #[arg(long, value_name = "N")]
    pub offset: Option<usize>,
}

impl RecallRequest {
    pub fn resolve(&self, now: Timestamp, zone: &Zone) -> Result<Search, Problem> {
        let (since, until) = TimeBound::resolve_range(self.since, self.until, now, zone).map_err(Problem::invalid)?;
        let (limit, offset) = (self.limit.unwrap_or(DEFAULT_LIMIT), self.offset.unwrap_or(0));
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(Problem::invalid(format!("`limit` is from 1 to {MAX_LIMIT}")).hint("Use `offset` for more."));
        } else if self.query.is_none() && since.or(until).is_none() {
            return Err(Problem::invalid("there is nothing to search for").hint("Give some words, or `since`."));
        }
        let query = self.query.clone().unwrap_or_default();
        Ok(Search { query, kind: self.kind, since, until, only_trusted: self.trusted, offset, limit })
    }
}
