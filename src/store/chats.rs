//! Turns chat messages into turns. A channel's read position moves only in the transaction that stores the turns and
//! replies for the messages that it passes.

use std::{borrow::Cow, sync::Arc};

use super::{
    Result, Store, StoreError, channels, chat_commands, notices, outbox,
    settings::Setting,
    steering,
    tx::{Row, Tx},
};
use crate::{
    calendar::Moment,
    config::Config,
    domain::{
        chat::{Arrival, Heard, Request},
        gateway::store_fault::StoreFault,
        id::RunId,
        message::NewMessage,
        notice::{Audience, Notice},
        plan::{Plan, Work},
        route::{Owner, Route},
        run::NewRun,
        session::{MAIN, SessionKey},
    },
};

/// Limits how many turns may be queued in one session, because each will cost a model call.
const MOST_TURNS_WAITING: i64 = 100;
const SWAMPED: &str = "Too many messages are waiting, so your latest get no answer. `/stop` clears the queue.";
const NOT_HANDLED: &str = "Tend could not deal with that message, and did nothing for it. The owner is told why.";
/// Limits how many messages from jobs are shown to one chat turn.
const MOST_NOTES: usize = 5;
/// The shortest message id that is taken to be unique across chats. A shorter id, such as Telegram's, is unique only
/// within its chat and could match a message in another.
const SHORTEST_UNIQUE_ID: usize = 16;

/// A message that a job sent to a chat, and that the chat's session has not been shown yet.
pub struct Note {
    pub seq: i64,
    pub job: String,
    pub run: Option<RunId>,
    pub at: Moment,
    pub text: String,
}

