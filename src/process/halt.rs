//! The signal that tells a piece of work to stop, or to give up its running command for a restart.

use std::{
    future::pending,
    mem,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{Notify, SetOnce},
    time::sleep,
};

use super::RunningCommand;
use crate::domain::run::{journal::HaltReason, start_error::StartError};

/// How long a restart waits for a command that is about to start. No other work is served meanwhile.
const PREPARATION_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct HaltSignal(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Why the work has to stop. Only the first reason is kept.
    reason: SetOnce<HaltReason>,
    suspension: SetOnce<()>,
    suspended_command: Mutex<Option<Box<RunningCommand>>>,
    command_was_suspended: Notify,
}

impl HaltSignal {
    pub fn raise(&self, why: HaltReason) {
        self.0.reason.set(why).ok();
    }

    pub fn raised(&self) -> Option<HaltReason> {
        self.0.reason.get().copied()
    }

    pub async fn wait(&self) -> HaltReason {
        *self.0.reason.wait().await
    }

    /// Awaits `work`, and drops it when the signal is raised. If the signal is already raised, `work` never starts.
    pub async fn interrupt<T>(&self, work: impl Future<Output = T>) -> Result<T, HaltReason> {
        tokio::select! {
            biased;
            why = self.wait() => Err(why),
            done = work => Ok(done),
        }
    }

    /// Tells the work that this binary is about to be replaced. The command that the work is running, or the next one
    /// that it starts, is then suspended: the process goes on, but nothing reads from it or waits for it.
    pub fn request_suspension(&self) {
        self.0.suspension.set(()).ok();
    }

    pub async fn wait_for_suspension_request(&self) {
        self.0.suspension.wait().await;
    }

    /// Awaits `work`, and drops it when a suspension is requested.
    pub async fn unless_suspending<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.wait_for_suspension_request() => None,
            done = work => Some(done),
        }
    }

    /// Awaits `work` that prepares a command and starts nothing, such as opening its folder. It is dropped when the signal
    /// is raised, as in `interrupt`. A restart waits for it only briefly, and then makes it fail like a shortage, after
    /// which the command is tried again.
    pub async fn before_spawn<T>(
        &self,
        work: impl Future<Output = Result<T, StartError>>,
    ) -> Result<Result<T, StartError>, HaltReason> {
        let out_of_time = async {
            self.wait_for_suspension_request().await;
            sleep(PREPARATION_TIMEOUT).await;
            StartError { cause: "the gateway restarted before the command could start".to_owned(), is_shortage: true }
        };
        tokio::select! {
            biased;
            prepared = self.interrupt(work) => prepared,
            error = out_of_time => Ok(Err(error)),
        }
    }

    /// Awaits `work`, or returns its command if that is suspended first. `work` is then leaked and not dropped, because
    /// whatever it holds for the command has to stay in place for the next binary.
    pub async fn catch_suspended<T>(&self, work: impl Future<Output = T>) -> Result<T, Box<RunningCommand>> {
        let mut work = Box::pin(work);
        tokio::select! {
            biased;
            done = &mut work => return Ok(done),
            () = self.0.command_was_suspended.notified() => mem::forget(work),
        }
        let command = self.0.suspended_command.lock().unwrap_or_else(PoisonError::into_inner).take();
        Err(command.expect("the command is stored before the notification"))
    }

    /// Passes `command` to `catch_suspended`, and never returns.
    pub(super) async fn suspend<Never>(&self, command: Box<RunningCommand>) -> Never {
        *self.0.suspended_command.lock().unwrap_or_else(PoisonError::into_inner) = Some(command);
        self.0.command_was_suspended.notify_one();
        pending().await
    }
}
