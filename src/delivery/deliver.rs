//! Makes one attempt to send one part of a message. If an earlier attempt had an unknown outcome, the service is first
//! asked whether it arrived.

use crate::{
    channels::{Doubt, Failure, Recall, Service},
    config::Config,
    domain::message::sending::{Send, SendOutcome},
    probe,
};

/// Tries once to send a message part through its channel, and returns the outcome without recording it.
pub async fn deliver(config: &Config, send: &Send) -> SendOutcome {
    try_to_deliver(config, send).await.unwrap_or_else(SendOutcome::from)
}

async fn try_to_deliver(config: &Config, send: &Send) -> Result<SendOutcome, Failure> {
    let name = send.route.channel();
    // A missing channel does not count as a rejection, because the next reload may bring it back.
    let channel =
        config.channels.get(name).ok_or_else(|| Failure::not_sent(format!("the config has no [channels.{name}]")))?;
    let earlier_try = if send.doubts == 0 { Ok(Recall::SafeToRepeat) } else { channel.service.recall(send).await };
    let cannot_tell = |why: &str| SendOutcome::Rejected { error: format!("an earlier try had no answer, and {why}") };
    let send = match (earlier_try, send.blind_repeat(channel.on_doubt)) {
        (Ok(Recall::Arrived(provider_id)), _) => return Ok(SendOutcome::Delivered { provider_id }),
        (Ok(Recall::SafeToRepeat), _) => send.clone(),
        (Err(failure), _) if failure.doubt != Doubt::Rejected => {
            return Err(failure.before_sending());
        }
        (_, Some(repeat)) => repeat,
        (Ok(Recall::CannotTell), None) => return Ok(cannot_tell("the service cannot say whether it arrived")),
        (Err(failure), None) => return Ok(cannot_tell(&format!("asking about it failed: {}", failure.error))),
    };
    #[cfg(test)]
    if let Some(world) = probe::world() {
        return Ok(world.send(&send).await);
    }
    let sent = send_in_any_form(&*channel.service, &send).await;
    probe::crash_point("after", "send");
    Ok(SendOutcome::Delivered { provider_id: sent? })
}

/// Sends the message, and falls back to plain text if the service refuses its markup. Every service limits markup, and
/// few document how. A refused text has certainly not arrived, so sending it again is safe.
async fn send_in_any_form(service: &dyn Service, send: &Send) -> Result<String, Failure> {
    match service.send(send).await {
        Err(refusal) if refusal.is_about_the_text && send.is_markdown => {
            tracing::warn!("{} to {} is sent as plain text, as {}", send.message, send.route, refusal.error);
            service.send_plain(send).await.map_err(|failure| if failure.is_about_the_text { refusal } else { failure })
        }
        sent => sent,
    }
}
