//! Stores preambles, which are the system prompt and tools that a turn started with. Each is stored once, under its
//! hash.

use super::{Result, Store, StoreError, tx::Tx, value::Json};
use crate::domain::turn::request::Preamble;

impl Store {
    pub async fn preamble(&self, hash: String) -> Result<Preamble> {
        self.read(move |tx: &Tx| {
            let found =
                tx.first("SELECT preamble FROM preambles WHERE hash = $1", &[&hash], |row| row.json("preamble"))?;
            found.ok_or_else(|| StoreError::Broken("the system prompt of its turn is missing".to_owned()))
        })
        .await
    }
}

pub(super) fn insert(tx: &Tx, preamble: &Preamble) -> Result<()> {
    let insert = "INSERT INTO preambles (hash, preamble) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    tx.execute(insert, &[&preamble.hash(), &Json(preamble)]).map(drop)
}

/// Deletes up to `limit` preambles that no step refers to any more. Returns whether any were deleted.
pub(super) fn prune(tx: &Tx, limit: usize) -> Result<bool> {
    tx.execute(
        "DELETE FROM preambles WHERE hash IN
            (SELECT hash FROM preambles WHERE NOT EXISTS (SELECT 1 FROM steps WHERE steps.preamble = hash) LIMIT $1)",
        &[&limit],
    )
}
