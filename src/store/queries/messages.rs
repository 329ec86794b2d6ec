//! Reads the outbox and the inbox.

use crate::{
    domain::{
        base::id::MessageId,
        message::{
            outbox::{Message, MessageGroup, MessageStatus},
            route::Route,
            sending::SendAttempt,
        },
    },
    store::{
        Page, Paging, Result, Store,
        db::tx::{Params, Tx},
        page::Item,
        tables::{
            gateways::{self, RecoveryScope},
            messages,
        },
    },
};

pub enum MessageFilter {
    All,
    Status(MessageStatus),
    Group(MessageGroup),
    Route(Route),
    Unread,
}

impl Store {
    pub async fn message(&self, id: MessageId) -> Result<Message> {
        self.read(move |tx: &Tx| messages::require(tx, &id)).await
    }

    /// Returns a page of the messages that match `filter`, newest first.
    pub async fn messages(&self, filter: MessageFilter, paging: Paging) -> Result<Page<Message>> {
        self.read(move |tx: &Tx| {
            let (before, rows) = (paging.before_seq()?, paging.query_limit());
            let page = |sql, params: Params| {
                paging.query_page(tx, sql, params, |row| {
                    let message = messages::read(tx, row)?;
                    Item::by_seq(row, message.text.len(), message)
                })
            };
            match &filter {
                MessageFilter::All => {
                    page("SELECT * FROM messages WHERE seq < $1 ORDER BY seq DESC LIMIT $2", &[&before, &rows])
                }
                MessageFilter::Status(status) => page(
                    "SELECT * FROM messages WHERE status = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows, status],
                ),
                MessageFilter::Group(group) => page(
                    "SELECT * FROM messages WHERE status IN ($3, $4) AND seq < $1 ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows, &group.statuses()[0], &group.statuses()[1]],
                ),
                MessageFilter::Route(route) => page(
                    "SELECT * FROM messages WHERE route = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows, route],
                ),
                MessageFilter::Unread => page(
                    "SELECT * FROM messages WHERE is_unread AND seq < $1 ORDER BY seq DESC LIMIT $2",
                    &[&before, &rows],
                ),
            }
        })
        .await
    }

    /// Returns the send attempts that have no recorded outcome and were started by the dead gateways that this one is
    /// recovering.
    pub async fn list_interrupted_sends(&self) -> Result<Vec<SendAttempt>> {
        self.read(|tx: &Tx| {
            let excluded_owners = gateways::excluded_owners(tx, RecoveryScope::DeadPeers)?;
            let sending = "SELECT id, coalesce(sender, '') AS sender FROM messages WHERE status = 'sending'";
            let sending = tx.all(sending, &[], |row| Ok((row.get("id")?, row.get("sender")?)))?;
            sending
                .iter()
                .filter(|(_, sender)| !excluded_owners.contains(sender))
                .map(|(id, _)| messages::load_send_attempt(tx, id))
                .collect()
        })
        .await
    }
}
