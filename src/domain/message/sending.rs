//! The four outcomes of an attempt to send a message, and what the outbox does after each.

use super::{
    attachment::File,
    button::Button,
    failed_tool::FailedTool,
    notice::{Audience, FaultKey, Notice},
    outbox::{MessageStatus, REPEAT_MARK},
    route::Route,
    split::MessageText,
};
use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::{
        base::{
            backoff::{self, RETRY_BACKOFF},
            id::{MessageId, RunId},
        },
        effect::Effect,
    },
};

/// A message is not retried later than this after it was queued.
const GIVE_UP_AFTER: TimeDelta = TimeDelta::hours(24);
/// A route counts as failing only after this many retries, which take about half a minute.
const RETRIES_BEFORE_ROUTE_FAILS: usize = 3;
/// The owner is notified when a route has been stuck for this long.
pub const STUCK_AFTER: TimeDelta = TimeDelta::minutes(10);

/// An attempt to send one part of a message. The store has already recorded that it is being sent.
#[derive(Clone, Debug)]
pub struct SendAttempt {
    pub message: MessageId,
    /// The number of this try, which fences the write of its outcome.
    pub try_number: i64,
    pub part: i64,
    pub route: Route,
    pub text: String,
    pub is_markdown: bool,
    /// The part's files. Unless the channel bundles files, a part has either a text or a single file.
    pub files: Vec<File>,
    /// A file of this part whose bytes have been pruned, so that the part cannot be sent.
    pub pruned_file: Option<String>,
    /// Whether this part is a file, and another file of the message has not been tried yet.
    pub precedes_untried_file: bool,
    pub buttons: Vec<Button>,
    /// The tools that the first line of the message tells of.
    pub failed_tools: Vec<FailedTool>,
    pub job: Option<String>,
    pub run: Option<RunId>,
    pub notice: bool,
    /// The number of consecutive tries that did not deliver this part.
    pub failures: usize,
    /// How many of those tries had an unknown outcome.
    pub unknown_tries: usize,
    /// The start of this part's first try with an unknown outcome or, if there is none, of its latest try.
    pub first_try_at: Timestamp,
    /// The provider's id of the last part that was delivered on the route before `first_try_at`. It is looked up only
    /// after a try with an unknown outcome.
    pub last_receipt: Option<String>,
    pub queued_at: Timestamp,
}

/// What a channel can do about a send whose outcome is unknown.
#[derive(Clone, Copy, Default)]
pub struct UnknownPolicy {
    /// Whether the service drops duplicates, or can be asked whether a message arrived.
    pub can_check_delivery: bool,
    /// Whether the owner prefers a possible duplicate to a missing message.
    pub resends: bool,
}

/// What a channel reports about one try. `NotSent` is worth retrying, and `Rejected` is not.
#[derive(Clone, Debug, PartialEq)]
pub enum SendOutcome {
    Delivered { provider_id: String },
    NotSent { error: String, retry_after: Option<TimeDelta> },
    Rejected { error: String },
    Unknown { error: String },
}

/// What the outbox does with a message after a try.
#[derive(Clone, Debug, PartialEq)]
pub enum SendDecision {
    /// The service has rejected one file. It goes to the end of the message, so that it does not hold up the others.
    Defer {
        error: String,
    },
    Receipt {
        provider_id: String,
    },
    Retry {
        /// The wait is a duration rather than a time, because the clock may be stepped before it is stored.
        wait: TimeDelta,
        error: String,
        unknown_tries: usize,
    },
    /// The message stays `failed` or `unknown` until a person retries, confirms or dismisses it.
    Hold {
        status: MessageStatus,
        error: String,
    },
}

impl SendAttempt {
    /// Builds an attempt to send a notice that is not stored in the outbox.
    pub fn unrecorded(route: &Route, text: &str) -> Self {
        Self {
            message: MessageId::random(),
            try_number: 1,
            part: 1,
            route: route.clone(),
            text: text.to_owned(),
            job: None,
            run: None,
            notice: true,
            failures: 0,
            is_markdown: true,
            files: Vec::new(),
            pruned_file: None,
            precedes_untried_file: false,
            buttons: Vec::new(),
            failed_tools: Vec::new(),
            unknown_tries: 0,
            first_try_at: Timestamp::IMMEDIATELY,
            last_receipt: None,
            queued_at: Timestamp::IMMEDIATELY,
        }
    }

    /// Prefixes a notice with its age if a person has queued it again, because newer notices may have arrived first.
    pub fn with_age_prefix(mut self, created_at: Timestamp) -> Self {
        if self.notice && self.part == 1 && self.queued_at > created_at {
            self.text = format!("(From {})\n{}", created_at.relative_to(self.queued_at), self.text);
        }
        self
    }

