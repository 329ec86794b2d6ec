//! Reads a session as a conversation, the way that a chat window shows it.

use super::sessions::{self, Session};
use crate::{
    calendar::Timestamp,
    domain::{
        base::{id::RunId, problem::Problem, session_key::SessionKey},
        chat::display::{self, TurnPart},
        message::{attachment::Attachment, outbox::Message},
        run::{Origin, Status, plan::Plan, turn::conversation::Exchange},
    },
    store::{
        Paging, Result, Store,
        db::tx::{Params, Tx},
        page::Item,
        tables::{goals, messages, open_run, steps, transcripts},
    },
};

/// A page ends early once it has about this many messages from jobs, or turns that are not in the transcript.
const MAX_BETWEEN_TURNS: usize = 100;

/// The time that a page covers, in milliseconds. It includes `from`, and not `until`.
#[derive(Clone, Copy)]
struct Period {
    from: i64,
    until: i64,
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
    /// Returns the newest turns before the cursor. A session that has had no turn is an empty conversation.
    pub async fn conversation(&self, key: SessionKey, paging: Paging) -> Result<Conversation> {
        self.read(move |tx: &Tx| {
            let (before, until) = paging.cursor.as_deref().map_or(Ok((i64::MAX, i64::MAX)), parse_cursor)?;
            let page = paging.query_page(
                tx,
                "SELECT * FROM turns WHERE session = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2",
                &[&before, &paging.query_limit(), &key],
                |row| Item::by_seq(row, row.get::<String>("entries")?.len(), transcripts::read(row)?),
            )?;
            let mut past = page.items;
            let oldest_turn = past.last().filter(|_| page.next.is_some()).map(|turn| turn.at.millis());
            let crowded_from = crowded_from(tx, &key, until)?;
            past.retain(|turn| crowded_from.is_none_or(|from| turn.at.millis() >= from));
            let from = oldest_turn.max(crowded_from);
            let next = from.map(|from| format!("{}.{from}", past.last().map_or(before, |turn| turn.number)));
            let period = Period { from: from.unwrap_or(0), until };

            let past = past.into_iter().rev().map(|turn| shown_turn(tx, turn.at, turn.exchange));
            let mut turns = past.collect::<Result<Vec<_>>>()?;
            turns.extend(turns_outside_transcript(tx, &key, period)?);
            turns.sort_by_key(|turn| (turn.status.is_some_and(Status::is_open), turn.at));
            let sent = "SELECT * FROM messages WHERE session = $1 AND created_at + 0 >= $2 AND created_at + 0 < $3
                        ORDER BY seq";
            let messages = tx.all(sent, &[&key, &period.from, &period.until], |row| messages::read(tx, row))?;
            let (session, title) = (sessions::describe(tx, &key)?, title(tx, &key)?);
            Ok(Conversation { session, title, turns, messages, next })
        })
        .await
    }
}

/// Reads a cursor, which holds the number of the oldest turn that has been shown, and the end of the next period.
fn parse_cursor(cursor: &str) -> std::result::Result<(i64, i64), Problem> {
    let parts = cursor.split_once('.').and_then(|(turn, until)| turn.parse().ok().zip(until.parse().ok()));
    parts.ok_or_else(Paging::bad_cursor)
}

/// Returns the time from which the period that ends at `until` has its fill of messages or of turns that did not
/// succeed, if it ever has.
fn crowded_from(tx: &Tx, session: &SessionKey, until: i64) -> Result<Option<i64>> {
    let params: Params = &[session, &until, &MAX_BETWEEN_TURNS];
    let of_messages = "SELECT created_at FROM messages WHERE session = $1 AND created_at + 0 < $2
                       ORDER BY seq DESC LIMIT 1 OFFSET $3";
    let of_turns = "SELECT created_at FROM runs WHERE origin = 'chat' AND session = $1 AND created_at < $2
                      AND status || '' IN ('failed', 'timed_out', 'cancelled', 'lost')
                      AND seq > coalesce((SELECT last_turn FROM resets WHERE session = $1), 0)
                    ORDER BY seq DESC LIMIT 1 OFFSET $3";
    Ok(tx.scalar(of_messages, params)?.max(tx.scalar(of_turns, params)?))
}

pub(super) fn title(tx: &Tx, session: &SessionKey) -> Result<String> {
    let chosen = tx.scalar("SELECT title FROM chat_settings WHERE session = $1", &[session])?;
    let first = "SELECT substr(said, 1, 400) FROM turns WHERE session = $1 ORDER BY seq LIMIT 1";
    let mut first_message: Option<String> = tx.scalar(first, &[session])?;
    // A goal that was set outside any conversation has a session of its own, which is named after it.
    if let Some((stored, _)) = session.parts().1.parse().ok().and_then(|id| goals::load(tx, &id).ok()) {
        first_message = Some(format!("Goal: {}", stored.goal.objective));
    } else if first_message.is_none() {
        let first_chat = "SELECT plan FROM runs WHERE origin = 'chat' AND session = $1
                            AND seq > coalesce((SELECT last_turn FROM resets WHERE session = $1), 0) ORDER BY seq LIMIT 1";
        let plan = tx.first(first_chat, &[session], |row| Ok(row.json::<Plan>("plan").ok()))?.flatten();
        first_message = plan.and_then(|plan| Some(plan.turn()?.chat_message()?.to_owned()));
    }
    Ok(display::title(session, chosen, first_message.as_deref()))
}

/// Returns the open turns, if `period` reaches the present, and the chat turns of `period` that ended without adding
/// anything to the transcript. They are oldest first.
fn turns_outside_transcript(tx: &Tx, session: &SessionKey, period: Period) -> Result<Vec<ConversationTurn>> {
    let runs = tx.all(
        "SELECT id, created_at FROM runs WHERE seq IN (
             SELECT seq FROM runs WHERE status IN ('queued', 'running', 'waiting') AND session = $1 AND $4
             UNION SELECT seq FROM runs WHERE origin = 'chat' AND session = $1 AND created_at >= $2 AND created_at < $3
                   AND status || '' IN ('failed', 'timed_out', 'cancelled', 'lost')
                   AND seq > coalesce((SELECT last_turn FROM resets WHERE session = $1), 0))
           AND continued_by IS NULL AND NOT EXISTS (SELECT 1 FROM turns WHERE run = id)
         ORDER BY seq",
        &[session, &period.from, &period.until, &(period.until == i64::MAX)],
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
    let (status, error, partial_text) = end.unwrap_or_default();
    // A turn whose steps cannot be read is still shown.
    let steps = display::needs_steps(&entries).then(|| steps::of_run(tx, &run).ok()).flatten();
    let (opening, files, parts) = display::split_turn(entries, &steps.unwrap_or_default());
    let opening = opening.filter(|_| said.is_none());
    Ok(ConversationTurn { run, at, origin, status, error, said, follow_up, opening, files, parts, partial_text })
}
