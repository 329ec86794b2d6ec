//! The calls to Gmail and to Pub/Sub.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Credentials, Mail, Trouble, session::Session};
use crate::{calendar::Moment, domain::text::unknown};

const GMAIL: &str = "https://gmail.googleapis.com";
const MAILBOX: [&str; 4] = ["gmail", "v1", "users", "me"];
const PUBSUB: &str = "https://pubsub.googleapis.com";
const NOTIFICATIONS_A_PULL: u32 = 100;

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
    /// The mailbox's latest, which lies beyond any further page.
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

/// Google leaves an empty list out.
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

    pub async fn profile(&mut self) -> Result<Profile, Trouble> {
        self.get(&["profile"], &[]).await
    }

    pub async fn label_id(&mut self, name: &str) -> Result<String, Trouble> {
        let Listing { labels, .. } = self.get(&["labels"], &[]).await?;
        let label = labels.iter().find(|label| label.name.to_lowercase() == name.to_lowercase());
        let missing = || {
            Trouble::Refused(format!(
                "the mailbox has {}",
                unknown("label", name, labels.iter().map(|label| &label.name))
            ))
        };
        label.map(|label| label.id.clone()).ok_or_else(missing)
    }

    /// A mailbox has only one watch, so it is for all labels, and serves every job. One for another topic has to go
    /// first.
    pub async fn watch(&mut self, topic: &str) -> Result<(), Trouble> {
        let watch = json!({"topicName": topic});
        match self.post("watch", watch.clone()).await {
            Err(Trouble::Refused(_)) => {
                self.post("stop", json!({})).await?;
                self.post("watch", watch).await
            }
            watched => watched,
        }
        .map_err(checking("topic"))
    }

    /// `NotFound` where `since` has expired.
    pub async fn history(&mut self, since: &str, label: &str, page: Option<&str>) -> Result<History, Trouble> {
        let query = [
            ("startHistoryId", Some(since)),
            ("historyTypes", Some("messageAdded")),
            ("labelId", Some(label)),
            ("pageToken", page),
        ];
        self.get(&["history"], &query).await
    }

    /// Oldest first.
    pub async fn mails_since(&mut self, since: Moment, label: &str) -> Result<Vec<String>, Trouble> {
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

    /// `None` for one that has been deleted, or is nested too deeply to read, and must not hold up the rest.
    pub async fn mail(&mut self, id: &str) -> Result<Option<Mail>, Trouble> {
        match self.get(&["messages", id], &[("format", Some("full"))]).await {
            Err(Trouble::NotFound(_) | Trouble::Garbled(_)) => Ok(None),
            mail => mail
                .map(Some)
                .map_err(|trouble| Trouble::Passing(format!("the mail {id} cannot be fetched: {trouble}"))),
        }
    }

    /// Waits for notifications, and returns what to acknowledge them by. They say no more than that there is news.
    pub async fn pull(&mut self, subscription: &str) -> Result<Vec<String>, Trouble> {
        match self.pubsub::<Listing>(subscription, "pull", json!({"maxMessages": NOTIFICATIONS_A_PULL})).await {
            Err(Trouble::Silence(_)) => Ok(Vec::new()),
            pulled => Ok(pulled?.received_messages.into_iter().map(|notification| notification.ack_id).collect()),
        }
    }

    pub async fn acknowledge(&mut self, subscription: &str, ids: &[String]) -> Result<(), Trouble> {
        self.pubsub::<Value>(subscription, "acknowledge", json!({"ackIds": ids})).await.map(drop)
    }

    async fn get<T: DeserializeOwned>(&mut self, path: &[&str], query: &[(&str, Option<&str>)]) -> Result<T, Trouble> {
        let mut url = self.0.url(GMAIL, &[&MAILBOX, path].concat())?;
        url.query_pairs_mut().extend_pairs(query.iter().filter_map(|&(key, value)| Some((key, value?))));
        self.0.call(url, None).await
    }

    async fn post(&mut self, verb: &str, body: Value) -> Result<(), Trouble> {
        let url = self.0.url(GMAIL, &[&MAILBOX[..], &[verb]].concat())?;
        self.0.call::<Value>(url, Some(body)).await.map(drop)
    }

    async fn pubsub<T: DeserializeOwned>(&mut self, subscription: &str, verb: &str, body: Value) -> Result<T, Trouble> {
        let path = format!("v1/{subscription}:{verb}");
        let url = self.0.url(PUBSUB, &Vec::from_iter(path.split('/')))?;
        self.0.call(url, Some(body)).await.map_err(checking("subscription"))
    }
}

fn checking(key: &str) -> impl Fn(Trouble) -> Trouble {
    move |trouble| match trouble {
        Trouble::Refused(cause) | Trouble::NotFound(cause) => Trouble::Refused(format!("{cause}; check `{key}`")),
        passing => passing,
    }
}
