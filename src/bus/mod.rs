//! In-memory notifications that tell workers and subscribers to read the store again. No decision depends on their
//! content.

mod shutdown;

use std::{
    fmt::Display,
    future::pending,
    sync::{Arc, OnceLock},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Notify, broadcast, watch},
    time::sleep,
};

use self::shutdown::Shutdown;
pub use self::shutdown::ShutdownStages;
use crate::{
    calendar::Timestamp,
    clock,
    domain::{
        agent::approval::ApprovalStatus,
        base::{
            StringEnum,
            id::{ApprovalId, GoalId, MessageId, RunId},
            session_key::SessionKey,
            string_enum,
        },
        goal::GoalStatus,
        message::{outbox::MessageStatus, route::Route},
        run::{Status, dry_run, open_run::OpenRun, plan::Turn},
    },
};

/// The capacity of each broadcast channel. A subscriber that falls further behind gets a lag error, and reads the
/// store.
const CHANGES_BUFFERED: usize = 1024;
/// How long a worker waits after a pass that failed with a store error.
const RETRY_PASS_AFTER: Duration = Duration::from_secs(1);

/// A change that was just committed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Change {
    Job {
        name: String,
    },
    Run {
        id: RunId,
        status: Status,
        job: Option<String>,
        /// The session that the run is a turn of.
        session: Option<SessionKey>,
    },
    Message {
        id: MessageId,
        route: Route,
        status: MessageStatus,
    },
    Approval {
        id: ApprovalId,
        run: RunId,
        status: ApprovalStatus,
    },
    Goal {
        id: GoalId,
        status: GoalStatus,
    },
    /// A conversation was renamed or reset, or has a new message from a job.
    Session {
        session: SessionKey,
    },
    Scratch {
        agent: String,
    },
    /// Messages in the inbox were marked as read or unread.
    Inbox,
    /// The gateway's state, config or peers changed. Other changes may have been missed.
    Gateway,
    /// An agent has requested a restart.
    Restart,
}

impl Change {
    /// Returns the change of a run's status. `job` is the name under which the run is stored.
    pub fn run(id: &RunId, status: Status, job: Option<&str>, session: Option<&SessionKey>) -> Self {
        let job = job.map(|job| dry_run::rehearsed_job(job).unwrap_or(job).to_owned());
        Self::Run { id: id.clone(), status, job, session: session.cloned() }
    }

    pub fn of_run(run: &OpenRun, status: Status) -> Self {
        Self::run(&run.id, status, run.job.as_deref(), run.plan.turn().and_then(Turn::conversation))
    }
}

/// A live update on what a turn is doing, for clients that watch it. Updates are not stored in this form.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Progress {
    Text {
        run: RunId,
        text: String,
    },
    Tool {
        run: RunId,
        name: String,
        arguments: String,
    },
    /// The model call failed, and the text that it has streamed so far is discarded.
    Trouble {
        run: RunId,
        error: String,
    },
}

string_enum! {
    /// A background worker that the bus can wake. Each spelling is stored, and is sent to other gateways.
    pub enum Worker {
        Scheduler = "Scheduler",
        Runner = "Runner",
        Delivery = "Delivery",
        Sweeper = "Sweeper",
        Listeners = "Listeners",
        Watchers = "Watchers",
        Failover = "Heir",
    }
}

const WORKERS: usize = Worker::ALL.len();

/// A message that one gateway's bus relays to the other gateways.
#[derive(Serialize, Deserialize)]
pub enum BusMessage {
    Change(Change),
    Hint(Worker),
    Progress(Progress),
    /// More of this run's output has been stored.
    Output(RunId),
}

/// Broadcasts changes and progress within one gateway, and wakes its workers.
#[derive(Clone)]
pub struct Bus {
    changes: broadcast::Sender<Change>,
    progress: broadcast::Sender<Progress>,
    /// The progress of this gateway's own turns. The channel is created only when progress is relayed to other
    /// gateways.
    own_progress: Arc<OnceLock<broadcast::Sender<Progress>>>,
    /// The runs of which more output has been stored. This is no `Change`, so that it makes no client fetch its lists.
    output: broadcast::Sender<RunId>,
    restarts: Arc<Notify>,
    workers: Arc<[Notify; WORKERS]>,
    clock_jumps: Arc<Notify>,
    sign_ins: Arc<Notify>,
    last_errors: Arc<[watch::Sender<Option<String>>; WORKERS]>,
    shutdown: Arc<Shutdown>,
}

impl Default for Bus {
    fn default() -> Self {
        Self {
            changes: broadcast::Sender::new(CHANGES_BUFFERED),
            progress: broadcast::Sender::new(CHANGES_BUFFERED),
            own_progress: Arc::default(),
            output: broadcast::Sender::new(CHANGES_BUFFERED),
            restarts: Arc::default(),
            workers: Arc::default(),
            clock_jumps: Arc::default(),
            sign_ins: Arc::default(),
            last_errors: Arc::default(),
            shutdown: Arc::default(),
        }
    }
}

