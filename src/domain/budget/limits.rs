//! Limits on tokens and cost, and what happens to a turn that reaches one.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    lineage::Lineage,
    spend::{Cost, Spend},
};
use crate::domain::{
    base::id::GoalId,
    message::notice::{Audience, Notice},
};

/// The gateway's daily token limit if the config sets none.
pub const DEFAULT_DAILY_TOKENS: i64 = 20_000_000;
/// The fraction of a daily budget at which the owner is warned.
const WARNING_FRACTION: f64 = 0.8;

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
    pub fn plus(self, more: Spend) -> Self {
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

    /// Returns the used fraction of the token limit or the cost limit, whichever is higher, and a description of it.
    pub fn fraction_used(self, used: Used) -> (f64, String) {
        let tokens =
            self.tokens.map(|max| (used.tokens as f64 / max as f64, format!("{} of {max} tokens", used.tokens)));
        let cost = self.cost.map(|max| (used.cost.0 as f64 / max.0 as f64, format!("{} of {max} in cost", used.cost)));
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

/// A daily limit on tokens or cost.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    /// The agent that the budget applies to. A budget without an agent applies to the whole gateway.
    pub agent: Option<String>,
    pub limit: Limit,
    /// Whether chat turns also count towards the budget and are stopped by it.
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
pub struct BudgetUsage {
    #[serde(flatten)]
    pub budget: Budget,
    pub used: Used,
}

impl BudgetUsage {
    pub fn is_used_up(&self) -> bool {
        self.budget.limit.fraction_used(self.used).0 >= 1.0
    }

    pub fn describe(&self) -> String {
        format!("the daily {} is at {}", self.budget, self.budget.limit.fraction_used(self.used).1)
    }

    /// Returns the notice that is due at this level of usage, if any, with a key that ensures it is sent only once.
    pub fn notice(&self) -> Option<(String, Notice)> {
        let (mark, meaning) = match self.budget.limit.fraction_used(self.used).0 {
            1.0.. => (
                "is used up",
                "Until midnight, or until you raise it, recurring turns are skipped, and one-shots and events wait.",
            ),
            WARNING_FRACTION.. => ("is over 80% used", "At the limit, the work that it covers stops until midnight."),
            _ => return None,
        };
        let text = format!("A budget {mark}: {}. {meaning}\nSee `tend usage --by job`.", self.describe());
        let Budget { agent, limit: Limit { tokens, cost }, .. } = &self.budget;
        let key = serde_json::json!([agent, tokens, cost, mark]).to_string();
        Some((key, Notice::new(Audience::Owner, text)))
    }
}

/// Identifies the day, model, agent, lineage and goal that a model call is charged to.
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
    /// Returns whether `budget` applies to this payer's calls.
    pub fn is_covered_by(&self, budget: &Budget) -> bool {
        (budget.chat || !self.is_chat)
            && budget.agent.as_ref().is_none_or(|agent| [&self.agent, &self.lineage.agent].contains(&agent))
    }
}
