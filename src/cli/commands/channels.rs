//! The `tend channels` commands.

use comfy_table::Color;

use crate::{
    api::wire::{ChannelStatus, Page, RefusedSender},
    cli::{
        CliResult, Context,
        ui::screen::{cell, or_dash, relative, table},
    },
    diagnose::ChannelHealth,
    domain::{
        base::text::printable,
        chat::{ListenerMode, ListenerSwitch},
        message::outbox::Message,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each channel's health, and which senders were refused
    Status,
    /// Start listening again immediately, even in safe mode
    Start {
        /// The channel [default: every channel that listens]
        name: Option<String>,
    },
    /// Stop listening until the next start; messages are still sent
    Stop {
        /// The channel [default: every channel that listens]
        name: Option<String>,
    },
    /// Send one message now, and wait for its receipt
    Test {
        /// A channel, or CHANNEL:ADDRESS
        route: String,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> CliResult {
        let client = context.client()?;
        let all = async || client.get(&["channels"]).await.map(|page: Page<ChannelStatus>| page.items);
        let (name, switch) = match self {
            Self::Status => return show(context, &all().await?),
            Self::Test { route } => {
                let message = client.post(&["channels", &route, "test"]).await?;
                return context
                    .screen
                    .show(&message, |Message { id, route, .. }| format!("{id} was delivered to {route}."));
            }
            Self::Start { name } => (name, ListenerSwitch::Start),
            Self::Stop { name } => (name, ListenerSwitch::Stop),
        };
        let listening = all()
            .await?
            .into_iter()
            .filter(|channel| channel.listening != ListenerMode::Off)
            .map(|channel| channel.name);
        let mut switched = Vec::new();
        for name in name.map_or_else(|| listening.collect(), |name| vec![name]) {
            switched.push(client.post(&["channels", &name, switch.as_str()]).await?);
        }
        show(context, &switched)
    }
}

fn show(context: &Context, channels: &Vec<ChannelStatus>) -> CliResult {
    if channels.is_empty() {
        context.screen.note("There is no such channel in the config. docs/channels.md shows how to add one.");
    }
    context.screen.show(channels, |channels| {
        let rows = channels.iter().map(|channel| {
            let colour = match channel.state {
                ChannelHealth::Ok => Color::Green,
                ChannelHealth::Degraded => Color::Red,
                ChannelHealth::Untried => Color::Yellow,
            };
            let [polled, sent] = [channel.polled_at, channel.sent_at].map(|at| or_dash(at.map(relative)));
            [
                cell(&channel.name),
                cell(&channel.kind),
                cell(channel.state).fg(colour),
                cell(channel.listening),
                polled,
                sent,
                cell(channel.pending),
            ]
        });
        let table = table(Some(["NAME", "KIND", "STATE", "LISTENING", "LAST POLL", "LAST SEND", "PENDING"]), rows);
        let notes: String = channels.iter().flat_map(notes).map(|note| format!("\n{}", printable(&note))).collect();
        if notes.is_empty() { table } else { format!("{table}\n{notes}") }
    })
}

fn notes(ChannelStatus { name, error, refused, .. }: &ChannelStatus) -> impl Iterator<Item = String> {
    let refusal = move |RefusedSender { sender, name: display_name, chat, at }: &RefusedSender| {
        let display_name = display_name.as_ref().map(|display_name| format!(" ({display_name:?})")).unwrap_or_default();
        format!(
            "{name}: refused {sender:?}{display_name} in the chat {chat:?}, {}. To hear them, add that id to `allow`.",
            relative(*at)
        )
    };
    error.iter().map(move |error| format!("{name}: {error}")).chain(refused.iter().map(refusal))
}
