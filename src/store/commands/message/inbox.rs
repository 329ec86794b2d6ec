//! Marks the messages in the inbox as read or unread.

use crate::{
    bus::Change,
    domain::base::id::MessageId,
    store::{Result, Store, db::tx::Tx, tables::messages},
};

/// Limits the messages that one transaction marks, so that other writes can run between the batches.
const MESSAGES_PER_BATCH: usize = 1000;

impl Store {
    /// Returns how many of the messages were marked otherwise before. One that is not in the inbox is passed over.
    pub async fn mark_messages(&self, ids: Vec<MessageId>, is_unread: bool) -> Result<i64> {
        self.write("mark_messages", move |tx: &Tx| {
            let mark = "UPDATE messages SET is_unread = $2 WHERE id = $1 AND route || '' = 'inbox' AND is_unread <> $2";
            let mut count = 0;
            for id in &ids {
                count += i64::from(tx.execute(mark, &[id, &is_unread])?);
            }
            tx.publish(Change::Inbox);
            Ok(count)
        })
        .await
    }

    /// Marks `newest` and all earlier messages as read, and returns how many were unread.
    pub async fn mark_read_until(&self, newest: MessageId) -> Result<i64> {
        let mut count = 0;
        loop {
            let newest = newest.clone();
            let mark_batch = move |tx: &Tx| {
                messages::require(tx, &newest)?;
                tx.publish(Change::Inbox);
                tx.column::<i64>(
                    "UPDATE messages SET is_unread = FALSE WHERE seq IN
                        (SELECT seq FROM messages WHERE is_unread AND seq <= (SELECT seq FROM messages WHERE id = $1) LIMIT $2)
                     RETURNING seq",
                    &[&newest, &MESSAGES_PER_BATCH],
                )
            };
            let marked = self.write("mark_messages", mark_batch).await?.len();
            count += marked as i64;
            if marked < MESSAGES_PER_BATCH {
                return Ok(count);
            }
        }
    }
}
