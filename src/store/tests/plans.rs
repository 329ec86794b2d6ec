//! How SQLite would run each statement in the store's source. None may read more as the history grows.

use std::{fs, path::Path};

use regex::Regex;
use rusqlite::Connection;

use crate::store::sqlite::file;

/// With their aliases. The other tables hold what is open, or a row for each thing that a person has set up.
const GROWING: &str = "runs|run|past|earlier|later|task|attempts|steps|inputs|messages|head|parts|turns|approvals|\
                       evidence|goal_events|job_changes|event_keys|heard|jobs";
/// These index only what is open, or rare.
const SMALL_INDEXES: &str =
    "runs_open|open_events|open_tasks_by_requester|runs_out_of_order|runs_blocked|attempts_open";

/// What reads a whole table on purpose: the file, and a piece of the statement.
const WHOLE_READS: &[(&str, &str)] = &[
    // `doctor` checks every row, on a connection of its own.
    ("checks.rs", "SELECT DISTINCT steps.run"),
    ("checks.rs", "status = 'delivered' AND delivered_at IS NULL"),
    ("checks.rs", "SELECT name FROM jobs"),
    // After a large step of the clock, or a restore, every job is worked out anew.
    ("clock_steps.rs", "UPDATE jobs"),
    ("backup.rs", "SELECT * FROM jobs WHERE removed_at IS NULL"),
    ("watches.rs", "UPDATE jobs SET history = NULL, read_until = $1"),
    ("jobs.rs", "SELECT * FROM jobs\""),
    // The list of tasks passes over chat turns and ticks, which the limits on a job's runs and a week bound.
    ("ledger.rs", "WHERE seq < $1 AND ($3 OR origin NOT IN"),
    // For "did you mean", and for the check that a new chain is no circle.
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
        let allows = |&(its_file, piece): &(&str, &str)| file == its_file && format!("{sql}\"").contains(piece);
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

/// All but those that are put together at run time, which copy whole tables.
fn statements() -> Vec<(String, String)> {
    let literal = Regex::new(r#""((?:SELECT|INSERT|UPDATE|DELETE|WITH) [^"]*)""#).unwrap();
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/store")).unwrap().flatten();
    let of_file = |file: fs::DirEntry| {
        let (name, code) =
            (file.file_name().display().to_string(), fs::read_to_string(file.path()).unwrap_or_default());
        let found = literal.captures_iter(&code).map(|found| found[1].split_whitespace().collect::<Vec<_>>().join(" "));
        found.filter(|sql| !sql.contains(['{', ';'])).map(|sql| (name.clone(), sql)).collect::<Vec<_>>()
    };
    files.flat_map(of_file).collect()
}

fn fault(database: &Connection, sql: &str) -> Option<String> {
    let explain = format!("EXPLAIN QUERY PLAN {}", sql.trim_end_matches("FOR UPDATE SKIP LOCKED"));
    let mut explain = database.prepare(&explain).unwrap();
    let plan: Vec<String> = explain.raw_query().mapped(|row| row.get(3)).map(Result::unwrap).collect();
    let sorts = plan.iter().any(|step| step.contains("TEMP B-TREE FOR ORDER BY"));
    let stops_early = sql.contains(" LIMIT ") && !sorts;
    let names = |word: &str| sql.contains(word);
    let is_slow = |step: &&String| {
        let words: Vec<_> = step.split(' ').collect();
        let is_among = |list: &str| list.split('|').any(|name| words.contains(&name));
        let by = |index: &str| step.ends_with(index);
        is_among(GROWING)
            && (words[0] == "SCAN" && !is_among(SMALL_INDEXES)
                || step.contains("AUTOMATIC")
                || by("runs_by_status (status=?)") && (names("= 'succeeded'") || names("status = $") && !stops_early)
                || by("messages_by_status (status=?)") && (names("'delivered'") || names("status = $") && !stops_early)
                || by("jobs_disabled (disabled=?)") && names("'done'")
                || by("(rowid<?)") && names("$3 OR")
                || by("runs_ended (ended_at>?)")
                || (by("messages_by_route (route=?)") || by("chat_turns (session=?)"))
                    && !(names("ORDER BY seq DESC") && names(" LIMIT ")))
    };
    plan.iter().find(is_slow).cloned()
}
