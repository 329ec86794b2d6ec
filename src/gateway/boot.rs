//! Boots the gateway: loads the config, locks the state folder, opens the store, runs recovery and binds the socket.

use std::{sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::broadcast,
    time::{Instant, sleep},
};

use super::{
    Workers,
    config_watcher::{ConfigWatcher, FileWatch},
    reload::Reloader,
    restart::carryover::{Carryover, Predecessor},
    server::{self, Sockets, TcpSockets, UnixSockets},
    signals,
    state_folder::StateFolder,
    storage, systemd,
    workers::Inheritance,
};
use crate::{
    api::{Identity, RevokedTokens},
    bus::{Bus, Change},
    calendar::Timestamp,
    clock,
    config::{Config, Paths, host_name},
    domain::{
        base::{
            id::GatewayId,
            problem::{Problem, ProblemCode},
            text::pluralize,
        },
        gateway::{peer::JoinRequest, restart::describe_carried, store_fault::StoreFaultKind},
        message::notice::{Audience, Notice},
    },
    log_buffer::LogBuffer,
    process::{orphans, reaper},
    store::{OpenMode, Store, StoreError},
    tools::McpServers,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How long a restart waits for a database that has gone away in the middle of it, as when both are upgraded together.
const REOPEN_TIMEOUT: Duration = Duration::from_secs(120);
const REOPEN_INTERVAL: Duration = Duration::from_millis(500);

/// Everything that the boot sets up for the running gateway.
pub struct Booted {
    pub folder: StateFolder,
    pub revoked_tokens: RevokedTokens,
    pub socket: UnixSockets,
    pub tcp: Option<TcpSockets>,
    pub bus: Bus,
    pub store: Store,
    pub reloader: Reloader,
    pub config_watcher: ConfigWatcher,
    /// The workers, or `None` if the store cannot be written. The gateway starts anyway, so that it can report the
    /// problem.
    pub workers: Option<Workers>,
    /// What a restart has carried over, if the workers could not adopt it yet.
    pub inheritance: Inheritance,
    pub identity: Identity,
    pub join_request: JoinRequest,
    /// A subscription that is opened before recovery runs, so that recovery's notices are echoed too.
    pub inbox_changes: broadcast::Receiver<Change>,
}

/// The first half of a boot. A failure in it leaves the state as it was, so a restart can still go back.
pub struct Opened {
    started_at: Timestamp,
    file_watch: FileWatch,
    config: Arc<Config>,
    folder: StateFolder,
    revoked_tokens: RevokedTokens,
    bus: Bus,
    store: Store,
}

/// Loads the config, locks the state folder and opens the store.
pub async fn open(paths: &Paths, log_buffer: &LogBuffer, predecessor: Option<&Predecessor>) -> Result<Opened, Problem> {
    let started_at = clock::now();
    predecessor.map_or(Ok(()), Predecessor::check_version)?;
    let file_watch = FileWatch::default();
    let config = Arc::new(Config::load_watched(paths, Some(file_watch.before_read()))?);
    let folder = match predecessor {
        Some(predecessor) => StateFolder::with_lock(paths, predecessor.lock()?)?,
        None => StateFolder::acquire(paths).await?,
    };
    let revoked_tokens = RevokedTokens::load(paths.revoked_tokens())?;
    let bus = Bus::default();
    if let Err(error) = log_buffer.open_file(&paths.log()) {
        tracing::warn!(%error, "cannot keep a log in {}: {error}", paths.log().display());
    }
    let lease = config.gateway.lease();
    let mode =
        predecessor.map_or(OpenMode::Migrate, |it| OpenMode::TakeOver { predecessor: it.gateway().clone(), lease });
    // An old binary that has been executed again has just had this store open, and has nobody to pass its commands to.
    let patience =
        if predecessor.is_some_and(|it| it.restart_error.is_some()) { REOPEN_TIMEOUT } else { Duration::ZERO };
    let give_up_at = Instant::now() + patience;
    let store = loop {
        match storage::open(paths, config.database.as_ref(), mode.clone(), &bus).await {
            Err(problem) if problem.code == ProblemCode::StoreFailed && Instant::now() < give_up_at => {
                sleep(REOPEN_INTERVAL).await;
            }
            opened => break opened?,
        }
    };
    Ok(Opened { started_at, file_watch, config, folder, revoked_tokens, bus, store })
}

/// Finishes the boot: adopts what the `predecessor` has carried over, runs recovery and begins to listen.
pub async fn finish(
    opened: Opened,
    log_buffer: &LogBuffer,
    predecessor: Option<Predecessor>,
) -> Result<Booted, Problem> {
    let Opened { started_at, file_watch, config, folder, revoked_tokens, bus, store } = opened;
    let paths = &config.paths;
    signals::receive_deferred();
    let predecessor_id = predecessor.as_ref().map(|it| it.gateway().clone());
    let mut inheritance = Inheritance {
        restart_error: predecessor.as_ref().and_then(|it| it.restart_error.clone()),
        ..Default::default()
    };
    let (mut socket, mut tcp) = (None, None);
    if let Some(Carryover { socket: carried_socket, tcp: carried_tcp, work }) =
        predecessor.map(Predecessor::into_carryover).transpose()?
    {
        inheritance.work = work;
        socket = Some(Sockets::adopt(carried_socket, UnixListener::from_std, UnixStream::from_std)?);
        if let Some((_, carried)) = carried_tcp.filter(|(address, _)| config.gateway.listen == Some(*address)) {
            tcp = Some(Sockets::adopt(carried, TcpListener::from_std, TcpStream::from_std)?);
        }
    }
    // The reaper must not start before the adopted children are known, or it would take them for orphans.
    reaper::start();
    // The port is bound before the boot is recorded, so that a port in use does not count as a crash.
    if let Some(address) = config.gateway.listen.filter(|_| tcp.is_none()) {
        match server::bind(address).await {
            // The check has just bound this address, so another program has taken it since.
            Err(problem) if !inheritance.work.is_empty() => {
                let text = format!("Tend serves no hooks and no dashboard until it is restarted, as it {problem}");
                tracing::error!("{text}");
                store.send_notice(Notice::new(Audience::Owner, text)).await.ok();
            }
            bound => tcp = Some(Sockets::new(bound?)),
        }
    }
    // With a shared store, `clock::now` follows the database's clock from this point, so the time is read again.
    let started_at = if store.is_shared() { clock::now() } else { started_at };
    let join_request = build_join_request(&config, &folder, started_at, predecessor_id);
    if store.is_shared() {
        orphans::INSTANCE_KEY.get_or_init(|| join_request.instance_key.clone());
    }
    let database = config.database.as_ref().map(ToString::to_string);
    let identity = Identity { name: join_request.name.clone(), database, started_at: join_request.started_at };
    let config_watcher = ConfigWatcher::of(&file_watch);
    let reloader = Reloader::new(store.clone(), bus.clone(), config.clone(), file_watch);
    let inbox_changes = bus.subscribe();

    McpServers::terminate_all(&config).await;
    let workers = match Workers::start(store.clone(), reloader.config(), &join_request, &mut inheritance).await {
        Err(StoreError::Unavailable(_) | StoreError::LeaseExpired) => None,
        // Exiting would kill the commands that were carried over. The start is retried, and `status` has the error.
        Err(error) if !inheritance.work.is_empty() => {
            store.record_write_fault(StoreFaultKind::Other.with_cause(error));
            None
        }
        workers => Some(workers?),
    };

    let restart_outcome = workers.as_ref().map(|workers| workers.restart_outcome.clone()).unwrap_or_default();
    if let Some(error) = &restart_outcome.error {
        tracing::error!(error, "the restart has failed, so the old binary goes on: {error}");
    }
    let carried = describe_carried(&restart_outcome.carried_over);
    reloader.update_runtime_state(|state| state.last_restart = restart_outcome);

    let socket = socket.map_or_else(|| folder.listen().map(Sockets::new), Ok)?;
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
    if !carried.is_empty() {
        tracing::info!("{}", carried.trim());
    }
    // Flushing puts this boot in the log, even if the first piece of work kills the gateway.
    log_buffer.flush();
    Ok(Booted {
        folder,
        revoked_tokens,
        socket,
        tcp,
        bus,
        store,
        reloader,
        config_watcher,
        workers,
        inheritance,
        identity,
        join_request,
        inbox_changes,
    })
}

fn build_join_request(
    config: &Config,
    folder: &StateFolder,
    started_at: Timestamp,
    predecessor: Option<GatewayId>,
) -> JoinRequest {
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
        predecessor,
    }
}