    /// Returns the idempotency key. It is the same for every try, so that a receiver can detect a duplicate.
    pub fn idempotency_key(&self) -> String {
        if self.part == 1 { self.message.to_string() } else { format!("{}-{}", self.message, self.part) }
    }

    pub fn as_text(&self) -> MessageText<'_> {
        MessageText { text: &self.text, is_markdown: self.is_markdown }
    }

    /// Returns what to send when it cannot be determined whether an earlier try arrived, or `None` to send nothing. A
    /// notice is marked as a possible repeat, and is resent once even if the channel does not resend.
    pub fn unverified_resend(&self, policy: UnknownPolicy) -> Option<Self> {
        let text = if self.notice { format!("{REPEAT_MARK}{}", self.text) } else { self.text.clone() };
        (policy.resends || self.notice && self.unknown_tries <= 1).then(|| Self { text, ..self.clone() })
    }

    /// Decides what to do after a try. `jitter`, from 0 to 1, lengthens the wait by up to a fifth, so that routes that
    /// failed together do not retry together.
    pub fn decide(&self, outcome: SendOutcome, policy: UnknownPolicy, now: Timestamp, jitter: f64) -> SendDecision {
        let may_retry = policy.can_check_delivery || policy.resends || self.notice && self.unknown_tries == 0;
        let (error, retry_after, unknown_tries) = match outcome {
            SendOutcome::Delivered { provider_id } => return SendDecision::Receipt { provider_id },
            SendOutcome::NotSent { error, retry_after } => (error, retry_after, self.unknown_tries),
            SendOutcome::Unknown { error } if may_retry => (error, None, self.unknown_tries + 1),
            SendOutcome::Unknown { error } => return hold(true, error),
            SendOutcome::Rejected { error } if self.precedes_untried_file && self.unknown_tries == 0 => {
                return SendDecision::Defer { error };
            }
            SendOutcome::Rejected { error } => return hold(self.unknown_tries > 0, error),
        };
        let wait = backoff::nth(&RETRY_BACKOFF, self.failures);
        let wait = TimeDelta::from_millis((wait.millis() as f64 * (1.0 + jitter / 5.0)) as i64);
        let wait = wait.max(retry_after.unwrap_or_default());
        if now + wait - self.queued_at > GIVE_UP_AFTER {
            return hold(unknown_tries > 0, format!("not delivered within {GIVE_UP_AFTER}: {error}"));
        }
        SendDecision::Retry { wait, error, unknown_tries }
    }

    /// Returns whether this try indicates that the route itself is failing. The rejection of a single result does not,
    /// and neither does a brief failure that ends within the first retries.
    pub fn indicates_route_failure(&self, decision: &SendDecision) -> bool {
        match decision {
            SendDecision::Receipt { .. } | SendDecision::Defer { .. } => false,
            SendDecision::Retry { .. } => self.failures >= RETRIES_BEFORE_ROUTE_FAILS,
            SendDecision::Hold { .. } => self.notice,
        }
    }

    /// Returns the effect that reports an undelivered message, or that clears the route's fault after a delivery.
    pub fn effect(&self, decision: &SendDecision) -> Option<Effect> {
        match decision {
            SendDecision::Receipt { .. } => {
                let notice = Notice::new(Audience::Owner, format!("Route {} delivers again.", self.route));
                Some(Effect::ClearFault(FaultKey::RouteStuck(self.route.clone()), notice))
            }
            // An undelivered notice never causes another notice.
            SendDecision::Hold { status, error } if !self.notice => {
                let (cause, mut notice) = undelivered_notice(&self.message, &self.route, *status, error);
                // A route that has refused a file usually still takes a text.
                if !self.files.is_empty() {
                    notice.audience = Audience::OwnerPreferringAnother(self.route.clone());
                }
                Some(Effect::ReportFault(cause, Notice { job: self.job.clone(), run: self.run.clone(), ..notice }))
            }
            _ => None,
        }
    }
}

fn hold(maybe_sent: bool, error: String) -> SendDecision {
    SendDecision::Hold { status: if maybe_sent { MessageStatus::Unknown } else { MessageStatus::Failed }, error }
}

/// Returns the fault key and the notice for a message that failed or whose outcome is unknown.
pub fn undelivered_notice(id: &MessageId, route: &Route, status: MessageStatus, error: &str) -> (FaultKey, Notice) {
    let (cause, what) = match status {
        MessageStatus::Unknown => (FaultKey::SendUnknown(route.clone()), "is unknown: it may or may not have arrived"),
        _ => (FaultKey::SendFailed(route.clone()), "failed"),
    };
    let confirm = format!("If it has arrived, say so with `tend outbox confirm {id}`. ");
    let confirm = if status == MessageStatus::Unknown { &confirm } else { "" };
    let text = format!(
        "Delivery of {id} to {route} {what} ({error}).\n\
         {confirm}Send it again with `tend outbox retry {id}`, or let it go with `tend outbox dismiss {id}`. \
         `tend outbox list --status {status}` shows all such messages. In a chat, write it like `/resolve {id} retry`."
    );
    let audience = match status {
        MessageStatus::Unknown => Audience::OwnerPreferringAnother(route.clone()),
        _ => Audience::OwnerAvoiding(route.clone()),
    };
    (cause, Notice { buttons: buttons(id, status), ..Notice::new(audience, text) })
}

