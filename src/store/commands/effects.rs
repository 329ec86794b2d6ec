//! Applies a single effect in a transaction of its own.

use crate::{
    domain::effect::Effect,
    store::{Result, Store, cascade, db::tx::Tx},
};

impl Store {
    /// Applies an effect in a transaction of its own. This is for an effect that is not part of a run's step.
    pub async fn apply_effect(&self, effect: Effect) -> Result<()> {
        self.write("apply", move |tx: &Tx| cascade::apply_effects(tx, [&effect])).await
    }
}
