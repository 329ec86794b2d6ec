//! A client for the Gmail and Pub/Sub calls that watching a mailbox needs.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Credentials, GmailError, Mail, session::Session};
use crate::{calendar::Timestamp, domain::base::text::unknown_name_message};

const GMAIL: &str = "https://gmail.googleapis.com";
const MAILBOX: [&str; 4] = ["gmail", "v1", "users", "me"];
const PUBSUB: &str = "https://pubsub.googleapis.com";
const NOTIFICATIONS_PER_PULL: u32 = 100;

pub struct Mailbox(Session);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    pub email_address: String,
    pub history_id: String,
}

/// A page of changes, oldest first.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    #[serde(default)]
    pub history: Vec<Record>,
    pub next_page_token: Option<String>,
    /// The mailbox's latest history id, which lies beyond any further pages.
    pub history_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub id: String,
    #[serde(default)]
    messages_added: Vec<Added>,
}

#[derive(Deserialize)]
struct Added {
    message: Named,
}

#[derive(Deserialize)]
struct Named {
    id: String,
    #[serde(default)]
    name: String,
}

/// The response of any call that returns a list. Every field has a default, because Google omits an empty list.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listing {
    labels: Vec<Named>,
    messages: Vec<Named>,
    next_page_token: Option<String>,
    received_messages: Vec<Notification>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notification {
    ack_id: String,
}

impl Record {
    pub fn mails(&self) -> impl ExactSizeIterator<Item = &str> {
        self.messages_added.iter().map(|added| added.message.id.as_str())
    }
}

impl Mailbox {
    pub fn new(credentials: Credentials) -> Self {
        Self(Session::new(credentials))
    }

    pub async fn profile(&mut self) -> Result<Profile, GmailError> {
        self.get(&["profile"], &[]).await
    }

    pub async fn label_id(&mut self, name: &str) -> Result<String, GmailError> {
        let Listing { labels, .. } = self.get(&["labels"], &[]).await?;
        let label = labels.iter().find(|label| label.name.to_lowercase() == name.to_lowercase());
        let missing = || {
            GmailError::Refused(format!(
                "the mailbox has {}",
                unknown_name_message("label", name, labels.iter().map(|label| &label.name))
            ))
        };
        label.map(|label| label.id.clone()).ok_or_else(missing)
    }

    /// Starts or renews the mailbox's watch. A mailbox can have only one, so it covers all labels and serves every job.
    /// A watch for another topic has to be stopped first.
    pub async fn watch(&mut self, topic: &str) -> Result<(), GmailError> {
        let watch = json!({"topicName": topic});
        match self.post("watch", watch.clone()).await {
            Err(GmailError::Refused(_)) => {
                self.post("stop", json!({})).await?;
                self.post("watch", watch).await
            }
            watched => watched,
        }
        .map_err(blame_key("topic"))
    }

    /// Returns a page of the mails that were added after the history id `since`. Fails with `NotFound` if that id has
    /// expired.
    pub async fn history(&mut self, since: &str, label: &str, page: Option<&str>) -> Result<History, GmailError> {
        let query = [
            ("startHistoryId", Some(since)),
            ("historyTypes", Some("messageAdded")),
            ("labelId", Some(label)),
            ("pageToken", page),
        ];
        self.get(&["history"], &query).await
    }

    /// Returns the ids of the mails with `label` that arrived after `since`, oldest first.
    pub async fn mails_since(&mut self, since: Timestamp, label: &str) -> Result<Vec<String>, GmailError> {
        let (search, mut mails, mut page) = (format!("after:{}", since.seconds()), Vec::new(), None);
        loop {
            let query = [
                ("q", Some(search.as_str())),
                ("labelIds", Some(label)),
                ("includeSpamTrash", Some("true")),
                ("pageToken", page.as_deref()),
            ];
            let listing: Listing = self.get(&["messages"], &query).await?;
            mails.extend(listing.messages.into_iter().map(|mail| mail.id));
            page = listing.next_page_token;
            if page.is_none() {
                return Ok(mails.into_iter().rev().collect());
            }
        }
    }

    /// Fetches a mail. Returns `None` if it has been deleted or is nested too deeply to parse, so that it does not
    /// block the other mails.
    pub async fn mail(&mut self, id: &str) -> Result<Option<Mail>, GmailError> {
        match self.get(&["messages", id], &[("format", Some("full"))]).await {
            Err(GmailError::NotFound(_) | GmailError::Malformed(_)) => Ok(None),
            mail => mail
                .map(Some)
                .map_err(|error| GmailError::Transient(format!("the mail {id} cannot be fetched: {error}"))),
        }
    }

    /// Waits for notifications, and returns their acknowledgement ids. A notification only signals that the mailbox has
    /// changed.
    pub async fn pull(&mut self, subscription: &str) -> Result<Vec<String>, GmailError> {
        match self.pubsub::<Listing>(subscription, "pull", json!({"maxMessages": NOTIFICATIONS_PER_PULL})).await {
            Err(GmailError::Timeout(_)) => Ok(Vec::new()),
            pulled => Ok(pulled?.received_messages.into_iter().map(|notification| notification.ack_id).collect()),
        }
    }

    pub async fn acknowledge(&mut self, subscription: &str, ids: &[String]) -> Result<(), GmailError> {
        self.pubsub::<Value>(subscription, "acknowledge", json!({"ackIds": ids})).await.map(drop)
    }

    async fn get<T: DeserializeOwned>(
        &mut self,
        path: &[&str],
        query: &[(&str, Option<&str>)],
    ) -> Result<T, GmailError> {
        let mut url = self.0.url(GMAIL, &[&MAILBOX, path].concat())?;
        url.query_pairs_mut().extend_pairs(query.iter().filter_map(|&(key, value)| Some((key, value?))));
        self.0.call(url, None).await
    }

    async fn post(&mut self, verb: &str, body: Value) -> Result<(), GmailError> {
        let url = self.0.url(GMAIL, &[&MAILBOX[..], &[verb]].concat())?;
        self.0.call::<Value>(url, Some(body)).await.map(drop)
    }

    async fn pubsub<T: DeserializeOwned>(
        &mut self,
        subscription: &str,
        verb: &str,
        body: Value,
    ) -> Result<T, GmailError> {
        let path = format!("v1/{subscription}:{verb}");
        let url = self.0.url(PUBSUB, &Vec::from_iter(path.split('/')))?;
        self.0.call(url, Some(body)).await.map_err(blame_key("subscription"))
    }
}

/// Returns a function that adds the config key to check to a permanent error.
fn blame_key(key: &str) -> impl Fn(GmailError) -> GmailError {
    move |error| match error {
        GmailError::Refused(cause) | GmailError::NotFound(cause) => {
            GmailError::Refused(format!("{cause}; check `{key}`"))
        }
        transient => transient,
    }
}
