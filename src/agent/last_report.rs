//! Shows a recurring job's turn its last report: in its first message or, if that would cost it rights, later on.

use super::turn_prompt::room_in_prompt;
use crate::{
    config::Config,
    domain::run::{
        plan::Turn,
        turn::{
            exposure::has_read_outside_text,
            last_report::{self, LastReport},
        },
    },
    store::{Journal, Stop},
};

/// Returns the report for the turn's first message. `is_exposed` says whether that has outside text already.
pub async fn for_opening(
    journal: &Journal,
    turn: &Turn,
    config: &Config,
    is_exposed: bool,
) -> Result<Option<String>, Stop> {
    let report = load(journal).await?.filter(|report| is_exposed || !report.is_exposed);
    Ok(report.map(|report| describe(&report, turn, config)))
}

/// Adds a report that was kept out of the first message, once the turn has read outside text of its own.
pub async fn add_after_outside_text(journal: &mut Journal, turn: &Turn, config: &Config) -> Result<(), Stop> {
    let run = &journal.run;
    if last_report::applies_to(run)
        && !last_report::is_shown(&run.steps)
        && has_read_outside_text(&run.steps)
        && let Some(report) = load(journal).await?
    {
        journal.add_system_note(&describe(&report, turn, config)).await?;
    }
    Ok(())
}

async fn load(Journal { run, store, .. }: &Journal) -> Result<Option<LastReport>, Stop> {
    let Some(job) = run.job_name().filter(|_| last_report::applies_to(run)) else { return Ok(None) };
    Ok(store.last_report(job.to_owned()).await?.filter(|report| report.is_for(run)))
}

/// The report gets a quarter of the room of an input, so that both fit beside each other in a small window.
fn describe(report: &LastReport, turn: &Turn, config: &Config) -> String {
    report.describe(&config.catalog.zone, room_in_prompt(turn, config) / 4)
}
