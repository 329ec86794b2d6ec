//! Boots the gateway: loads the config, locks the state folder, opens the store, runs recovery and binds the socket.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::{
    net::{TcpListener, UnixListener},
    sync::broadcast,
};

use super::{
    Workers, config_watcher::ConfigWatcher, reload::Reloader, server, state_folder::StateFolder, storage, systemd,
};
use crate::{
    api::{Identity, RevokedTokens},
    bus::{Bus, Change},
    calendar::Timestamp,
    clock,
    config::{Config, Paths, host_name},
    domain::{
        base::{problem::Problem, text::pluralize},
        gateway::peer::JoinRequest,
    },
    log_buffer::LogBuffer,
    process::orphans,
    store::{OpenMode, Store, StoreError},
    tools::McpServers,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Everything that the boot sets up for the running gateway.
pub struct Booted {
    pub folder: StateFolder,
    pub revoked_tokens: RevokedTokens,
    pub listener: UnixListener,
    pub tcp: Option<TcpListener>,
    pub bus: Bus,
    pub store: Store,
    pub reloader: Reloader,
    pub config_watcher: ConfigWatcher,
    /// The workers, or `None` if the store cannot be written. The gateway starts anyway, so that it can report the
    /// problem.
    pub workers: Option<Workers>,
    pub identity: Identity,
    pub join_request: JoinRequest,
    /// A subscription that is opened before recovery runs, so that recovery's notices are echoed too.
    pub inbox_changes: broadcast::Receiver<Change>,
}

pub async fn boot(paths: &Paths, log_buffer: &LogBuffer) -> Result<Booted, Problem> {
    let started_at = clock::now();
    // The watch starts before the file is read, so that a save between the two is not missed.
    let config_watcher = ConfigWatcher::watch(&paths.config);
    let config = Arc::new(Config::load(paths)?);
    let folder = StateFolder::acquire(paths).await?;
    let revoked_tokens = RevokedTokens::load(paths.revoked_tokens())?;
    // The port is bound before the boot is recorded, so that a port in use does not count as a crash.
    let tcp = OptionFuture::from(config.gateway.listen.map(server::listen)).await.transpose()?;
    let bus = Bus::default();
    if let Err(error) = log_buffer.open_file(&paths.log()) {
        tracing::warn!(%error, "cannot keep a log in {}: {error}", paths.log().display());
    }
    let store = storage::open(paths, config.database.as_ref(), OpenMode::Migrate, &bus).await?;
    // With a shared store, `clock::now` follows the database's clock from this point, so the time is read again.
    let join_request = build_join_request(&config, &folder, if store.is_shared() { clock::now() } else { started_at });
    if store.is_shared() {
        orphans::INSTANCE_KEY.get_or_init(|| join_request.instance_key.clone());
    }
    let database = config.database.as_ref().map(ToString::to_string);
    let identity = Identity { name: join_request.name.clone(), database, started_at: join_request.started_at };
    let reloader = Reloader::new(store.clone(), bus.clone(), config.clone());
    let inbox_changes = bus.subscribe();

    McpServers::terminate_all(&config).await;
    let workers = match Workers::start(store.clone(), reloader.config(), &join_request).await {
        Err(StoreError::Unavailable(_) | StoreError::LeaseExpired) => None,
        workers => Some(workers?),
    };

    let listener = folder.listen()?;
    systemd::ready();
    let from = match config.has_file() {
        true => format!("{} from {}", pluralize(config.jobs.len() as i64, "job"), paths.config.display()),
        false => format!("no config at {}", paths.config.display()),
    };
    let state = identity.database.as_ref().map_or_else(
        || paths.state.display().to_string(),
        |database| format!("the {database}, as gateway {:?}", identity.name),
    );
    tracing::info!(version = VERSION, "tend {VERSION} is ready: {from}, state in {state}");
    // Flushing puts this boot in the log, even if the first piece of work kills the gateway.
    log_buffer.flush();
    Ok(Booted {
        folder,
        revoked_tokens,
        listener,
        tcp,
        bus,
        store,
        reloader,
        config_watcher,
        workers,
        identity,
        join_request,
        inbox_changes,
    })
}

fn build_join_request(config: &Config, folder: &StateFolder, started_at: Timestamp) -> JoinRequest {
    let host = host_name();
    JoinRequest {
        name: config.gateway.name(),
        instance_key: format!("{host} {} {}", *orphans::BOOT_ID, folder.lock_id),
        host,
        folder: config.catalog.folders.base.display().to_string(),
        pid: std::process::id().into(),
        started_at,
        admits_from: started_at,
        lease: config.gateway.lease(),
    }
}
