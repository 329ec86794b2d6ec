//! Limits how many copies of replaced databases are kept. Each restore makes one such copy.

use std::{fs, io, path::Path};

use super::SIDE_FILE_EXTENSIONS;
use crate::calendar::{TimeDelta, Timestamp};

const PREFIX: &str = "replaced-";
const NEWEST_KEPT: usize = 3;
/// Of the copies that are younger than this, the oldest is always kept. Someone who tries one backup after another then
/// still has the database that they began with, however many they try.
const FIRST_KEPT_FOR: TimeDelta = TimeDelta::days(1);

/// Formats the timestamp for a copy's file name. The names sort in chronological order.
pub fn format_timestamp(at: Timestamp) -> String {
    at.utc().format("%Y%m%dT%H%M%S%.3fZ").to_string()
}

/// Deletes old copies with their WAL and journal files. Keeps the newest few, the first of the last 24 hours, and
/// `just_made`.
pub fn prune(folder: &Path, just_made: &Path, now: Timestamp) -> io::Result<()> {
    let entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    let mut stamps: Vec<_> = entries.iter().filter_map(|entry| timestamp_of(entry.file_name().to_str()?)).collect();
    stamps.sort_unstable();
    let first_of_day = stamps.iter().find(|&made| *made >= format_timestamp(now - FIRST_KEPT_FOR));
    for made in stamps.iter().rev().skip(NEWEST_KEPT).filter(|&made| Some(made) != first_of_day) {
        let copy = folder.join(format!("{PREFIX}{made}.db"));
        let files = ["db"].into_iter().chain(SIDE_FILE_EXTENSIONS).map(|extension| copy.with_extension(extension));
        files.filter(|file| copy != just_made && file.exists()).try_for_each(fs::remove_file)?;
    }
    Ok(())
}

/// Returns the timestamp in a copy's file name. A copy that someone has renamed does not match, and so is never
/// deleted.
fn timestamp_of(name: &str) -> Option<String> {
    let made = name.strip_prefix(PREFIX)?.strip_suffix(".db")?;
    made.chars().all(|c| c.is_ascii_digit() || "T.Z".contains(c)).then(|| made.to_owned())
}
