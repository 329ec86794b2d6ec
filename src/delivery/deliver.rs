//! Makes one attempt to send one part of a message. If an earlier attempt had an unknown outcome, the service is first
//! asked whether it arrived.

use crate::{
    channels::{DeliveryCheck, Failure, FailureKind, Service},
    config::Config,
    domain::message::sending::{SendAttempt, SendOutcome},
    probe,
};

/// Tries once to send a message part through its channel, and returns the outcome without recording it.
pub async fn deliver(config: &Config, send: &SendAttempt) -> SendOutcome {
    try_to_deliver(config, send).await.unwrap_or_else(SendOutcome::from)
}

async fn try_to_deliver(config: &Config, send: &SendAttempt) -> Result<SendOutcome, Failure> {
    let name = send.route.channel();
    // A missing channel does not count as a rejection, because the next reload may bring it back.
    let channel =
        config.channels.get(name).ok_or_else(|| Failure::not_sent(format!("the config has no [channels.{name}]")))?;
    let earlier_try = if send.unknown_tries == 0 {
        Ok(DeliveryCheck::SafeToRepeat)
    } else {
        channel.service.check_delivery(send).await
    };
    let cannot_tell = |why: &str| SendOutcome::Rejected { error: format!("an earlier try had no answer, and {why}") };
    let send = match (earlier_try, send.unverified_resend(channel.unknown_policy)) {
        (Ok(DeliveryCheck::Arrived(provider_id)), _) => return Ok(SendOutcome::Delivered { provider_id }),
        (Ok(DeliveryCheck::SafeToRepeat), _) => send.clone(),
        (Err(failure), _) if failure.kind != FailureKind::Rejected => {
            return Err(failure.before_sending());
        }
        (_, Some(repeat)) => repeat,
        (Ok(DeliveryCheck::Inconclusive), None) => return Ok(cannot_tell("the service cannot say whether it arrived")),
        (Err(failure), None) => return Ok(cannot_tell(&format!("asking about it failed: {}", failure.error))),
    };
    if let Some(name) = &send.pruned_file {
        return Ok(SendOutcome::Rejected { error: format!("its file {name} has been pruned") });
    }
    #[cfg(test)]
    if let Some(world) = probe::world() {
        return Ok(world.send(&send).await);
    }
    let sent = send_with_plain_fallback(&*channel.service, &send).await;
    probe::crash_point("after", "send");
    Ok(SendOutcome::Delivered { provider_id: sent? })
}

/// Sends the message, and falls back to plain text if the service refuses its markup. Every service limits markup, and
/// few document how. A refused text has certainly not arrived, so sending it again is safe.
async fn send_with_plain_fallback(service: &dyn Service, send: &SendAttempt) -> Result<String, Failure> {
    match service.send(send).await {
        Err(refusal) if refusal.is_content_error && send.is_markdown && !send.text.is_empty() => {
            tracing::warn!(
                error = %refusal.error,
                "{} to {} is sent as plain text, as {}",
                send.message,
                send.route,
                refusal.error
            );
            service.send_plain(send).await.map_err(|failure| if failure.is_content_error { refusal } else { failure })
        }
        sent => sent,
    }
}
