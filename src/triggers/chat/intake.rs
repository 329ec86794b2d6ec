//! Takes in one batch of a channel's messages: fetches what they refer to, answers the commands that only read, and
//! admits them.

use std::{mem::take, sync::Arc};

use tokio::time::sleep;

use crate::{
    calendar::TimeDelta,
    channels::{Failure, FailureKind, Service},
    clock,
    config::Config,
    domain::{
        chat::{ChatInput, Fetched, InboundMessage, ListenPolicy, RemoteFile, replies},
        gateway::panic,
        message::{
            attachment::File,
            notice::{Audience, Notice},
            route::Route,
        },
    },
    explain, probe,
    store::{Store, StoreError},
};

/// The waits before a failed download is tried again. They are short, because all later messages wait behind this one.
/// The connection stays open meanwhile, since a service does not deliver a press of a button a second time.
const DOWNLOAD_RETRY_DELAYS: [TimeDelta; 3] = [TimeDelta::seconds(1), TimeDelta::seconds(4), TimeDelta::seconds(15)];

pub struct Intake<'a> {
    pub channel: &'a str,
    pub service: &'a dyn Service,
    pub config: Arc<Config>,
    pub store: &'a Store,
}

impl Intake<'_> {
    /// Admits the messages and then stores the read position. Messages that need nothing fetched share its commit. If
    /// the gateway dies before that, the service delivers the batch again, and the keys show what was admitted.
    pub async fn admit(&self, messages: Vec<InboundMessage>, position: String) -> Result<(), Failure> {
        let policy = self.config.channels.get(self.channel).and_then(|channel| channel.listen_policy.as_ref());
        let mut waiting = Vec::new();
        for (policy, message) in messages.into_iter().filter_map(|message| Some((policy?, message))) {
            let mut fetched = Fetched::default();
            if policy.allows(&message.sender) && (!message.files.is_empty() || message.replied_id().is_some()) {
                // This also keeps the files of only one message in memory.
                self.commit(take(&mut waiting), None).await?;
                if self.store.has_heard(self.channel.to_owned(), message.key.clone()).await.map_err(store_failure)? {
                    continue;
                }
                fetched = self.fetch(&message).await?;
            }
            let Some(mut input) = self.receive(policy, message, fetched).await else { continue };
            if let ChatInput::Accepted(message) = &mut input
                && let Some(report) = message.report.take()
            {
                // The reply must show what the earlier messages have done.
                self.commit(take(&mut waiting), None).await?;
                let reply = explain::reply_to(&report, &message.session, &message.by, self.store, &self.config);
                message.remarks.push(match panic::catch_async(reply).await {
                    Ok(Ok(reply)) => reply,
                    Ok(Err(error)) => self.give_up(&message.route, &error).await,
                    Err(bug) => self.give_up(&message.route, &bug).await,
                });
            }
            waiting.push(input);
        }
        self.commit(waiting, Some(position)).await
    }

    async fn receive(&self, policy: &ListenPolicy, message: InboundMessage, fetched: Fetched) -> Option<ChatInput> {
        let received = panic::catch(|| {
            probe::panic_point("in", "receive");
            policy.receive(self.channel, message, fetched, &self.config.catalog, clock::now())
        });
        match received {
            Ok(input) => input,
            // The message is skipped, because reading it again would panic again and block all later messages.
            Err(bug) => {
                let text = format!("A message on channel \"{}\" was passed over, as {bug}.", self.channel);
                self.store.send_notice(Notice::new(Audience::Owner, text)).await.ok();
                None
            }
        }
    }

    /// Tells the owner why a command could not be answered, and returns the reply to its sender.
    async fn give_up(&self, chat: &Route, error: &(impl std::fmt::Display + Sync)) -> String {
        self.store.send_notice(replies::not_handled_notice(chat, error)).await.ok();
        replies::NOT_HANDLED.to_owned()
    }

    async fn fetch(&self, message: &InboundMessage) -> Result<Fetched, Failure> {
        let mut fetched = Fetched::default();
        if let Some(id) = message.replied_id() {
            fetched.replied =
                match self.store.replied_message(Route::new(self.channel, &message.address), id.to_owned()).await {
                    // The service's own copy of the text stands in for a row that cannot be read.
                    Err(StoreError::Broken(_)) => None,
                    found => found.map_err(store_failure)?,
                };
        }
        for (index, file) in message.files.iter().enumerate() {
            fetched.files.push(match file.check(index, &self.config.catalog) {
                Ok(()) => self.download(file).await,
                Err(cause) => Err(cause),
            });
        }
        Ok(fetched)
    }

    /// Returns the file, or why it is given up.
    async fn download(&self, file: &RemoteFile) -> Result<File, String> {
        let mut delays = DOWNLOAD_RETRY_DELAYS.into_iter();
        loop {
            match (self.service.download(file).await, delays.next()) {
                (Ok(content), _) => {
                    probe::crash_point("after", "download");
                    return File::new(&file.name, content);
                }
                (Err(failure), Some(delay)) if failure.kind != FailureKind::Rejected => sleep(delay.to_std()).await,
                (Err(failure), _) => return Err(self.config.secrets.redactor.redact_text(&failure.error)),
            }
        }
    }

    async fn commit(&self, inputs: Vec<ChatInput>, position: Option<String>) -> Result<(), Failure> {
        if inputs.is_empty() && position.is_none() {
            return Ok(());
        }
        self.store
            .admit_chat(self.channel.to_owned(), inputs, position, self.config.clone())
            .await
            .map_err(store_failure)
    }
}

fn store_failure(error: StoreError) -> Failure {
    Failure::not_sent(error.to_string())
}