impl Bus {
    /// Wakes the workers that a change concerns, and broadcasts the change to subscribers.
    pub fn publish(&self, change: Change) {
        match &change {
            Change::Job { .. } => {
                [Worker::Scheduler, Worker::Watchers].into_iter().for_each(|worker| self.wake(worker))
            }
            Change::Run { status: Status::Running, .. } | Change::Message { status: MessageStatus::Sending, .. } => {}
            Change::Run { .. } => self.wake(Worker::Runner),
            Change::Message { route, .. } if route.is_inbox() => {}
            Change::Message { .. } => self.wake(Worker::Delivery),
            Change::Approval { .. } | Change::Goal { .. } => {}
            Change::Session { .. } | Change::Scratch { .. } | Change::Inbox => {}
            Change::Gateway => self.wake_all(),
            Change::Restart => self.restarts.notify_one(),
        }
        // An error means only that nobody is listening.
        self.changes.send(change).ok();
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }

    /// Broadcasts the progress of a turn that runs on this gateway.
    pub fn publish_progress(&self, progress: Progress) {
        self.own_progress.get().map(|relay| relay.send(progress.clone()));
        self.progress.send(progress).ok();
    }

    pub fn watch_own_progress(&self) -> broadcast::Receiver<Progress> {
        self.own_progress.get_or_init(|| broadcast::Sender::new(CHANGES_BUFFERED)).subscribe()
    }

    pub fn publish_output(&self, run: RunId) {
        self.output.send(run).ok();
    }

    pub fn watch_output(&self) -> broadcast::Receiver<RunId> {
        self.output.subscribe()
    }

    /// Handles a message from another gateway.
    pub fn receive_from_peer(&self, message: BusMessage) {
        match message {
            BusMessage::Change(change) => self.publish(change),
            BusMessage::Hint(worker) => self.wake(worker),
            BusMessage::Progress(progress) => drop(self.progress.send(progress)),
            BusMessage::Output(run) => self.publish_output(run),
        }
    }

    /// Reports that messages from other gateways may have been missed, so that every worker and subscriber reads the
    /// store again.
    pub fn notify_missed_messages(&self) {
        self.publish(Change::Gateway);
    }

    pub fn watch_progress(&self) -> broadcast::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub async fn wait_for_restart_request(&self) {
        self.restarts.notified().await;
    }

    pub fn wake(&self, worker: Worker) {
        self.workers[worker as usize].notify_one();
    }

    fn wake_all(&self) {
        self.workers.iter().for_each(Notify::notify_one);
    }

    pub fn notify_clock_jump(&self) {
        self.wake_all();
        self.clock_jumps.notify_waiters();
    }

    pub async fn wait_for_clock_jump(&self) {
        self.clock_jumps.notified().await;
    }

    pub fn notify_sign_in(&self) {
        self.sign_ins.notify_waiters();
    }

    /// Returns a future that completes at the next Gmail sign-in after this call, even one before the future is first
    /// polled.
    pub fn wait_for_sign_in(&self) -> impl Future<Output = ()> {
        self.sign_ins.notified()
    }

    /// Waits until the worker is woken, or until the time that its last pass returned. After a failed pass it waits for
    /// `RETRY_PASS_AFTER`. This is a worker's only timer.
    pub async fn wait_for_next_pass(&self, worker: Worker, pass: Result<Option<Timestamp>, impl Display>) {
        if let Some(error) = self.new_error(worker, &pass) {
            tracing::error!(worker = ?worker, error, "{worker:?}: {error}");
        }
        let Ok(next) = pass else { return sleep(RETRY_PASS_AFTER).await };
        let wait = next.map(clock::until);
        let timer = async {
            match wait {
                Some(Duration::ZERO) => tokio::task::yield_now().await,
                Some(wait) if worker == Worker::Scheduler => clock::sleep_exactly(wait).await,
                Some(wait) => sleep(wait).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.workers[worker as usize].notified() => {}
            () = timer => {}
        }
    }

    /// Remembers how a worker's pass ended, and returns its error unless the pass before it had the same one. Otherwise
    /// a full disk would be logged every second.
    fn new_error<T>(&self, worker: Worker, pass: &Result<T, impl Display>) -> Option<String> {
        let error = pass.as_ref().err().map(ToString::to_string);
        let previous = self.last_errors[worker as usize].send_replace(error.clone());
        error.filter(|error| previous.as_ref() != Some(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_error_is_logged_again_only_after_a_pass_that_ended_differently() {
        let bus = Bus::default();
        for (worker, pass, logged) in [
            (Worker::Runner, Err("disk full"), Some("disk full")),
            (Worker::Runner, Err("disk full"), None),
            (Worker::Sweeper, Err("disk full"), Some("disk full")),
            (Worker::Runner, Ok(()), None),
            (Worker::Sweeper, Err("disk full"), None),
            (Worker::Runner, Err("disk full"), Some("disk full")),
            (Worker::Runner, Err("locked"), Some("locked")),
        ] {
            assert_eq!(bus.new_error(worker, &pass).as_deref(), logged, "{worker:?} {pass:?}");
        }
    }
}
