//! Logs each message that arrives in the inbox, so that someone watching `tend serve` sees it.

use tokio::sync::broadcast::{Receiver, error::RecvError};

use crate::{bus::Change, config, domain::base::text::start_of, store::Store};

const SHOWN_CHARS: usize = 2000;

pub async fn log_inbox_messages(store: &Store, config: &config::CurrentConfig, mut changes: Receiver<Change>) {
    loop {
        match changes.recv().await {
            Ok(Change::Message { id, route, .. }) if route.is_inbox() => {
                let Ok(message) = store.message(id).await else { continue };
                let from = message.sender();
                let text = config.borrow().secrets.redactor.redact_text(&message.text);
                let text = start_of(text.trim_end(), SHOWN_CHARS);
                let run = message.run.as_ref().map(ToString::to_string);
                let span = tracing::error_span!("send", message_id = %message.id, %route, run, job = message.job);
                tracing::info!(parent: &span, "delivered to the inbox, from {from} ({}):\n{text}", message.id);
            }
            Err(RecvError::Closed) => return,
            Ok(_) | Err(RecvError::Lagged(_)) => {}
        }
    }
}
