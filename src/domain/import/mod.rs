//! A job of another product on its way in, and the report of what became of it.

mod fit;
mod prompt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    job::{Disabled, Job},
    session::MAIN,
    spec::JobSpec,
    text::{as_a_name, quoted},
    words,
};
use crate::calendar::Moment;

/// Of a candidate, and of a batch of them: half of what a request may hold.
pub const LARGEST_BYTES: usize = 1024 * 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Candidate {
    /// The same each time that its source is read.
    pub key: String,
    /// Its name there.
    pub source: String,
    /// Such as "line 12".
    pub place: String,
    pub name: String,
    /// Why it cannot be imported.
    pub refusal: Option<String>,
    pub is_enabled: bool,
    /// Its `agent`, `model` and `tools` are still the source's.
    pub keys: JobSpec,
    pub destination: Option<Destination>,
    /// It is no job but an agent's heartbeat, with this scratch.
    pub scratch: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    /// Of channel.
    pub kind: String,
    /// Or a webhook's URL.
    pub address: Option<String>,
}

words! {
    pub enum Fate {
        Added = "added",
        /// It was imported before, has not been enabled or edited since, and now has other keys.
        Updated = "updated",
        /// It was imported before.
        Kept = "kept",
        Refused = "refused",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Imported {
    pub source: String,
    pub place: String,
    pub imported: bool,
    pub fate: Fate,
    pub notes: Vec<String>,
    /// Tables that the config lacks for it.
    pub config: Vec<String>,
    pub job: Option<ImportedJob>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImportedJob {
    pub name: String,
    pub enabled: bool,
    pub disabled_reason: Option<Disabled>,
    /// Were it enabled now.
    pub next_at: Option<Moment>,
    #[serde(flatten)]
    pub keys: Map<String, Value>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Enabled {
    pub jobs: Vec<String>,
    /// The one-shots whose time has passed. They stay disabled, since their source has probably run them.
    pub overdue: Vec<String>,
}

/// What an import finds where the job is to go.
#[derive(Default)]
pub struct Found {
    pub earlier: Option<Earlier>,
    /// A name for it that no other job has.
    pub name: String,
    /// A job that has a name that it would have got, and that no earlier line of this import stands for.
    pub namesake: Option<String>,
    pub scratch: String,
}

/// The job that an earlier import made of the same candidate.
#[derive(Clone)]
pub struct Earlier {
    pub job: Job,
    pub left_as: JobSpec,
    /// It is neither enabled nor edited.
    pub is_untouched: bool,
}

pub enum Write {
    Job(Box<Job>),
    Scratch { agent: String, text: String },
}

impl Candidate {
    pub fn bytes(&self) -> usize {
        serde_json::json!(self).to_string().len()
    }

    pub fn within_bounds(self) -> Self {
        if self.bytes() <= LARGEST_BYTES {
            return self;
        }
        Self {
            source: quoted(&self.source),
            place: quoted(&self.place),
            refusal: Some("it is over 1 MiB".to_owned()),
            ..Self::default()
        }
    }

    pub fn agent(&self) -> String {
        self.keys.agent.as_deref().map(as_a_name).filter(|name| !name.is_empty()).unwrap_or_else(|| MAIN.to_owned())
    }

    /// Its own, and then that with a number.
    pub fn names(&self) -> impl Iterator<Item = String> {
        (1..).map(|number| if number == 1 { self.name.clone() } else { format!("{}-{number}", self.name) })
    }
}
