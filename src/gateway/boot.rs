//! Boots the gateway: loads the config, locks the state folder, opens the store, runs recovery and binds the socket.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::{
    net::{TcpListener, UnixListener},
    sync::broadcast,
};

use super::{Workers, config_watcher::Saves, reload::Reloader, server, state_folder::StateFolder, storage, systemd};
use crate::{
    api::{Identity, SignedOut},
    bus::{Bus, Change},
    calendar::Moment,
    clock,
    config::{Config, Places, host_name},
    domain::{
        base::{problem::Problem, text::counted},
        gateway::peer::Joiner,
    },
    logbook::Logbook,
    process::orphans,
    store::{Opening, Store, StoreError},
    tools::Servers,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Everything that the boot sets up for the running gateway.
pub struct Booted {
    pub folder: StateFolder,
    pub signed_out: SignedOut,
    pub listener: UnixListener,
    pub tcp: Option<TcpListener>,
    pub bus: Bus,
    pub store: Store,
    pub reloader: Reloader,
    pub saves: Saves,
    /// The workers, or `None` if the store cannot be written. The gateway starts anyway, so that it can report the
    /// problem.
    pub workers: Option<Workers>,
    pub identity: Identity,
    pub joiner: Joiner,
    /// A subscription that is opened before recovery runs, so that recovery's notices are echoed too.
    pub inbox_changes: broadcast::Receiver<Change>,
}

pub async fn boot(places: &Places, logbook: &Logbook) -> Result<Booted, Problem> {
    let started_at = clock::now();
    // The watch starts before the file is read, so that a save between the two is not missed.
    let saves = Saves::watch(&places.config);
    let config = Arc::new(Config::load(places)?);
    let folder = StateFolder::take(places).await?;
    let signed_out = SignedOut::load(places.signed_out())?;
    // The port is bound before the boot is recorded, so that a port in use does not count as a crash.
    let tcp = OptionFuture::from(config.gateway.listen.map(server::listen)).await.transpose()?;
    let bus = Bus::default();
    if let Err(error) = logbook.keep_in(&places.log()) {
        tracing::warn!("cannot keep a log in {}: {error}", places.log().display());
    }
    let store = storage::open(places, config.database.as_ref(), Opening::Migrated, &bus).await?;
    // With a shared store, `clock::now` follows the database's clock from this point, so the time is read again.
    let joiner = joiner(&config, &folder, if store.is_shared() { clock::now() } else { started_at });
    if store.is_shared() {
        orphans::SEAT.get_or_init(|| joiner.seat.clone());
    }
    let database = config.database.as_ref().map(ToString::to_string);
    let identity = Identity { name: joiner.name.clone(), database, started_at: joiner.started_at };
    let reloader = Reloader::new(store.clone(), bus.clone(), config.clone());
    let inbox_changes = bus.subscribe();

    Servers::end_all(&config).await;
    let workers = match Workers::take_over(store.clone(), reloader.config(), &joiner).await {
        Err(StoreError::Unavailable(_) | StoreError::Lapsed) => None,
        workers => Some(workers?),
    };

    let listener = folder.listen()?;
    systemd::ready();
    let from = match config.has_file() {
        true => format!("{} from {}", counted(config.jobs.len() as i64, "job"), places.config.display()),
        false => format!("no config at {}", places.config.display()),
    };
    let state = identity.database.as_ref().map_or_else(
        || places.state.display().to_string(),
        |database| format!("the {database}, as gateway {:?}", identity.name),
    );
    tracing::info!("tend {VERSION} is ready: {from}, state in {state}");
    // Flushing puts this boot in the log, even if the first piece of work kills the gateway.
    logbook.flush();
    Ok(Booted {
        folder,
        signed_out,
        listener,
        tcp,
        bus,
        store,
        reloader,
        saves,
        workers,
        identity,
        joiner,
        inbox_changes,
    })
}

fn joiner(config: &Config, folder: &StateFolder, started_at: Moment) -> Joiner {
    let host = host_name();
    Joiner {
        name: config.gateway.name(),
        seat: format!("{host} {} {}", *orphans::BOOT, folder.lock_id),
        host,
        folder: config.catalogue.folders.base.display().to_string(),
        pid: std::process::id().into(),
        started_at,
        admits_from: started_at,
        lease: config.gateway.lease(),
    }
}
