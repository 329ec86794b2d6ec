//! Reads sessions as conversations, the way that a chat window shows them.

use std::cmp::Reverse;

use super::sessions::{self, Session};
use crate::{
    calendar::Timestamp,
    domain::{
        base::{id::RunId, session_key::SessionKey},
        chat::display::{self, TurnPart},
        message::{attachment::Attachment, outbox::Message},
        run::{Origin, Status, turn::conversation::Exchange},
    },
    store::{
        Page, Paging, Result, Store,
        db::tx::Tx,
        page::Item,
        tables::{goals, messages, open_run, transcripts},
    },
};

/// Limits the turns outside the transcript, and the messages from jobs, that go with one page of the transcript.
const MAX_BETWEEN_TURNS: usize = 100;

pub struct ListedConversation {
    pub session: SessionKey,
    pub title: String,
    pub active_at: Timestamp,
}

/// One page of a conversation.
pub struct Conversation {
    pub session: Session,
    pub title: String,
    /// Oldest first, with the turns that have not ended last.
    pub turns: Vec<ConversationTurn>,
    /// What was sent for this conversation in the time of these turns, such as reminders and files.
    pub messages: Vec<Message>,
    /// The cursor of the page of earlier turns.
    pub next: Option<String>,
}

pub struct ConversationTurn {
    pub run: RunId,
    pub at: Timestamp,
    pub origin: Origin,
    /// The status is unknown once the run has been pruned.
    pub status: Option<Status>,
    pub error: Option<String>,
    pub said: Option<String>,
    pub follow_up: bool,
    /// What the model was told, if no person began the turn.
    pub opening: Option<String>,
    pub files: Vec<Attachment>,
    pub parts: Vec<TurnPart>,
    /// What the model had written when the turn was stopped or broke off.
    pub partial_text: Option<String>,
}

impl Store {
    /// Returns a page of the conversations whose title contains `search`, the most recently active first.
    pub async fn conversations(&self, search: String, paging: Paging) -> Result<Page<ListedConversation>> {
        self.read(move |tx: &Tx| {
            let search = search.trim().to_lowercase();
            let mut items = list(tx)?;
            items.retain(|listed| listed.title.to_lowercase().contains(&search));
            items.sort_by_key(|listed| Reverse(listed.active_at));
            paging.slice(items)
        })
        .await
    }

    /// Returns the newest turns before the cursor. A session that has had no turn is an empty conversation.
    pub async fn conversation(&self, key: SessionKey, paging: Paging) -> Result<Conversation> {
        self.read(move |tx: &Tx| {
            let page = paging.query_page(
                tx,
                "SELECT * FROM turns WHERE session = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2",
                &[&paging.before_seq()?, &paging.query_limit(), &key],
                |row| Item::by_seq(row, row.get::<String>("entries")?.len(), transcripts::read(row)?),
            )?;
            // The pages divide the time between them, each from its oldest turn on.
            let from = page.items.last().filter(|_| page.next.is_some()).map(|turn| turn.at).unwrap_or_default();
            let until = tx.scalar("SELECT created_at FROM turns WHERE seq = $1", &[&paging.before_seq()?])?;
            let period = (from.millis(), until.map_or(i64::MAX, Timestamp::millis));

            let past = page.items.into_iter().rev().map(|turn| shown_turn(tx, turn.at, turn.exchange));
            let mut turns = past.collect::<Result<Vec<_>>>()?;
            turns.extend(turns_outside_transcript(tx, &key, period)?);
            turns.sort_by_key(|turn| (turn.status.is_some_and(Status::is_open), turn.at));
            let sent = "SELECT * FROM messages WHERE session = $1 AND created_at + 0 >= $2 AND created_at + 0 < $3
                        ORDER BY seq DESC LIMIT $4";
            let mut messages =
                tx.all(sent, &[&key, &period.0, &period.1, &MAX_BETWEEN_TURNS], |row| messages::read(tx, row))?;
            messages.reverse();
            let (session, title) = (sessions::describe(tx, &key)?, title(tx, &key)?);
            Ok(Conversation { session, title, turns, messages, next: page.next })
        })
        .await
    }
}

