//! Chooses which stored output to prune when there is too much of it.

use std::{cmp::Reverse, collections::HashMap};

use super::retention::Retention;
use crate::{calendar::Timestamp, domain::base::id::RunId};

/// Output is pruned in steps of this share of its limit, so that pruning is rare.
const OUTPUT_STEP_DIVISOR: usize = 64;
/// The newest output is safe from pruning up to this share of the limit, however much older output is still needed.
const NEW_OUTPUT_DIVISOR: usize = 4;

/// A stored output that no open work needs.
#[derive(Clone, Debug)]
pub struct PrunableOutput {
    pub seq: i64,
    pub bytes: usize,
    pub run: RunId,
    /// The run's job, if both still exist.
    pub job: Option<String>,
    /// When its run ended, or `None` if the run has been deleted.
    pub ended_at: Option<Timestamp>,
    /// Whether a person might still retry its delivery, or replay the event that it is.
    pub is_retryable: bool,
}

/// Returns by how many steps `total` is over `limit`. Pruning is due whenever this number rises.
pub fn output_steps_over_limit(total: usize, limit: usize) -> usize {
    total.saturating_sub(limit).div_ceil(limit.div_ceil(OUTPUT_STEP_DIVISOR))
}

/// Chooses the outputs whose pruning brings `total` to a step below the limit, or as near to that as is allowed.
///
/// The oldest go first, but those of each job's latest runs go only after all others, and then from the job that has
/// the most. Those that might be retried come last, and the newest are never chosen. Age counts from the end of the
/// run, or a long run's output would be the oldest as soon as it ends.
pub fn outputs_to_prune(mut outputs: Vec<PrunableOutput>, mut total: usize, limits: Retention) -> Vec<PrunableOutput> {
    outputs.sort_by_key(|output| (output.ended_at, output.seq));
    let newer_bytes = newer_bytes_of_job(&outputs, limits.latest_runs);
    let limit = limits.output_bytes;
    let mut room_for_new = limit / NEW_OUTPUT_DIVISOR;
    while let Some(newest) = outputs.pop_if(|output| output.bytes <= room_for_new) {
        room_for_new -= newest.bytes;
    }
    outputs.sort_by_cached_key(|output| (output.is_retryable, newer_bytes.get(&output.seq).copied().map(Reverse)));
    outputs.retain(|output| {
        let is_too_much = total > limit - limit / OUTPUT_STEP_DIVISOR;
        total = total.saturating_sub(output.bytes);
        is_too_much
    });
    outputs
}

/// Returns, for each output of the latest runs of a job, how many bytes of newer output that job has. The keys are the
/// outputs' `seq`. `outputs` must be in order of age, oldest first.
fn newer_bytes_of_job(outputs: &[PrunableOutput], latest_runs: usize) -> HashMap<i64, usize> {
    let (mut newer_bytes, mut seen) = (HashMap::new(), HashMap::new());
    for output in outputs.iter().rev() {
        let Some(job) = &output.job else { continue };
        let (runs, bytes, last_run) = seen.entry(job).or_insert((1, 0, &output.run));
        *runs += usize::from(*last_run != &output.run);
        if *runs <= latest_runs {
            newer_bytes.insert(output.seq, *bytes);
        }
        (*bytes, *last_run) = (*bytes + output.bytes, &output.run);
    }
    newer_bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::gateway::retention::RetentionConfig;

    fn output(seq: i64, job: Option<&str>) -> PrunableOutput {
        let (run, ended_at) = (format!("run_{seq}").parse().unwrap(), Some(Timestamp::from_seconds(seq)));
        PrunableOutput { seq, bytes: 100, run, job: job.map(str::to_owned), ended_at, is_retryable: false }
    }

    fn chosen(outputs: &[PrunableOutput], total: usize) -> Vec<i64> {
        let limits = Retention { output_bytes: 640, latest_runs: 3, ..RetentionConfig::default().limits() };
        outputs_to_prune(outputs.to_vec(), total, limits).iter().map(|it| it.seq).collect()
    }

    #[test]
    fn pruning_spares_the_newest_output_however_much_else_is_needed() {
        // The first output belongs to a long run that has just ended. The run of the last one has been deleted.
        let outputs = [
            PrunableOutput { ended_at: Some(Timestamp::from_seconds(9)), ..output(1, None) },
            PrunableOutput { is_retryable: true, ..output(2, None) },
            output(3, None),
            output(4, None),
            PrunableOutput { ended_at: None, ..output(5, None) },
        ];
        for (total, expected) in [(641, &[5][..]), (735, &[5, 3]), (900, &[5, 3, 4]), (1_000_000, &[5, 3, 4, 2])] {
            assert_eq!(chosen(&outputs, total), expected, "{total}");
        }
    }

    #[test]
    fn a_chatty_job_loses_its_own_output_before_a_monthly_one_does() {
        let (monthly, chatty) = (Some("monthly"), Some("chatty"));
        let jobs = [monthly, monthly, chatty, None, chatty, chatty, chatty];
        let outputs: Vec<_> = (1..).zip(jobs).map(|(seq, job)| output(seq, job)).collect();
        assert_eq!(chosen(&outputs, 1_000_000), [3, 4, 5, 1, 6, 2]);
    }

    #[test]
    fn pruning_is_due_at_the_limit_and_then_only_at_each_further_step() {
        assert_eq!([0, 1, 10, 11].map(|excess| output_steps_over_limit(640 + excess, 640)), [0, 1, 1, 2]);
        assert_eq!(output_steps_over_limit(3, 1), 2);
    }
}
