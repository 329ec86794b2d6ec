//! Compares what has been spent with the budgets, and warns the owner as a budget runs out.

use super::{goals, outbox};
use crate::{
    domain::{
        account::{Account, BudgetExceeded},
        budget::{
            limits::{Budget, BudgetUsage, Used},
            spend::Spend,
        },
    },
    store::{
        Result,
        db::tx::{self, Tx},
    },
};

/// Returns the first limit that forbids another model call: the goal's, the run's or a daily budget. Notifies the
/// owner, once a day, of a daily budget that is used up.
pub fn check_budgets(tx: &Tx, account: &Account) -> Result<Option<BudgetExceeded>> {
    if let Some(goal) = &account.payer.goal
        && let Some(refusal) = goals::call_refusal(tx, goal, account.caller)?
    {
        return Ok(Some(BudgetExceeded::Goal(refusal)));
    }
    let exceeded = limit_reached(tx, account, Spend::default())?;
    if let Some(BudgetExceeded::Day(usage)) = &exceeded {
        notify_once(tx, usage, &account.payer.day)?;
    }
    Ok(exceeded)
}

/// Returns the run's limit or the first daily budget that is used up, counting `unpaid` on top of what has been
/// charged.
pub fn limit_reached(tx: &Tx, account: &Account, unpaid: Spend) -> Result<Option<BudgetExceeded>> {
    if let Some(limit) = account.run_limit {
        let used =
            query_used(tx, "SELECT tokens, cost FROM runs WHERE id = $1", &[&account.payer.lineage.root])?.plus(unpaid);
        if limit.fraction_used(used).0 >= 1.0 {
            return Ok(Some(BudgetExceeded::Run(limit, used)));
        }
    }
    let with_unpaid = |usage: BudgetUsage| BudgetUsage { used: usage.used.plus(unpaid), ..usage };
    Ok(account_usages(tx, account)?.into_iter().map(with_unpaid).find(BudgetUsage::is_used_up).map(BudgetExceeded::Day))
}

/// Notifies the owner of each of the account's budgets that has newly reached its warning threshold or its limit.
pub fn report_budget_thresholds(tx: &Tx, account: &Account) -> Result<()> {
    account_usages(tx, account)?.iter().try_for_each(|usage| notify_once(tx, usage, &account.payer.day))
}

/// Returns how much of `budget` was used on `day`.
pub fn budget_usage(tx: &Tx, budget: &Budget, day: &str) -> Result<BudgetUsage> {
    let sums = "SELECT CAST(sum(input + output) AS BIGINT) AS tokens, CAST(sum(cost) AS BIGINT) AS cost FROM spend
                WHERE day = $1 AND coalesce($2, agent) IN (agent, for_agent) AND ($3 OR NOT is_chat)";
    Ok(BudgetUsage { budget: budget.clone(), used: query_used(tx, sums, &[&day, &budget.agent, &budget.chat])? })
}

/// Sends the notice that a budget's usage calls for, unless the same notice was already sent on `day`.
fn notify_once(tx: &Tx, usage: &BudgetUsage, day: &str) -> Result<()> {
    let Some((key, notice)) = usage.notice() else { return Ok(()) };
    let first_time = "INSERT INTO budget_notices (day, key) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    if tx.execute(first_time, &[&day, &key])? { outbox::notify(tx, &notice) } else { Ok(()) }
}

fn account_usages(tx: &Tx, account: &Account) -> Result<Vec<BudgetUsage>> {
    account.budgets.iter().map(|budget| budget_usage(tx, budget, &account.payer.day)).collect()
}

/// Runs a query that selects `tokens` and `cost`. A null or a missing row counts as zero.
fn query_used(tx: &Tx, sql: &str, params: tx::Params) -> Result<Used> {
    let used = tx.first(sql, params, |row| {
        Ok(Used {
            tokens: row.get::<Option<_>>("tokens")?.unwrap_or_default(),
            cost: row.get::<Option<_>>("cost")?.unwrap_or_default(),
        })
    });
    used.map(Option::unwrap_or_default)
}
