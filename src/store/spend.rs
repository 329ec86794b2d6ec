//! Records the tokens and cost of model calls, and checks them against budgets. A call is charged in the commit that
//! ends it, or at its estimate if it never ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Page, Paging, Result, Store, goal_runs, notices, page::Item, tallies, tx::Tx};
use crate::{
    calendar::Day,
    domain::{
        budget::{Account, Budget, Overdrawn, Payer, Standing, Used},
        id::RunId,
        spend::{Cost, Grouping, Spend},
    },
};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// The day, job, agent or model that this row sums up.
    pub name: String,
    pub calls: i64,
    pub input: i64,
    pub cached: i64,
    pub output: i64,
    pub tokens: i64,
    /// The cost of the calls to models that have a price.
    pub cost: Option<Cost>,
}

impl Store {
    /// Returns a page of the usage from the day `since` onwards. Days are ordered newest first, and other groups by
    /// their tokens, highest first.
    pub async fn usage(&self, by: Grouping, since: Day, paging: Paging) -> Result<Page<Usage>> {
        self.read(move |tx: &Tx| {
            paging.fill(
                tx,
                "SELECT * FROM (SELECT *, row_number() OVER (ORDER BY CASE WHEN $1 = 'day' THEN name END DESC, tokens DESC, name) AS seq
                 FROM (SELECT CASE $1 WHEN 'day' THEN day WHEN 'agent' THEN agent WHEN 'model' THEN model
                                      ELSE CASE WHEN job <> '' THEN job WHEN is_chat THEN '(chat)' ELSE '(no job)' END END AS name,
                              CAST(sum(calls) AS BIGINT) AS calls, CAST(sum(input) AS BIGINT) AS input,
                              CAST(sum(cached) AS BIGINT) AS cached, CAST(sum(output) AS BIGINT) AS output,
                              CAST(sum(input + output) AS BIGINT) AS tokens, CAST(sum(cost) AS BIGINT) AS cost
                       FROM spend WHERE day >= $2 GROUP BY 1) AS sums) AS ranked
                 WHERE seq > $3 ORDER BY seq LIMIT $4",
                &[&by.word(), &since.date.to_string(), &paging.number()?.unwrap_or(0), &paging.rows()],
                |row| {
                    let usage = Usage {
                        name: row.get("name")?,
                        calls: row.get("calls")?,
                        input: row.get("input")?,
                        cached: row.get("cached")?,
                        output: row.get("output")?,
                        tokens: row.get("tokens")?,
                        cost: row.get("cost")?,
                    };
                    Item::by_seq(row, 0, usage)
                },
            )
        })
        .await
    }

    /// Returns how much of each budget was used on `day`.
    pub async fn standings(&self, budgets: Vec<Budget>, day: Day) -> Result<Vec<Standing>> {
        self.read(move |tx: &Tx| budgets.iter().map(|budget| standing(tx, budget, &day.date.to_string())).collect())
            .await
    }
}

/// Returns the first limit that forbids another model call: the goal's, the run's or a daily budget. Notifies the
/// owner, once a day, of a daily budget that is used up.
pub(super) fn overdrawn(tx: &Tx, account: &Account) -> Result<Option<Overdrawn>> {
    if let Some(goal) = &account.payer.goal
        && let Some(refusal) = goal_runs::refusal(tx, goal, account.caller)?
    {
        return Ok(Some(Overdrawn::Goal(refusal)));
    }
    let exceeded = limit_reached(tx, account, Spend::default())?;
    if let Some(Overdrawn::Day(usage)) = &exceeded {
        warn(tx, usage, &account.payer.day)?;
    }
    Ok(exceeded)
}

/// Returns the run's limit or the first daily budget that is used up, counting `unpaid` on top of what has been
/// charged.
pub(super) fn limit_reached(tx: &Tx, account: &Account, unpaid: Spend) -> Result<Option<Overdrawn>> {
    if let Some(limit) = account.run_limit {
        let used = used(tx, "SELECT tokens, cost FROM runs WHERE id = $1", &[&account.payer.lineage.root])?.and(unpaid);
        if limit.share(used).0 >= 1.0 {
            return Ok(Some(Overdrawn::Run(limit, used)));
        }
    }
    let with_unpaid = |usage: Standing| Standing { used: usage.used.and(unpaid), ..usage };
    Ok(standings(tx, account)?.into_iter().map(with_unpaid).find(Standing::is_used_up).map(Overdrawn::Day))
}

