//! Implements `tasks audit`, which lists the runs and messages that need attention.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    calendar::Moment,
    domain::run::audit::{LONGEST_IN_QUEUE, LONGEST_WITHOUT_PROGRESS, Suspect, Suspicion},
    store::{self, Store},
};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: Suspicion,
    /// The id of a run or a message.
    pub id: String,
    pub job: Option<String>,
    pub since: Moment,
    pub text: String,
    pub next: String,
}

pub async fn audit(store: &Store) -> store::Result<Vec<Finding>> {
    Ok(store.suspects().await?.into_iter().map(finding).collect())
}

fn finding(Suspect { kind, id, job, since }: Suspect) -> Finding {
    let (text, command) = match kind {
        Suspicion::StaleQueued => (format!("has been queued for over {LONGEST_IN_QUEUE}"), "why"),
        Suspicion::StaleRunning => (format!("has made no progress for over {LONGEST_WITHOUT_PROGRESS}"), "why"),
        Suspicion::Lost => ("is lost, and not resolved".to_owned(), "why"),
        Suspicion::DeliveryFailed => ("could not be delivered".to_owned(), "outbox retry"),
        Suspicion::DeliveryUnknown => ("may or may not have arrived".to_owned(), "why"),
        Suspicion::Blocked => ("succeeded, but its result was not handed over".to_owned(), "tasks retry"),
        Suspicion::InconsistentTimes => {
            ("has times out of order, as after a step of the clock".to_owned(), "tasks show")
        }
    };
    Finding { text, next: format!("tend {command} {id}"), kind, id, job, since }
}
