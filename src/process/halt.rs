//! Tells work to stop, and why. The first reason stands.

use std::sync::Arc;

use tokio::sync::SetOnce;

use crate::domain::journal::Halt;

#[derive(Clone, Default)]
pub struct HaltSignal(Arc<SetOnce<Halt>>);

impl HaltSignal {
    pub fn raise(&self, why: Halt) {
        self.0.set(why).ok();
    }

    pub fn raised(&self) -> Option<Halt> {
        self.0.get().copied()
    }

    pub async fn wait(&self) -> Halt {
        *self.0.wait().await
    }

    /// Gives `work` up at the signal, and does not begin it after that.
    pub async fn interrupt<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        tokio::select! {
            biased;
            why = self.wait() => Err(why),
            done = work => Ok(done),
        }
    }
}
