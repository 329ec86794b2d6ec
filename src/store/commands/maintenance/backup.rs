//! Makes a backup of the database, and checks that a file is an undamaged backup.

use std::{fs::File, io::Read, path::Path};

use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use crate::{
    domain::base::problem::{Problem, ProblemCode},
    store::{
        Result, Store, StoreError,
        db::{
            driver::{Access, Driver},
            schema,
            sqlite::file,
            transfer,
        },
    },
};

impl Store {
    /// Returns a consistent copy of the database in an unlinked SQLite file. Writes continue while the copy is made.
    /// The copy has no sign-ins: it leaves the machine, and its refresh tokens would soon be out of date.
    pub async fn snapshot(&self) -> Result<File> {
        let location = self.location.clone();
        self.on_own_connection(move |driver| {
            let copy =
                NamedTempFile::with_prefix_in(file::TEMP_COPY_PREFIX, location.state_folder()).map_err(cannot_copy)?;
            if location.server.is_some() {
                driver.begin(Access::Read)?;
                transfer::back_up_to_file(driver, copy.path(), &schema::migrations())?;
            } else {
                file::copy(&file::connect(&location.file)?, copy.path())?;
            }
            file::delete_sign_ins(copy.path())?;
            Ok(copy.into_file())
        })
        .await
    }
}

/// Fails unless the file is an undamaged Tend database.
pub fn check(path: &Path) -> Result<()> {
    open_checked(path).map(drop)
}

/// Returns whether the file is a backup of Tend. A database that a gateway runs on is in WAL mode, and a backup is not.
/// Only the header is read, because opening another program's database could change it.
pub fn is_backup(path: &Path) -> bool {
    const WRITE_VERSION: usize = 18;
    const APPLICATION_ID: std::ops::Range<usize> = 68..72;
    let mut header = [0; 100];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok();
    is_read && header[WRITE_VERSION] == 1 && header[APPLICATION_ID] == file::APPLICATION_ID.to_be_bytes()
}

pub fn open_checked(path: &Path) -> Result<Connection> {
    let refuse = |cause: &str| Problem::invalid(format!("{} {cause}", path.display()));
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    match connection.check_integrity().unwrap_or_else(|error| vec![error.to_string()]).first() {
        None if file::is_tend_database(&connection) => Ok(connection),
        None => Err(refuse("is not a backup of Tend").hint("Make one with `tend backup FILE`.").into()),
        Some(damage) => Err(refuse(&format!("is damaged, or is no backup: {damage}")).into()),
    }
}

fn cannot_copy(error: std::io::Error) -> StoreError {
    Problem::new(ProblemCode::StoreFailed, format!("cannot make a copy: {error}"))
        .hint("Check the disk of the state folder.")
        .into()
}
