//! The `tend chat` command, which sends one message or holds a conversation on a terminal.

use std::io::{self, IsTerminal, Read, stdin, stdout};

use reqwest::Method;

use super::{sessions, turn_progress::TurnFollower};
use crate::{
    api::wire::{self, CommandReply},
    cli::{CliResult, Context, files::FileArgs, ui::terminal::Terminal},
    domain::{
        base::{
            problem::{Problem, ProblemCode},
            session_key::{MAIN, SessionKey},
        },
        chat::{Action, ChatCommand},
    },
};

const MAX_INPUT_BYTES: u64 = 1024 * 1024;

#[derive(clap::Args)]
pub struct Chat {
    /// A message, or a command such as /new [default: a conversation, or what is piped in]
    text: Option<String>,
    #[arg(long, default_value = MAIN)]
    agent: String,
    /// "main" (default), "isolated", or the name of a persistent session
    #[arg(long)]
    session: Option<String>,
    #[command(flatten)]
    files: FileArgs,
}

impl Chat {
    pub async fn run(self, context: &Context) -> CliResult {
        let is_live = stdout().is_terminal() && !context.screen.json;
        let mut terminal = (is_live && stdin().is_terminal()).then(Terminal::open).transpose()?;
        match (&self.text, &mut terminal) {
            (Some(text), terminal) => self.say(context, text, is_live, terminal.as_mut()).await,
            (None, terminal) if !self.files.is_empty() && stdin().is_terminal() => {
                self.say(context, "", is_live, terminal.as_mut()).await
            }
            (None, Some(terminal)) => self.converse(context, terminal).await,
            (None, None) => self.say(context, &piped_text()?, is_live, None).await,
        }
    }

    async fn converse(&self, context: &Context, terminal: &mut Terminal) -> CliResult {
        // This request fails early if no gateway is running or the agent does not exist.
        context.client()?.get::<serde_json::Value>(&["agents", &self.agent, "heartbeat"]).await?;
        context
            .screen
            .note(format!("Session {}. /help lists commands, Ctrl-C stops a turn, and Ctrl-D leaves.", self.key()));
        while let Some(line) = terminal.read_message()? {
            if let Err(problem) = self.say(context, &line, true, Some(terminal)).await {
                context.screen.problem(&problem);
            }
        }
        Ok(())
    }

    async fn say(&self, context: &Context, text: &str, is_live: bool, terminal: Option<&mut Terminal>) -> CliResult {
        let client = context.client()?;
        let chat = wire::Chat {
            text: text.to_owned(),
            session: self.session.clone(),
            files: self.files.upload(&client).await?,
        };
        match ChatCommand::parse(text) {
            Some(ChatCommand::Action(Action::New)) => sessions::reset(context, &self.key()).await,
            Some(_) => {
                let reply = client.send(Method::POST, &["agents", &self.agent, "command"], &chat).await?;
                context.screen.show(&reply, |reply: &CommandReply| reply.text.clone())
            }
            None => {
                // The event stream is opened before the turn is queued, so that none of the turn's events are missed.
                let watch = TurnFollower::begin(context, is_live, terminal).await?;
                watch.follow(client.send(Method::POST, &["agents", &self.agent, "chat"], &chat).await?).await
            }
        }
    }

    fn key(&self) -> SessionKey {
        SessionKey::new(&self.agent, self.session.as_deref().unwrap_or(MAIN))
    }
}

fn piped_text() -> Result<String, Problem> {
    let text = io::read_to_string(stdin().take(MAX_INPUT_BYTES + 1));
    let text = text.map_err(|error| Problem::invalid(format!("cannot read the message as UTF-8 text: {error}")))?;
    if text.len() as u64 > MAX_INPUT_BYTES {
        return Err(Problem::new(ProblemCode::TooLarge, "a message is at most 1 MiB"));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
