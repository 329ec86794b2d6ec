//! Implements `tasks audit`, which lists the runs and messages that need attention.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    calendar::Timestamp,
    domain::run::audit::{FindingKind, FlaggedItem, STALE_QUEUED_AFTER, STALE_RUNNING_AFTER},
    store::{self, Store},
};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: FindingKind,
    /// The id of a run or a message.
    pub id: String,
    pub job: Option<String>,
    pub since: Timestamp,
    pub text: String,
    pub next: String,
}

pub async fn audit(store: &Store) -> store::Result<Vec<Finding>> {
    Ok(store.list_flagged_items().await?.into_iter().map(finding).collect())
}

fn finding(FlaggedItem { kind, id, job, since }: FlaggedItem) -> Finding {
    let (text, command) = match kind {
        FindingKind::StaleQueued => (format!("has been queued for over {STALE_QUEUED_AFTER}"), "why"),
        FindingKind::StaleRunning => (format!("has made no progress for over {STALE_RUNNING_AFTER}"), "why"),
        FindingKind::Lost => ("is lost, and not resolved".to_owned(), "why"),
        FindingKind::DeliveryFailed => ("could not be delivered".to_owned(), "outbox retry"),
        FindingKind::DeliveryUnknown => ("may or may not have arrived".to_owned(), "why"),
        FindingKind::Blocked => ("succeeded, but its result was not handed over".to_owned(), "tasks retry"),
        FindingKind::InconsistentTimes => {
            ("has times out of order, as after a step of the clock".to_owned(), "tasks show")
        }
    };
    Finding { text, next: format!("tend {command} {id}"), kind, id, job, since }
}
