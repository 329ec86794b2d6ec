//! Scripted versions of Google's OAuth, Gmail and Pub/Sub APIs, written from their references. A page holds two items.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    process::{Child, Stdio},
    sync::{Arc, Mutex, MutexGuard},
};

use base64::{
    Engine,
    prelude::{BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD},
};
use reqwest::Url;
use sha2::{Digest, Sha256};

use super::{Answer, Request, Server, Tend, Value, json};

const PAGE: usize = 2;
const FIRST_HISTORY: usize = 1000;
const TOPIC: &str = "projects/home/topics/mail";
const SUBSCRIPTION: &str = "projects/home/subscriptions/tend";

pub struct Google {
    pub server: Server,
    account: Arc<Mutex<Account>>,
}

#[derive(Default)]
pub struct Account {
    /// The mails in order of arrival. A mail's history id is derived from its index.
    mails: Vec<Mail>,
    /// How many of the oldest mails have expired from the history.
    pub forgotten: usize,
    /// The pending notifications. Every pull returns each of them until it is acknowledged.
    pub notifications: Vec<String>,
    pub drops_acknowledgements: bool,
    pub watches: usize,
    /// Whether the mailbox already has a watch for another topic.
    pub is_watched_elsewhere: bool,
    pub pulls_time_out: bool,
    /// The number of the current access token. Earlier tokens are rejected.
    pub tokens: usize,
    pub is_revoked: bool,
    pub is_rate_limited: bool,
    challenge: String,
    scope: String,
}

struct Mail {
    label: &'static str,
    seconds: i64,
    /// The mail's content, or null once the mail is deleted.
    payload: Value,
}

type Query = BTreeMap<String, String>;

impl Default for Google {
    fn default() -> Self {
        let account = Arc::<Mutex<Account>>::default();
        let served = account.clone();
        let server = Server::scripted(move |request, _| {
            let (status, body) = served.lock().unwrap().answer(request);
            Answer::With { status, header: ("content-type", "application/json"), body: body.to_string() }
        });
        Self { server, account }
    }
}

impl Google {
    /// Returns the config of a job that reads the mailbox. The caller appends its payload.
    pub fn job(name: &str, more: &str) -> String {
        format!(
            "\n[jobs.{name}]\ngmail = {{ account = 'Me@example.org', topic = '{TOPIC}', subscription = '{SUBSCRIPTION}'{more} }}\n"
        )
    }

    pub fn part(kind: &str, text: &str) -> Value {
        json!({"mimeType": kind, "filename": "", "body": {"size": text.len(), "data": BASE64_URL_SAFE.encode(text)}})
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap()
    }

    /// Delivers a plain-text mail with no headers to the inbox.
    pub fn receive(&self, words: &str, seconds: i64) {
        self.receive_as("INBOX", Self::part("text/plain", words), seconds);
    }

    pub fn receive_as(&self, label: &'static str, payload: Value, seconds: i64) {
        let mut account = self.account();
        account.mails.push(Mail { label, seconds, payload });
        let notification = format!("ack-{}", account.mails.len());
        account.notifications.push(notification);
    }

    /// Starts `gmail login`, and grants the first `scopes` scopes that it asks for. Returns the process, and the URL
    /// that the browser is redirected to.
    pub fn consent(&self, tend: &Tend, scopes: usize) -> (Child, String) {
        let url = &self.server.url;
        let client = json!({"client_id": "id", "client_secret": "s&t", "auth_uri": format!("{url}/auth"), "token_uri": format!("{url}/token")});
        tend.write("client.json", json!({"installed": client}).to_string());
        let mut login = tend.command(&format!("gmail login --client client.json --base-url {url}"));
        let mut login = login.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let link = BufReader::new(login.stderr.as_mut().unwrap())
            .lines()
            .find_map(|line| line.ok().filter(|line| line.starts_with(url)));
        let query = query_of(link.unwrap().split_once('?').unwrap().1);
        assert_eq!(
            ["response_type", "code_challenge_method", "access_type"].map(|key| &query[key]),
            ["code", "S256", "offline"]
        );
        let mut account = self.account();
        account.challenge.clone_from(&query["code_challenge"]);
        (account.scope, account.is_revoked) = (Vec::from_iter(query["scope"].split(' ').take(scopes)).join(" "), false);
        (login, format!("{}/?state={}&code=4%2Fcode", query["redirect_uri"], query["state"]))
    }
}

