//! A command's temporary folder. It bears its run's id, so that whoever recovers that run can remove it.

use std::{env, fs, io};

use tempfile::TempDir;

pub fn create(mark: &str) -> io::Result<TempDir> {
    TempDir::with_prefix(prefix(mark))
}

/// For runs whose children have been ended.
pub fn remove_those_of(marks: &[String]) {
    let prefixes: Vec<_> = marks.iter().map(|mark| prefix(mark)).collect();
    for entry in fs::read_dir(env::temp_dir()).into_iter().flatten().flatten() {
        if prefixes.iter().any(|prefix| entry.file_name().to_string_lossy().starts_with(prefix)) {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

fn prefix(mark: &str) -> String {
    format!("tend-exec-{mark}-")
}
