//! What the workers and the main loop tell each other about a coming restart or stop.

use std::{
    mem,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Bus;
use crate::domain::gateway::phase::Phase;

/// The stages of a shutdown. Each token is cancelled when its stage is reached, and is never reset.
#[derive(Clone, Default)]
pub struct ShutdownStages {
    /// This token is cancelled when the drain begins. No new work starts after that.
    pub drain: CancellationToken,
    /// This token is cancelled when the drain times out or a second signal arrives. Running work is then interrupted.
    pub interrupt: CancellationToken,
    /// This token is cancelled when a restart is about to replace the binary. The workers then give up their running
    /// commands, and return.
    pub hand_over: CancellationToken,
}

impl ShutdownStages {
    /// Returns stages that follow these, and that can also be reached without affecting these.
    pub fn child(&self) -> Self {
        let Self { drain, interrupt, hand_over } = self;
        Self { drain: drain.child_token(), interrupt: interrupt.child_token(), hand_over: hand_over.child_token() }
    }
}

/// A guard that is held during work which a restart cannot carry over, such as a model call or a send.
#[derive(Clone)]
pub struct InFlight {
    _receiver: watch::Receiver<()>,
}

#[derive(Default)]
pub(super) struct Shutdown(Mutex<State>);

#[derive(Default)]
struct State {
    phase: Phase,
    /// Each `InFlight` is a receiver of one of these channels, which therefore closes when its last guard is dropped.
    in_flight: watch::Sender<()>,
    /// The channels of the work that was in flight when earlier waits began.
    awaited: Vec<watch::Sender<()>>,
    sends: watch::Sender<()>,
}

impl Bus {
    pub fn phase(&self) -> Phase {
        self.shutdown_state().phase
    }

    pub fn set_phase(&self, phase: Phase) {
        self.shutdown_state().phase = phase;
        self.wake_all();
    }

    pub fn begin_in_flight(&self) -> InFlight {
        InFlight { _receiver: self.shutdown_state().in_flight.subscribe() }
    }

    /// Returns the guards for a send, which both waits cover.
    pub fn begin_send(&self) -> [InFlight; 2] {
        let send = InFlight { _receiver: self.shutdown_state().sends.subscribe() };
        [send, self.begin_in_flight()]
    }

    /// Waits for the work that is in flight now. Work that begins later is not awaited, so a busy gateway cannot keep
    /// this waiting for ever.
    pub async fn wait_for_in_flight(&self) {
        let awaited = {
            let State { in_flight, awaited, .. } = &mut *self.shutdown_state();
            awaited.retain(|channel| !channel.is_closed());
            awaited.push(mem::take(in_flight));
            awaited.clone()
        };
        for channel in awaited {
            channel.closed().await;
        }
    }

    /// Waits until no send is in flight.
    pub async fn wait_for_sends(&self) {
        let sends = self.shutdown_state().sends.clone();
        sends.closed().await;
    }

    fn shutdown_state(&self) -> MutexGuard<'_, State> {
        self.shutdown.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
