//! `tend serve`: boots the gateway, runs the workers and the API, and ends with a drain or a restart.

mod adoption;
mod boot;
mod clock_check;
mod config_watcher;
mod control;
mod failover;
mod lease;
mod logging;
mod offline;
mod reload;
mod restart;
mod server;
mod signals;
mod state_folder;
mod storage;
mod systemd;
mod workers;

use std::{io, time::Duration};

use futures_util::future::{OptionFuture, join};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::{
    boot::Booted,
    control::MainLoop,
    restart::{
        carryover::{Carryover, Predecessor},
        exec,
    },
    signals::Signals,
};
pub use self::{
    offline::{move_state, recall, restore, run_doctor},
    workers::Workers,
};
use crate::{
    api::{Api, Routers},
    bus::ShutdownStages,
    config::Paths,
    delivery,
    domain::base::problem::Problem,
    log_buffer::LogBuffer,
    process::orphans,
    web,
};

/// How long interrupted work has to write its markers, once its children have ended. After this the gateway exits, even
/// if a disk is stuck.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(15);
const INTERRUPT_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The timeout for each of the last two steps of a shutdown: checkpointing the database and finishing open responses.
const FINAL_STEP_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs the gateway. With `restart_check`, only answers that question from a running gateway.
pub async fn serve(paths: &Paths, restart_check: Option<String>) -> Result<(), Problem> {
    exec::apply_env_file_settings(paths)?;
    if let Some(question) = restart_check {
        return restart::check::answer(paths, &question).await;
    }
    exec::restore_process_name();
    let predecessor = Predecessor::find()?;
    let pinging = systemd::ping_watchdog_during_boot();
    let log_buffer = logging::start()?;
    let _flush = logging::FlushOnExit(log_buffer.clone());
    // Signals are caught before the boot, so that one which arrives during the boot is handled after it.
    let signals = Signals::listen()?;
    let served = async {
        let booted = match (boot::open(paths, &log_buffer, predecessor.as_ref()).await, predecessor) {
            (Ok(opened), predecessor) => boot::finish(opened, &log_buffer, predecessor).await?,
            (Err(problem), Some(predecessor)) => return Err(predecessor.give_back(problem)),
            (Err(problem), None) => return Err(problem),
        };
        drop(pinging);
        run(booted, signals, log_buffer.clone()).await
    };
    served.await.inspect_err(|problem| log_buffer.print_fatal(problem))
}

/// Runs the gateway until it has stopped. After a restart this does not return, unless no binary could be executed.
async fn run(booted: Booted, signals: Signals, log_buffer: LogBuffer) -> Result<(), Problem> {
    let Booted {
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
    } = booted;
    let (stages, closing) = (ShutdownStages::default(), CancellationToken::new());
    let (requests, request_receiver) = mpsc::channel(16);
    let api = Api {
        store: store.clone(),
        bus: bus.clone(),
        config: reloader.config(),
        token: folder.token.clone(),
        metrics_token: folder.metrics_token.clone(),
        revoked_tokens,
        identity,
        runtime_state: reloader.runtime_state.subscribe(),
        control: requests,
        closing: closing.clone(),
        log_buffer: log_buffer.clone(),
        listen: tcp.as_ref().and_then(|tcp| tcp.listener.local_addr().ok()),
        large_bodies: Default::default(),
        refusals: Default::default(),
        sign_in_codes: Default::default(),
        pending_logins: Default::default(),
    };
    let Routers { private, public } = api.routers();
    let for_browsers = || web::with_dashboard(private.clone(), reloader.config()).merge(public.clone());
    let on_tcp = OptionFuture::from(tcp.map(|tcp| server::serve_tcp(tcp, for_browsers(), closing.clone())));
    let on_socket = server::serve_socket(socket, private.merge(public), closing.clone());
    let mut server = tokio::spawn(join(on_socket, on_tcp));

    let (config, listen) = (reloader.config(), reloader.boot_listen());
    let mut handed_over = None;
    let working = async {
        let work =
            Workers::run_incarnations((workers, inheritance), &store, &config, &join_request, &bus, &stages).await;
        if stages.hand_over.is_cancelled() {
            closing.cancel();
            handed_over = Some((work, (&mut server).await));
            // Once the writer has answered, it is in the middle of no transaction.
            timeout(FINAL_STEP_TIMEOUT, store.ping()).await.ok();
        }
    };
    let mut control = MainLoop::new(reloader, &bus, &stages, signals);
    tokio::select! {
        () = working => {}
        () = interrupted_work_is_stuck(&stages) => tracing::error!("some work would not stop; the next boot recovers it"),
        () = control.serve(config_watcher, request_receiver) => {}
        () = delivery::log_inbox_messages(&store, &config, inbox_changes) => {}
        () = delivery::report_write_outages(&store, &config, &join_request.name) => {}
        () = delivery::report_file_faults(&store, &config) => {}
        () = store.relay_notifications(&bus) => {}
        () = clock_check::watch(&bus, &store) => {}
        () = systemd::ping_watchdog(&store) => {}
    }
    if let Some((work, sockets)) = handed_over {
        let prepare = || {
            let (socket, tcp) = sockets?;
            let tcp = listen.zip(tcp.map(server::Sockets::carry).transpose()?);
            Ok::<_, io::Error>((Carryover { socket: socket.carry()?, tcp, work }, folder.share_lock()?))
        };
        let (carryover, lock) = prepare().map_err(|error| Problem::failed(format!("cannot hand over: {error}")))?;
        control.defer_signals();
        return Err(carryover.hand_over(store.incarnation().id, lock, &log_buffer));
    }
    // The checkpoint comes before the socket closes, because `tend stop` takes a closed socket to mean that the state
    // folder is free.
    timeout(FINAL_STEP_TIMEOUT, store.checkpoint_wal()).await.ok();
    closing.cancel();
    timeout(FINAL_STEP_TIMEOUT, server).await.ok();
    folder.release();
    if control.restarts_after_drain {
        tracing::info!("restarting");
        log_buffer.flush();
        control.defer_signals();
        return Err(exec::start_new_binary(None).hint("Start it again with `tend serve`."));
    }
    tracing::info!("stopped");
    Ok(())
}

/// Returns once interrupted work has had its time to stop. That time begins after the last child has been ended, which
/// may take as long as its job's `kill_after`.
async fn interrupted_work_is_stuck(stages: &ShutdownStages) {
    stages.interrupt.cancelled().await;
    let mut deadline = Instant::now() + INTERRUPT_TIMEOUT;
    while Instant::now() < deadline {
        systemd::extend_stop_timeout(INTERRUPT_POLL_INTERVAL);
        sleep(INTERRUPT_POLL_INTERVAL).await;
        if orphans::is_any_being_terminated() {
            deadline = Instant::now() + INTERRUPT_TIMEOUT;
        }
    }
}