impl Account {
    fn answer(&mut self, request: &Request) -> (u16, Value) {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        if path == "/token" {
            return self.token(&query_of(&request.raw));
        } else if request.headers["authorization"] != format!("Bearer access-{}", self.tokens) || self.is_revoked {
            return error(401, "authError");
        } else if self.is_rate_limited {
            return error(403, "userRateLimitExceeded");
        }
        let (query, latest) = (query_of(query), (FIRST_HISTORY + self.mails.len()).to_string());
        let answer = match path
            .trim_start_matches("/gmail/v1/users/me/")
            .trim_start_matches(&format!("/v1/{SUBSCRIPTION}"))
        {
            "profile" => json!({"emailAddress": "me@example.org", "historyId": latest}),
            "labels" => json!({"labels": [{"id": "INBOX", "name": "INBOX"}, {"id": "Label_7", "name": "Bills"}]}),
            "stop" => {
                self.is_watched_elsewhere = false;
                return (204, Value::Null);
            }
            "watch" if self.is_watched_elsewhere => return error(400, "invalidArgument"),
            ":pull" if self.pulls_time_out => return error(504, "deadlineExceeded"),
            "watch" if request.body["topicName"] == TOPIC => {
                self.watches += 1;
                json!({"historyId": latest, "expiration": "1999999999000"})
            }
            "history" => {
                let since = query["startHistoryId"].parse::<usize>().unwrap() - FIRST_HISTORY;
                if since < self.forgotten {
                    return error(404, "notFound");
                }
                let added = self.numbered(&query["labelId"]).filter(|&(number, _)| number > since);
                let records = added.map(|(number, _)| json!({"id": (FIRST_HISTORY + number).to_string(), "messagesAdded": [{"message": {"id": format!("m{number}")}}]}));
                page(json!({"historyId": latest}), "history", records.collect(), &query)
            }
            "messages" => {
                let after: i64 = query["q"].strip_prefix("after:").unwrap().parse().unwrap();
                let found = self.numbered(&query["labelIds"]).filter(|(_, mail)| mail.seconds > after).rev();
                page(
                    json!({}),
                    "messages",
                    found.map(|(number, _)| json!({"id": format!("m{number}")})).collect(),
                    &query,
                )
            }
            ":pull" => {
                let received = self.notifications.iter().map(|id| json!({"ackId": id, "message": {"data": "e30="}}));
                if self.notifications.is_empty() {
                    json!({})
                } else {
                    json!({"receivedMessages": Value::from_iter(received)})
                }
            }
            ":acknowledge" => {
                let ids = request.body["ackIds"].as_array().filter(|ids| !ids.is_empty()).unwrap();
                self.notifications.retain(|id| self.drops_acknowledgements || !ids.contains(&json!(id)));
                json!({})
            }
            path => match path
                .strip_prefix("messages/m")
                .map(|number| &self.mails[number.parse::<usize>().unwrap() - 1].payload)
            {
                Some(payload) if !payload.is_null() => json!({"snippet": "", "payload": payload}),
                _ => return error(404, "notFound"),
            },
        };
        (200, answer)
    }

    fn numbered(&self, label: &str) -> impl DoubleEndedIterator<Item = (usize, &Mail)> {
        self.mails
            .iter()
            .enumerate()
            .map(|(place, mail)| (place + 1, mail))
            .filter(move |(_, mail)| mail.label == label)
    }

    fn token(&mut self, form: &Query) -> (u16, Value) {
        let is_granted = match form["grant_type"].as_str() {
            "refresh_token" => form["refresh_token"] == "refresh" && !self.is_revoked,
            _ => {
                form["code"] == "4/code"
                    && BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"])) == self.challenge
            }
        };
        if !is_granted || form["client_secret"] != "s&t" {
            return (400, json!({"error": "invalid_grant", "error_description": "Token has been expired or revoked."}));
        }
        let refresh_token = form.contains_key("code").then_some("refresh");
        (
            200,
            json!({"access_token": format!("access-{}", self.tokens), "expires_in": 3599, "refresh_token": refresh_token, "scope": self.scope}),
        )
    }
}

fn page(mut answer: Value, field: &str, items: Vec<Value>, query: &Query) -> Value {
    let start = query.get("pageToken").map_or(0, |token| token.parse().unwrap());
    if items.len() > start {
        answer[field] = items.iter().skip(start).take(PAGE).cloned().collect();
    }
    if items.len() > start + PAGE {
        answer["nextPageToken"] = (start + PAGE).to_string().into();
    }
    answer
}

fn error(status: u16, reason: &str) -> (u16, Value) {
    (
        status,
        json!({"error": {"code": status, "message": format!("Scripted {reason}."), "errors": [{"reason": reason}]}}),
    )
}

fn query_of(text: &str) -> Query {
    Url::parse(&format!("scripted:?{text}")).unwrap().query_pairs().into_owned().collect()
}
