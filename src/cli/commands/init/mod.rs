//! `tend init`, which writes a first config. By default, the file is written only after its model has answered and its
//! channel has accepted a message.

mod draft;
mod interview;

use std::{
    env,
    io::{IsTerminal, stdin},
    net::SocketAddr,
};

use serde_json::{Map, Value, json};

use self::{draft::Draft, interview::Interview};
use super::jobs::parse_assignment;
use crate::{
    channels,
    cli::{CliResult, Context, ui::terminal::Terminal},
    config::{Api, SECRET_KEYS},
    domain::base::problem::Problem,
};

pub const MESSAGE_SENT: &str = "A first message is sent.";

#[derive(clap::Args, Default, PartialEq)]
pub struct Init {
    /// The model's API: ollama, openai (and compatible), openai-responses, anthropic or gemini
    #[arg(long, requires = "model", help_heading = "Model")]
    api: Option<Api>,
    /// The provider's name for the model
    #[arg(long, value_name = "NAME", requires = "api", help_heading = "Model")]
    model: Option<String>,
    /// The model's address, if that provider does not serve it
    #[arg(long, value_name = "URL", requires = "api", help_heading = "Model")]
    base_url: Option<String>,
    /// The environment variable that holds the API key [default: the provider's usual one]
    #[arg(long, value_name = "VARIABLE", requires = "api", help_heading = "Model")]
    api_key_env: Option<String>,
    /// ntfy, telegram, slack, discord, matrix, email or webhook. Its secrets come from variables such as TELEGRAM_TOKEN
    #[arg(long, value_name = "KIND", help_heading = "Channel")]
    channel: Option<String>,
    /// Your address on the channel [default for ntfy: a random topic]
    #[arg(long, value_name = "ADDRESS", requires = "channel", allow_hyphen_values = true, help_heading = "Channel")]
    to: Option<String>,
    /// A sender who may write to the agent
    #[arg(long, value_name = "ID", requires = "channel", help_heading = "Channel")]
    allow: Vec<String>,
    /// Another key of the channel, such as base_url=https://ntfy.example.org
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment, requires = "channel", help_heading = "Channel")]
    set: Vec<(String, String)>,
    /// The time zone of your jobs [default: the host's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// An address for the dashboard, such as 127.0.0.1:7433
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Do not test the model or the channel
    #[arg(long)]
    no_test: bool,
}

impl Init {
    pub async fn run(self, context: &Context) -> CliResult {
        let (path, screen) = (&context.paths.config, context.screen);
        if path.exists() {
            let hint = "Edit it, and try it with `tend doctor --live`; or name a new file with --config.";
            return Err(Problem::conflict(format!("{} exists already", path.display())).hint(hint));
        }
        let mut draft = Draft::new(&context.paths);
        if self == Self::default() && stdin().is_terminal() && !screen.json {
            Interview { terminal: Terminal::open()?, screen, draft: &mut draft }.run().await?;
        } else {
            self.fill(&mut draft)?;
            draft.load().map_err(|problem| {
                if self.channel.is_none() {
                    problem
                } else {
                    problem.hint("Give an address with --to, and any other key of a channel with --set KEY=VALUE.")
                }
            })?;
            if !self.no_test {
                let with_hint =
                    |problem: Problem| problem.hint("No config is written. To write it anyway, give --no-test.");
                let model_result = draft.try_model().await.map_err(with_hint)?;
                draft.try_channel().await.map_err(with_hint)?;
                model_result.iter().for_each(|sentence| screen.note(sentence));
                self.channel.iter().for_each(|_| screen.note(MESSAGE_SENT));
            }
            if self.allow.is_empty()
                && self.channel.as_deref().and_then(channels::kind).is_some_and(|kind| kind.senders.is_some())
            {
                screen.warnings(&["the channel only sends; to write back, put your id in its `allow`".to_owned()]);
            }
        }
        let (has_model, to) = (!draft.model.is_empty(), draft.channel.get("to").cloned());
        let (topic, has_channel) = (draft.topic(), !draft.channel.is_empty());
        let next = [
            Some("tend serve             # runs the gateway here; `tend service install` keeps it running"),
            has_model.then_some("tend chat \"Remind me in 2 minutes to stretch.\""),
            draft.listen.map(|_| "tend dashboard"),
        ];
        draft.save()?;
        let report =
            json!({"path": path, "model": has_model, "channel": has_channel, "to": to, "tested": !self.no_test});
        screen.show(&report, |_| {
            let lacks = (!has_model && !has_channel).then_some(" It has no model and no channel.");
            let topic = topic.map(|topic| format!("\nIn the ntfy app, subscribe to the topic {topic}."));
            let next: String = next.into_iter().flatten().map(|line| format!("\n  {line}")).collect();
            format!(
                "Wrote {}.{}{}\n\nNext:{next}",
                path.display(),
                lacks.unwrap_or_default(),
                topic.unwrap_or_default()
            )
        })
    }

    /// Fills in the draft from the flags.
    fn fill(&self, draft: &mut Draft) -> CliResult {
        let set = |keys: Value| -> Map<_, _> {
            keys.as_object().cloned().into_iter().flatten().filter(|(_, value)| !value.is_null()).collect()
        };
        let key = self.api_key_env.as_ref().map(|name| json!({"env": name}));
        (draft.timezone, draft.listen) = (self.timezone.clone(), self.listen);
        draft.model = set(json!({"api": self.api, "name": self.model, "base_url": self.base_url, "api_key": key}));
        let allow = Some(&self.allow).filter(|allow| !allow.is_empty());
        draft.channel = set(json!({"kind": self.channel, "to": self.to, "allow": allow}));
        draft.channel.extend(self.channel.iter().flat_map(|kind| secrets_from_env(kind)));
        for (key, value) in &self.set {
            let value = if SECRET_KEYS.contains(&key.as_str()) {
                draft.write_secret(key, value)?
            } else {
                value.as_str().into()
            };
            draft.channel.insert(key.clone(), value);
        }
        if self.channel.as_deref() == Some("ntfy") {
            draft.channel.entry("to").or_insert(draft::random_topic()?.into());
        }
        Ok(())
    }
}

/// Returns a reference to each secret of this kind of channel that is set in the environment, in a variable such as
/// `TELEGRAM_TOKEN`.
pub fn secrets_from_env(kind: &str) -> impl Iterator<Item = (String, Value)> {
    let keys = channels::kind(kind).into_iter().flat_map(|kind| kind.keys).filter(|key| SECRET_KEYS.contains(key));
    keys.filter_map(move |key| {
        let name = format!("{kind}_{key}").to_uppercase();
        env::var_os(&name).map(|_| ((*key).to_owned(), json!({"env": name})))
    })
}
