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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::base::id::RunId;

    fn limit(text: &str) -> Limit {
        text.parse().unwrap()
    }

    fn usage(of: &str, tokens: i64, cost: &str) -> BudgetUsage {
        let budget = Budget { agent: None, limit: limit(of), chat: false };
        BudgetUsage { budget, used: Used { tokens, cost: cost.parse().unwrap() } }
    }

    #[test]
    fn a_limit_needs_a_known_key_and_a_positive_amount() {
        for (text, is_valid) in [
            ("tokens=1", true),
            ("{ tokens = 50000, cost = 0.25 }", true),
            ("", false),
            ("tokens=0", false),
            ("tokens=-1", false),
            ("tokens=1, cost=0", false),
            ("calls=1", false),
        ] {
            assert_eq!(text.parse::<Limit>().is_ok_and(|limit| limit.check().is_ok()), is_valid, "{text}");
        }
    }

    #[test]
    fn a_budget_is_used_up_as_soon_as_either_of_its_limits_is_reached() {
        for (usage, is_used_up, nearest_limit) in [
            (usage("tokens=100", 99, "50"), false, "99 of 100 tokens"),
            (usage("tokens=100, cost=2", 100, "1"), true, "100 of 100 tokens"),
            (usage("tokens=100, cost=2", 10, "1"), false, "1.00 of 2.00 in cost"),
            (usage("tokens=100, cost=2", 10, "2"), true, "2.00 of 2.00 in cost"),
        ] {
            assert_eq!(usage.is_used_up(), is_used_up, "{usage:?}");
            assert_eq!(usage.describe(), format!("the daily `budget` under [gateway] is at {nearest_limit}"));
        }
    }

    #[test]
    fn the_owner_is_warned_at_four_fifths_and_told_at_the_limit() {
        let (warning, used_up) = (Some("A budget is over 80% used"), Some("A budget is used up"));
        for (tokens, expected) in [(79, None), (80, warning), (99, warning), (100, used_up), (150, used_up)] {
            let notice = usage("tokens=100", tokens, "0").notice();
            assert_eq!(notice.as_ref().and_then(|(_, notice)| notice.text.split(':').next()), expected, "{tokens}");
        }
    }

    #[test]
    fn a_notice_is_repeated_only_for_a_new_level_or_a_new_limit() {
        let key = |of, tokens| usage(of, tokens, "0").notice().unwrap().0;
        for (of, tokens, is_repeated) in
            [("tokens=100", 95, false), ("tokens=100", 100, true), ("tokens=110", 95, true)]
        {
            assert_eq!(key(of, tokens) != key("tokens=100", 80), is_repeated, "{tokens} of {of}");
        }
    }

    #[test]
    fn a_budget_covers_its_agent_and_that_agents_subagents_but_chat_only_if_it_says_so() {
        for (agent, chat, is_chat, is_covered) in [
            (None, false, false, true),
            (None, false, true, false),
            (None, true, true, true),
            (Some("helper"), false, false, true),
            (Some("main"), false, false, true),
            (Some("other"), true, false, false),
        ] {
            let lineage = Lineage { root: RunId::random(), job: None, agent: "main".to_owned(), depth: 1, rounds: 0 };
            let (day, model) = ("2027-01-15".to_owned(), "big".to_owned());
            let payer = Payer { day, model, agent: "helper".to_owned(), is_chat, lineage, goal: None };
            let budget = Budget { agent: agent.map(str::to_owned), limit: limit("tokens=100"), chat };
            assert_eq!(payer.is_covered_by(&budget), is_covered, "{budget:?}, is_chat: {is_chat}");
        }
    }
}
