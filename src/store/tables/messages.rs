//! Reads a stored message with its parts and receipts.

use crate::{
    calendar::Timestamp,
    domain::{
        base::{
            id::{MessageId, RunId},
            problem::Problem,
        },
        message::{
            outbox::{Message, MessageStatus, Receipt},
            sending::SendAttempt,
        },
    },
    store::{
        Result, StoreError,
        db::tx::{Row, Tx},
    },
};

pub fn require(tx: &Tx, id: &MessageId) -> Result<Message> {
    let message = tx.first("SELECT * FROM messages WHERE id = $1", &[id], |row| read(tx, row))?;
    Ok(message.ok_or_else(|| Problem::not_found(format!("no message {id}")).hint("See `tend outbox list`."))?)
}

pub fn of_run(tx: &Tx, run: &RunId) -> Result<Vec<Message>> {
    tx.all("SELECT * FROM messages WHERE run = $1 ORDER BY seq", &[run], |row| read(tx, row))
}

pub fn has_unsent_parts(tx: &Tx, id: &MessageId) -> Result<bool> {
    let unsent = "SELECT number FROM parts WHERE message = $1 AND delivered_at IS NULL";
    Ok(tx.scalar::<i64>(unsent, &[id])?.is_some())
}

pub fn read(tx: &Tx, row: &Row) -> Result<Message> {
    let (id, status): (MessageId, _) = (row.get("id")?, row.get("status")?);
    let receipts = tx.all(
        "SELECT number, provider_id, delivered_at FROM parts WHERE message = $1 AND delivered_at IS NOT NULL ORDER BY number",
        &[&id],
        |row| {
            let provider_id: Option<String> = row.get("provider_id")?;
            let (part, at) = (row.get("number")?, row.get("delivered_at")?);
            Ok(Receipt { part, confirmed: provider_id.is_none(), provider_id: provider_id.unwrap_or_default(), at })
        },
    )?;
    let next_try_at: Timestamp = row.get("next_try_at")?;
    Ok(Message {
        run: row.get("run")?,
        job: row.get("job")?,
        route: row.get("route")?,
        text: tx.column::<String>("SELECT text FROM parts WHERE message = $1 ORDER BY number", &[&id])?.concat(),
        notice: row.get("notice")?,
        error: row.get("error")?,
        tries: row.get("tries")?,
        created_at: row.get("created_at")?,
        next_try_at: (status == MessageStatus::Pending && next_try_at > tx.now).then_some(next_try_at),
        id,
        status,
        receipts,
    })
}

/// Builds the send attempt for the first part of the message that has no receipt.
pub fn load_send_attempt(tx: &Tx, id: &MessageId) -> Result<SendAttempt> {
    let last_receipt = "SELECT provider_id FROM messages JOIN parts ON message = id
                        WHERE route = $1 AND delivered_at <= $2 AND provider_id IS NOT NULL
                        ORDER BY seq DESC, number DESC LIMIT 1";
    let send = tx.first(
        "SELECT * FROM messages JOIN parts ON message = id WHERE id = $1 AND delivered_at IS NULL ORDER BY number",
        &[id],
        |row| {
            let (route, unknown_tries, first_try_at) = (row.get("route")?, row.get("doubts")?, row.get("doubted_at")?);
            let send = SendAttempt {
                message: id.clone(),
                try_number: row.get("tries")?,
                part: row.get("number")?,
                text: row.get::<Option<String>>("to_send")?.map_or_else(|| row.get("text"), Ok)?,
                job: row.get("job")?,
                run: row.get("run")?,
                notice: row.get("notice")?,
                failures: row.get("failures")?,
                unknown_tries,
                first_try_at,
                last_receipt: if unknown_tries > 0 { tx.scalar(last_receipt, &[&route, &first_try_at])? } else { None },
                is_markdown: row.get("is_markdown")?,
                route,
                queued_at: row.get("queued_at")?,
            };
            Ok(send.with_age_prefix(row.get("created_at")?))
        },
    )?;
    send.ok_or_else(|| StoreError::Broken(format!("{id} has nothing left to send")))
}
