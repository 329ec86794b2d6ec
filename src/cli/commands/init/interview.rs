//! The interactive form of `tend init`. It learns which keys a channel needs from the channel's own validation errors.

use std::{env, future::pending};

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{
    MESSAGE_SENT,
    draft::{CHANNEL, Draft, random_topic},
    secrets_from_env,
};
use crate::{
    channels::{self, Failure, InboundSink, Kind},
    cli::{
        CliResult,
        ui::{screen::Screen, terminal::Terminal},
    },
    config::{Api, SECRET_KEYS},
    domain::{
        base::{problem::Problem, text::unknown_name_message},
        chat::InboundMessage,
    },
};

const NONE: &str = "none";
const APIS: [&str; 6] = ["ollama", "openai", "openai-responses", "anthropic", "gemini", NONE];
const DEFAULT_LISTEN: &str = "127.0.0.1:7433";

pub struct Interview<'a, 'b> {
    pub terminal: Terminal,
    pub screen: Screen,
    pub draft: &'a mut Draft<'b>,
}

/// An inbound sink that forwards a direct message from any sender. It never acknowledges that message, so the gateway
/// receives it later too.
struct FirstMessageSink(mpsc::UnboundedSender<InboundMessage>);

impl InboundSink for FirstMessageSink {
    fn allows(&self, _sender: &str) -> bool {
        true
    }

    fn commit(&self, messages: Vec<InboundMessage>, _position: String) -> BoxFuture<'_, Result<(), Failure>> {
        match messages.into_iter().rfind(|message| message.is_direct).and_then(|message| self.0.send(message).ok()) {
            Some(()) => pending().boxed(),
            None => async { Ok(()) }.boxed(),
        }
    }
}

impl Interview<'_, '_> {
    /// Asks about the model, the channel and the dashboard, and fills in the draft.
    pub async fn run(mut self) -> CliResult {
        loop {
            self.ask_model().await?;
            let tried = self.terminal.until_interrupted(self.draft.try_model()).await?;
            if self.should_proceed(tried)? {
                break;
            }
        }
        loop {
            let tried = match self.ask_channel().await? {
                Ok(()) => self.terminal.until_interrupted(self.draft.try_channel()).await?,
                refused => refused,
            };
            let success = (!self.draft.channel.is_empty()).then(|| MESSAGE_SENT.to_owned());
            if self.should_proceed(tried.map(|()| success))? {
                break;
            }
        }
        if self.choose(&format!("Serve the dashboard on {DEFAULT_LISTEN}"), &["yes", "no"], "yes")? == "yes" {
            self.draft.listen = DEFAULT_LISTEN.parse().ok();
        }
        Ok(())
    }

    /// Prints the result of a test, and returns whether to move on: either the test passed, or the user keeps the
    /// answers anyway. `tried` holds the success message, or `None` if there was nothing to test.
    fn should_proceed(&mut self, tried: Result<Option<String>, Problem>) -> Result<bool, Problem> {
        let problem = match tried {
            Ok(success) => {
                self.screen.note(success.map(|success| success + "\n").unwrap_or_default());
                return Ok(true);
            }
            Err(problem) => problem,
        };
        self.screen.problem(&problem);
        Ok(self.draft.load().is_ok()
            && self.choose("Answer again, or keep it all the same", &["again", "keep"], "again")? == "keep")
    }

