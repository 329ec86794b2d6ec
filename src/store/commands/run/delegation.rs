//! Adds the results of a turn's subtasks to that turn.

use crate::{
    domain::run::handover::HandoverEvent,
    store::{Journal, Result, db::tx::Tx, tables::subtasks},
};

impl Journal {
    pub async fn has_open_tasks(&self) -> Result<bool> {
        let run = self.run.id.clone();
        self.store.read(move |tx: &Tx| subtasks::has_open_tasks(tx, &run)).await
    }

    /// Adds the results of an isolated turn's finished tasks to that turn's input.
    pub async fn take_task_results(&mut self) -> Result<()> {
        self.take_input("take_results", |tx, parent| {
            let ended = "SELECT id FROM runs WHERE parent = $1 AND handover = 'queued' ORDER BY seq";
            let taken = subtasks::advance_handovers(tx, tx.column(ended, &[parent])?, HandoverEvent::Taken)?;
            taken.iter().map(|task| subtasks::result_text(tx, task)).collect()
        })
        .await
    }
}
