//! Checks SQLite's query plan for each statement in the store's source. No statement may read more rows as the history
//! grows.

use std::{fs, path::Path};

use regex::Regex;
use rusqlite::Connection;

use crate::store::db::sqlite::file;

/// The tables that grow with the history, and their aliases. The other tables hold only open work, or one row for each
/// thing that a person has set up.
const GROWING: &str = "runs|run|past|earlier|later|task|attempts|steps|inputs|messages|head|parts|turns|approvals|\
                       evidence|goal_events|job_changes|event_keys|heard|jobs";
/// These partial indexes cover only open or rare rows, so scanning them is cheap.
const SMALL_INDEXES: &str =
    "runs_open|open_events|open_tasks_by_requester|runs_out_of_order|runs_blocked|attempts_open";

/// The statements that read a whole table on purpose, each identified by its file and a fragment of its SQL.
const WHOLE_READS: &[(&str, &str)] = &[
    // `doctor` checks every row, on a connection of its own.
    ("checks.rs", "SELECT DISTINCT steps.run"),
    ("checks.rs", "status = 'delivered' AND delivered_at IS NULL"),
    ("checks.rs", "SELECT name FROM jobs"),
    // After a large clock step or a restore, every job is recomputed.
    ("clock_steps.rs", "UPDATE jobs"),
    ("backup.rs", "SELECT * FROM jobs WHERE removed_at IS NULL"),
    ("watches.rs", "UPDATE jobs SET history = NULL, read_until = $1"),
    ("jobs.rs", "SELECT * FROM jobs\""),
    // The list of tasks scans past chat turns and heartbeat ticks. Retention bounds their number, by the limit on a
    // job's runs and by a week.
    ("ledger.rs", "WHERE seq < $1 AND ($3 OR origin NOT IN"),
    // These serve "did you mean" suggestions, and the check that a new chain of jobs has no cycle.
    ("jobs.rs", "SELECT name FROM jobs WHERE removed_at IS NULL\""),
    ("definitions.rs", "SELECT name, follows FROM jobs"),
];

#[test]
fn no_statement_reads_more_as_the_history_grows() {
    let folder = tempfile::tempdir().unwrap();
    let database = file::open(&folder.path().join("tend.db")).unwrap();
    let statements = statements();
    assert!(statements.len() > 400, "only {} were found", statements.len());
    let mut unneeded = WHOLE_READS.to_vec();
    let mut faults = Vec::new();
    for (file, sql) in statements {
        let Some(fault) = fault(&database, &sql) else { continue };
        let allows = |&(allowed_file, piece): &(&str, &str)| file == allowed_file && format!("{sql}\"").contains(piece);
        unneeded.retain(|allowance| !allows(allowance));
        faults.extend((!WHOLE_READS.iter().any(allows)).then(|| format!("{file}: {fault}\n    {sql}")));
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
        assert!(fault(&database, slow).is_some(), "{slow}");
    }
}

/// Returns each SQL literal in the store's source, with the name of its file. Statements that are built at run time,
/// which copy whole tables, are left out.
fn statements() -> Vec<(String, String)> {
    let literal = Regex::new(r#""((?:SELECT|INSERT|UPDATE|DELETE|WITH) [^"]*)""#).unwrap();
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/store")).unwrap().flatten();
    let statements_in = |file: fs::DirEntry| {
        let (name, code) =
            (file.file_name().display().to_string(), fs::read_to_string(file.path()).unwrap_or_default());
        let found = literal.captures_iter(&code).map(|found| found[1].split_whitespace().collect::<Vec<_>>().join(" "));
        found.filter(|sql| !sql.contains(['{', ';'])).map(|sql| (name.clone(), sql)).collect::<Vec<_>>()
    };
    files.flat_map(statements_in).collect()
}

/// Returns the first step in the query plan of `sql` that gets slower as the history grows, if there is one.
fn fault(database: &Connection, sql: &str) -> Option<String> {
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
        is_among(GROWING)
            && (words[0] == "SCAN" && !is_among(SMALL_INDEXES)
                || step.contains("AUTOMATIC")
                || by("runs_by_status (status=?)")
                    && (mentions("= 'succeeded'") || mentions("status = $") && !stops_early)
                || by("messages_by_status (status=?)")
                    && (mentions("'delivered'") || mentions("status = $") && !stops_early)
                || by("jobs_disabled (disabled=?)") && mentions("'done'")
                || by("(rowid<?)") && mentions("$3 OR")
                || by("runs_ended (ended_at>?)")
                || (by("messages_by_route (route=?)") || by("chat_turns (session=?)"))
                    && !(mentions("ORDER BY seq DESC") && mentions(" LIMIT ")))
    };
    plan.iter().find(is_slow).cloned()
}
