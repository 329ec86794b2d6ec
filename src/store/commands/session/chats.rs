//! Admits a channel's inbound messages as turns or commands, in one commit with the channel's read position.

use std::sync::Arc;

use super::{chat_commands, mid_turn};
use crate::{
    config::Config,
    domain::{
        base::{id::RunId, session_key::SessionKey},
        chat::{self, AcceptedMessage, ChatInput, Request, replies},
        message::{outbox::NewMessage, route::Route},
    },
    store::{
        Result, Store, StoreError,
        db::tx::Tx,
        tables::{channels, outbox},
    },
};

impl Store {
    /// Admits a batch of inbound messages and stores the channel's read position, if one is given. A message that was admitted before is
    /// ignored. A message that cannot be admitted is skipped with a reply and a notice, because the service would
    /// otherwise redeliver it for ever, ahead of all later messages.
    pub async fn admit_chat(
        &self,
        channel: String,
        inputs: Vec<ChatInput>,
        position: Option<String>,
        config: Arc<Config>,
    ) -> Result<()> {
        self.write("admit_chat", move |tx: &Tx| {
            position.iter().try_for_each(|position| channels::record_poll(tx, &channel, position))?;
            for input in &inputs {
                let Some(error) = tx.isolate(|tx| handle_input(tx, &channel, input, &config))? else {
                    continue;
                };
                tracing::error!(%channel, %error, "channel {channel} passes over a message: {error}");
                if let ChatInput::Accepted(message) = input {
                    tx.isolate(|tx| skip_failed_message(tx, &channel, message, &error))?;
                }
            }
            Ok(())
        })
        .await
    }
}

fn handle_input(tx: &Tx, channel: &str, input: &ChatInput, config: &Config) -> Result<()> {
    match input {
        ChatInput::Refused(refused) => channels::record_refused_sender(tx, channel, refused),
        ChatInput::Accepted(message) => admit_message(tx, channel, message, config),
        // Others can read this chat, so the `last` route must stop sending the main session's results to it.
        ChatInput::NowShared(route) => {
            tx.execute("DELETE FROM chats WHERE route = $1 AND session NOT LIKE '%:%'", &[route]).map(drop)
        }
    }
}

/// Records the message's key, and returns whether the key is new.
fn record_message_key(tx: &Tx, channel: &str, key: &str) -> Result<bool> {
    tx.execute(
        "INSERT INTO heard (channel, key, at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        &[&channel, &key, &tx.now],
    )
}

/// Marks a message that could not be admitted as seen, and reports the failure to its chat and to the owner.
fn skip_failed_message(
    tx: &Tx,
    channel: &str,
    AcceptedMessage { key, route, .. }: &AcceptedMessage,
    error: &StoreError,
) -> Result<()> {
    record_message_key(tx, channel, key)?;
    outbox::queue(tx, &NewMessage::new(route.clone(), replies::NOT_HANDLED))?;
    outbox::notify(tx, &replies::not_handled_notice(route, error))
}

fn admit_message(
    tx: &Tx,
    channel: &str,
    AcceptedMessage { key, sender, by, route, session, remarks, request, .. }: &AcceptedMessage,
    config: &Config,
) -> Result<()> {
    if !record_message_key(tx, channel, key)? {
        return Ok(());
    }
    let reply = |text: &str| outbox::queue(tx, &NewMessage::new(route.clone(), text)).map(drop);
    if !remarks.is_empty() {
        reply(&remarks.join("\n"))?;
    }
    match request {
        None => Ok(()),
        Some(Request::Action(action)) => reply(&chat_commands::execute(tx, action, session, by, config)?),
        Some(Request::Turn(..)) if is_queue_full(tx, session)? => {
            let is_reply_pending = "SELECT 1 FROM messages JOIN parts ON message = id WHERE status = 'pending' AND route = $1 AND text = $2";
            if tx.scalar::<i64>(is_reply_pending, &[route, &replies::QUEUE_FULL])?.is_some() {
                Ok(())
            } else {
                reply(replies::QUEUE_FULL)
            }
        }
        Some(Request::Turn(run, files)) => {
            record_chat(tx, &mid_turn::admit(tx, run, files, &config.catalog)?, sender, route, session)
        }
    }
}

fn is_queue_full(tx: &Tx, session: &SessionKey) -> Result<bool> {
    let waiting = tx.scalar::<i64>("SELECT count(*) FROM runs WHERE status = 'queued' AND session = $1", &[session])?;
    Ok(waiting.is_some_and(chat::is_queue_full))
}

/// Records the chat of a new turn as its session's most recent one.
fn record_chat(tx: &Tx, turn: &RunId, sender: &str, route: &Route, session: &SessionKey) -> Result<()> {
    tx.fenced(
        "INSERT INTO chats (route, session, sender, last_turn) SELECT $1, $2, $4, seq FROM runs WHERE id = $3
         ON CONFLICT (route) DO UPDATE SET session = $2, sender = $4, last_turn = excluded.last_turn",
        &[route, session, turn, &sender],
    )
}
