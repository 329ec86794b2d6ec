//! The counters behind the metrics. Each is committed with what it counts, so a crash never loses or resets one.

use crate::{
    calendar::TimeDelta,
    domain::{
        budget::{
            counters::{Counter, LATENESS_BOUNDS_MILLIS},
            spend::{Spend, Tokens},
        },
        run::Status,
    },
    store::{Result, db::tx::Tx},
};

pub fn add(tx: &Tx, counter: Counter, label: &str, amount: i64) -> Result<()> {
    tx.fenced(
        "INSERT INTO tallies (name, label, value) VALUES ($1, $2, $3)
         ON CONFLICT (name, label) DO UPDATE SET value = tallies.value + $3",
        &[&counter, &label, &amount],
    )
}

/// Counts `count` runs that ended with `status`.
pub fn count_ended(tx: &Tx, status: Status, count: i64) -> Result<()> {
    add(tx, Counter::Ended, status.as_str(), count)
}

/// Adds the start delay of one run to the histogram of lateness.
pub fn record_lateness(tx: &Tx, delay: TimeDelta) -> Result<()> {
    let millis = delay.millis().max(0);
    let bound = LATENESS_BOUNDS_MILLIS.iter().find(|&&bound| millis <= bound);
    add(tx, Counter::Late, &bound.map(i64::to_string).unwrap_or_default(), 1)?;
    add(tx, Counter::LateMillis, "", millis)
}

/// Counts one call to `model`, with its tokens and cost.
pub fn record_model_call(tx: &Tx, model: &str, Spend { tokens, cost, .. }: Spend) -> Result<()> {
    let Tokens { input, cached, output, .. } = tokens;
    let counts = [
        (Counter::Calls, 1),
        (Counter::InputTokens, input),
        (Counter::CachedTokens, cached),
        (Counter::OutputTokens, output),
    ];
    let cost = cost.map(|cost| (Counter::Cost, cost.0));
    counts.into_iter().chain(cost).try_for_each(|(counter, amount)| add(tx, counter, model, amount))
}
