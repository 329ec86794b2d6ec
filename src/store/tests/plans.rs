//! Checks SQLite's query plan for each statement in the store's source. No statement may read more rows as the history
//! grows.

use rusqlite::Connection;

use super::statements::statements;
use crate::store::db::sqlite::file;

/// The tables that grow with the history, and their aliases. The other tables hold only open work, or one row for each
/// thing that a person has set up.
const GROWING_TABLES: &str = "runs|run|waiter|past|earlier|later|task|attempts|steps|inputs|messages|head|parts|turns|\
                              approvals|evidence|goal_events|job_changes|event_keys|heard|jobs|outputs|output_pages";
/// These partial indexes cover only open or rare rows, so scanning them is cheap.
const SMALL_INDEXES: &str =
    "runs_open|open_events|open_tasks_by_requester|runs_out_of_order|runs_blocked|attempts_open";

/// The statements that read a whole table on purpose, each identified by its file and a fragment of its SQL.
const ALLOWED_FULL_SCANS: &[(&str, &str)] = &[
    // `doctor` checks every row, on a connection of its own.
    ("queries/audit.rs", "SELECT DISTINCT steps.run"),
    ("queries/audit.rs", "status = 'delivered' AND delivered_at IS NULL"),
    ("queries/audit.rs", "SELECT name FROM jobs"),
    // After a large clock step or a restore, every job is recomputed.
    ("commands/maintenance/clock_steps.rs", "UPDATE jobs"),
    ("commands/maintenance/restore.rs", "SELECT * FROM jobs WHERE removed_at IS NULL"),
    ("commands/job/watches.rs", "UPDATE jobs SET history = NULL, read_until = $1"),
    ("tables/jobs/mod.rs", "SELECT * FROM jobs\""),
    // The list of tasks scans past chat turns and heartbeat ticks. Retention bounds their number, by the limit on a
    // job's runs and by `days`. With `until`, it also scans past the runs that are newer.
    ("queries/ledger.rs", "WHERE seq < $1 AND ($3 OR origin NOT IN"),
    // With `since`, it reads the index of the runs in that range, so that it can leave out all older ones.
    ("queries/ledger.rs", "SELECT min(recent_seq)"),
    // The count of unread messages stops at its limit.
    ("queries/overview.rs", "WHERE is_unread LIMIT"),
    // The metrics have a line for each job.
    ("queries/usage.rs", "SELECT name, last_success_at"),
    // The graph of locks and joins is drawn from all jobs.
    ("queries/jobs.rs", "spec LIKE '%_lock_:%'"),
    // Pruning looks at each output once an hour.
    ("commands/maintenance/output_retention.rs", "SELECT seq FROM outputs WHERE"),
    // These serve "did you mean" suggestions, a name in the wrong case, and the check that a new chain of jobs has no cycle.
    ("tables/jobs/mod.rs", "SELECT name FROM jobs WHERE removed_at IS NULL\""),
    ("tables/jobs/mod.rs", "lower(name) = lower($1)"),
    ("tables/triggers/upstreams.rs", "SELECT name, upstream FROM jobs"),
];

#[test]
fn no_statement_reads_more_as_the_history_grows() {
    let folder = tempfile::tempdir().unwrap();
    let database = file::open(&folder.path().join("tend.db")).unwrap();
    let mut unneeded = ALLOWED_FULL_SCANS.to_vec();
    let mut faults = Vec::new();
    for (file, sql) in statements() {
        let Some(fault) = slow_step(&database, &sql) else { continue };
        let allows = |&(allowed_file, piece): &(&str, &str)| file == allowed_file && format!("{sql}\"").contains(piece);
        unneeded.retain(|exception| !allows(exception));
        faults.extend((!ALLOWED_FULL_SCANS.iter().any(allows)).then(|| format!("{file}: {fault}\n    {sql}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(unneeded, []);
}

#[test]
fn the_slow_plans_are_known_for_what_they_are() {
    let folder = tempfile::tempdir().unwrap();
    let database = file::open(&folder.path().join("tend.db")).unwrap();
    for slow in [
        "SELECT id FROM runs WHERE output = $1",
        "SELECT id FROM runs WHERE status = 'succeeded' AND output = $1",
        "SELECT id FROM runs WHERE ended_at IS NOT NULL AND output = $1",
        "SELECT id FROM messages WHERE route = $1 ORDER BY created_at",
        "DELETE FROM jobs WHERE disabled = 'done' AND anchor = $1",
    ] {
        assert!(slow_step(&database, slow).is_some(), "{slow}");
    }
}

/// Returns the first step in the query plan of `sql` that gets slower as the history grows, if there is one.
fn slow_step(database: &Connection, sql: &str) -> Option<String> {
    let explain = format!("EXPLAIN QUERY PLAN {}", sql.trim_end_matches("FOR UPDATE SKIP LOCKED"));
    let mut explain = database.prepare(&explain).unwrap();
    let plan: Vec<String> = explain.raw_query().mapped(|row| row.get(3)).map(Result::unwrap).collect();
    let sorts = plan.iter().any(|step| step.contains("TEMP B-TREE FOR ORDER BY"));
    let stops_early = sql.contains(" LIMIT ") && !sorts;
    let mentions = |word: &str| sql.contains(word);
    let is_slow = |step: &&String| {
        let words: Vec<_> = step.split(' ').collect();
        let is_among = |list: &str| list.split('|').any(|name| words.contains(&name));
        let by = |index: &str| step.ends_with(index);
        is_among(GROWING_TABLES)
            && (words[0] == "SCAN" && !is_among(SMALL_INDEXES)
                || step.contains("AUTOMATIC")
                || by("runs_by_status (status=?)")
                    && (mentions("= 'succeeded'") || mentions("status = $") && !stops_early)
                || by("messages_by_status (status=?)")
                    && (mentions("'delivered'") || mentions("status = $") && !stops_early)
                || by("jobs_disabled (disabled=?)") && mentions("'done'")
                || (by("(rowid<?)") || by("(rowid>? AND rowid<?)")) && mentions("$3 OR")
                || by("runs_ended (ended_at>?)")
                || (by("messages_by_route (route=?)") || by("chat_turns (session=?)"))
                    && !(mentions("ORDER BY seq DESC") && mentions(" LIMIT ")))
    };
    plan.iter().find(is_slow).cloned()
}
