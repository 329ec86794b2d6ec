//! The single list of everything that needs a person's attention. `status`, `/status`, `doctor`, the dashboard, the
//! metrics and the daily reminder all show the result of `list`, so they cannot disagree.

pub mod reminder;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    agent::sign_in::login_command,
    base::{
        id::{GoalId, RunId},
        session_key::SessionKey,
        text::{one_line_excerpt, pluralize},
    },
    budget::limits::BudgetUsage,
    gateway::{cluster::Cluster, pause::Pause, peer::Peer, store_fault::StoreFault},
    job::DisabledReason,
    message::notice::Audience,
};
use crate::{calendar::Timestamp, domain::base::string_enum};

/// A shortened list shows this many troubles of one kind in full, and only the names of the others.
const MAX_SHOWN_PER_KIND: usize = 5;

string_enum! {
    /// The kinds of trouble, in the order in which they are listed.
    pub enum TroubleKind {
        StoreError = "store_error",
        ConfigError = "config_error",
        ConfigDisagreement = "config_disagreement",
        AwaitedGateways = "awaited_gateways",
        SafeMode = "safe_mode",
        Pause = "pause",
        SchedulerOff = "scheduler_off",
        FullPools = "full_pools",
        Approvals = "approvals",
        LostRuns = "lost_runs",
        BlockedResults = "blocked_results",
        UnknownMessages = "unknown_messages",
        FailedMessages = "failed_messages",
        StuckGoals = "stuck_goals",
        StuckSessions = "stuck_sessions",
        FailingJobs = "failing_jobs",
        FailingWakes = "failing_wakes",
        ImportedJobs = "imported_jobs",
        FailingModels = "failing_models",
        FailingServers = "failing_servers",
        DegradedChannels = "degraded_channels",
        UsedUpBudgets = "used_up_budgets",
    }
}