/// Lists each session that has a turn in its transcript or under way, or a chat turn that no reset has forgotten.
fn list(tx: &Tx) -> Result<Vec<ListedConversation>> {
    // Each recursion steps from one session to the next in an index, and so passes over their turns.
    let sessions = tx.all(
        "WITH RECURSIVE
           with_turns (name) AS (SELECT min(session) FROM turns UNION ALL
             SELECT (SELECT min(session) FROM turns WHERE session > name) FROM with_turns WHERE name IS NOT NULL),
           with_chats (name) AS (SELECT min(session) FROM runs WHERE origin = 'chat' UNION ALL
             SELECT (SELECT min(session) FROM runs WHERE origin = 'chat' AND session > name) FROM with_chats WHERE name IS NOT NULL)
         SELECT name, (SELECT created_at FROM turns WHERE session = name ORDER BY seq DESC LIMIT 1) AS turn_at,
                (SELECT created_at FROM runs WHERE origin = 'chat' AND session = name
                   AND seq > coalesce((SELECT last_turn FROM resets WHERE session = name), 0) ORDER BY seq DESC LIMIT 1) AS chat_at,
                (SELECT created_at FROM messages WHERE session = name ORDER BY seq DESC LIMIT 1) AS message_at,
                (SELECT max(created_at) FROM runs WHERE id IN (SELECT id FROM lane_holders WHERE session = name)) AS open_at
         FROM (SELECT name FROM with_turns UNION SELECT name FROM with_chats
               UNION SELECT session FROM lane_holders) AS names WHERE name IS NOT NULL",
        &[],
        |row| {
            let times: [Option<Timestamp>; 4] = [row.get("turn_at")?, row.get("chat_at")?, row.get("message_at")?, row.get("open_at")?];
            Ok((row.get::<SessionKey>("name")?, times.into_iter().flatten().max()))
        },
    )?;
    let active = sessions.into_iter().filter_map(|(session, active_at)| Some((session, active_at?)));
    active
        .map(|(session, active_at)| Ok(ListedConversation { title: title(tx, &session)?, session, active_at }))
        .collect()
}

fn title(tx: &Tx, session: &SessionKey) -> Result<String> {
    let chosen = tx.scalar("SELECT title FROM chat_settings WHERE session = $1", &[session])?;
    let first = "SELECT substr(said, 1, 400) FROM turns WHERE session = $1 ORDER BY seq LIMIT 1";
    let mut first_message: Option<String> = tx.scalar(first, &[session])?;
    // A goal that was set outside any conversation has a session of its own, which is named after it.
    if let Some((stored, _)) = session.parts().1.parse().ok().and_then(|id| goals::load(tx, &id).ok()) {
        first_message = Some(format!("Goal: {}", stored.goal.objective));
    } else if first_message.is_none() {
        let outside = turns_outside_transcript(tx, session, (0, i64::MAX))?;
        first_message = outside.into_iter().find_map(|turn| turn.said);
    }
    Ok(display::title(session, chosen, first_message.as_deref()))
}

/// Returns the open turns, if `period` reaches the present, and the chat turns of `period` that ended without adding
/// anything to the transcript. They are oldest first.
fn turns_outside_transcript(tx: &Tx, session: &SessionKey, period: (i64, i64)) -> Result<Vec<ConversationTurn>> {
    let runs = tx.all(
        "SELECT id, created_at FROM runs WHERE seq IN (
             SELECT seq FROM runs WHERE status IN ('queued', 'running', 'waiting') AND session = $1 AND $5
             UNION SELECT seq FROM (
                 SELECT seq FROM runs WHERE origin = 'chat' AND session = $1 AND created_at >= $2 AND created_at < $3
                   AND status || '' IN ('failed', 'timed_out', 'cancelled', 'lost')
                   AND seq > coalesce((SELECT last_turn FROM resets WHERE session = $1), 0)
                 ORDER BY seq DESC LIMIT $4) AS ended)
           AND continued_by IS NULL AND NOT EXISTS (SELECT 1 FROM turns WHERE run = id)
         ORDER BY seq",
        &[session, &period.0, &period.1, &MAX_BETWEEN_TURNS, &(period.1 == i64::MAX)],
        |row| Ok((row.get::<RunId>("id")?, row.get::<Timestamp>("created_at")?)),
    )?;
    let readable = runs.into_iter().filter_map(|(id, at)| Some((open_run::load(tx, &id).ok()?, at)));
    let turns = readable.map(|(run, at)| {
        let files = run.plan.files.iter().map(|file| file.attachment.clone()).collect();
        Ok(ConversationTurn { files, ..shown_turn(tx, at, Exchange::so_far(&run))? })
    });
    turns.collect()
}

fn shown_turn(tx: &Tx, at: Timestamp, exchange: Exchange) -> Result<ConversationTurn> {
    let Exchange { run, origin, said, follow_up, entries, .. } = exchange;
    let end = tx.first(
        "SELECT status, error, (SELECT partial_text FROM steps WHERE run = $1 ORDER BY number DESC LIMIT 1) AS partial_text
         FROM runs WHERE id = $1",
        &[&run],
        |row| Ok((row.get("status")?, row.get("error")?, row.get("partial_text")?)),
    )?;
    let ((status, error, partial_text), (opening, files, parts)) =
        (end.unwrap_or_default(), display::split_turn(entries));
    let opening = opening.filter(|_| said.is_none());
    Ok(ConversationTurn { run, at, origin, status, error, said, follow_up, opening, files, parts, partial_text })
}
