//! Implements `why`, which works out what a name or an id refers to and builds an explanation of it.

mod calls;
mod goal;
mod job;
mod run;
mod source;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    calendar::Timestamp,
    clock,
    config::Config,
    domain::{
        base::{id::RunId, problem::ProblemCode, text::pluralize},
        message::outbox::{Message, MessageStatus},
    },
    store::{self, Overview, Store, StoreError},
};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub subject: String,
    pub sentences: Vec<String>,
    /// The command to run next.
    pub next: String,
}

/// Collects the sentences of an explanation, and the command to suggest.
pub(super) struct Explainer<'a> {
    pub store: &'a Store,
    pub config: &'a Config,
    pub overview: Overview,
    pub now: Timestamp,
    sentences: Vec<String>,
    next_command: Option<String>,
}

pub async fn why(store: &Store, config: &Config, subject: &str) -> store::Result<Explanation> {
    let overview = store.overview().await?;
    let mut explainer =
        Explainer { store, config, overview, now: clock::now(), sentences: Vec::new(), next_command: None };
    // The subject is tried as a job first, because a job may have a name that looks like an id.
    let details_command = match (explainer.explain_job(subject).await, subject.parse(), subject.parse()) {
        (Ok(()), ..) => format!("tend jobs runs {subject}"),
        (Err(error), Ok(run), _) if is_not_found(&error) => {
            explainer.explain_run(&store.run(run).await?).await?;
            format!("tend tasks show {subject}")
        }
        (Err(error), _, Ok(message)) if is_not_found(&error) => {
            let message = store.message(message).await?;
            let from = message.run.as_ref().map(|run| format!(", about {run}")).unwrap_or_default();
            explainer.say(format!("{subject} was queued {}{from}.", explainer.format_time(message.created_at)));
            explainer.explain_message("It", &message);
            format!("tend outbox show {subject}")
        }
        (Err(error), ..)
            if is_not_found(&error)
                && let Ok(goal) = subject.parse() =>
        {
            explainer.explain_goal(goal).await?;
            format!("tend goals show {subject}")
        }
        (Err(error), ..) if is_not_found(&error) && config.channels.contains_key(subject) => {
            explainer.say(format!(
                "\"{subject}\" is a channel. Its health, and whom it refused, have a command of their own."
            ));
            "tend channels status".to_owned()
        }
        (Err(error), ..) => return Err(error),
    };
    Ok(Explanation {
        subject: subject.to_owned(),
        sentences: explainer.sentences,
        next: explainer.next_command.unwrap_or(details_command),
    })
}

pub(super) fn is_not_found(error: &StoreError) -> bool {
    matches!(error, StoreError::Refused(problem) if problem.code == ProblemCode::NotFound)
}

impl Explainer<'_> {
    pub fn say(&mut self, sentence: impl Into<String>) {
        self.sentences.push(sentence.into());
    }

    /// Suggests the command to run next. The first suggestion wins.
    pub fn advise(&mut self, command: impl Into<String>) {
        self.next_command.get_or_insert(command.into());
    }

    /// Suggests a command that starts a run of a job. If the job has an open run, that would start a second copy, so
    /// this suggests showing the open run instead.
    pub fn advise_to_run(&mut self, open_run: &Option<RunId>, command: String) {
        self.advise(open_run.as_ref().map_or(command, |run| format!("tend tasks show {run}")));
    }

    /// Formats a time like `at Mon 2027-03-15 07:00:00 Europe/Berlin (3h ago)`.
    pub fn format_time(&self, at: Timestamp) -> String {
        format!("at {} ({})", self.config.catalog.zone.show(at), at.relative_to(self.now))
    }

    /// Explains the delivery status of a message, in a sentence that starts with `subject`.
    pub fn explain_message(&mut self, subject: &str, message: &Message) {
        let Message { id, route, .. } = message;
        let error = message.error.as_deref().unwrap_or("no cause was recorded");
        let (sentence, advice) = match (message.status, message.receipts.last()) {
            (MessageStatus::Delivered, Some(receipt)) if receipt.confirmed => {
                (format!("was delivered to {route}, as the owner confirmed {}", self.format_time(receipt.at)), None)
            }
            (MessageStatus::Delivered, Some(receipt)) => {
                (format!("was delivered to {route} {}", self.format_time(receipt.at)), None)
            }
            (MessageStatus::Delivered, None) => (format!("was delivered to {route}"), None),
            (MessageStatus::Sending, _) => (format!("is being sent to {route}"), None),
            (MessageStatus::Pending, _) if message.tries == 0 => (
                format!("waits behind earlier messages to {route}"),
                Some("tend outbox list --status pending".to_owned()),
            ),
            (MessageStatus::Pending, _) => {
                let (tries, next) =
                    (pluralize(message.tries, "time"), self.format_time(message.next_try_at.unwrap_or(self.now)));
                let sentence =
                    format!("has not reached {route} yet: {error}. It was tried {tries}, and goes again {next}");
                (sentence, Some(format!("tend outbox retry {id}")))
            }
            (MessageStatus::Failed, _) => {
                (format!("could not be delivered to {route}: {error}"), Some(format!("tend outbox retry {id}")))
            }
            (MessageStatus::Unknown, _) => {
                let sentence = format!(
                    "may or may not have reached {route}: {error}. If it did: `tend outbox confirm {id}`. \
                     If it did not, or a repeat does no harm: `tend outbox retry {id}`"
                );
                (sentence, Some(format!("tend outbox show {id}")))
            }
            (MessageStatus::Dismissed, _) => (format!("was dismissed, with no receipt from {route}"), None),
        };
        self.say(format!("{subject} {sentence}."));
        if let Some(advice) = advice {
            let has_channel = self.config.channels.contains_key(route.channel());
            self.advise(if has_channel { advice } else { format!("tend outbox show {id}") });
        }
    }
}
