//! Sets goals, applies a person's actions to them, and ends those whose deadline has passed.

use crate::{
    calendar::Timestamp,
    domain::{
        base::id::GoalId,
        goal::{GoalAction, GoalUpdate},
        job::catalog::Catalog,
    },
    store::{Result, Store, cascade, db::tx::Tx, tables::goals},
};

impl Store {
    pub async fn set_goal(&self, update: GoalUpdate) -> Result<()> {
        self.write("set_goal", move |tx: &Tx| cascade::set_goal(tx, &update)).await
    }

    pub async fn apply_goal_action(&self, id: GoalId, action: GoalAction, by: String) -> Result<()> {
        self.write("order_goal", move |tx: &Tx| cascade::act_on_goal(tx, &id, &action, &by)).await
    }

    /// Ends the goals whose deadline has passed, and returns the next deadline.
    pub async fn expire_goals(&self) -> Result<Option<Timestamp>> {
        self.write("expire_goals", |tx: &Tx| {
            for id in tx.column("SELECT id FROM goals WHERE deadline <= $1", &[&tx.now])? {
                cascade::steer_goal(tx, &id)?;
            }
            tx.scalar("SELECT min(deadline) FROM goals WHERE deadline IS NOT NULL", &[])
        })
        .await
    }
}

/// Applies the config to every unfinished goal and steers it. This also runs at boot, which is when a goal in a
/// restored backup finds that its runs are lost.
pub fn sync_with_config(tx: &Tx, catalog: &Catalog) -> Result<()> {
    for id in tx.column("SELECT id FROM goals WHERE status IN ('active', 'paused', 'exhausted')", &[])? {
        cascade::change_goal(tx, &id, |update| {
            goals::open_runs(tx, &id).map(|runs| update.follow_config(catalog, &runs))
        })?;
        cascade::steer_goal(tx, &id)?;
    }
    Ok(())
}
