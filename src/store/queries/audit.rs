//! Audits the store for work that is stuck or unresolved, and for rows that break an invariant.

use crate::{
    calendar::Timestamp,
    domain::run::audit::{FindingKind, FlaggedItem, STALE_QUEUED_AFTER, STALE_RUNNING_AFTER},
    store::{Result, Store, db::tx::Tx},
};

/// Limits how many items of each kind the audit returns. Most kinds are listed newest first.
const MAX_FLAGGED_PER_KIND: usize = 100;

/// The states that must never occur, each as a description and a query that names the rows in that state.
const INVARIANT_CHECKS: [(&str, &str); 11] = [
    (
        "has events waiting, yet none of them is next",
        "SELECT job FROM backlog JOIN jobs ON name = job WHERE disabled IS NULL AND removed_at IS NULL
         GROUP BY job HAVING min(rank) = 4",
    ),
    (
        "has two segments open",
        "SELECT goal FROM goal_runs WHERE part = 'segment' AND ended_at IS NULL GROUP BY goal HAVING count(*) > 1",
    ),
    (
        "is not running, yet has an open attempt",
        "SELECT id FROM attempts JOIN runs ON id = run WHERE attempts.ended_at IS NULL AND status <> 'running'",
    ),
    (
        "has an open attempt that is not its latest",
        "SELECT id FROM attempts JOIN runs ON id = run WHERE attempts.ended_at IS NULL AND number <> attempt",
    ),
    (
        "has a step that ended after its attempt was taken over",
        "SELECT DISTINCT steps.run FROM steps JOIN attempts ON attempts.run = steps.run AND attempts.number = attempt
         WHERE checkpoint IN ('in_model_call', 'in_tool', 'in_command', 'in_gate') AND steps.ended_at IS NOT NULL
           AND steps.number = (SELECT max(number) FROM steps AS same WHERE same.run = steps.run AND same.attempt = steps.attempt)",
    ),
    (
        "has ended, yet waits for an approval",
        "SELECT run FROM approvals JOIN runs ON runs.id = run WHERE approvals.status = 'pending' AND ended_at IS NOT NULL",
    ),
    (
        "has a result that waits, yet no turn will take it",
        "SELECT id FROM runs AS task WHERE parent IS NOT NULL AND handover = 'queued'
           AND NOT EXISTS (SELECT 1 FROM events WHERE events.task = task.id)
           AND NOT EXISTS (SELECT 1 FROM runs WHERE id = task.parent AND ended_at IS NULL)",
    ),
    ("has ended, yet holds an event", "SELECT id FROM events JOIN runs ON id = run WHERE ended_at + 0 IS NOT NULL"),
    (
        "is delivered, yet lacks a receipt",
        "SELECT id FROM messages JOIN parts ON message = id WHERE status = 'delivered' AND delivered_at IS NULL",
    ),
    ("is disabled, yet has a next slot", "SELECT name FROM jobs WHERE disabled IS NOT NULL AND next_at IS NOT NULL"),
    (
        "is enabled, yet has neither a next slot nor an open run",
        "SELECT name FROM jobs WHERE disabled IS NULL AND next_at IS NULL AND removed_at IS NULL
           AND (intake IS NULL OR last_due_at IS NOT NULL)
           AND NOT (timing LIKE '{_trigger_:_boot_%' OR timing LIKE '{_trigger_:_manual_%')
           AND NOT EXISTS (SELECT 1 FROM runs WHERE job = name AND ended_at IS NULL)",
    ),
];

impl Store {
    /// Returns a description of any damage to the database's files, and of each invariant that its rows break.
    pub async fn check_integrity(&self) -> Result<Vec<String>> {
        self.read_on_own_connection(|tx: &Tx| Ok([tx.driver.check_integrity()?, broken_invariants(tx)?].concat())).await
    }

    /// Returns the runs and messages that the audit flags.
    pub async fn list_flagged_items(&self) -> Result<Vec<FlaggedItem>> {
        self.read_on_own_connection(|tx: &Tx| {
            let mut flagged = Vec::new();
            for kind in FindingKind::ALL {
                let (sql, bound) = query(kind, tx.now);
                flagged.extend(tx.all(sql, &[&MAX_FLAGGED_PER_KIND, &bound], |row| {
                    Ok(FlaggedItem { kind, id: row.get("id")?, job: row.get("job")?, since: row.get("since")? })
                })?);
            }
            Ok(flagged)
        })
        .await
    }
}

/// Describes each broken invariant, naming one row that breaks it.
pub fn broken_invariants(tx: &Tx) -> Result<Vec<String>> {
    let mut broken = Vec::new();
    for (what, sql) in INVARIANT_CHECKS {
        broken.extend(tx.scalar::<String>(sql, &[])?.map(|name| format!("{name} {what}")));
    }
    Ok(broken)
}

/// Returns the query that finds items of this kind, and the value of its parameter `$2`.
fn query(kind: FindingKind, now: Timestamp) -> (&'static str, i64) {
    match kind {
        FindingKind::StaleQueued => (
            "SELECT id, job, created_at AS since FROM runs WHERE status = 'queued' AND created_at < $2 AND not_before < $2
               AND rank < 4 ORDER BY seq DESC LIMIT $1",
            (now - STALE_QUEUED_AFTER).millis(),
        ),
        FindingKind::StaleRunning => (
            "SELECT id, job, max(at) AS since FROM runs JOIN
                (SELECT run, started_at AS at FROM attempts WHERE ended_at IS NULL
                 UNION ALL SELECT run, coalesce(ended_at, started_at) FROM steps
                           WHERE run IN (SELECT id FROM runs WHERE status = 'running')) AS progress ON run = id
             WHERE status = 'running' GROUP BY id, job HAVING max(at) < $2 LIMIT $1",
            (now - STALE_RUNNING_AFTER).millis(),
        ),
        FindingKind::Lost => (
            "SELECT id, job, ended_at AS since FROM runs WHERE status = 'lost' AND resolution IS NULL
             ORDER BY seq DESC LIMIT $1",
            0,
        ),
        FindingKind::DeliveryFailed => {
            ("SELECT id, job, queued_at AS since FROM messages WHERE status = 'failed' ORDER BY seq DESC LIMIT $1", 0)
        }
        FindingKind::DeliveryUnknown => {
            ("SELECT id, job, queued_at AS since FROM messages WHERE status = 'unknown' ORDER BY seq DESC LIMIT $1", 0)
        }
        FindingKind::Blocked => (
            "SELECT id, job, ended_at AS since FROM runs WHERE status || '' = 'succeeded'
               AND id IN (SELECT run FROM messages WHERE status = 'failed' AND NOT notice
                          UNION ALL SELECT id FROM runs WHERE parent IS NOT NULL AND handover = 'blocked')
             ORDER BY seq DESC LIMIT $1",
            0,
        ),
        FindingKind::InconsistentTimes => (
            "SELECT id, job, created_at AS since FROM runs
             WHERE started_at < created_at - 1000 OR ended_at < coalesce(started_at, created_at) - 1000
             ORDER BY seq DESC LIMIT $1",
            0,
        ),
    }
}
