//! Reads the tool calls that wait, or waited, for a person's approval.

use crate::{
    domain::{
        agent::approval::Approval,
        base::id::{ApprovalId, RunId},
    },
    store::{Page, Paging, Result, Store, db::tx::Tx, page::Item, tables::approvals},
};

impl Store {
    /// Returns a page of approvals, newest first. Unless `all` is set, only pending approvals are listed.
    pub async fn approvals(&self, all: bool, paging: Paging) -> Result<Page<Approval>> {
        self.read(move |tx: &Tx| {
            let sql = match all {
                true => "SELECT approvals.*, session FROM approvals JOIN runs ON runs.id = run
                         WHERE approvals.seq < $1 ORDER BY approvals.seq DESC LIMIT $2",
                false => "SELECT approvals.*, session FROM approvals JOIN runs ON runs.id = run
                          WHERE approvals.seq < $1 AND approvals.status = 'pending' ORDER BY approvals.seq DESC LIMIT $2",
            };
            paging.query_page(
                tx,
                sql,
                &[&paging.before_seq()?, &paging.query_limit()],
                |row| {
                    let bytes = row.get::<String>("question")?.len();
                    Item::by_seq(row, bytes, approvals::read(row)?)
                },
            )
        })
        .await
    }

    pub async fn approval(&self, id: ApprovalId) -> Result<Approval> {
        self.read(move |tx: &Tx| approvals::require(tx, &id)).await
    }

    /// Returns the request that was made for the call at `place` in the run's journal, if any.
    pub async fn approval_at(&self, run: RunId, place: usize) -> Result<Option<Approval>> {
        self.read(move |tx: &Tx| {
            let id = tx.scalar("SELECT id FROM approvals WHERE run = $1 AND place = $2", &[&run, &place])?;
            id.map(|id| approvals::require(tx, &id)).transpose()
        })
        .await
    }

    /// Returns whether one of the run's requests has waited for an answer in vain.
    pub async fn has_expired_approval(&self, run: RunId) -> Result<bool> {
        let expired = "SELECT 1 FROM approvals WHERE run = $1 AND status || '' = 'expired'";
        self.read(move |tx: &Tx| Ok(tx.scalar::<i64>(expired, &[&run])?.is_some())).await
    }
}
