//! Reads a stored message with its parts and receipts.

use super::{files, outputs};
use crate::{
    calendar::Timestamp,
    domain::{
        base::{
            id::{GoalId, MessageId, RunId},
            problem::Problem,
        },
        message::{
            attachment::Attachment,
            button::Button,
            outbox::{Message, MessageStatus, NewMessage, Receipt, without_terminal_codes},
            sending::SendAttempt,
        },
        run::output::MAX_COPIED_BYTES,
    },
    store::{
        Result, StoreError,
        db::{
            tx::{Row, Tx},
            value::Json,
        },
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

/// Returns whether a retry of the message would send the mark of a pruned output in place of its text.
pub fn has_pruned_unsent_part(tx: &Tx, id: &MessageId) -> Result<bool> {
    let pruned = "SELECT number FROM parts JOIN outputs ON seq = output
                  WHERE message = $1 AND delivered_at IS NULL AND to_send IS NULL AND kept_bytes = 0";
    Ok(tx.scalar::<i64>(pruned, &[id])?.is_some())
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
        text: text(tx, &id)?,
        markdown: row.get("is_markdown")?,
        unread: row.get("is_unread")?,
        files: attachments(tx, &id)?,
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

pub fn text(tx: &Tx, id: &MessageId) -> Result<String> {
    Ok(tx.all("SELECT * FROM parts WHERE message = $1 ORDER BY number", &[id], |row| part_text(tx, row))?.concat())
}

fn attachments(tx: &Tx, id: &MessageId) -> Result<Vec<Attachment>> {
    let lists = "SELECT files FROM parts WHERE message = $1 AND files IS NOT NULL ORDER BY number";
    Ok(tx.all(lists, &[id], |row| row.json::<Vec<Attachment>>("files"))?.concat())
}

/// Returns the goal whose question the message asks, and the goal whose status it reports.
pub fn goals(tx: &Tx, id: &MessageId) -> Result<(Option<GoalId>, Option<GoalId>)> {
    let goals = "SELECT asking_goal, reported_goal FROM messages WHERE id = $1";
    Ok(tx.first(goals, &[id], |row| Ok((row.get("asking_goal")?, row.get("reported_goal")?)))?.unwrap_or_default())
}

pub fn buttons(tx: &Tx, id: &MessageId) -> Result<Vec<Button>> {
    let buttons = tx.scalar("SELECT buttons FROM parts WHERE message = $1 AND buttons IS NOT NULL", &[id])?;
    Ok(buttons.map(|Json(buttons)| buttons).unwrap_or_default())
}

/// Returns the output that can stand in for the last `piece` of a run's result, and the offset at which the piece
/// begins. The offset counts in the text without its terminal codes, so it is not an offset in the output's stream.
pub fn find_in_output(tx: &Tx, message: &NewMessage, piece: &str) -> Result<Option<(i64, usize)>> {
    if piece.len() > MAX_COPIED_BYTES
        && let Some(run) = &message.run
        && let Some(output) = outputs::of_run(tx, run)?
        && let Some(before) = without_terminal_codes(&output.result_text(tx)?).strip_suffix(piece)
    {
        return Ok(Some((output.seq, before.len())));
    }
    Ok(None)
}

fn part_text(tx: &Tx, row: &Row) -> Result<String> {
    let Some(output) = row.get("output")? else { return row.get("text") };
    let output = outputs::require(tx, output)?;
    let start = if output.is_pruned() { 0 } else { row.get("output_start")? };
    Ok(outputs::without_nul(without_terminal_codes(&output.result_text(tx)?).get(start..).unwrap_or_default()))
}

/// Builds the send attempt for the first part of the message that has no receipt.
pub fn load_send_attempt(tx: &Tx, id: &MessageId) -> Result<SendAttempt> {
    let last_receipt = "SELECT provider_id FROM messages JOIN parts ON message = id
                        WHERE route = $1 AND delivered_at <= $2 AND provider_id IS NOT NULL
                        ORDER BY seq DESC, number DESC LIMIT 1";
    let untried = "SELECT count(*) FROM parts WHERE message = $1 AND delivered_at IS NULL AND NOT is_deferred";
    let send = tx.first(
        "SELECT * FROM messages JOIN parts ON message = id WHERE id = $1 AND delivered_at IS NULL ORDER BY is_deferred, number",
        &[id],
        |row| {
            let (route, unknown_tries, first_try_at) = (row.get("route")?, row.get("doubts")?, row.get("doubted_at")?);
            let (mut files, mut pruned_file) = (Vec::new(), None);
            for attachment in row.optional_json::<Vec<Attachment>>("files")?.unwrap_or_default() {
                match files::load(tx, &attachment)? {
                    Some(file) => files.push(file),
                    None => pruned_file = Some(attachment.name),
                }
            }
            let has_file = !files.is_empty() || pruned_file.is_some();
            let send = SendAttempt {
                files,
                precedes_untried_file: has_file && tx.scalar(untried, &[id])? > Some(1_i64),
                pruned_file,
                buttons: row.optional_json("buttons")?.unwrap_or_default(),
                failed_tools: row.optional_json("failed_tools")?.unwrap_or_default(),
                message: id.clone(),
                try_number: row.get("tries")?,
                part: row.get("number")?,
                text: row.get::<Option<String>>("to_send")?.map_or_else(|| part_text(tx, row), Ok)?,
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