    /// Asks until the answer is a prefix that identifies one of `choices`.
    fn choose<'c>(&mut self, question: &str, choices: &[&'c str], default: &str) -> Result<&'c str, Problem> {
        loop {
            let answer = self.terminal.ask(&format!("{question} ({})", choices.join(", ")), default)?.to_lowercase();
            match choices.iter().filter(|choice| choice.starts_with(&answer)).collect::<Vec<_>>()[..] {
                // One choice may be a prefix of another. The shorter one is listed first, and wins.
                [choice, ref longer @ ..] if longer.iter().all(|other| other.starts_with(choice)) => return Ok(choice),
                _ => self.screen.note(unknown_name_message("choice", &answer, choices)),
            }
        }
    }

    async fn ask_model(&mut self) -> CliResult {
        let before = std::mem::take(&mut self.draft.model);
        let previous = |key| before.get(key).and_then(Value::as_str);
        let has_key = |api: Api| api.default_key_variable().is_some_and(|name| env::var_os(name).is_some());
        let default = APIS.into_iter().find(|api| api.parse().is_ok_and(has_key)).unwrap_or(APIS[0]);
        let Ok(api) = self.choose("The model's API", &APIS, previous("api").unwrap_or(default))?.parse::<Api>() else {
            return Ok(());
        };
        let mut name = String::new();
        while name.is_empty() {
            name = self.terminal.ask("The provider's name for the model", previous("name").unwrap_or_default())?;
        }
        self.draft.model.extend([("api".to_owned(), json!(api)), ("name".to_owned(), name.into())]);
        let url = self.terminal.ask("Its address, unless it is the usual one", "")?;
        if api != Api::Ollama && !(url.is_empty() && has_key(api)) {
            let key = self.terminal.ask_secret("Its API key, if it needs one").await?;
            if !key.is_empty() {
                let key = self.draft.write_secret("api_key", &key)?;
                self.draft.model.insert("api_key".to_owned(), key);
            }
        }
        self.draft.model.extend((!url.is_empty()).then(|| ("base_url".to_owned(), url.into())));
        Ok(())
    }

    /// Asks about the channel. The inner error is one that different answers may fix. The outer error ends the
    /// interview.
    async fn ask_channel(&mut self) -> Result<CliResult, Problem> {
        let before = std::mem::take(&mut self.draft.channel);
        self.screen.note("Results go to a channel. ntfy needs only its app; on Telegram and the other chats you can also write back.");
        let kinds: Vec<_> = channels::KINDS.iter().map(|kind| kind.name).chain([NONE]).collect();
        let Some(kind) = channels::kind(self.choose(
            "The channel",
            &kinds,
            before.get("kind").and_then(Value::as_str).unwrap_or("ntfy"),
        )?) else {
            return Ok(Ok(()));
        };
        self.draft
            .channel
            .extend([("kind".to_owned(), kind.name.into())].into_iter().chain(secrets_from_env(kind.name)));
        self.draft.channel.extend(kind.senders.map(|_| ("allow".to_owned(), json!([]))));
        match kind.name {
            "ntfy" | "telegram" => self.ask_for("base_url", "Its server, unless it is the public one").await?,
            "email" => self.ask_for("username", "The user at the mail server, if it needs one").await?,
            _ => {}
        }
        while let Err(Problem { key, message, .. }) = self.draft.load_without_owner() {
            let Some(key) = key.filter(|key| kind.keys.contains(&key.as_str())) else {
                return Ok(Err(Problem::invalid(message)));
            };
            self.screen.note(message.replace(&format!("channel {CHANNEL:?}: it"), "It"));
            self.ask_for(&key, &key).await?;
        }
        self.ask_address(kind).await
    }

    async fn ask_for(&mut self, key: &str, question: &str) -> CliResult {
        let is_secret = SECRET_KEYS.contains(&key);
        let answer =
            if is_secret { self.terminal.ask_secret(question).await? } else { self.terminal.ask(question, "")? };
        if !answer.is_empty() {
            let value = if is_secret { self.draft.write_secret(key, &answer)? } else { answer.into() };
            self.draft.channel.insert(key.to_owned(), value);
        }
        Ok(())
    }

    async fn ask_address(&mut self, kind: &Kind) -> Result<CliResult, Problem> {
        let (to, sender) = match (kind.name, kind.addressing, kind.senders) {
            // Users of these services do not know their own id, so it is taken from a message that they send.
            ("telegram" | "discord", ..) => match self.await_first_message().await? {
                Ok(message) => (message.address, Some(message.sender)),
                Err(problem) => return Ok(Err(problem)),
            },
            ("ntfy", ..) => {
                (self.terminal.ask("Subscribe to this topic in the ntfy app, or give another", &random_topic()?)?, None)
            }
            (_, Some(address), senders) => (
                self.terminal.ask(&format!("Where to send: {}", address.description), "")?,
                senders
                    .map(|sender| self.terminal.ask(&format!("Your own id: {}", sender.description), ""))
                    .transpose()?,
            ),
            _ => return Ok(Ok(())),
        };
        self.draft.channel.insert("to".to_owned(), to.into());
        self.draft.channel.extend(sender.map(|sender| ("allow".to_owned(), json!([sender]))));
        Ok(Ok(()))
    }

    /// Waits for a direct message to the bot, and asks the user to confirm that they sent it.
    async fn await_first_message(&mut self) -> Result<Result<InboundMessage, Problem>, Problem> {
        let config = self.draft.load_without_owner()?;
        let (sender, mut received) = mpsc::unbounded_channel();
        let service = &config.channels[CHANNEL].service;
        let sink = FirstMessageSink(sender);
        self.screen.note("Now write anything to your bot, in a direct chat.");
        let first = async {
            loop {
                tokio::select! {
                    Some(message) = received.recv() => return Ok(message),
                    ended = service.listen(None, &sink) => ended.map_err(|failure| Problem::failed(failure.error))?,
                }
            }
        };
        let message = match self.terminal.until_interrupted(first).await? {
            Ok(message) => message,
            refused => return Ok(refused),
        };
        let who = format!("{:?} ({})", message.sender_name.as_deref().unwrap_or_default(), message.sender);
        let is_them =
            self.choose(&format!("{who} wrote. Is that you, who may use the agent"), &["yes", "no"], "")? == "yes";
        Ok(if is_them { Ok(message) } else { Err(Problem::failed("someone else wrote last; write to it once more")) })
    }
}
