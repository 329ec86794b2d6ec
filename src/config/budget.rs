//! Parses and validates the `budget` of the gateway or of an agent.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::domain::{
    base::problem::BadKey,
    budget::{
        limits::{Budget, DEFAULT_DAILY_TOKENS, Limit},
        spend::Cost,
    },
};

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a budget such as { daily_tokens = 1_000_000, daily_cost = 5.0 }")]
pub struct BudgetConfig {
    daily_tokens: Option<i64>,
    daily_cost: Option<Cost>,
    chat: bool,
}

impl BudgetConfig {
    /// Resolves the gateway's budget, which always has a token limit.
    pub fn for_gateway(self) -> Result<Budget, BadKey> {
        Self { daily_tokens: self.daily_tokens.or(Some(DEFAULT_DAILY_TOKENS)), ..self }.resolve(None)
    }

    pub fn resolve(self, agent: Option<&str>) -> Result<Budget, BadKey> {
        let limit = Limit { tokens: self.daily_tokens, cost: self.daily_cost };
        limit.check().map_err(BadKey::at("budget"))?;
        Ok(Budget { agent: agent.map(str::to_owned), limit, chat: self.chat })
    }
}