/// Charges the model call that a run left unfinished, at its estimate. Call this only after the attempt has ended.
pub(super) fn charge_unfinished(tx: &Tx, run: &RunId) -> Result<()> {
    let unpaid = "SELECT payer, usage FROM steps WHERE run = $1 AND payer IS NOT NULL";
    let unpaid = tx.all(unpaid, &[run], |row| Ok(row.json("payer").ok().zip(row.json("usage").ok())))?;
    unpaid.into_iter().flatten().try_for_each(|(payer, estimate)| charge(tx, &payer, run, estimate))
}

/// Charges the run's one unpaid model call to the day's spend, the run, the first run of its lineage, the counters and
/// its goal.
pub(super) fn charge(tx: &Tx, payer: &Payer, run: &RunId, spend @ Spend { tokens, cost, .. }: Spend) -> Result<()> {
    let Payer { day, model, agent, is_chat, lineage, goal } = payer;
    let job = lineage.job.as_deref().unwrap_or_default();
    tx.fenced("UPDATE steps SET payer = NULL WHERE run = $1 AND payer IS NOT NULL", &[run])?;
    tx.execute(
        "INSERT INTO spend (day, agent, for_agent, job, model, is_chat, calls, input, cached, output, cost)
         VALUES ($1, $2, $3, $4, $5, $6, 1, $7, $8, $9, $10)
         ON CONFLICT (day, agent, for_agent, job, model, is_chat) DO UPDATE
         SET calls = spend.calls + 1, input = spend.input + $7, cached = spend.cached + $8, output = spend.output + $9,
             cost = coalesce(spend.cost + $10, spend.cost, $10)",
        &[day, agent, &lineage.agent, &job, model, is_chat, &tokens.input, &tokens.cached, &tokens.output, &cost],
    )?;
    tx.execute(
        "UPDATE runs SET tokens = tokens + $3, cost = coalesce(cost + $4, cost, $4) WHERE id IN ($1, $2)",
        &[run, &lineage.root, &tokens.total(), &cost],
    )?;
    tallies::spent(tx, model, spend)?;
    goal.iter().try_for_each(|goal| goal_runs::charge(tx, goal, spend))
}

/// Notifies the owner of each of the account's budgets that has newly reached its warning threshold or its limit.
pub(super) fn watch(tx: &Tx, account: &Account) -> Result<()> {
    standings(tx, account)?.iter().try_for_each(|usage| warn(tx, usage, &account.payer.day))
}

/// Sends the notice that a budget's usage calls for, unless the same notice was already sent on `day`.
fn warn(tx: &Tx, usage: &Standing, day: &str) -> Result<()> {
    let Some((key, notice)) = usage.notice() else { return Ok(()) };
    let first_time = "INSERT INTO budget_notices (day, key) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    if tx.execute(first_time, &[&day, &key])? { notices::send(tx, &notice) } else { Ok(()) }
}

fn standings(tx: &Tx, account: &Account) -> Result<Vec<Standing>> {
    account.budgets.iter().map(|budget| standing(tx, budget, &account.payer.day)).collect()
}

/// Returns how much of `budget` was used on `day`.
pub(super) fn standing(tx: &Tx, budget: &Budget, day: &str) -> Result<Standing> {
    let sums = "SELECT CAST(sum(input + output) AS BIGINT) AS tokens, CAST(sum(cost) AS BIGINT) AS cost FROM spend
                WHERE day = $1 AND coalesce($2, agent) IN (agent, for_agent) AND ($3 OR NOT is_chat)";
    Ok(Standing { budget: budget.clone(), used: used(tx, sums, &[&day, &budget.agent, &budget.chat])? })
}

/// Runs a query that selects `tokens` and `cost`. A null or a missing row counts as zero.
fn used(tx: &Tx, sql: &str, params: super::tx::Params) -> Result<Used> {
    let used = tx.first(sql, params, |row| {
        Ok(Used {
            tokens: row.get::<Option<_>>("tokens")?.unwrap_or_default(),
            cost: row.get::<Option<_>>("cost")?.unwrap_or_default(),
        })
    });
    used.map(Option::unwrap_or_default)
}
