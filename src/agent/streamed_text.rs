//! Publishes a model's text as it arrives, and keeps it in case the reply is never finished.

use std::sync::{Arc, Mutex, PoisonError};

use crate::{
    bus::{Bus, Progress},
    domain::base::id::RunId,
};

#[derive(Clone)]
pub struct StreamedText {
    bus: Bus,
    run: RunId,
    text: Arc<Mutex<String>>,
}

impl StreamedText {
    pub fn new(bus: &Bus, run: &RunId) -> Self {
        Self { bus: bus.clone(), run: run.clone(), text: Arc::default() }
    }

    pub fn publish(&self, text: String) {
        self.text.lock().unwrap_or_else(PoisonError::into_inner).push_str(&text);
        self.bus.publish_progress(Progress::Text { run: self.run.clone(), text });
    }

    /// Returns all that has been published.
    pub fn text(&self) -> String {
        self.text.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
