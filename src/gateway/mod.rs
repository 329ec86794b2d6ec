//! `tend serve`: boots the gateway, runs the workers and the API, and drains at shutdown.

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
mod state_folder;
mod storage;
mod systemd;
mod workers;

use std::time::Duration;

use futures_util::future::{OptionFuture, join};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;

use self::{
    boot::Booted,
    control::{AfterDrain, MainLoop, Signals},
};
pub use self::{
    offline::{move_state, restore, run_doctor},
    workers::{ShutdownStages, Workers},
};
use crate::{
    api::{Api, Routers},
    config::Paths,
    delivery,
    domain::base::problem::Problem,
    log_buffer::LogBuffer,
    web,
};

/// How long interrupted work has to end its children (TERM, then KILL) and write its markers. After this the gateway
/// exits, even if a disk is stuck.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(15);
/// The timeout for each of the last two steps of a shutdown: checkpointing the database and finishing open responses.
const FINAL_STEP_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn serve(paths: &Paths) -> Result<(), Problem> {
    restart::reexec_with_env_settings(paths)?;
    let log_buffer = logging::start()?;
    let _flush = logging::FlushOnExit(log_buffer.clone());
    // Signals are caught before the boot, so that one which arrives during the boot is handled after it.
    let signals = Signals::listen()?;
    let booted = boot::boot(paths, &log_buffer).await.inspect_err(|problem| log_buffer.print_fatal(problem))?;
    let after_drain = run(booted, signals, log_buffer.clone()).await;
    match after_drain {
        AfterDrain::Exit => {
            tracing::info!("stopped");
            Ok(())
        }
        AfterDrain::Restart => {
            let problem = restart::reexec(&log_buffer);
            log_buffer.print_fatal(&problem);
            Err(problem)
        }
    }
}

async fn run(booted: Booted, signals: Signals, log_buffer: LogBuffer) -> AfterDrain {
    let Booted {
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
        log_buffer,
        listen: tcp.as_ref().and_then(|tcp| tcp.local_addr().ok()),
        large_bodies: Default::default(),
        sign_in_codes: Default::default(),
    };
    let Routers { private, public } = api.routers();
    let for_browsers = || web::with_dashboard(private.clone(), reloader.config()).merge(public.clone());
    let on_tcp = OptionFuture::from(tcp.map(|tcp| server::serve_tcp(tcp, for_browsers(), closing.clone())));
    let on_socket = server::serve_socket(listener, private.merge(public), closing.clone());
    let server = tokio::spawn(join(on_socket, on_tcp));

    let out_of_time = async {
        stages.interrupt.cancelled().await;
        tokio::time::sleep(INTERRUPT_TIMEOUT).await;
    };
    let config = reloader.config();
    let mut control = MainLoop::new(reloader, &stages);
    tokio::select! {
        () = Workers::run_incarnations(workers, &store, &config, &join_request, &bus, &stages) => {}
        () = out_of_time => tracing::error!("some work would not stop; the next boot recovers it"),
        () = control.serve(&bus, signals, config_watcher, request_receiver) => {}
        () = delivery::log_inbox_messages(&store, &config, inbox_changes) => {}
        () = delivery::report_write_outages(&store, &config, &join_request.name) => {}
        () = delivery::report_file_faults(&store, &config) => {}
        () = store.relay_notifications(&bus) => {}
        () = clock_check::watch(&bus, &store) => {}
        () = systemd::ping_watchdog(&store) => {}
    }
    // The checkpoint comes before the socket closes, because `tend stop` takes a closed socket to mean that the state
    // folder is free.
    timeout(FINAL_STEP_TIMEOUT, store.checkpoint_wal()).await.ok();
    closing.cancel();
    timeout(FINAL_STEP_TIMEOUT, server).await.ok();
    drop(folder);
    control.after_drain
}
