//! Manages commands' temporary folders. A folder's name contains its run's id, so that recovery can delete it.

use std::{env, fs, io, path::PathBuf};

use tempfile::TempDir;

use crate::blocking;

/// Creates a temporary folder, which stays until it is deleted explicitly, either by its path or by its mark.
pub async fn create(mark: &str) -> io::Result<PathBuf> {
    let prefix = prefix(mark);
    blocking::run(&env::temp_dir(), move || TempDir::with_prefix(prefix).map(TempDir::keep)).await?
}

pub async fn remove(folder: PathBuf) {
    blocking::run(&env::temp_dir(), move || fs::remove_dir_all(folder)).await.ok();
}

/// Deletes the temporary folders of the runs with these marks. Their children must already have been terminated.
pub async fn remove_by_marks(marks: &[String]) {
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
