//! A command's temporary folder. It bears its run's id, so that whoever recovers that run can remove it.

use std::{env, fs, io, path::PathBuf};

use tempfile::TempDir;

use crate::blocking;

/// The folder stays until `remove` or `remove_those_of` is called.
pub async fn create(mark: &str) -> io::Result<PathBuf> {
    let prefix = prefix(mark);
    blocking::run(&env::temp_dir(), move || TempDir::with_prefix(prefix).map(TempDir::keep)).await?
}

pub async fn remove(folder: PathBuf) {
    blocking::run(&env::temp_dir(), move || fs::remove_dir_all(folder)).await.ok();
}

/// For runs whose children have been ended.
pub async fn remove_those_of(marks: &[String]) {
    let prefixes: Vec<_> = marks.iter().map(|mark| prefix(mark)).collect();
    let remove = move || {
        for entry in fs::read_dir(env::temp_dir()).into_iter().flatten().flatten() {
            if prefixes.iter().any(|prefix| entry.file_name().to_string_lossy().starts_with(prefix)) {
                fs::remove_dir_all(entry.path()).ok();
            }
        }
    };
    blocking::run(&env::temp_dir(), remove).await.ok();
}

fn prefix(mark: &str) -> String {
    format!("tend-exec-{mark}-")
}
