//! Reads the bytes of attached files.

use bytes::Bytes;

use crate::{
    domain::{
        base::problem::Problem,
        message::attachment::{Attachment, File},
    },
    store::{Result, Store, db::tx::Tx, tables::files},
};

impl Store {
    /// Returns the file with its bytes, or `None` if those have been pruned.
    pub async fn load_file(&self, attachment: Attachment) -> Result<Option<File>> {
        self.read(move |tx: &Tx| files::load(tx, &attachment)).await
    }

    /// Returns the bytes that are stored under `hash`.
    pub async fn file_content(&self, hash: String) -> Result<Bytes> {
        let missing = Problem::not_found(format!("no file {hash}")).hint("It was never uploaded, or has been pruned.");
        Ok(self.read(move |tx: &Tx| files::content(tx, &hash)).await?.ok_or(missing)?)
    }
}