impl TroubleKind {
    /// Returns whether this kind means that something is broken. The other kinds were requested, clear up by
    /// themselves, or are waiting for a decision.
    pub fn is_fault(self) -> bool {
        !matches!(
            self,
            Self::Pause
                | Self::SchedulerOff
                | Self::FullPools
                | Self::Approvals
                | Self::BlockedResults
                | Self::StuckGoals
                | Self::ImportedJobs
                | Self::FailingModels
                | Self::UsedUpBudgets
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trouble {
    pub kind: TroubleKind,
    /// The name or id of the affected job, run or other item, if there can be several troubles of this kind.
    pub subject: Option<String>,
    /// The number of items that this entry covers, such as the number of failed messages.
    pub count: i64,
    /// A description of the trouble, as a sentence without a full stop.
    pub text: String,
    /// The command to run next.
    pub next: Option<String>,
}

/// All the state from which the list of troubles is computed.
#[derive(Debug, Default)]
pub struct Facts {
    pub store_faults: Vec<StoreFault>,
    pub config_errors: Vec<String>,
    pub cluster: Cluster,
    pub safe_mode_since: Option<Timestamp>,
    pub pause: Option<Pause>,
    pub is_scheduler_off: bool,
    /// A description of each pool in which work has waited too long, which says what is waiting and what fills the
    /// pool.
    pub full_pools: Vec<String>,
    pub approvals: i64,
    /// The lost runs that nobody has resolved, each with its job or origin.
    pub lost_runs: Vec<(RunId, String)>,
    /// The number of further lost runs, beyond those in `lost_runs`, for each job or origin.
    pub more_lost_runs: Vec<(String, i64)>,
    /// The tasks whose result did not reach the agent that asked.
    pub blocked_results: Vec<RunId>,
    pub unknown_messages: i64,
    pub failed_messages: i64,
    pub stuck_goals: Vec<StuckGoal>,
    pub stuck_sessions: Vec<SessionKey>,
    pub failing_jobs: Vec<FailingJob>,
    /// The agents whose turns for system events are failing.
    pub failing_wakes: Vec<String>,
    pub imported_jobs: i64,
    pub failing_models: Vec<String>,
    pub failing_servers: Vec<String>,
    /// The MCP servers that need a person to sign in.
    pub signed_out_servers: Vec<String>,
    /// The name and the error of each degraded channel.
    pub degraded_channels: Vec<(String, String)>,
    pub used_up_budgets: Vec<BudgetUsage>,
}

impl Facts {
    /// Removes the texts that quote the config, the database or a goal's agent, for use in a chat that others can read.
    pub fn redact_private_text(&mut self) {
        const HIDDEN: &str = "the cause is for the owner alone";
        let goals = self.stuck_goals.iter_mut().map(|goal| &mut goal.reason);
        let store_faults = self.store_faults.iter_mut().map(|fault| &mut fault.cause);
        self.config_errors.iter_mut().chain(goals).chain(store_faults).for_each(|words| HIDDEN.clone_into(words));
    }
}

#[derive(Debug)]
pub struct FailingJob {
    pub name: String,
    pub disabled: Option<DisabledReason>,
    /// Whether the calls that the job expects have stopped.
    pub is_silent: bool,
    /// The recipient of the job's failure notices.
    pub audience: Audience,
}

#[derive(Debug)]
pub struct StuckGoal {
    pub id: GoalId,
    pub reason: String,
    /// The command that lets the goal continue.
    pub remedy: Option<String>,
}

/// Returns all current troubles, in the order of `TroubleKind`.
pub fn list(facts: &Facts, now: Timestamp) -> Vec<Trouble> {
    let mut list = List::default();
    list.add_gateway(facts, now);
    list.add_decisions(facts);
    list.add_failures(facts);
    list.0
}

/// Returns the total number of items that need attention.
pub fn count(troubles: &[Trouble]) -> i64 {
    troubles.iter().map(|trouble| trouble.count).sum()
}

/// Returns the first few troubles of each kind, followed by one entry that names the rest of that kind.
pub fn shortened(troubles: &[Trouble]) -> Vec<Trouble> {
    let shorten = |same_kind: &[Trouble]| {
        // A single extra trouble takes no more room than its summary would, so it is shown in full.
        let shown = if same_kind.len() > MAX_SHOWN_PER_KIND + 1 { MAX_SHOWN_PER_KIND } else { same_kind.len() };
        let (shown, rest) = same_kind.split_at(shown);
        let names: Vec<_> = rest.iter().filter_map(|trouble| trouble.subject.as_deref()).collect();
        let names = if names.is_empty() { String::new() } else { format!(": {}", names.join(", ")) };
        let summary = rest.first().map(|first| Trouble {
            kind: first.kind,
            subject: None,
            count: count(rest),
            text: format!("And {} more like that{names}", count(rest)),
            next: Some("tend doctor".to_owned()),
        });
        shown.iter().cloned().chain(summary).collect::<Vec<_>>()
    };
    troubles.chunk_by(|one, other| one.kind == other.kind).flat_map(shorten).collect()
}

/// Formats the shortened list as Markdown, for a chat or a notice.
pub fn as_markdown(troubles: &[Trouble]) -> String {
    let item = |Trouble { text, next, .. }: Trouble| match next {
        Some(next) => format!("- {text}. See `{next}`."),
        None => format!("- {text}."),
    };
    shortened(troubles).into_iter().map(item).collect::<Vec<_>>().join("\n")
}

#[derive(Default)]
struct List(Vec<Trouble>);

impl List {
    /// Adds the troubles that affect the gateway as a whole.
    fn add_gateway(&mut self, facts: &Facts, now: Timestamp) {
        for fault in &facts.store_faults {
            let effect =
                if fault.stops_work() { "No work starts, as the store takes no writes" } else { "The store needs you" };
            let remedy = fault.remedy().trim_end_matches('.');
            self.add(TroubleKind::StoreError, format!("{effect}: {fault}. {remedy}"), None);
        }
        for error in &facts.config_errors {
            let text = format!("The saved config is refused, and the last good one stays in force: {error}");
            self.add(TroubleKind::ConfigError, text, Some("tend config check"));
        }
        if let Some(disagreement) = facts.cluster.disagreement() {
            let text = format!("The gateways disagree: {disagreement}; give each the same file");
            self.add(TroubleKind::ConfigDisagreement, text, Some("tend reload"));
        }
        for name in &facts.cluster.awaited_gateways {
            self.add_about(
                TroubleKind::AwaitedGateways,
                name,
                format!("Some {}", Peer::pinned_work_message(name)),
                None,
            );
        }
        if let Some(since) = facts.safe_mode_since {
            let text = format!("Safe mode began {}, after repeated crashes that the log shows", since.relative_to(now));
            self.add(TroubleKind::SafeMode, text, Some("tend resume"));
        }
        if let Some(pause) = &facts.pause {
            self.add(TroubleKind::Pause, pause.describe(now), Some("tend resume"));
        }
        if facts.is_scheduler_off {
            let text = "No timed job fires: `enabled` is false under [scheduler], or TEND_SKIP_CRON is 1";
            self.add(TroubleKind::SchedulerOff, text.to_owned(), None);
        }
        for text in &facts.full_pools {
            self.add(TroubleKind::FullPools, text.clone(), Some("tend tasks list --all --status running"));
        }
    }

    /// Adds the work that is blocked until a person makes a decision.
    fn add_decisions(&mut self, facts: &Facts) {
        let text = format!("{} for approval", pluralize(facts.approvals, "request"));
        self.add_count(TroubleKind::Approvals, facts.approvals, text, "tend approvals list");
        for (run, label) in &facts.lost_runs {
            let (text, next) = (format!("{run} ({label}) is lost"), format!("tend why {run}"));
            self.add_about(TroubleKind::LostRuns, run, text, Some(next));
        }
        let (labels, counts): (Vec<_>, Vec<_>) = facts.more_lost_runs.iter().cloned().unzip();
        let more: i64 = counts.iter().sum();
        let text = format!("And {}, of {}", pluralize(more, "earlier lost run"), labels.join(", "));
        self.add_count(TroubleKind::LostRuns, more, text, "tend tasks list --all --status lost");
        for run in &facts.blocked_results {
            let text = format!("The result of {run} did not reach the agent that asked");
            self.add_about(TroubleKind::BlockedResults, run, text, Some(format!("tend why {run}")));
        }
        let text = format!("{} may or may not have arrived", pluralize(facts.unknown_messages, "message"));
        self.add_count(TroubleKind::UnknownMessages, facts.unknown_messages, text, "tend outbox list --status unknown");
        let text = format!("{} could not be delivered", pluralize(facts.failed_messages, "message"));
        self.add_count(TroubleKind::FailedMessages, facts.failed_messages, text, "tend outbox list --status failed");
        for StuckGoal { id, reason, remedy } in &facts.stuck_goals {
            let text = format!("Goal {id} waits for you: {}", one_line_excerpt(reason));
            self.add_about(TroubleKind::StuckGoals, id, text, remedy.clone());
        }
        for session in &facts.stuck_sessions {
            let text = format!("Session {session} takes no turns, since the gateway kept stopping in one");
            self.add_about(TroubleKind::StuckSessions, session, text, Some(session.reset_command()));
        }
    }

    /// Adds the jobs and services that are not working.
    fn add_failures(&mut self, facts: &Facts) {
        for FailingJob { name, disabled, is_silent, .. } in &facts.failing_jobs {
            let state = if *is_silent { "has gone silent" } else { "is failing" };
            let text = format!("Job \"{name}\" {}", disabled.map_or(state, DisabledReason::describe));
            self.add_about(TroubleKind::FailingJobs, name, text, Some(format!("tend why {name}")));
        }
        for agent in &facts.failing_wakes {
            let text = format!("The turns of agent \"{agent}\" for its events are failing");
            self.add_about(TroubleKind::FailingWakes, agent, text, Some(format!("tend why heartbeat:{agent}")));
        }
        if facts.imported_jobs > 0 {
            let text = format!("{} not enabled yet", pluralize(facts.imported_jobs, "imported job"));
            self.add(TroubleKind::ImportedJobs, text, Some("tend jobs enable --imported"));
        }
        let try_it = || Some("tend doctor --live".to_owned());
        for model in &facts.failing_models {
            self.add_about(TroubleKind::FailingModels, model, format!("Model \"{model}\" is failing"), try_it());
        }
        for name in &facts.failing_servers {
            self.add_about(TroubleKind::FailingServers, name, format!("MCP server \"{name}\" is failing"), try_it());
        }
        for name in &facts.signed_out_servers {
            let text = format!("MCP server \"{name}\" needs you to sign in");
            self.add_about(TroubleKind::FailingServers, name, text, Some(login_command(name)));
        }
        for (name, error) in &facts.degraded_channels {
            let text = format!("Channel \"{name}\" is degraded, as {}", one_line_excerpt(error));
            self.add_about(TroubleKind::DegradedChannels, name, text, Some("tend channels status".to_owned()));
        }
        for usage in &facts.used_up_budgets {
            let text = format!("A budget is used up: {}", usage.describe());
            self.add(TroubleKind::UsedUpBudgets, text, Some("tend usage --by job"));
        }
    }

    fn add(&mut self, kind: TroubleKind, text: String, next: Option<&str>) {
        self.0.push(Trouble { kind, subject: None, count: 1, text, next: next.map(str::to_owned) });
    }

    fn add_about(&mut self, kind: TroubleKind, subject: impl ToString, text: String, next: Option<String>) {
        self.0.push(Trouble { kind, subject: Some(subject.to_string()), count: 1, text, next });
    }

    /// Adds one entry that covers `count` items, or nothing if `count` is 0.
    fn add_count(&mut self, kind: TroubleKind, count: i64, text: String, next: &str) {
        self.0.extend((count > 0).then(|| Trouble { kind, subject: None, count, text, next: Some(next.to_owned()) }));
    }
}
