//! The commands that work on a state folder while no gateway is running on it: `restore`, `move` and `doctor`.

mod replaced;

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{MetadataExt, chown},
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::NamedTempFile;

use self::replaced::stamp;
use super::{state_folder::StateFolder, storage};
use crate::{
    bus::Bus,
    clock,
    config::{Config, Places},
    diagnose::{Doctor, Report, Treatment},
    domain::base::problem::{Code, Problem},
    recovery,
    store::{DRAFT_PREFIX, Occasion, Opening, Store, restore},
};

/// Replaces the database with the backup at `from`. Returns a summary of the work whose outcome is now unknown, and the
/// path at which the replaced database is kept.
pub async fn restore(places: &Places, from: &Path) -> Result<(restore::Restored, Option<PathBuf>), Problem> {
    let failed = |error: io::Error| Problem::failed(format!("cannot restore into {}: {error}", places.state.display()));
    File::open(from)
        .and_then(|mut file| file.read(&mut [0]))
        .map_err(|error| Problem::invalid(format!("cannot read {}: {error}", from.display())))?;
    let _folder = StateFolder::take(places).await?;
    let draft = NamedTempFile::with_prefix_in(DRAFT_PREFIX, &places.state).map_err(failed)?;
    let restored = restore::prepare_restore(from, &places.database(), draft.path(), clock::now())?;
    // Errors are ignored: damage is a good reason to restore, and a damaged database cannot list what it left running.
    let (runs, watches) = restore::close_for_good(&places.database(), clock::now()).unwrap_or_default();
    recovery::end_orphans(&runs, &watches).await;
    let kept = keep_aside(places, "replaced").map_err(failed)?;
    draft.persist(places.database()).map_err(|error| failed(error.error))?;
    hand_to_the_folders_owner(places).and_then(|()| File::open(&places.state)?.sync_all()).map_err(failed)?;
    if let Some(kept) = &kept {
        // The restore has already succeeded, so a failure to prune is ignored. The next restore tries again.
        replaced::prune(&places.state.join("backups"), kept, clock::now()).ok();
    }
    Ok((restored, kept))
}

/// Moves the SQLite state into PostgreSQL. Returns the number of rows moved, and the path at which the SQLite file is
/// kept.
pub async fn move_state(places: &Places) -> Result<(usize, Option<PathBuf>), Problem> {
    let config = Config::load(places)?;
    let Some(database) = &config.database else {
        return Err(Problem::invalid("there is nowhere to move to").hint("Set `database` under [gateway]."));
    };
    if !places.has_a_sqlite_state() {
        return Err(Problem::not_found(format!("there is no SQLite state in {}", places.state.display())));
    }
    let _folder = StateFolder::take(places).await?;
    let store = Store::open(places, Some(database), Opening::Migrated, &Bus::default()).await?;
    let rows = store.take_in(places.database()).await.map_err(|error| error.of(places, Some(database)))?;
    storage::note_where(places, Some(database));
    let archive_sqlite = || {
        let kept = keep_aside(places, "moved")?;
        hand_to_the_folders_owner(places)?;
        fs::remove_file(places.database()).and_then(|()| File::open(&places.state)?.sync_all()).map(|()| kept)
    };
    let failed = |error| format!("the state is moved, but {} is still there: {error}", places.database().display());
    Ok((rows, archive_sqlite().map_err(|error| Problem::failed(failed(error)).hint("Delete it."))?))
}

/// Keeps the current database in `backups`, and returns its path there unless it is empty. The copy is a hard link
/// rather than a rename, so that a database is in place at every instant.
fn keep_aside(places: &Places, why: &str) -> io::Result<Option<PathBuf>> {
    let (database, folder) = (places.database(), places.state.join("backups"));
    let kept = folder.join(format!("{why}-{}.db", stamp(clock::now())));
    fs::create_dir_all(folder)?;
    let has_content = fs::metadata(&database)?.len() > 0;
    if has_content {
        fs::hard_link(&database, &kept)?;
    }
    // SQLite would replay a leftover WAL or journal into the restored file.
    for extension in ["db-wal", "db-shm", "db-journal"] {
        if database.with_extension(extension).exists() {
            fs::rename(database.with_extension(extension), kept.with_extension(extension))?;
        }
    }
    Ok(has_content.then_some(kept))
}

/// Changes the owner of the state's files to the folder's owner, so that the service's user can still open them after
/// `sudo tend restore`.
fn hand_to_the_folders_owner(places: &Places) -> io::Result<()> {
    let folder = fs::metadata(&places.state)?;
    for path in [
        places.database(),
        places.lock(),
        places.token(),
        places.forwarding_note(),
        places.state.join("metrics.token"),
        places.state.join("backups"),
    ] {
        if fs::metadata(&path).is_ok_and(|file| file.uid() != folder.uid()) {
            chown(path, Some(folder.uid()), Some(folder.gid()))?;
        }
    }
    Ok(())
}

/// Runs the checks of `tend doctor` without a running gateway.
pub async fn examine(places: &Places, options: Treatment) -> Result<Report, Problem> {
    let config = Config::load(places).map(Arc::new);
    // A read-only check takes no lock, so it never keeps a gateway from starting.
    let folder = if options.fix || options.live { Some(StateFolder::take(places).await?) } else { None };
    let database = config.as_ref().ok().and_then(|config| config.database.as_ref());
    let bus = Bus::default();
    // An existing database is not migrated, so that the previous release can still open it.
    let mut store = match database.is_some() || places.has_a_sqlite_state() {
        true => Some(storage::open(places, database, Opening::AsItIs, &bus).await),
        false => None,
    };
    store.take_if(|store| store.as_ref().is_err_and(|problem| problem.code == Code::NotFound));
    // An invalid config might name a PostgreSQL database, so a new store is created only if the config is valid.
    if store.is_none() && folder.is_some() && config.is_ok() {
        store = Some(storage::open(places, database, Opening::Migrated, &bus).await);
    }
    let doctor = Doctor {
        places,
        config: config.as_ref().ok(),
        config_error: config.as_ref().err().cloned(),
        store: store.as_ref().and_then(|store| store.as_ref().ok()),
        store_error: store.as_ref().and_then(|store| store.as_ref().err().cloned()),
        is_running: false,
    };
    let converge = async {
        if let (Ok(config), Some(Ok(store))) = (&config, &store) {
            store.converge(config.clone(), Occasion::Asked).await?;
        }
        Ok(())
    };
    Ok(doctor.examine(options, converge).await)
}
