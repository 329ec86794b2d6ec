//! The commands that work on a state folder while no gateway is running on it: `restore`, `move`, `doctor` and
//! `recall`.

mod replaced;

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{MetadataExt, chown},
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::NamedTempFile;

use self::replaced::format_timestamp;
use super::{state_folder::StateFolder, storage};
use crate::{
    api::wire::RecallRequest,
    bus::Bus,
    clock,
    config::{Config, Paths},
    diagnose::{Doctor, DoctorOptions, Report},
    domain::{
        base::problem::{Problem, ProblemCode},
        recall::hits::Recalled,
    },
    recovery,
    store::{ApplyMode, OpenMode, Store, TEMP_COPY_PREFIX, restore},
    tools::Memory,
};

/// The extensions of the files that SQLite keeps beside a database.
const SIDE_FILE_EXTENSIONS: [&str; 3] = ["db-wal", "db-shm", "db-journal"];

/// Replaces the database with the backup at `from`. Returns a summary of the work whose outcome is now unknown, and the
/// path at which the replaced database is kept.
pub async fn restore(paths: &Paths, from: &Path) -> Result<(restore::RestoreSummary, Option<PathBuf>), Problem> {
    let failed = |error: io::Error| Problem::failed(format!("cannot restore into {}: {error}", paths.state.display()));
    File::open(from)
        .and_then(|mut file| file.read(&mut [0]))
        .map_err(|error| Problem::invalid(format!("cannot read {}: {error}", from.display())))?;
    let _folder = acquire_for_owner(paths).await?;
    let draft = NamedTempFile::with_prefix_in(TEMP_COPY_PREFIX, &paths.state).map_err(failed)?;
    let restored = restore::prepare_restore(from, &paths.database(), draft.path(), clock::now())?;
    // Errors are ignored: damage is a good reason to restore, and a damaged database cannot list what it left running.
    let (runs, watches) = restore::checkpoint_and_close(&paths.database(), clock::now()).unwrap_or_default();
    recovery::terminate_orphans(&runs, &watches).await;
    let kept = archive_database(paths, "replaced").map_err(failed)?;
    // The backup may hold turns that the index has since forgotten.
    fs::remove_file(paths.recall_index()).ok();
    draft.persist(paths.database()).map_err(|error| failed(error.error))?;
    chown_to_folder_owner(paths).and_then(|()| File::open(&paths.state)?.sync_all()).map_err(failed)?;
    if let Some(kept) = &kept {
        // The restore has already succeeded, so a failure to prune is ignored. The next restore tries again.
        replaced::prune(&paths.state.join("backups"), kept, clock::now()).ok();
    }
    Ok((restored, kept))
}

/// Moves the SQLite state into PostgreSQL. Returns the number of rows moved, and the path at which the SQLite file is
/// kept.
pub async fn move_state(paths: &Paths) -> Result<(usize, Option<PathBuf>), Problem> {
    let config = Config::load(paths)?;
    let Some(database) = &config.database else {
        return Err(Problem::invalid("there is nowhere to move to").hint("Set `database` under [gateway]."));
    };
    if !paths.has_sqlite_state() {
        return Err(Problem::not_found(format!("there is no SQLite state in {}", paths.state.display())));
    }
    let _folder = acquire_for_owner(paths).await?;
    let store = Store::open(paths, Some(database), OpenMode::Migrate, &Bus::default()).await?;
    let rows = store
        .copy_from_sqlite(paths.database())
        .await
        .map_err(|error| error.into_open_problem(paths, Some(database)))?;
    storage::record_location(paths, Some(database));
    let archive_sqlite = || {
        let kept = archive_database(paths, "moved")?;
        fs::remove_file(paths.database()).and_then(|()| File::open(&paths.state)?.sync_all()).map(|()| kept)
    };
    let failed = |error| format!("the state is moved, but {} is still there: {error}", paths.database().display());
    Ok((rows, archive_sqlite().map_err(|error| Problem::failed(failed(error)).hint("Delete it."))?))
}

