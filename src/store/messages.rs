//! Reads the messages in the outbox and the inbox.

use super::{
    Page, Paging, Result, Store,
    page::Item,
    tx::{Row, Tx},
    value::Param,
};
use crate::{
    calendar::Moment,
    domain::{
        id::{MessageId, RunId},
        message::{Message, MessageStatus, Receipt},
        problem::Problem,
        route::Route,
    },
};

pub enum MessageFilter {
    All,
    Status(MessageStatus),
    Route(Route),
}

impl Store {
    pub async fn message(&self, id: MessageId) -> Result<Message> {
        self.read(move |tx: &Tx| require(tx, &id)).await
    }

    /// Returns a page of the messages that match `filter`, newest first.
    pub async fn messages(&self, filter: MessageFilter, paging: Paging) -> Result<Page<Message>> {
        self.read(move |tx: &Tx| {
            let (sql, wanted): (_, &dyn Param) = match &filter {
                MessageFilter::All => ("SELECT * FROM messages WHERE seq < $1 ORDER BY seq DESC LIMIT $2", &true),
                MessageFilter::Status(status) => {
                    ("SELECT * FROM messages WHERE status = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2", status)
                }
                MessageFilter::Route(route) => {
                    ("SELECT * FROM messages WHERE route = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2", route)
                }
            };
            paging.fill(tx, sql, &[&paging.before_seq()?, &paging.rows(), wanted], |row| {
                let message = read(tx, row)?;
                Item::by_seq(row, message.text.len(), message)
            })
        })
        .await
    }
}

pub(super) fn require(tx: &Tx, id: &MessageId) -> Result<Message> {
    let message = tx.first("SELECT * FROM messages WHERE id = $1", &[id], |row| read(tx, row))?;
    Ok(message.ok_or_else(|| Problem::not_found(format!("no message {id}")).hint("See `tend outbox list`."))?)
}

pub(super) fn of_run(tx: &Tx, run: &RunId) -> Result<Vec<Message>> {
    tx.all("SELECT * FROM messages WHERE run = $1 ORDER BY seq", &[run], |row| read(tx, row))
}

fn read(tx: &Tx, row: &Row) -> Result<Message> {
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
    let next_try_at: Moment = row.get("next_try_at")?;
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
