//! Sums up a job's latest runs, and predicts its next runs from them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    calendar::TimeDelta,
    domain::{
        budget::{
            limits::Used,
            spend::{Cost, Price, Spend, Tokens},
        },
        run::{Status, end::RunEnd},
    },
};

/// A prediction rests on at most this many of a job's latest runs, so that it follows a job whose work has grown.
pub const MAX_PAST_RUNS: usize = 30;

/// The ways in which a run can end, as far as they matter to a forecast.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    WithOutput,
    Quiet,
    Failed,
    /// The run's gate declined it, or it was a heartbeat with nothing to check.
    Declined,
    Replaced,
}

impl Ending {
    pub fn to_run_end(self) -> RunEnd {
        let status = match self {
            Self::WithOutput | Self::Quiet => Status::Succeeded,
            Self::Failed => Status::Failed,
            Self::Declined => Status::Skipped,
            Self::Replaced => Status::Cancelled,
        };
        RunEnd { status, ..RunEnd::succeeded((self == Self::WithOutput).then(|| "output".to_owned())) }
    }
}

pub struct PastRun {
    pub ending: Ending,
    pub duration: TimeDelta,
    pub tokens: i64,
    pub cost: Option<Cost>,
}

/// A summary of the latest runs of one job.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct History {
    pub runs: i64,
    pub declined: i64,
    pub failed: i64,
    /// The failed runs that spent no tokens, which say nothing of what a run spends.
    pub failed_unspent: i64,
    pub quiet: i64,
    /// The median and the longest duration of the runs that were not declined.
    pub duration: TimeDelta,
    pub longest: TimeDelta,
    pub declined_duration: TimeDelta,
    /// The sums over all the runs.
    pub tokens: i64,
    pub cost: Option<Cost>,
    /// All the tokens that the job has used. Their proportions are needed to apply another price.
    pub token_mix: Tokens,
}

impl History {
    pub fn of(runs: &[PastRun], token_mix: Tokens) -> Self {
        let count = |ending| runs.iter().filter(|run| run.ending == ending).count() as i64;
        let [worked, declined] = [false, true].map(|is_declined| {
            let chosen = runs.iter().filter(|run| (run.ending == Ending::Declined) == is_declined);
            let mut durations: Vec<_> = chosen.map(|run| run.duration.max(TimeDelta::ZERO)).collect();
            durations.sort_unstable();
            durations
        });
        let median = |sorted: &[TimeDelta]| sorted.get(sorted.len() / 2).copied().unwrap_or_default();
        Self {
            runs: runs.len() as i64,
            declined: count(Ending::Declined),
            failed: count(Ending::Failed),
            failed_unspent: runs.iter().filter(|run| run.ending == Ending::Failed && run.tokens == 0).count() as i64,
            quiet: count(Ending::Quiet),
            duration: median(&worked),
            longest: worked.last().copied().unwrap_or_default(),
            declined_duration: median(&declined),
            tokens: runs.iter().map(|run| run.tokens).sum(),
            cost: runs.iter().filter_map(|run| run.cost).reduce(|sum, cost| Cost(sum.0.saturating_add(cost.0))),
            token_mix,
        }
    }

    pub fn worked(&self) -> i64 {
        self.runs - self.declined
    }

    /// Returns the number of past runs that a prediction of the spend rests on.
    pub fn spend_basis(&self) -> i64 {
        if self.tokens == 0 && self.failed_unspent > 0 { 0 } else { self.runs - self.failed_unspent }
    }

    /// Returns the history without the declined runs, for a job that loses its gate.
    pub fn without_gate(self) -> Self {
        Self { runs: self.worked(), declined: 0, ..self }
    }

    /// Returns the history with the cost that its tokens would have had at `price`.
    pub fn repriced(self, price: Option<Price>) -> Self {
        let share = self.tokens as f64 / self.token_mix.total().max(1) as f64;
        let cost = Spend::of(self.token_mix, price, false).cost;
        Self { cost: cost.map(|cost| Cost((cost.0 as f64 * share).round() as i64)), ..self }
    }

    /// Returns what `count` runs would spend. Declined runs lower the mean, as they spend nothing.
    pub fn spend_of(&self, count: i64) -> Used {
        let scale = |sum: i64| (sum as f64 * count as f64 / self.spend_basis().max(1) as f64).round() as i64;
        Used { tokens: scale(self.tokens), cost: Cost(scale(self.cost.unwrap_or_default().0)) }
    }

    /// Predicts the end and the duration of the run with this index. Each kind of end keeps its past share, spread
    /// evenly. A job with no history succeeds at once.
    pub fn predict(&self, index: i64) -> (Ending, TimeDelta) {
        let (mut index, mut among) = (index, self.runs);
        for (ending, count, duration) in [
            (Ending::Declined, self.declined, self.declined_duration),
            (Ending::Failed, self.failed, self.duration),
            (Ending::Quiet, self.quiet, self.duration),
        ] {
            if count > 0 && among > 0 {
                let [before, after] = [index, index + 1].map(|runs| (runs * count + among / 2) / among);
                if after > before {
                    return (ending, duration);
                }
                (index, among) = (index - before, among - count);
            }
        }
        (Ending::WithOutput, self.duration)
    }
}

#[cfg(test)]
mod tests {
    use super::{Ending::*, *};

    fn history(runs: &[(Ending, i64, i64)]) -> History {
        let run = |&(ending, seconds, tokens)| PastRun {
            ending,
            duration: TimeDelta::seconds(seconds),
            tokens,
            cost: Some(Cost(tokens)),
        };
        History::of(&runs.iter().map(run).collect::<Vec<_>>(), Tokens { input: 900, output: 100, ..Tokens::default() })
    }

    #[test]
    fn each_kind_of_end_keeps_its_share_and_one_slow_run_does_not_set_the_duration() {
        let history =
            history(&[(Declined, 1, 0), (Declined, 1, 0), (Failed, 900, 0), (Quiet, 20, 0), (WithOutput, 10, 0)]);
        for (ending, seconds, expected) in [(Declined, 1, 40), (Failed, 20, 20), (Quiet, 20, 20), (WithOutput, 20, 20)]
        {
            let predicted = (0..100).filter(|&index| history.predict(index) == (ending, TimeDelta::seconds(seconds)));
            assert_eq!(predicted.count(), expected, "{ending:?}");
        }
        assert_eq!(history.longest, TimeDelta::seconds(900));
    }

    #[test]
    fn a_failure_that_spent_nothing_does_not_make_a_job_look_cheap() {
        assert_eq!(history(&[(Failed, 1, 0), (Failed, 1, 200), (WithOutput, 9, 400)]).spend_of(10).tokens, 3000);
        assert_eq!(history(&[(Failed, 1, 0), (Declined, 1, 0)]).spend_basis(), 0);
    }

    #[test]
    fn the_spend_follows_the_gate_and_the_price() {
        let gated = history(&[(Declined, 1, 0), (Declined, 1, 0), (Declined, 1, 0), (WithOutput, 9, 400)]);
        assert_eq!(gated.spend_of(10).tokens, 1000);
        assert_eq!(gated.clone().without_gate().spend_of(10).tokens, 4000);
        let price = toml::from_str("input = 1000\noutput = 11000").ok();
        assert_eq!(f64::from(gated.clone().repriced(price).spend_of(10).cost), 2.0);
        assert_eq!(gated.repriced(None).cost, None);
    }
}
