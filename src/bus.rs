//! In-memory hints to look at the store again. They carry no fact that a decision rests on.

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

use crate::{
    calendar::Moment,
    clock,
    domain::{
        approval::Verdict,
        goal::GoalStatus,
        id::{ApprovalId, GoalId, MessageId, RunId},
        message::MessageStatus,
        route::Route,
        run::Status,
    },
};

/// A listener that falls further behind is told so, and reads the store.
const CHANGES_BUFFERED: usize = 1024;
/// The pause after a pass that the store failed.
const RETRY_PASS_AFTER: Duration = Duration::from_secs(1);

/// Something that was just committed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Change {
    Job {
        name: String,
    },
    Run {
        id: RunId,
        status: Status,
    },
    Message {
        id: MessageId,
        route: Route,
        status: MessageStatus,
    },
    Approval {
        id: ApprovalId,
        run: RunId,
        status: Verdict,
    },
    Goal {
        id: GoalId,
        status: GoalStatus,
    },
    /// Its state, its config or its peers. Other changes may have been missed.
    Gateway,
    /// An agent has left a sentinel.
    Restart,
}

/// What a turn is doing, for whoever watches. It is not stored in this form.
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
    /// The call failed, and its text so far is dropped.
    Trouble {
        run: RunId,
        error: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Worker {
    Scheduler,
    Runner,
    Delivery,
    Sweeper,
    Listeners,
    Watchers,
    Heir,
}

/// What one gateway's bus tells the others.
#[derive(Serialize, Deserialize)]
pub enum Word {
    Change(Change),
    Hint(Worker),
    Progress(Progress),
}

#[derive(Clone)]
pub struct Bus {
    changes: broadcast::Sender<Change>,
    progress: broadcast::Sender<Progress>,
    /// Only while it is passed on to other gateways.
    own_progress: Arc<OnceLock<broadcast::Sender<Progress>>>,
    restarts: Arc<Notify>,
    workers: Arc<[Notify; 7]>,
    clock_jumps: Arc<Notify>,
    sign_ins: Arc<Notify>,
    last_errors: Arc<[watch::Sender<String>; 7]>,
}

impl Default for Bus {
    fn default() -> Self {
        Self {
            changes: broadcast::Sender::new(CHANGES_BUFFERED),
            progress: broadcast::Sender::new(CHANGES_BUFFERED),
            own_progress: Arc::default(),
            restarts: Arc::default(),
            workers: Arc::default(),
            clock_jumps: Arc::default(),
            sign_ins: Arc::default(),
            last_errors: Arc::default(),
        }
    }
}

impl Bus {
    pub fn publish(&self, change: Change) {
        match &change {
            Change::Job { .. } => {
                [Worker::Scheduler, Worker::Watchers].into_iter().for_each(|worker| self.hint(worker))
            }
            Change::Run { status: Status::Running, .. } | Change::Message { status: MessageStatus::Sending, .. } => {}
            Change::Run { .. } => self.hint(Worker::Runner),
            Change::Message { route, .. } if route.is_inbox() => {}
            Change::Message { .. } => self.hint(Worker::Delivery),
            Change::Approval { .. } | Change::Goal { .. } => {}
            Change::Gateway => self.hint_all(),
            Change::Restart => self.restarts.notify_one(),
        }
        // An error means only that nobody is listening.
        self.changes.send(change).ok();
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }

    pub fn show(&self, progress: Progress) {
        self.own_progress.get().map(|relay| relay.send(progress.clone()));
        self.progress.send(progress).ok();
    }

    pub fn watch_own_progress(&self) -> broadcast::Receiver<Progress> {
        self.own_progress.get_or_init(|| broadcast::Sender::new(CHANGES_BUFFERED)).subscribe()
    }

    pub fn hear(&self, word: Word) {
        match word {
            Word::Change(change) => self.publish(change),
            Word::Hint(worker) => self.hint(worker),
            Word::Progress(progress) => drop(self.progress.send(progress)),
        }
    }

    /// Some of the other gateways' words may have been missed.
    pub fn tell_of_a_gap(&self) {
        self.publish(Change::Gateway);
    }

    pub fn watch_progress(&self) -> broadcast::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub async fn restart_asked_for(&self) {
        self.restarts.notified().await;
    }

    pub fn hint(&self, worker: Worker) {
        self.workers[worker as usize].notify_one();
    }

    fn hint_all(&self) {
        self.workers.iter().for_each(Notify::notify_one);
    }

    pub fn tell_of_a_clock_jump(&self) {
        self.hint_all();
        self.clock_jumps.notify_waiters();
    }

    pub async fn clock_jump(&self) {
        self.clock_jumps.notified().await;
    }

    pub fn tell_of_a_sign_in(&self) {
        self.sign_ins.notify_waiters();
    }

    /// Any from this call on, even before the first poll.
    pub fn sign_in(&self) -> impl Future<Output = ()> {
        self.sign_ins.notified()
    }

    /// A worker's one timer: rests until a hint, or until the time that its last pass named.
    pub async fn rest(&self, worker: Worker, pass: Result<Option<Moment>, impl Display>) {
        let wait = match pass {
            Ok(next) => next.map(clock::until),
            Err(error) => {
                // A full disk would otherwise be told of every second.
                let error = error.to_string();
                if self.last_errors[worker as usize].send_replace(error.clone()) != error {
                    tracing::error!("{worker:?}: {error}");
                }
                return sleep(RETRY_PASS_AFTER).await;
            }
        };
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
}
