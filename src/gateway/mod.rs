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
    control::{AfterDrain, Control, Signals},
};
pub use self::{
    offline::{examine, move_state, restore},
    workers::{Stages, Workers},
};
use crate::{
    api::{Api, Routers},
    config::Places,
    delivery,
    domain::base::problem::Problem,
    logbook::Logbook,
    web,
};

/// How long interrupted work has to end its children (TERM, then KILL) and write its markers. After this the gateway
/// exits, even if a disk is stuck.
const LAST_WORK_WITHIN: Duration = Duration::from_secs(15);
/// The timeout for each of the last two steps of a shutdown: checkpointing the database and finishing open responses.
const LAST_ANSWERS_WITHIN: Duration = Duration::from_secs(1);

pub async fn serve(places: &Places) -> Result<(), Problem> {
    restart::take_saved_settings(places)?;
    let logbook = logging::start()?;
    let _flush = logging::FlushOnExit(logbook.clone());
    // Signals are caught before the boot, so that one which arrives during the boot is handled after it.
    let signals = Signals::listen()?;
    let booted = boot::boot(places, &logbook).await?;
    let after_drain = run(booted, signals, logbook.clone()).await;
    match after_drain {
        AfterDrain::Exit => {
            tracing::info!("stopped");
            Ok(())
        }
        AfterDrain::Restart => Err(restart::become_the_new_binary(&logbook)),
    }
}

async fn run(booted: Booted, signals: Signals, logbook: Logbook) -> AfterDrain {
    let Booted {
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
    } = booted;
    let (stages, closing) = (Stages::default(), CancellationToken::new());
    let (requests, request_receiver) = mpsc::channel(16);
    let api = Api {
        store: store.clone(),
        bus: bus.clone(),
        config: reloader.config(),
        token: folder.token.clone(),
        metrics_token: folder.metrics_token.clone(),
        signed_out,
        identity,
        condition: reloader.condition.subscribe(),
        gateway: requests,
        closing: closing.clone(),
        logbook,
        listen: tcp.as_ref().and_then(|tcp| tcp.local_addr().ok()),
        large_bodies: Default::default(),
        links: Default::default(),
    };
    let Routers { private, public } = api.routers();
    let for_browsers = || web::around(private.clone(), reloader.config()).merge(public.clone());
    let on_tcp = OptionFuture::from(tcp.map(|tcp| server::serve_tcp(tcp, for_browsers(), closing.clone())));
    let on_the_socket = server::serve_socket(listener, private.merge(public), closing.clone());
    let server = tokio::spawn(join(on_the_socket, on_tcp));

    let out_of_time = async {
        stages.hurry.cancelled().await;
        tokio::time::sleep(LAST_WORK_WITHIN).await;
    };
    let config = reloader.config();
    let mut control = Control::new(reloader, &stages);
    tokio::select! {
        () = Workers::work_on(workers, &store, &config, &joiner, &bus, &stages) => {}
        () = out_of_time => tracing::error!("some work would not stop; the next boot recovers it"),
        () = control.serve(&bus, signals, saves, request_receiver) => {}
        () = delivery::echo_inbox(&store, &config, inbox_changes) => {}
        () = delivery::sound_alarm(&store, &config, &joiner.name) => {}
        () = delivery::report_file_faults(&store, &config) => {}
        () = store.relay(&bus) => {}
        () = clock_check::watch(&bus, &store) => {}
        () = systemd::feed_watchdog(&store) => {}
    }
    // The checkpoint comes before the socket closes, because `tend stop` takes a closed socket to mean that the state
    // folder is free.
    timeout(LAST_ANSWERS_WITHIN, store.empty_the_log()).await.ok();
    closing.cancel();
    timeout(LAST_ANSWERS_WITHIN, server).await.ok();
    drop(folder);
    control.after_drain
}