/// Keeps the current database in `backups`, and returns its path there unless it is empty. The copy is a hard link
/// rather than a rename, so that a database is in place at every instant.
fn archive_database(paths: &Paths, why: &str) -> io::Result<Option<PathBuf>> {
    let (database, folder) = (paths.database(), paths.state.join("backups"));
    let kept = folder.join(format!("{why}-{}.db", format_timestamp(clock::now())));
    fs::create_dir_all(folder)?;
    chown_to_folder_owner(paths)?;
    let has_content = fs::metadata(&database)?.len() > 0;
    if has_content {
        fs::hard_link(&database, &kept)?;
    }
    // SQLite would replay a leftover WAL or journal into the restored file.
    for extension in SIDE_FILE_EXTENSIONS {
        if database.with_extension(extension).exists() {
            fs::rename(database.with_extension(extension), kept.with_extension(extension))?;
        }
    }
    Ok(has_content.then_some(kept))
}

/// Locks the state folder. The files that this creates go to the folder's owner at once, since the command may fail.
async fn acquire_for_owner(paths: &Paths) -> Result<StateFolder, Problem> {
    let folder = StateFolder::acquire(paths).await?;
    // Only root can give a file away, so an error means that this user shares the folder with its owner.
    chown_to_folder_owner(paths).ok();
    Ok(folder)
}

/// Changes the owner of the state's files to the folder's owner, so that the service's user can still open them after
/// `sudo tend restore`.
fn chown_to_folder_owner(paths: &Paths) -> io::Result<()> {
    let folder = fs::metadata(&paths.state)?;
    for path in [
        paths.database(),
        paths.lock(),
        paths.token(),
        paths.postgres_marker(),
        paths.metrics_token(),
        paths.recall_index(),
        paths.state.join("backups"),
    ] {
        if fs::metadata(&path).is_ok_and(|file| file.uid() != folder.uid()) {
            chown(path, Some(folder.uid()), Some(folder.gid()))?;
        }
    }
    Ok(())
}

/// Runs the checks of `tend doctor` without a running gateway.
pub async fn run_doctor(paths: &Paths, options: DoctorOptions) -> Result<Report, Problem> {
    let config = Config::load(paths).map(Arc::new);
    // A read-only check takes no lock, so it never keeps a gateway from starting.
    let folder = if options.fix || options.live { Some(acquire_for_owner(paths).await?) } else { None };
    let database = config.as_ref().ok().and_then(|config| config.database.as_ref());
    let bus = Bus::default();
    // An existing database is not migrated, so that the previous release can still open it.
    let mut store = match database.is_some() || paths.has_sqlite_state() {
        true => Some(storage::open(paths, database, OpenMode::RequireCurrent, &bus).await),
        false => None,
    };
    store.take_if(|store| store.as_ref().is_err_and(|problem| problem.code == ProblemCode::NotFound));
    // An invalid config might name a PostgreSQL database, so a new store is created only if the config is valid.
    if store.is_none() && folder.is_some() && config.is_ok() {
        store = Some(storage::open(paths, database, OpenMode::Migrate, &bus).await);
    }
    let doctor = Doctor {
        paths,
        config: config.as_ref().ok(),
        config_error: config.as_ref().err().cloned(),
        store: store.as_ref().and_then(|store| store.as_ref().ok()),
        store_error: store.as_ref().and_then(|store| store.as_ref().err().cloned()),
        is_running: false,
    };
    let converge = async {
        if let (Ok(config), Some(Ok(store))) = (&config, &store) {
            store.reconcile_jobs(config.clone(), ApplyMode::Requested).await?;
        }
        Ok(())
    };
    Ok(doctor.examine(options, converge).await)
}

/// Makes the search of `tend recall` without a running gateway.
pub async fn recall(paths: &Paths, agent: &str, request: &RecallRequest) -> Result<Recalled, Problem> {
    let config = Config::load(paths)?;
    let search = request.resolve(clock::now(), &config.catalog.zone)?;
    let (database, bus) = (config.database.as_ref(), Bus::default());
    // Only the first search in a new state folder takes the lock, so no later one keeps a gateway from starting.
    let is_new = !paths.token().exists() || database.is_none() && !paths.has_sqlite_state();
    let _folder = if is_new { Some(acquire_for_owner(paths).await?) } else { None };
    let mode = if is_new { OpenMode::Migrate } else { OpenMode::RequireCurrent };
    let store = storage::open(paths, database, mode, &bus).await?;
    let recalled = Memory::of_owner(&config, &store, agent).await?.search(&search).await;
    chown_to_folder_owner(paths).ok();
    Ok(config.secrets.redactor.redact_data(recalled?))
}
