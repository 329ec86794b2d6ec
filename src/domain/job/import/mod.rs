//! The rules for importing jobs from other products. This file has the candidate that was read from a source, and the
//! report of what happened to it.

pub mod adapt;
mod prompt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{DisabledReason, Job, spec::JobSpec};
use crate::{
    calendar::Timestamp,
    domain::base::{
        session_key::MAIN,
        string_enum,
        text::{one_line_excerpt, slugify},
    },
};

/// Limits the size of one candidate, and of a batch of candidates. It is half of what an API request may hold.
pub const MAX_IMPORT_BYTES: usize = 1024 * 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Candidate {
    /// Identifies the candidate. The key is the same each time that the source is read.
    pub key: String,
    /// The start of the keys of all the jobs that one entry of the source becomes, if it can become several.
    pub group: Option<String>,
    /// The job's name in the source.
    pub source: String,
    /// Where the job is in the source, such as "line 12".
    pub place: String,
    pub name: String,
    /// The reason why the job cannot be imported, if there is one.
    pub refusal: Option<String>,
    pub is_enabled: bool,
    /// The job's keys. `agent`, `model` and `tools` have not been matched against the config yet.
    pub keys: JobSpec,
    pub destination: Option<Destination>,
    /// If set, the candidate is an agent's heartbeat rather than a job, and this is its scratch.
    pub scratch: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    /// The kind of channel, such as `telegram`.
    pub kind: String,
    /// The address within the channel, or the URL of a webhook.
    pub address: Option<String>,
}

string_enum! {
    pub enum ImportStatus {
        Added = "added",
        /// The job was imported before and its keys have changed at the source. Nobody has enabled or edited it in
        /// Tend.
        Updated = "updated",
        /// The job was imported before, and is left as it is.
        Kept = "kept",
        Refused = "refused",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CandidateReport {
    pub source: String,
    pub place: String,
    pub imported: bool,
    pub fate: ImportStatus,
    pub notes: Vec<String>,
    /// The TOML tables that the job needs and the config does not have yet.
    pub config: Vec<String>,
    pub job: Option<ImportedJob>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImportedJob {
    pub name: String,
    pub enabled: bool,
    pub disabled_reason: Option<DisabledReason>,
    /// When the job would next run if it were enabled now.
    pub next_at: Option<Timestamp>,
    #[serde(flatten)]
    pub keys: Map<String, Value>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct EnabledImports {
    pub jobs: Vec<String>,
    /// The one-shots whose time has passed. They stay disabled, since their source has probably run them.
    pub overdue: Vec<String>,
}

/// The existing data that importing a candidate has to take into account.
#[derive(Default)]
pub struct ImportContext {
    pub earlier: Option<EarlierImport>,
    /// A name for the candidate that no other job has.
    pub free_name: String,
    /// The name of an existing job that has the candidate's preferred name. Jobs from earlier in this import do not
    /// count.
    pub conflicting_name: Option<String>,
    /// The current heartbeat scratch of the candidate's agent.
    pub scratch: String,
}

/// The job that an earlier import created from the same candidate.
#[derive(Clone)]
pub struct EarlierImport {
    pub job: Job,
    /// The job's spec as that import stored it.
    pub imported_spec: JobSpec,
    /// Whether the job is still disabled and unedited.
    pub is_untouched: bool,
}

/// What an import stores for one candidate.
pub enum ImportWrite {
    Job(Box<Job>),
    Scratch { agent: String, text: String },
}

impl Candidate {
    pub fn bytes(&self) -> usize {
        serde_json::json!(self).to_string().len()
    }

    /// Returns the refusal of a new candidate whose group has `job` in use. That job cannot be updated, so the new one
    /// might repeat its times.
    pub fn refused_beside(&self, job: &str) -> Self {
        let cause =
            format!("it has gained a job since {job:?} came into use; remove all its jobs, and import it again");
        Self { refusal: Some(cause), notes: Vec::new(), ..self.clone() }
    }

    /// Returns the candidate, or a refusal in its place if it is too large.
    pub fn refuse_if_too_large(self) -> Self {
        if self.bytes() <= MAX_IMPORT_BYTES {
            return self;
        }
        Self {
            source: one_line_excerpt(&self.source),
            place: one_line_excerpt(&self.place),
            refusal: Some("it is over 1 MiB".to_owned()),
            ..Self::default()
        }
    }

    pub fn agent(&self) -> String {
        self.keys.agent.as_deref().map(slugify).filter(|name| !name.is_empty()).unwrap_or_else(|| MAIN.to_owned())
    }

    /// Returns the names to try: the candidate's own, and then that name with `-2`, `-3` and so on.
    pub fn names(&self) -> impl Iterator<Item = String> {
        (1..).map(|number| if number == 1 { self.name.clone() } else { format!("{}-{number}", self.name) })
    }
}
