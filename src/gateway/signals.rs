//! Receives the signals that control the gateway, and keeps them from being lost during a restart.

use std::mem::MaybeUninit;

use futures_util::{FutureExt, StreamExt};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::domain::base::problem::Problem;

/// An `exec` resets the handlers, and these signals would then kill the process until the new binary has set its own.
const DEFERRED: [i32; 3] = [SIGHUP, SIGINT, SIGTERM];

#[derive(Clone, Copy)]
pub enum Signal {
    Reload,
    Stop,
}

pub struct Signals(signal_hook_tokio::Signals);

impl Signals {
    pub fn listen() -> Result<Self, Problem> {
        let signals = signal_hook_tokio::Signals::new([SIGHUP, SIGINT, SIGTERM, SIGXFSZ]);
        signals.map(Self).map_err(|error| Problem::failed(format!("cannot listen for signals: {error}")))
    }

    pub async fn next(&mut self) -> Option<Signal> {
        loop {
            match self.0.next().await? {
                // Because this signal is caught, exceeding the file size limit fails the write as a full disk would, and
                // does not kill the gateway.
                SIGXFSZ => {}
                SIGHUP => return Some(Signal::Reload),
                _ => return Some(Signal::Stop),
            }
        }
    }

    /// Leaves all signals from now on to the next binary, and those that have come but were not handled.
    ///
    /// A signal that the main thread has blocked stays pending through an `exec`. The kernel would deliver it to another
    /// thread instead, so those threads pass it on to the main one.
    #[expect(unsafe_code, reason = "no safe call sends a signal to one thread from a handler")]
    pub fn defer(&mut self) {
        set_blocked(true);
        // SAFETY: `pthread_self` has no preconditions.
        let main_thread = unsafe { libc::pthread_self() };
        for signal in DEFERRED {
            // SAFETY: `pthread_kill` is async-signal-safe, and the main thread lives as long as the process.
            unsafe { signal_hook::low_level::register(signal, move || _ = libc::pthread_kill(main_thread, signal)) }
                .ok();
        }
        while let Some(Some(signal)) = self.next().now_or_never() {
            signal.raise();
        }
    }
}

impl Signal {
    /// Sends this signal to the calling thread.
    pub fn raise(self) {
        signal_hook::low_level::raise(if matches!(self, Self::Reload) { SIGHUP } else { SIGTERM }).ok();
    }
}

/// Delivers the signals that the previous binary has deferred. Children inherit blocked signals, so this must come
/// before any is spawned.
pub fn receive_deferred() {
    set_blocked(false);
}

#[expect(unsafe_code, reason = "the standard library has no signal mask")]
fn set_blocked(is_blocked: bool) {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before the other calls read it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in DEFERRED {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        let how = if is_blocked { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK };
        libc::pthread_sigmask(how, set.as_ptr(), std::ptr::null_mut());
    }
}
