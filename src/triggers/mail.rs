//! `gmail`: makes an event of each new mail. A notification is only a hint to read the history, which is also read
//! after a pull that brought none, so one that is lost or comes twice does no harm.

use std::pin::pin;

use super::watcher::Watcher;
use crate::{
    blocking,
    calendar::{Moment, Span},
    clock,
    domain::{
        arrival::Arrival,
        intake::GmailKeys,
        waits::{self, RECONNECTS},
        watch::{self, Position},
    },
    gmail::{Credentials, Mail, Mailbox, Trouble},
    probe,
    store::{self, StoreError},
};

const WATCH_RENEWED_EVERY: Span = Span::days(1);
const LEAST_BETWEEN_QUIET_PULLS: Span = Span::seconds(1);
/// The owner hears of a refusal at once, and of anything else after this long.
const OUTAGE_REPORTED: Span = Span::minutes(10);

/// Of one run of failures.
#[derive(Default)]
struct Outage {
    tries: usize,
    since: Option<Moment>,
    /// The store knows that there is none.
    is_over: bool,
}

struct Reader<'a> {
    watcher: &'a Watcher,
    mailbox: Mailbox,
    label: String,
    position: Position,
}

impl From<StoreError> for Trouble {
    fn from(error: StoreError) -> Self {
        Self::Passing(error.to_string())
    }
}

impl Watcher {
    pub(super) async fn read_mail(&self, keys: &GmailKeys) -> store::Result<()> {
        let (job, mut outage) = (&self.watch.job, Outage::default());
        loop {
            let mut signed_in = pin!(self.bus.sign_in());
            let trouble = tokio::select! {
                Err(trouble) = self.follow_mailbox(keys, &mut outage) => trouble,
                // After a suspend the connection is dead, and would take long to show it.
                () = self.bus.clock_jump() => continue,
                () = &mut signed_in => continue,
            };
            let (error, wait) = (trouble.to_string(), waits::nth(&RECONNECTS, outage.tries));
            tracing::warn!("job {job} gets no mail: {error}; trying again in {wait}");
            let has_lasted = clock::now() - *outage.since.get_or_insert_with(clock::now) >= OUTAGE_REPORTED;
            let is_worth_telling = matches!(trouble, Trouble::Refused(_)) || has_lasted;
            let news = is_worth_telling.then(|| watch::mail_failing(job, &error, &self.watch.intake.plan));
            (outage.tries, outage.is_over) = (outage.tries + 1, false);
            // A store that fails has its own alarm.
            self.store.note_watch(job.clone(), Some(error), news).await.ok();
            tokio::select! {
                () = self.wait(wait) => {}
                () = self.bus.clock_jump() => {}
                () = signed_in => {}
            }
        }
    }

    async fn follow_mailbox(&self, keys: &GmailKeys, outage: &mut Outage) -> Result<(), Trouble> {
        let folder = self.config.borrow().places.gmail();
        let (place, account) = (folder.clone(), keys.account.clone());
        let credentials = blocking::run(&folder, move || Credentials::load(&place, &account)).await;
        let mut mailbox = Mailbox::new(credentials.map_err(|error| Trouble::Passing(error.to_string()))??);
        let position = self.store.mail_position(self.watch.job.clone()).await?;
        let mut reader = Reader { watcher: self, label: mailbox.label_id(keys.label()).await?, mailbox, position };
        // First, so that mail keeps coming, if slowly, while the topic or the subscription is wrong.
        reader.catch_up().await?;
        let mut renewed_at: Option<Moment> = None;
        loop {
            if renewed_at.is_none_or(|at| (clock::now() - at).abs() >= WATCH_RENEWED_EVERY) {
                reader.mailbox.watch(&keys.topic).await?;
                renewed_at = Some(clock::now());
            }
            let notifications = reader.mailbox.pull(&keys.subscription).await?;
            reader.catch_up().await?;
            if notifications.is_empty() {
                self.wait(LEAST_BETWEEN_QUIET_PULLS).await;
            } else {
                reader.mailbox.acknowledge(&keys.subscription, &notifications).await?;
            }
            if !outage.is_over {
                self.note_that_it_works().await?;
                *outage = Outage { is_over: true, ..Outage::default() };
            }
        }
    }
}

impl Reader<'_> {
    async fn catch_up(&mut self) -> Result<(), Trouble> {
        let (Watcher { store, watch, .. }, began_at) = (self.watcher, clock::now());
        let history = match self.position.history.clone() {
            None => self.read_by_date().await?,
            Some(since) => match self.read_history(&since).await {
                Err(Trouble::NotFound(_)) => {
                    let history = self.read_by_date().await?;
                    let news = watch::history_expired(&watch.job, self.position.read_until, &watch.intake.plan);
                    store.note_watch(watch.job.clone(), None, Some(news)).await.map(|()| history)?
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

    /// Returns the id that it has got to.
    async fn read_history(&mut self, since: &str) -> Result<String, Trouble> {
        let mut page_token = None;
        loop {
            let page = self.mailbox.history(since, &self.label, page_token.as_deref()).await?;
            for record in &page.history {
                for (mail, place) in record.mails().zip(1..) {
                    self.admit(mail, (place == record.mails().len()).then_some(&record.id)).await?;
                }
            }
            page_token = page.next_page_token;
            if page_token.is_none() {
                return Ok(page.history_id);
            }
        }
    }

    /// The new id is taken first, so that no mail falls between the two.
    async fn read_by_date(&mut self) -> Result<String, Trouble> {
        let history = self.mailbox.profile().await?.history_id;
        for mail in self.mailbox.mails_since(self.position.read_until, &self.label).await? {
            self.admit(&mail, None).await?;
        }
        Ok(history)
    }

    /// `history` is given where this mail is the last up to there.
    async fn admit(&mut self, id: &str, history: Option<&String>) -> Result<(), Trouble> {
        let Watcher { store, watch, .. } = self.watcher;
        if store.has_admitted(watch.job.clone(), id.to_owned()).await? {
            return Ok(());
        }
        self.watcher.wait_for_room().await?;
        let mail = self.mailbox.mail(id).await?;
        probe::crash_point("after", "receive");
        let arrival = self.watcher.arrival("a mail to the mailbox", &mail.as_ref().map(Mail::text).unwrap_or_default());
        let (input, message) = (arrival.input.filter(|_| mail.is_some()), mail.and_then(|mail| mail.sent_as()));
        self.position.history = history.cloned().or(self.position.history.take());
        let arrival = Arrival { key: Some(id.to_owned()), message, input, ..arrival };
        Ok(store.admit_mail(watch.clone(), Some(arrival), self.position.clone()).await?)
    }
}
