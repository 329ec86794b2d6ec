//! A signal that tells work to stop, and why. Only the first reason is kept.

use std::sync::Arc;

use tokio::sync::SetOnce;

use crate::domain::run::journal::HaltReason;

#[derive(Clone, Default)]
pub struct HaltSignal(Arc<SetOnce<HaltReason>>);

impl HaltSignal {
    pub fn raise(&self, why: HaltReason) {
        self.0.set(why).ok();
    }

    pub fn raised(&self) -> Option<HaltReason> {
        self.0.get().copied()
    }

    pub async fn wait(&self) -> HaltReason {
        *self.0.wait().await
    }

    /// Awaits `work`, and drops it when the signal is raised. If the signal is already raised, `work` never starts.
    pub async fn interrupt<T>(&self, work: impl Future<Output = T>) -> Result<T, HaltReason> {
        tokio::select! {
            biased;
            why = self.wait() => Err(why),
            done = work => Ok(done),
        }
    }
}
