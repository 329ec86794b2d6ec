//! The bytes of attached files, which are stored once under their hash, and the messages and runs that use them.

use bytes::Bytes;

use crate::{
    domain::{
        base::id::{MessageId, RunId},
        message::attachment::{Attachment, File},
    },
    store::{
        Result,
        db::{transfer::EXTEND_IDLE_TIMEOUT, tx::Tx},
    },
};

/// Stores a file, or restarts its retention period if it is stored already.
pub fn put(tx: &Tx, File { attachment: Attachment { hash, bytes, .. }, content }: &File) -> Result<()> {
    if tx.execute("UPDATE files SET stored_at = $2 WHERE hash = $1", &[hash, &tx.now])? {
        return Ok(());
    }
    // PostgreSQL counts the time in which the bytes travel as idle.
    if tx.driver.is_shared() {
        tx.driver.batch(EXTEND_IDLE_TIMEOUT)?;
    }
    tx.fenced("INSERT INTO files (hash, bytes, stored_at) VALUES ($1, $2, $3)", &[hash, bytes, &tx.now])?;
    tx.fenced("INSERT INTO file_contents (hash, content) VALUES ($1, $2)", &[hash, content])
}

/// Returns the file with its bytes, or `None` if those have been pruned.
pub fn load(tx: &Tx, attachment: &Attachment) -> Result<Option<File>> {
    Ok(content(tx, &attachment.hash)?.map(|content| File { attachment: attachment.clone(), content }))
}

pub fn content(tx: &Tx, hash: &str) -> Result<Option<Bytes>> {
    tx.scalar("SELECT content FROM file_contents WHERE hash = $1", &[&hash])
}

/// Keeps a file from being pruned until the message has been sent or given up.
pub fn keep_for_message(tx: &Tx, Attachment { hash, .. }: &Attachment, message: &MessageId) -> Result<()> {
    tx.fenced("INSERT INTO file_uses (hash, message) VALUES ($1, $2)", &[hash, message])
}

/// Keeps a file from being pruned until the run has ended.
pub fn keep_for_run(tx: &Tx, Attachment { hash, .. }: &Attachment, run: &RunId) -> Result<()> {
    tx.fenced("INSERT INTO file_uses (hash, run) VALUES ($1, $2)", &[hash, run])
}
