//! Bounds the copies that restores keep of the databases that they replace.

use std::{fs, io, path::Path};

use crate::calendar::{Moment, Span};

const PREFIX: &str = "replaced-";
const NEWEST_KEPT: usize = 3;
/// Whoever tries one backup after another must keep the database that they began with, however many they try.
const FIRST_KEPT_FOR: Span = Span::days(1);

/// The time in the name of a copy. Names sort as their times do.
pub fn stamp(at: Moment) -> String {
    at.utc().format("%Y%m%dT%H%M%S%.3fZ").to_string()
}

/// Deletes all but the newest few and the first of the last day, each with its log. `just_made` always stays.
pub fn prune(folder: &Path, just_made: &Path, now: Moment) -> io::Result<()> {
    let entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    let mut stamps: Vec<_> = entries.iter().filter_map(|entry| stamp_in(entry.file_name().to_str()?)).collect();
    stamps.sort_unstable();
    let first_of_the_day = stamps.iter().find(|&made| *made >= stamp(now - FIRST_KEPT_FOR));
    for made in stamps.iter().rev().skip(NEWEST_KEPT).filter(|&made| Some(made) != first_of_the_day) {
        let copy = folder.join(format!("{PREFIX}{made}.db"));
        let files = ["db", "db-wal", "db-shm", "db-journal"].map(|extension| copy.with_extension(extension));
        files.iter().filter(|file| copy != just_made && file.exists()).try_for_each(fs::remove_file)?;
    }
    Ok(())
}

/// A copy that someone has renamed is theirs to keep.
fn stamp_in(name: &str) -> Option<String> {
    let made = name.strip_prefix(PREFIX)?.strip_suffix(".db")?;
    made.chars().all(|c| c.is_ascii_digit() || "T.Z".contains(c)).then(|| made.to_owned())
}
