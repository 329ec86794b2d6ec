//! Limits on what is spent, and what becomes of a turn that meets one.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ending::{Ending, Reason},
    event,
    goal::{Caller, Refusal},
    id::GoalId,
    lineage::Lineage,
    notice::{Audience, Notice},
    open_run::OpenRun,
    run::Origin,
    spend::{Cost, Spend},
};
use crate::calendar::Moment;

pub const DAILY_TOKENS: i64 = 20_000_000;
const WARNED_AT: f64 = 0.8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a budget such as { tokens = 50000, cost = 0.25 }")]
pub struct Limit {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Used {
    pub tokens: i64,
    pub cost: Cost,
}

impl Used {
    pub fn and(self, more: Spend) -> Self {
        Self { tokens: self.tokens + more.tokens.total(), cost: Cost(self.cost.0 + more.cost.unwrap_or_default().0) }
    }
}

impl Limit {
    pub fn check(self) -> Result<(), String> {
        match (self.tokens, self.cost) {
            (None, None) => Err("`budget` sets no limit; give one, or take it out".to_owned()),
            (Some(..=0), _) | (_, Some(Cost(0))) => Err("a limit in `budget` must be more than 0".to_owned()),
            _ => Ok(()),
        }
    }

    /// The share that is used of whichever limit is nearer, and that in words.
    pub fn share(self, used: Used) -> (f64, String) {
        let tokens =
            self.tokens.map(|most| (used.tokens as f64 / most as f64, format!("{} of {most} tokens", used.tokens)));
        let cost =
            self.cost.map(|most| (used.cost.0 as f64 / most.0 as f64, format!("{} of {most} in cost", used.cost)));
        tokens.into_iter().chain(cost).max_by(|one, other| one.0.total_cmp(&other.0)).unwrap_or_default()
    }
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let keys = text.trim().trim_matches(['{', '}']).replace(',', "\n");
        toml::from_str(&keys).map_err(|_| "write it like tokens=50000, cost=0.25, or both with a comma between")
    }
}

/// A limit for each day.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    /// `None` for the whole gateway.
    pub agent: Option<String>,
    pub limit: Limit,
    /// Chat turns count towards it too, and are stopped by it.
    pub chat: bool,
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.agent {
            Some(agent) => write!(f, "`budget` under [agents.{agent}]"),
            None => f.write_str("`budget` under [gateway]"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Standing {
    #[serde(flatten)]
    pub budget: Budget,
    pub used: Used,
}

impl Standing {
    pub fn is_used_up(&self) -> bool {
        self.budget.limit.share(self.used).0 >= 1.0
    }

    pub fn describe(&self) -> String {
        format!("the daily {} is at {}", self.budget, self.budget.limit.share(self.used).1)
    }

    /// The notice that is due, and a key by which it is sent only once.
    pub fn notice(&self) -> Option<(String, Notice)> {
        let (mark, meaning) = match self.budget.limit.share(self.used).0 {
            1.0.. => (
                "is used up",
                "Until midnight, or until you raise it, recurring turns are skipped, and one-shots and events wait.",
            ),
            WARNED_AT.. => ("is over 80% used", "At the limit, the work that it covers stops until midnight."),
            _ => return None,
        };
        let text = format!("A budget {mark}: {}. {meaning}\nSee `tend usage --by job`.", self.describe());
        let Budget { agent, limit: Limit { tokens, cost }, .. } = &self.budget;
        let key = serde_json::json!([agent, tokens, cost, mark]).to_string();
        Some((key, Notice::new(Audience::Owner, text)))
    }
}

/// Whom a call is charged to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Payer {
    /// The local date.
    pub day: String,
    pub model: String,
    pub agent: String,
    pub is_chat: bool,
    pub lineage: Lineage,
    pub goal: Option<GoalId>,
}

impl Payer {
    pub fn is_under(&self, budget: &Budget) -> bool {
        (budget.chat || !self.is_chat)
            && budget.agent.as_ref().is_none_or(|agent| [&self.agent, &self.lineage.agent].contains(&agent))
    }
}

/// A payer, and the limits that its calls are checked against.
#[derive(Clone, Debug)]
pub struct Account {
    pub payer: Payer,
    pub day_ends_at: Moment,
    /// For the first run of the lineage, with all that it started.
    pub run_limit: Option<Limit>,
    pub budgets: Vec<Budget>,
    pub caller: Caller,
}

impl Account {
    pub fn limits_cost(&self) -> bool {
        self.budgets.iter().map(|budget| budget.limit).chain(self.run_limit).any(|limit| limit.cost.is_some())
    }
}

#[derive(Clone, Debug)]
pub enum Overdrawn {
    Day(Standing),
    Run(Limit, Used),
    Goal(Refusal),
}

impl Overdrawn {
    pub fn cause(&self) -> String {
        match self {
            Self::Run(limit, used) => format!("it has used its job's `budget`: {}", limit.share(*used).1),
            Self::Goal(Refusal::Held) => "its goal has changed".to_owned(),
            Self::Goal(Refusal::UsedUp(budget)) => format!("its goal has reached its limit on {budget}"),
            Self::Day(standing) => standing.describe(),
        }
    }

    /// `None` where the run waits for the next day, since nothing else will do its work.
    pub fn ending(&self, run: &OpenRun, now: Moment) -> Option<Ending> {
        let cause = self.cause();
        match self {
            Self::Goal(Refusal::Held) => return Some(Ending::goal_changed()),
            Self::Run(..) | Self::Goal(_) => return Some(Ending::failed(Reason::Budget, cause)),
            Self::Day(_) => {}
        }
        match run.origin {
            _ if latest_start(run).is_some_and(|at| at <= now) => Some(Ending::failed(Reason::Budget, cause)),
            _ if run.once || !run.events.is_empty() || run.plan.goal.is_some() => None,
            Origin::Wake | Origin::Backfill | Origin::Restart => None,
            origin if origin.is_an_event() => None,
            origin if origin.is_timed() && run.payload_steps().is_empty() => {
                Some(Ending::skipped(Reason::Budget, Some(cause)))
            }
            _ => Some(Ending::failed(Reason::Budget, cause)),
        }
    }
}

/// When a run that a daily budget has stopped is tried again.
pub fn next_try(run: &OpenRun, day_ends_at: Moment) -> Moment {
    latest_start(run).map_or(day_ends_at, |at| at.min(day_ends_at))
}

/// A run gives its system events up when the oldest is due to go to the owner. Otherwise such runs would pile up
/// without end wherever each day brings more events than its budget pays for.
fn latest_start(run: &OpenRun) -> Option<Moment> {
    let oldest = run.events.iter().map(|event| event.created_at).min();
    oldest.filter(|_| run.plan.goal.is_none()).map(|at| at + event::LONGEST_WAIT)
}
