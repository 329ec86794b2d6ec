//! The counters behind the metrics. Each is committed with what it counts, so a crash never loses or resets one.

use crate::{
    calendar::Span,
    domain::{
        budget::{
            counters::{LATENESS_BOUNDS_MILLIS, Tally},
            spend::{Spend, Tokens},
        },
        run::Status,
    },
    store::{Result, db::tx::Tx},
};

pub fn add(tx: &Tx, counter: Tally, label: &str, amount: i64) -> Result<()> {
    tx.fenced(
        "INSERT INTO tallies (name, label, value) VALUES ($1, $2, $3)
         ON CONFLICT (name, label) DO UPDATE SET value = tallies.value + $3",
        &[&counter, &label, &amount],
    )
}

/// Counts `count` runs that ended with `status`.
pub fn ended(tx: &Tx, status: Status, count: i64) -> Result<()> {
    add(tx, Tally::Ended, status.word(), count)
}

/// Adds the start delay of one run to the histogram of lateness.
pub fn started_late(tx: &Tx, delay: Span) -> Result<()> {
    let millis = delay.millis().max(0);
    let bound = LATENESS_BOUNDS_MILLIS.iter().find(|&&bound| millis <= bound);
    add(tx, Tally::Late, &bound.map(i64::to_string).unwrap_or_default(), 1)?;
    add(tx, Tally::LateMillis, "", millis)
}

/// Counts one call to `model`, with its tokens and cost.
pub fn spent(tx: &Tx, model: &str, Spend { tokens, cost, .. }: Spend) -> Result<()> {
    let Tokens { input, cached, output, .. } = tokens;
    let counts =
        [(Tally::Calls, 1), (Tally::InputTokens, input), (Tally::CachedTokens, cached), (Tally::OutputTokens, output)];
    let cost = cost.map(|cost| (Tally::Cost, cost.0));
    counts.into_iter().chain(cost).try_for_each(|(counter, amount)| add(tx, counter, model, amount))
}
