//! Stores a session's finished turns, and the summary that replaces the older ones.

use std::collections::BTreeMap;

use crate::{
    calendar::Timestamp,
    domain::{
        base::{id::RunId, session_key::SessionKey},
        run::turn::{
            conversation::{Entry, Exchange, Omission},
            window::{self, PastTurn},
        },
    },
    store::{
        Result,
        db::{
            tx::{Row, Tx},
            value::Json,
        },
    },
};

/// Returns the session's summary and the number of the last turn that it covers, or `(None, 0)` if there is no summary.
pub fn summary(tx: &Tx, session: &SessionKey) -> Result<(Option<String>, i64)> {
    let read = |row: &Row| Ok((row.get("text")?, row.get("until_turn")?));
    Ok(tx.first("SELECT * FROM summaries WHERE session = $1", &[session], read)?.unwrap_or_default())
}

/// Stores `text` as the session's summary of the turns up to number `until`.
pub fn set_summary(tx: &Tx, session: &SessionKey, until: i64, text: &str) -> Result<()> {
    tx.fenced(
        "INSERT INTO summaries (session, until_turn, text) VALUES ($1, $2, $3)
         ON CONFLICT (session) DO UPDATE SET until_turn = $2, text = $3",
        &[session, &until, &text],
    )
}

pub fn append(tx: &Tx, session: &SessionKey, turn: &Exchange) -> Result<()> {
    tx.fenced(
        "INSERT INTO turns (session, run, created_at, origin, said, follow_up, entries, omitted, is_exposed, chat)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
        &[
            session,
            &turn.run,
            &tx.now,
            &turn.origin,
            &turn.said,
            &turn.follow_up,
            &Json(&turn.entries),
            &Json(&turn.omitted),
            &turn.is_exposed,
            &turn.works_for_chat,
        ],
    )
}

/// Moves the turns after number `seen` to the end of the transcript, behind `turn`, which did not see them. Turns that
/// the summary covers stay in place.
pub fn move_unseen_turns_after(tx: &Tx, session: &SessionKey, turn: &RunId, seen: i64) -> Result<()> {
    let seen = seen.max(summary(tx, session)?.1);
    let unseen = "SELECT * FROM turns WHERE session = $1 AND seq > $2 AND run <> $3 ORDER BY seq";
    tx.all(unseen, &[session, &seen, turn], read)?.iter().try_for_each(|unseen| {
        tx.fenced("DELETE FROM turns WHERE seq = $1", &[&unseen.number])?;
        append(tx, session, &unseen.exchange)
    })
}

/// Records what to leave out of a turn in requests to `model`. A recorded refusal is never replaced by a later
/// omission.
pub fn record_omission(tx: &Tx, turn: &RunId, model: &str, omission: Omission) -> Result<()> {
    let omitted = tx.first("SELECT omitted FROM turns WHERE run = $1", &[turn], |row| row.json("omitted"))?;
    let mut omitted: BTreeMap<String, Omission> = omitted.unwrap_or_default();
    if omitted.get(model) == Some(&Omission::Refused) {
        return Ok(());
    }
    omitted.insert(model.to_owned(), omission);
    tx.execute("UPDATE turns SET omitted = $2 WHERE run = $1", &[turn, &Json(&omitted)]).map(drop)
}

/// Deletes up to `limit` of the summarised turns from before `cutoff`. Returns whether there were any.
pub fn delete_summarised(tx: &Tx, cutoff: Timestamp, limit: usize) -> Result<bool> {
    // The condition on `is_condensed` is always true. It lets the query use the index `turns_by_age`.
    tx.execute(
        "DELETE FROM turns WHERE seq IN (SELECT seq FROM turns WHERE is_condensed IN (FALSE, TRUE) AND created_at < $1
            AND seq <= (SELECT until_turn FROM summaries WHERE summaries.session = turns.session) LIMIT $2)",
        &[&cutoff, &limit],
    )
}

/// Condenses up to `limit` of the summarised turns from before `cutoff`. Returns whether there were any.
pub fn condense_summarised(tx: &Tx, cutoff: Timestamp, limit: usize) -> Result<bool> {
    let turns = tx.all(
        "SELECT seq, entries FROM turns WHERE is_condensed = FALSE AND created_at < $1
            AND seq <= (SELECT until_turn FROM summaries WHERE summaries.session = turns.session) LIMIT $2",
        &[&cutoff, &limit],
        // A turn that cannot be read is left as it is.
        |row| Ok((row.get::<i64>("seq")?, row.json::<Vec<Entry>>("entries").ok())),
    )?;
    let has_any = !turns.is_empty();
    for (seq, mut entries) in turns {
        entries.as_deref_mut().into_iter().for_each(window::condense);
        let condense = "UPDATE turns SET is_condensed = TRUE, entries = coalesce($2, entries) WHERE seq = $1";
        tx.fenced(condense, &[&seq, &entries.as_ref().map(Json)])?;
    }
    Ok(has_any)
}

pub fn read(row: &Row) -> Result<PastTurn> {
    let (run, origin, said) = (row.get("run")?, row.get("origin")?, row.get("said")?);
    let (entries, omitted) = (row.json("entries")?, row.json("omitted")?);
    let (follow_up, is_exposed, works_for_chat) = (row.get("follow_up")?, row.get("is_exposed")?, row.get("chat")?);
    let exchange = Exchange { run, origin, said, follow_up, entries, omitted, is_exposed, works_for_chat };
    Ok(PastTurn { number: row.get("seq")?, at: row.get("created_at")?, exchange })
}
