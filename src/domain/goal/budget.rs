//! A goal's budget: its limits, and the accounting of what it has used.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Goal, GoalReason, GoalStatus, GoalUpdate};
use crate::{
    calendar::{At, Timestamp, Zone},
    domain::{
        base::problem::Problem,
        budget::{
            limits::Limit,
            spend::{Cost, Spend},
        },
    },
};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GoalBudget {
    pub turns: i64,
    pub calls: i64,
    pub tokens: Option<i64>,
    pub cost: Option<Cost>,
    pub until: Option<Timestamp>,
}

/// The limits to give a new goal, or the amounts to add to an existing goal's budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct BudgetAmounts {
    /// Number of agent turns
    #[arg(long, value_name = "N")]
    pub turns: Option<u32>,
    /// Number of model calls, including the evaluator's
    #[arg(long, value_name = "N")]
    pub calls: Option<u32>,
    /// Number of tokens, counting both input and output
    #[arg(long, value_name = "N")]
    pub tokens: Option<u32>,
    /// Money, in the currency of the models' `price`
    #[arg(long, value_name = "X")]
    pub cost: Option<Cost>,
    /// A deadline: a delay such as 8h, or a time
    #[arg(long, value_name = "TIME")]
    pub until: Option<At>,
}

impl BudgetAmounts {
    /// Validates the amounts and turns the deadline into an instant. `turns` and `calls` become 0 if they are not
    /// given.
    pub fn resolve(self, now: Timestamp, zone: &Zone) -> Result<GoalBudget, Problem> {
        let (Self { turns, calls, tokens, cost, .. }, until) = (self, self.until.map(|at| at.resolve(now, zone)));
        let zeros = [turns == Some(0), calls == Some(0), tokens == Some(0), cost == Some(Cost(0))];
        if let Some((key, _)) =
            ["turns", "calls", "tokens", "cost"].into_iter().zip(zeros).find(|(_, is_zero)| *is_zero)
        {
            return Err(Problem::invalid("a goal's budget must be more than 0").with_key(&format!("budget.{key}")));
        } else if let Some(at) = until.filter(|&at| at <= now) {
            let cause = format!("the deadline was {}", at.relative_to(now));
            return Err(Problem::invalid(cause)
                .hint("Give a time to come, or a delay such as 8h.")
                .with_key("budget.until"));
        }
        let [turns, calls] = [turns, calls].map(|amount| amount.unwrap_or(0).into());
        Ok(GoalBudget { turns, calls, tokens: tokens.map(i64::from), cost, until })
    }
}

impl GoalBudget {
    pub fn limit(self) -> Limit {
        Limit { tokens: self.tokens, cost: self.cost }
    }
}

/// Who is about to make a model call for a goal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    /// The agent may use only nine tenths of the calls, so that its final work can still be evaluated.
    Agent,
    Evaluator,
}

/// The reason why a goal's run may not make another call.
#[derive(Clone, Debug)]
pub enum CallRefusal {
    /// The goal is not active, or follow-ups are turned off in the config.
    Suspended,
    /// This limit of the budget has been reached.
    LimitReached(GoalReason),
}

impl Goal {
    /// Returns the limit that prevents another segment, if there is one.
    pub fn exhausted_limit(&self, now: Timestamp) -> Option<GoalReason> {
        self.limit_blocking_call(Caller::Agent, 0, now)
            .or((self.turns_used >= self.budget.turns).then_some(GoalReason::Turns))
    }

    /// Returns the limit that prevents `caller` from making another model call, if there is one.
    pub(super) fn limit_blocking_call(
        &self,
        caller: Caller,
        calls_in_flight: i64,
        now: Timestamp,
    ) -> Option<GoalReason> {
        let GoalBudget { calls, tokens, cost, until, .. } = self.budget;
        let calls = if caller == Caller::Agent { (calls * 9 / 10).max(1) } else { calls };
        let limits = [
            (GoalReason::Deadline, until.is_some_and(|until| now >= until)),
            (GoalReason::Cost, cost.is_some_and(|limit| self.cost_used.unwrap_or_default() >= limit)),
            (GoalReason::Tokens, tokens.is_some_and(|limit| self.tokens_used >= limit)),
            (GoalReason::Calls, self.calls_used + calls_in_flight >= calls),
        ];
        limits.into_iter().find_map(|(reason, is_reached)| is_reached.then_some(reason))
    }

    /// Adds one model call to the goal's usage. A call that the provider rejected is free, so an outage uses no budget.
    pub fn charge(&mut self, Spend { tokens, cost, estimated }: Spend) {
        self.calls_used += i64::from(estimated || tokens.total() > 0);
        self.tokens_used += tokens.total();
        self.cost_used = cost.map(|cost| Cost(cost.0 + self.cost_used.unwrap_or_default().0)).or(self.cost_used);
    }

    /// Adds `more` to the budget. A limit that the goal did not have before is counted from its current usage.
    pub(super) fn raise_budget(&mut self, more: GoalBudget) {
        let GoalBudget { turns, calls, tokens, cost, until } = self.budget;
        self.budget = GoalBudget {
            turns: turns + more.turns,
            calls: calls + more.calls,
            tokens: more.tokens.map(|more| more + tokens.unwrap_or(self.tokens_used)).or(tokens),
            cost: more.cost.map(|more| Cost(more.0 + cost.or(self.cost_used).unwrap_or_default().0)).or(cost),
            until: more.until.or(until),
        };
    }
}

impl GoalUpdate {
    /// Returns why the call is not allowed, if it is not. This is checked before every call that the goal's runs make.
    pub fn call_refusal(&self, caller: Caller, calls_in_flight: i64, is_frozen: bool) -> Option<CallRefusal> {
        if self.goal.status != GoalStatus::Active || is_frozen && caller == Caller::Agent && !self.state.is_asked {
            return Some(CallRefusal::Suspended);
        }
        self.goal.limit_blocking_call(caller, calls_in_flight, self.now).map(CallRefusal::LimitReached)
    }
}
