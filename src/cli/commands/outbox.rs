//! The `tend send`, `tend inbox` and `tend outbox` commands.

use std::path::PathBuf;

use reqwest::Method;

use crate::{
    api::wire::{MessageSelection, SendText, UpdatedCount},
    cli::{
        CliResult, Context, LimitArgs,
        files::{self, FileArgs},
        ui::screen::{cell, excerpt, fields, message_status, relative, verbatim},
    },
    domain::{
        base::{id::MessageId, problem::Problem, text::pluralize},
        message::outbox::{Message, MessageStatus},
    },
};

#[derive(clap::Args)]
pub struct SendArgs {
    #[arg(required_unless_present = "paths")]
    text: Option<String>,
    #[command(flatten)]
    files: FileArgs,
    /// Where the message goes [default: owner]
    #[arg(long, value_name = "ROUTE")]
    to: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List messages, newest first
    List {
        /// Only messages with this status: pending, sending, delivered, failed, unknown or dismissed
        #[arg(long)]
        status: Option<MessageStatus>,
        #[command(flatten)]
        listing: LimitArgs,
    },
    /// Show a message and its receipts
    Show { id: MessageId },
    /// Save a message's files
    Save {
        id: MessageId,
        /// The folder to save them in
        #[arg(long, value_name = "DIR", default_value = ".")]
        to: PathBuf,
    },
    /// Send an undelivered message now, with the same id; with --all, every failed one
    Retry(MessageSelector),
    /// Give up on an undelivered message; with --all, on every failed and unknown one
    Dismiss(MessageSelector),
    /// Confirm that a message whose outcome is unknown has arrived
    Confirm { id: MessageId },
}

#[derive(clap::Args)]
pub struct MessageSelector {
    #[arg(required_unless_present_any = ["all", "route"], conflicts_with_all = ["all", "route", "status"])]
    id: Option<MessageId>,
    /// Select all matching messages, on any route
    #[arg(long)]
    all: bool,
    /// Select all matching messages on this route, or to any address of this channel
    #[arg(long, value_name = "ROUTE")]
    route: Option<String>,
    /// Match messages with this status instead: failed, unknown or pending
    #[arg(long)]
    status: Option<MessageStatus>,
}

impl MessageSelector {
    /// Retries or dismisses the selected messages. `verb` is the last segment of the API path, and `done` is the word
    /// that reports a bulk change, such as "Queued".
    async fn apply(self, context: &Context, verb: &str, done: &str) -> CliResult {
        let (client, screen) = (context.client()?, context.screen);
        if let Some(id) = self.id {
            return screen.show(&client.post(&["outbox", &id.to_string(), verb]).await?, one_line);
        }
        let selection = MessageSelection { route: self.route, status: self.status };
        let settled: UpdatedCount = client.send(Method::POST, &["outbox", verb], &selection).await?;
        if settled.count == 0 && selection.status.is_none() {
            screen.note("Add `--status pending` for the messages that still wait, or see `tend outbox list`.");
        }
        screen.show(&settled, |settled| format!("{done} {}.", pluralize(settled.count, "message")))
    }
}

impl SendArgs {
    pub async fn run(self, context: &Context) -> CliResult {
        let client = context.client()?;
        let send =
            SendText { text: self.text.unwrap_or_default(), to: self.to, files: self.files.upload(&client).await? };
        let message: Message = client.send(Method::POST, &["outbox"], &send).await?;
        context.screen.show(&message, one_line)?;
        message.error.map_or(Ok(()), |error| Err(Problem::failed(error)))
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> CliResult {
        let (client, screen) = (context.client()?, context.screen);
        match self {
            Self::Show { id } => screen.show(&client.get(&["outbox", &id.to_string()]).await?, describe),
            Self::Save { id, to } => {
                let message: Message = client.get(&["outbox", &id.to_string()]).await?;
                if message.files.is_empty() {
                    return Err(Problem::not_found(format!("{id} has no files")));
                }
                let saved = files::save_all(&client, &message.files, &to).await?;
                let saved: Vec<_> = saved.iter().map(|path| path.display().to_string()).collect();
                screen.show(&saved, |saved| saved.join("\n"))
            }
            Self::Retry(which) => which.apply(context, "retry", "Queued").await,
            Self::Dismiss(which) => which.apply(context, "dismiss", "Dismissed").await,
            Self::Confirm { id } => screen.show(&client.post(&["outbox", &id.to_string(), "confirm"]).await?, one_line),
            Self::List { status, listing } => {
                let messages =
                    context.list(&["outbox"], &[("status", status.map(|status| status.to_string()))], listing).await?;
                screen.list(
                    &messages,
                    "No messages.",
                    ["ID", "ROUTE", "STATUS", "QUEUED", "FROM", "TEXT"],
                    |message: &Message| {
                        [
                            cell(&message.id),
                            cell(&message.route),
                            message_status(message.status),
                            cell(relative(message.created_at)),
                            cell(message.sender()),
                            cell(excerpt(&message.text)),
                        ]
                    },
                )
            }
        }
    }
}

/// Prints the inbox. In text output the newest message comes last, next to the prompt.
pub async fn inbox(context: &Context, listing: LimitArgs) -> CliResult {
    let messages: Vec<Message> = context.list(&["inbox"], &[], listing).await?;
    if messages.is_empty() {
        context.screen.note("The inbox is empty.");
    }
    let render = |message: &Message| {
        let Message { id, created_at, text, files, .. } = message;
        let files: String = files.iter().map(|file| format!("File {file}: `tend outbox save {id}`\n")).collect();
        format!("── {}, {} ({id})\n{}\n{files}", message.sender(), relative(*created_at), verbatim(text.trim_end()))
    };
    context.screen.show(&messages, |messages| messages.iter().rev().map(render).collect::<Vec<_>>().join("\n"))
}

fn one_line(message: &Message) -> String {
    format!("{} to {} is {}.", message.id, message.route, message.status)
}

fn describe(message: &Message) -> String {
    let receipts = message.receipts.iter().map(|receipt| {
        let proof = if receipt.confirmed { "confirmed by the owner" } else { &receipt.provider_id };
        ("receipt", Some(cell(format!("part {}: {proof} at {}", receipt.part, receipt.at))))
    });
    let head = [
        ("message", Some(cell(&message.id))),
        ("route", Some(cell(&message.route))),
        ("status", Some(message_status(message.status))),
        ("from", Some(cell(message.sender()))),
        ("run", message.run.as_ref().map(cell)),
        ("queued", Some(cell(format!("{} ({})", message.created_at, relative(message.created_at))))),
        ("tries", (message.tries > 0).then(|| cell(message.tries))),
        ("error", message.error.as_ref().map(cell)),
        ("next try", message.next_try_at.map(relative).map(cell)),
    ];
    let files = message.files.iter().map(|file| ("file", Some(cell(file))));
    format!("{}\n\n{}", fields(head.into_iter().chain(files).chain(receipts)), verbatim(&message.text))
}
