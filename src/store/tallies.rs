//! Stores the counters behind the metrics. A counter is updated in the same commit as the event that it counts, so a
//! crash neither loses a count nor resets a counter.

use super::{Result, Store, tx::Tx};
use crate::{
    calendar::Span,
    domain::{
        run::Status,
        spend::{Spend, Tokens},
        tally::{LATENESS_BOUNDS_MILLIS, Tallies, Tally},
    },
};

impl Store {
    pub async fn tallies(&self) -> Result<Tallies> {
        self.read(|tx: &Tx| {
            let rows = tx.all("SELECT * FROM tallies", &[], |row| {
                Ok((row.get("name")?, row.get("label")?, row.get("value")?))
            })?;
            let mut counters = Tallies::default();
            rows.into_iter().for_each(|(counter, label, value)| counters.set(counter, label, value));
            Ok(counters)
        })
        .await
    }
}

pub(super) fn add(tx: &Tx, counter: Tally, label: &str, amount: i64) -> Result<()> {
    tx.fenced(
        "INSERT INTO tallies (name, label, value) VALUES ($1, $2, $3)
         ON CONFLICT (name, label) DO UPDATE SET value = tallies.value + $3",
        &[&counter, &label, &amount],
    )
}

/// Counts `count` runs that ended with `status`.
pub(super) fn ended(tx: &Tx, status: Status, count: i64) -> Result<()> {
    add(tx, Tally::Ended, status.word(), count)
}

/// Adds the start delay of one run to the histogram of lateness.
pub(super) fn started_late(tx: &Tx, delay: Span) -> Result<()> {
    let millis = delay.millis().max(0);
    let bound = LATENESS_BOUNDS_MILLIS.iter().find(|&&bound| millis <= bound);
    add(tx, Tally::Late, &bound.map(i64::to_string).unwrap_or_default(), 1)?;
    add(tx, Tally::LateMillis, "", millis)
}

/// Counts one call to `model`, with its tokens and cost.
pub(super) fn spent(tx: &Tx, model: &str, Spend { tokens, cost, .. }: Spend) -> Result<()> {
    let Tokens { input, cached, output, .. } = tokens;
    let counts =
        [(Tally::Calls, 1), (Tally::InputTokens, input), (Tally::CachedTokens, cached), (Tally::OutputTokens, output)];
    let cost = cost.map(|cost| (Tally::Cost, cost.0));
    counts.into_iter().chain(cost).try_for_each(|(counter, amount)| add(tx, counter, model, amount))
}
