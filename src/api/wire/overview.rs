//! The views of the gateway's current state: its overview, its pause and its channels.

use super::GoalView;
use crate::{
    calendar::Timestamp,
    diagnose::{self, ChannelHealth},
    domain::{
        chat::{self, ListenerMode},
        gateway::pause,
        run::ledger::Run,
    },
    store,
};

views! {
    pub struct Overview from store::Overview {
        pub jobs: JobCounts,
        pub runs: RunCounts,
        pub messages: MessageCounts,
        /// The jobs whose latest run failed, whose event source is failing or has filled their backlog, or that were
        /// disabled by a fault.
        pub failing_jobs: Vec<String>,
        pub failing_models: Vec<String>,
        pub failing_servers: Vec<String>,
        /// The number of approval requests that are waiting for an answer.
        pub approvals: i64,
        /// The latest lost runs that nobody has resolved.
        pub lost_runs: Vec<Run>,
        pub running: Vec<Run>,
        /// The latest paused goals, followed by the latest active goals.
        pub goals: Vec<GoalView> = each,
        /// The goals that cannot continue until a person acts, other than those that a person has stopped.
        pub stuck_goals: Vec<GoalView> = each,
        pub next: Vec<NextSlot> = each,
        pub pause: Option<Pause> = optional,
        pub safe_mode_since: Option<Timestamp>,
    }

    pub struct JobCounts from store::JobCounts {
        pub enabled: i64,
        pub disabled: i64,
        /// The number of disabled jobs that are waiting for `tend jobs enable --imported`.
        pub imported: i64,
    }

    pub struct RunCounts from store::RunCounts {
        pub running: i64,
        pub queued: i64,
        pub waiting: i64,
        /// The number of lost runs that nobody has resolved.
        pub lost: i64,
    }

    pub struct MessageCounts from store::MessageCounts {
        pub pending: i64,
        pub failed: i64,
        pub unknown: i64,
        /// The unread messages in the inbox. 1000 means that many or more.
        #[serde(default)]
        pub unread: i64,
    }

    pub struct NextSlot from store::NextSlot {
        pub job: String,
        pub at: Timestamp,
    }

    pub struct ChannelStatus from diagnose::ChannelStatus {
        pub name: String,
        pub kind: String,
        pub state: ChannelHealth,
        pub listening: ListenerMode,
        pub error: Option<String>,
        pub polled_at: Option<Timestamp>,
        pub sent_at: Option<Timestamp>,
        pub pending: i64,
        /// The refused senders who are still not in `allow`, newest first.
        pub refused: Vec<RefusedSender> = each,
    }

    pub struct RefusedSender from chat::RefusedSender {
        pub sender: String,
        pub name: Option<String>,
        pub chat: String,
        pub at: Timestamp,
    }
}

reversible_views! {
    pub struct Pause from pause::Pause {
        /// Whether only work that calls a model is paused.
        pub models_only: bool,
        pub since: Timestamp,
        pub until: Option<Timestamp>,
        /// Whether the pause began because a backup was restored.
        pub restored: bool,
    }
}