/// Returns the buttons that settle a message which failed, or whose outcome is unknown.
pub fn buttons(id: &MessageId, status: MessageStatus) -> Vec<Button> {
    let confirm = (status == MessageStatus::Unknown).then_some(("It arrived", "arrived"));
    let choices = confirm.into_iter().chain([("Send it again", "retry"), ("Let it go", "dismiss")]);
    choices.map(|(label, word)| Button::new(label, format!("/resolve {id} {word}"))).collect()
}

pub fn stuck_route_fault(route: &Route, error: &str) -> Effect {
    let text = format!(
        "Route {route} has been stuck for {STUCK_AFTER} ({error}). Tend keeps trying.\n\
         See `tend outbox list --status pending`."
    );
    Effect::ReportFault(FaultKey::RouteStuck(route.clone()), Notice::new(Audience::OwnerAvoiding(route.clone()), text))
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUED: Timestamp = Timestamp::from_seconds(1_800_000_000);

    fn send() -> SendAttempt {
        SendAttempt { notice: false, queued_at: QUEUED, ..SendAttempt::unrecorded(&"ops".parse().unwrap(), "hello") }
    }

    fn not_sent(retry_after: Option<TimeDelta>) -> SendOutcome {
        SendOutcome::NotSent { error: String::new(), retry_after }
    }

    fn unknown() -> SendOutcome {
        SendOutcome::Unknown { error: String::new() }
    }

    /// Returns the wait in seconds before the retry, or the message's status if there is no retry.
    fn after(
        send: &SendAttempt,
        outcome: SendOutcome,
        resends_unknown: bool,
        now: Timestamp,
    ) -> Result<i64, MessageStatus> {
        match send.decide(outcome, UnknownPolicy { resends: resends_unknown, can_check_delivery: false }, now, 0.0) {
            SendDecision::Retry { wait, .. } => Ok(wait.millis() / 1000),
            SendDecision::Hold { status, .. } => Err(status),
            SendDecision::Receipt { .. } => Err(MessageStatus::Delivered),
            SendDecision::Defer { .. } => Ok(0),
        }
    }

    #[test]
    fn what_was_not_sent_is_retried_ever_more_slowly_and_never_before_retry_after() {
        let waits = (0..6).map(|failures| after(&SendAttempt { failures, ..send() }, not_sent(None), false, QUEUED));
        assert_eq!(waits.collect::<Result<Vec<_>, _>>(), Ok(vec![1, 5, 25, 120, 600, 600]));
        assert_eq!(after(&send(), not_sent(Some(TimeDelta::seconds(90))), false, QUEUED), Ok(90));
    }

    #[test]
    fn after_a_day_it_fails_unless_one_try_may_have_arrived() {
        let late = QUEUED + TimeDelta::hours(24);
        assert_eq!(after(&send(), not_sent(None), false, late), Err(MessageStatus::Failed));
        assert_eq!(
            after(&SendAttempt { unknown_tries: 1, ..send() }, not_sent(None), true, late),
            Err(MessageStatus::Unknown)
        );
    }

    #[test]
    fn only_a_notice_that_was_queued_again_says_how_old_it_is() {
        for (notice, hours, text) in [(true, 2, "(From 2h ago)\nhello"), (true, 0, "hello"), (false, 2, "hello")] {
            assert_eq!(SendAttempt { notice, ..send() }.with_age_prefix(QUEUED - TimeDelta::hours(hours)).text, text);
        }
    }

    #[test]
    fn an_unknown_send_is_held_unless_the_channel_resends_and_a_notice_goes_once_more() {
        assert_eq!(after(&send(), unknown(), false, QUEUED), Err(MessageStatus::Unknown));
        assert_eq!(after(&send(), unknown(), true, QUEUED), Ok(1));
        assert_eq!(after(&SendAttempt { notice: true, ..send() }, unknown(), false, QUEUED), Ok(1));
        let repeat = SendAttempt { notice: true, unknown_tries: 1, ..send() };
        assert_eq!(repeat.unverified_resend(UnknownPolicy::default()).unwrap().text, "(Possible repeat)\nhello");
        assert_eq!(after(&repeat, unknown(), false, QUEUED), Err(MessageStatus::Unknown));
        assert!(repeat.effect(&repeat.decide(unknown(), UnknownPolicy::default(), QUEUED, 0.0)).is_none());
    }
}
