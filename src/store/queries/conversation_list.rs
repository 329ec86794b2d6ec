//! Lists the sessions as conversations with titles.

use std::cmp::Reverse;

use super::conversations::title;
use crate::{
    calendar::Timestamp,
    domain::base::session_key::SessionKey,
    store::{Page, Paging, Result, Store, db::tx::Tx, tables::messages},
};

/// A search looks at this many of each conversation's latest messages.
const MESSAGES_SEARCHED: i64 = 100;

pub struct ListedConversation {
    pub session: SessionKey,
    pub title: String,
    pub active_at: Timestamp,
}

impl Store {
    /// Returns a page of the conversations that have `search` in their title, or in a recent message such as a
    /// reminder. The most recently active come first.
    pub async fn conversations(&self, search: String, paging: Paging) -> Result<Page<ListedConversation>> {
        self.read(move |tx: &Tx| {
            let (search, mut sessions) = (search.trim().to_lowercase(), active_sessions(tx)?);
            sessions.sort_by_key(|&(_, active_at)| Reverse(active_at));
            // The cursor is the number of sessions to pass over. A title is looked up only until the page is full.
            let start = paging.numeric_cursor()?.map_or(0, |start| start.max(0) as usize);
            let mut items = Vec::new();
            for (index, (session, active_at)) in sessions.into_iter().enumerate().skip(start) {
                let title = title(tx, &session)?;
                if !title.to_lowercase().contains(&search) && !has_message_with(tx, &session, &search)? {
                    continue;
                } else if items.len() + 1 == paging.query_limit() {
                    return Ok(Page { items, next: Some(index.to_string()) });
                }
                items.push(ListedConversation { session, title, active_at });
            }
            Ok(Page { items, next: None })
        })
        .await
    }
}

fn has_message_with(tx: &Tx, session: &SessionKey, lowercase_text: &str) -> Result<bool> {
    let recent = "SELECT id FROM messages WHERE session = $1 ORDER BY seq DESC LIMIT $2";
    let texts = tx.all(recent, &[session, &MESSAGES_SEARCHED], |row| messages::text(tx, &row.get("id")?))?;
    Ok(texts.iter().any(|text| text.to_lowercase().contains(lowercase_text)))
}

/// Lists each session that has a turn in its transcript or under way, or a chat turn that no reset has forgotten,
/// with the time at which it was last active.
fn active_sessions(tx: &Tx) -> Result<Vec<(SessionKey, Timestamp)>> {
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
    Ok(sessions.into_iter().filter_map(|(session, active_at)| Some((session, active_at?))).collect())
}
