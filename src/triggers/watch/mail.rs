//! Implements the `gmail` trigger, which creates an event for each new mail. A notification is only a hint to read the
//! mailbox's history. The history is also read after an empty pull, so a lost or repeated notification does no harm.

use std::pin::pin;

use super::watcher::Watcher;
use crate::{
    blocking,
    calendar::{TimeDelta, Timestamp},
    clock,
    domain::{
        base::backoff::{self, RECONNECT_BACKOFF},
        job::trigger::{
            event::TriggerEvent,
            source::GmailConfig,
            watch::{self, MailboxPosition},
        },
    },
    gmail::{Credentials, GmailError, Mail, Mailbox},
    probe,
    store::{self, StoreError},
};

const WATCH_RENEWAL_INTERVAL: TimeDelta = TimeDelta::days(1);
const MIN_EMPTY_PULL_INTERVAL: TimeDelta = TimeDelta::seconds(1);
/// The owner is notified of a refusal at once, and of any other failure after it has lasted this long.
const MAIL_OUTAGE_ALERT_AFTER: TimeDelta = TimeDelta::minutes(10);

/// The state of one series of consecutive failures.
#[derive(Default)]
struct Outage {
    tries: usize,
    since: Option<Timestamp>,
    /// Whether the store has recorded that the mailbox works.
    is_over: bool,
}

struct Reader<'a> {
    watcher: &'a Watcher,
    mailbox: Mailbox,
    label: String,
    position: MailboxPosition,
}

impl From<StoreError> for GmailError {
    fn from(error: StoreError) -> Self {
        Self::Transient(error.to_string())
    }
}

impl Watcher {
    /// Follows the mailbox indefinitely, and reconnects with backoff after a failure.
    pub(super) async fn read_mail(&self, keys: &GmailConfig) -> store::Result<()> {
        let (job, mut outage) = (&self.watch.job, Outage::default());
        loop {
            let mut signed_in = pin!(self.bus.wait_for_sign_in());
            let failure = tokio::select! {
                Err(failure) = self.follow_mailbox(keys, &mut outage) => failure,
                // After a suspend the connection is dead, but would take a long time to time out.
                () = self.bus.wait_for_clock_jump() => continue,
                () = &mut signed_in => continue,
            };
            let (error, wait) = (failure.to_string(), backoff::nth(&RECONNECT_BACKOFF, outage.tries));
            tracing::warn!(%job, %error, "job {job} gets no mail: {error}; trying again in {wait}");
            let has_lasted = clock::now() - *outage.since.get_or_insert_with(clock::now) >= MAIL_OUTAGE_ALERT_AFTER;
            let should_notify = matches!(failure, GmailError::Refused(_)) || has_lasted;
            let notice = should_notify.then(|| watch::mail_failing(job, &error, &self.watch.event_binding.plan));
            (outage.tries, outage.is_over) = (outage.tries + 1, false);
            // The error is ignored, because a failing store raises its own alarm.
            self.store.record_watch_status(job.clone(), Some(error), notice).await.ok();
            tokio::select! {
                () = self.wait(wait) => {}
                () = self.bus.wait_for_clock_jump() => {}
                () = signed_in => {}
            }
        }
    }

