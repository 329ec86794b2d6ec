//! Tests that apply only to SQLite: the library's version, and migrations of the file.

use std::{fs, path::Path};

use crate::store::db::sqlite::file;

#[test]
fn sqlite_is_free_of_the_wal_reset_race() {
    assert!(rusqlite::version_number() >= 3_051_003, "{}", rusqlite::version());
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().display().to_string()).collect();
    names.sort();
    names
}

#[test]
fn a_migration_is_backed_up_first_and_applies_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tend.db");
    let mut migrations = vec!["CREATE TABLE t (n INTEGER)"];
    for _ in 0..5 {
        file::open_with(&path, &migrations).unwrap();
        migrations.push("INSERT INTO t VALUES (1)");
    }
    migrations.push("not SQL");
    file::open_with(&path, &migrations).unwrap_err();
    let rows = |path: &Path| file::connect(path).unwrap().query_row("SELECT count(*) FROM t", [], |row| row.get(0));
    let backups = folder.path().join("backups");
    assert_eq!(names(&backups), ["format-0003.db", "format-0004.db", "format-0005.db"]);
    assert_eq!((rows(&path), rows(&backups.join("format-0004.db"))), (Ok(4), Ok(3)));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tend.db");
    drop(file::open_with(&path, &["CREATE TABLE t (n INTEGER)"; 1]).unwrap());
    let before = fs::read(&path).unwrap();
    assert!(file::open_with(&path, &[""; 0]).unwrap_err().to_string().contains("newer Tend"));
    assert_eq!(fs::read(&path).unwrap(), before);
}