impl Store {
    /// Admits a batch of inbound messages and stores the channel's read position. A message that was admitted before is
    /// ignored. A message that cannot be admitted is skipped with a reply and a notice, because the service would
    /// otherwise redeliver it for ever, ahead of all later messages.
    pub async fn admit_chat(
        &self,
        channel: String,
        inputs: Vec<Arrival>,
        position: String,
        config: Arc<Config>,
    ) -> Result<()> {
        let faults = self.faults();
        self.write("admit_chat", move |tx: &Tx| {
            channels::note_poll(tx, &channel, &position)?;
            for input in &inputs {
                let Some(error) = tx.isolate(|tx| take(tx, &channel, input, &config, &faults))? else { continue };
                tracing::error!("channel {channel} passes over a message: {error}");
                if let Arrival::Heard(message) = input {
                    tx.isolate(|tx| pass_over(tx, &channel, message, &error))?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Returns the latest messages that jobs sent to this chat and that its session has not seen, newest first. In a
    /// thread, the thread's root message counts too. Telegram's General topic is received under its group's route, but
    /// may have been sent to as topic 1.
    pub async fn notes(&self, route: Route, session: SessionKey) -> Result<Vec<Note>> {
        self.read(move |tx: &Tx| {
            let root = route.address().rsplit('/').next().filter(|id| id.len() >= SHORTEST_UNIQUE_ID);
            tx.all(
                "SELECT seq, id, job, run, created_at FROM messages
                 WHERE (route IN ($1, $1 || '/1') OR id IN (SELECT message FROM parts WHERE provider_id = $4 AND provider_id <> message))
                   AND seq > (SELECT noted_until FROM chats WHERE route = $1)
                   AND job IS NOT NULL AND NOT notice AND status || '' IN ('sending', 'delivered', 'unknown')
                   AND NOT EXISTS (SELECT 1 FROM turns WHERE turns.run = messages.run AND session = $2)
                 ORDER BY seq DESC LIMIT $3",
                &[&route, &session, &MOST_NOTES, &root],
                |row| {
                    let parts = "SELECT text FROM parts WHERE message = $1 ORDER BY number";
                    let text = tx.column::<String>(parts, &[&row.get::<String>("id")?])?.concat();
                    let (job, run) = (row.get("job")?, row.get("run")?);
                    Ok(Note { seq: row.get("seq")?, job, run, at: row.get("created_at")?, text })
                },
            )
        })
        .await
    }
}

fn take(tx: &Tx, channel: &str, input: &Arrival, config: &Config, faults: &[StoreFault]) -> Result<()> {
    match input {
        Arrival::Refused(refused) => channels::note_refused(tx, channel, refused),
        Arrival::Heard(message) => admit(tx, channel, message, config, faults),
        // Others can read this chat, so the `last` route must stop sending the main session's results to it.
        Arrival::NowShared(route) => {
            tx.execute("DELETE FROM chats WHERE route = $1 AND session NOT LIKE '%:%'", &[route]).map(drop)
        }
    }
}

/// Records the message's key, and returns whether the key is new.
fn note_heard(tx: &Tx, channel: &str, key: &str) -> Result<bool> {
    tx.execute(
        "INSERT INTO heard (channel, key, at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        &[&channel, &key, &tx.now],
    )
}

/// Marks a message that could not be admitted as seen, and reports the failure to its chat and to the owner.
fn pass_over(tx: &Tx, channel: &str, Heard { key, route, .. }: &Heard, error: &StoreError) -> Result<()> {
    note_heard(tx, channel, key)?;
    outbox::queue(tx, &NewMessage::new(route.clone(), NOT_HANDLED))?;
    let text = format!("A message from {route} was passed over: {error}.\nSee `tend doctor`.");
    notices::send(tx, &Notice::new(Audience::Owner, text))
}

fn admit(
    tx: &Tx,
    channel: &str,
    Heard { key, sender, route, session, apology, request }: &Heard,
    config: &Config,
    faults: &[StoreFault],
) -> Result<()> {
    if !note_heard(tx, channel, key)? {
        return Ok(());
    }
    let reply = |text: &str| outbox::queue(tx, &NewMessage::new(route.clone(), text)).map(drop);
    apology.map_or(Ok(()), reply)?;
    match request {
        None => Ok(()),
        Some(Request::Command(command, by)) => reply(&chat_commands::obey(tx, command, session, by, config, faults)?),
        Some(Request::Turn(_)) if is_swamped(tx, session)? => {
            let is_reply_pending = "SELECT 1 FROM messages JOIN parts ON message = id WHERE status = 'pending' AND route = $1 AND text = $2";
            if tx.scalar::<i64>(is_reply_pending, &[route, &SWAMPED])?.is_some() { Ok(()) } else { reply(SWAMPED) }
        }
        Some(Request::Turn(run)) => admit_turn(tx, run, sender, route, session),
    }
}

fn is_swamped(tx: &Tx, session: &SessionKey) -> Result<bool> {
    let waiting = tx.scalar::<i64>("SELECT count(*) FROM runs WHERE status = 'queued' AND session = $1", &[session])?;
    Ok(waiting >= Some(MOST_TURNS_WAITING))
}

/// Admits the turn, and records the chat as the latest in which its session was spoken to.
fn admit_turn(tx: &Tx, run: &NewRun, sender: &str, route: &Route, session: &SessionKey) -> Result<()> {
    tx.fenced(
        "INSERT INTO chats (route, session, sender, last_turn) SELECT $1, $2, $4, seq FROM runs WHERE id = $3
         ON CONFLICT (route) DO UPDATE SET session = $2, sender = $4, last_turn = excluded.last_turn",
        &[route, session, &steering::admit(tx, run)?, &sender],
    )
}

/// Deletes the chats that the config no longer accepts, so that the `last` route never leads to someone who was removed
/// from `allow` or is no longer the owner.
pub(super) fn forget_those_not_heard(tx: &Tx, config: &Config) -> Result<()> {
    let read = |row: &Row| Ok((row.get::<Route>("route")?, row.get::<String>("sender")?, row.get("session")?));
    for (route, sender, session) in tx.all("SELECT * FROM chats", &[], read)? {
        let policy = config.channels.get(route.channel()).and_then(|channel| channel.hearing.as_ref());
        if !policy.is_some_and(|policy| policy.still_leads_to(&sender, &session, &route)) {
            tx.execute("DELETE FROM chats WHERE route = $1", &[&route])?;
        }
    }
    Ok(())
}

/// Replaces the route `last` in a plan with a real route. That is the latest chat of the plan's session, or failing
/// that the latest chat of its agent's main session, or failing that the owner's route.
pub(super) fn fix_route<'a>(tx: &Tx, plan: &'a Plan) -> Result<Cow<'a, Plan>> {
    if !plan.route.as_ref().is_some_and(Route::is_last) {
        return Ok(Cow::Borrowed(plan));
    }
    let mut plan = plan.clone();
    let turn = plan.eventual_turn();
    let main = SessionKey::new(turn.map_or(MAIN, |turn| &turn.agent), MAIN);
    let last = tx.scalar(
        "SELECT route FROM chats WHERE session IN ($1, $2) ORDER BY session = $1 DESC, last_turn DESC LIMIT 1",
        &[turn.and_then(|turn| turn.session.as_ref()).unwrap_or(&main), &main],
    )?;
    plan.route =
        Some(last.map_or_else(|| Setting::Owner.get::<Owner>(tx).map(|owner| owner.unwrap_or_default().route), Ok)?);
    if let Work::Event { wake, .. } = &mut plan.work {
        wake.route.clone_from(&plan.route);
    }
    Ok(Cow::Owned(plan))
}
