//! Checks the statements that change a run's status against `Status::can_become`.

use std::{fs, path::Path};

use regex::Regex;

use super::statements::statements;
use crate::domain::run::Status;

/// The conditions by which a statement limits the old status, each with the statuses that it lets through.
const GUARDS: &[(&str, &[Status])] = &[
    ("status || '' = 'queued'", &[Status::Queued]),
    ("status = 'running'", &[Status::Running]),
    // `requeue` is called only for the kinds of wait that leave a run waiting.
    ("waits_for = $2", &[Status::Waiting]),
    ("ended_at IS NULL", &[Status::Queued, Status::Running, Status::Waiting]),
];

#[test]
fn every_statement_that_sets_a_runs_status_makes_a_legal_move() {
    let assignment = Regex::new(r"^UPDATE runs (?:AS \w+ )?SET (?:.*, )?status = '?([$\w]+)").unwrap();
    let mut checked = 0;
    for (file, sql) in statements() {
        let (assignments, condition) = sql.rsplit_once(" WHERE ").unwrap_or((&sql, ""));
        let Some(found) = assignment.captures(assignments) else { continue };
        checked += 1;
        if let Ok(next) = found[1].parse::<Status>() {
            let guard = GUARDS.iter().find(|(guard, _)| condition.contains(guard));
            let (_, old) = guard.unwrap_or_else(|| panic!("{file}: nothing limits the old status in {sql}"));
            assert!(old.iter().all(|old| old.can_become(next)), "{file}: {old:?} cannot become {next} in {sql}");
        } else {
            // The new status is a parameter, so the move is checked each time that a debug build makes it.
            let code = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/store").join(&file)).unwrap();
            assert!(code.contains("debug_assert_can_become("), "{file}: nothing checks the move in {sql}");
        }
    }
    assert!(checked >= 6, "only {checked} statements were found");
}