    async fn follow_mailbox(&self, keys: &GmailConfig, outage: &mut Outage) -> Result<(), GmailError> {
        let folder = self.config.borrow().paths.gmail();
        let (place, account) = (folder.clone(), keys.account.clone());
        let credentials = blocking::run(&folder, move || Credentials::load(&place, &account)).await;
        let mut mailbox = Mailbox::new(credentials.map_err(|error| GmailError::Transient(error.to_string()))??);
        let position = self.store.mail_position(self.watch.job.clone()).await?;
        let mut reader = Reader { watcher: self, label: mailbox.label_id(keys.label()).await?, mailbox, position };
        // Catch up before subscribing, so that mail still arrives, if slowly, while the topic or subscription is wrong.
        reader.catch_up().await?;
        let mut renewed_at: Option<Timestamp> = None;
        loop {
            if renewed_at.is_none_or(|at| (clock::now() - at).abs() >= WATCH_RENEWAL_INTERVAL) {
                reader.mailbox.watch(&keys.topic).await?;
                renewed_at = Some(clock::now());
            }
            let notifications = reader.mailbox.pull(&keys.subscription).await?;
            reader.catch_up().await?;
            if notifications.is_empty() {
                self.wait(MIN_EMPTY_PULL_INTERVAL).await;
            } else {
                reader.mailbox.acknowledge(&keys.subscription, &notifications).await?;
            }
            if !outage.is_over {
                self.record_healthy().await?;
                *outage = Outage { is_over: true, ..Outage::default() };
            }
        }
    }
}

impl Reader<'_> {
    /// Admits all mail since the stored position. Searches by date if there is no history id, or if it has expired.
    async fn catch_up(&mut self) -> Result<(), GmailError> {
        let (Watcher { store, watch, .. }, began_at) = (self.watcher, clock::now());
        let history = match self.position.history.clone() {
            None => self.read_by_date().await?,
            Some(since) => match self.read_history(&since).await {
                Err(GmailError::NotFound(_)) => {
                    let history = self.read_by_date().await?;
                    let notice =
                        watch::history_expired(&watch.job, self.position.read_until, &watch.event_binding.plan);
                    store.record_watch_status(watch.job.clone(), None, Some(notice)).await.map(|()| history)?
                }
                history => history?,
            },
        };
        if let Some(position) = self.position.caught_up(history, began_at) {
            self.position = position;
            store.admit_mail(watch.clone(), None, self.position.clone()).await?;
        }
        Ok(())
    }

    /// Admits the mail that arrived after the history id `since`, and returns the latest history id.
    async fn read_history(&mut self, since: &str) -> Result<String, GmailError> {
        let mut page_token = None;
        loop {
            let page = self.mailbox.history(since, &self.label, page_token.as_deref()).await?;
            for record in &page.history {
                for (mail, number) in record.mails().zip(1..) {
                    self.admit(mail, (number == record.mails().len()).then_some(&record.id)).await?;
                }
            }
            page_token = page.next_page_token;
            if page_token.is_none() {
                return Ok(page.history_id);
            }
        }
    }

    /// Admits the mail since the last read time, and returns the history id to continue from. That id is fetched before
    /// the search, so that no mail is missed between the two.
    async fn read_by_date(&mut self) -> Result<String, GmailError> {
        let history = self.mailbox.profile().await?.history_id;
        for mail in self.mailbox.mails_since(self.position.read_until, &self.label).await? {
            self.admit(&mail, None).await?;
        }
        Ok(history)
    }

    /// Admits one mail, unless it is already admitted. `history` is the id of its history record, and is given only for
    /// the last mail in that record.
    async fn admit(&mut self, id: &str, history: Option<&String>) -> Result<(), GmailError> {
        let Watcher { store, watch, .. } = self.watcher;
        if store.has_admitted_event(watch.job.clone(), id.to_owned()).await? {
            return Ok(());
        }
        self.watcher.wait_for_backlog_space().await?;
        let mail = self.mailbox.mail(id).await?;
        probe::crash_point("after", "receive");
        let event =
            self.watcher.trigger_event("a mail to the mailbox", &mail.as_ref().map(Mail::text).unwrap_or_default());
        let (input, message) = (event.input.filter(|_| mail.is_some()), mail.and_then(|mail| mail.tend_message_id()));
        self.position.history = history.cloned().or(self.position.history.take());
        let event = TriggerEvent { key: Some(id.to_owned()), message, input, ..event };
        Ok(store.admit_mail(watch.clone(), Some(event), self.position.clone()).await?)
    }
}
