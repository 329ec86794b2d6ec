//! Reads the outbox and the inbox.

use crate::{
    domain::{
        base::id::MessageId,
        message::{
            outbox::{Message, MessageStatus},
            route::Route,
        },
    },
    store::{
        Page, Paging, Result, Store,
        db::{tx::Tx, value::Param},
        page::Item,
        tables::messages,
    },
};

pub enum MessageFilter {
    All,
    Status(MessageStatus),
    Route(Route),
}

impl Store {
    pub async fn message(&self, id: MessageId) -> Result<Message> {
        self.read(move |tx: &Tx| messages::require(tx, &id)).await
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
            paging.query_page(tx, sql, &[&paging.before_seq()?, &paging.query_limit(), wanted], |row| {
                let message = messages::read(tx, row)?;
                Item::by_seq(row, message.text.len(), message)
            })
        })
        .await
    }
}
