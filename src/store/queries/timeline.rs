//! Reads the recent runs of jobs for the timeline.

use std::ops::ControlFlow;

use crate::{
    calendar::Timestamp,
    domain::{
        job::timeline::{TimelineMark, TimelineRange},
        run::display::ShownAs,
    },
    store::{Result, Store, db::tx::Tx},
};

impl Store {
    /// Returns the timeline marks of each job, in the order of `jobs`. The runs in one cell are merged into one mark.
    /// With `since`, earlier runs are left out.
    pub async fn timeline_marks(
        &self,
        jobs: Vec<String>,
        range: TimelineRange,
        since: Option<Timestamp>,
    ) -> Result<Vec<Vec<TimelineMark>>> {
        self.read(move |tx: &Tx| {
            jobs.iter()
                .map(|job| Ok(range.merge_by_cell(recent_marks(tx, job, range.from.max(since.unwrap_or_default()))?)))
                .collect()
        })
        .await
    }
}

/// Returns a mark for each of the job's runs since `since`, newest first. An open run is placed at the current time.
fn recent_marks(tx: &Tx, job: &str, since: Timestamp) -> Result<Vec<TimelineMark>> {
    let mut runs = Vec::new();
    tx.scan(
        "SELECT id, status, reason, count, created_at,
                CASE WHEN ended_at IS NULL THEN $2 ELSE coalesce(started_at, last_due_at, created_at) END AS at
         FROM runs WHERE job = $1 ORDER BY seq DESC",
        &[&job, &tx.now],
        |row| {
            let at = row.get("at")?;
            if at >= since {
                let status = row.get("status")?;
                let shown_as = ShownAs::of(status, row.get("reason")?, Some(job));
                runs.push(TimelineMark { run: row.get("id")?, status, shown_as, count: row.get("count")?, at });
            }
            let is_too_old = at.max(row.get("created_at")?) < since;
            Ok(if is_too_old { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        },
    )?;
    Ok(runs)
}
