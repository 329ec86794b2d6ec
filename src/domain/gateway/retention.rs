//! How long history is kept, and how much of it. `prunable_runs` states how these limits apply to runs.

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::base::session_key::{MAIN, SessionKey},
};

/// How long an ended run is kept, unless it still needs a person's attention.
pub const RUN_RETENTION: TimeDelta = TimeDelta::days(7);
/// How long a lost run is kept, unless it still needs a person's attention.
pub const LOST_RUN_RETENTION: TimeDelta = TimeDelta::hours(24);
/// How long to keep messages, job changes, summarised turns, ended goals, jobs that were removed from the config, and
/// runs that need a person's attention.
pub const MAX_RETENTION: TimeDelta = TimeDelta::days(30);
/// How long usage records are kept. This is enough to compare a month with the same month of the previous year.
pub const SPEND_RETENTION: TimeDelta = TimeDelta::days(400);
/// How many runs are kept for each job. Skipped runs are counted separately, with the same limit.
pub const MAX_RUNS_PER_JOB: usize = 2000;
/// How much of what commands have printed is kept in all. Without it, a job that prints a megabyte each minute would
/// take gigabytes.
pub const MAX_OUTPUT_BYTES: usize = 1024 * 1024 * 1024;
/// Output is pruned in steps of this share of its limit, so that pruning is rare.
const OUTPUT_STEP_DIVISOR: usize = 64;
/// The newest output is safe from pruning up to this share of the limit, however much older output is still needed.
const NEW_OUTPUT_DIVISOR: usize = 4;
/// How long an idle session is kept. It is over a year, so that a yearly job still finds its session.
const IDLE_SESSION_RETENTION: TimeDelta = TimeDelta::days(400);
/// How much of a session's transcript is kept. This is more than any model's context window holds, so older turns would
/// never be shown to a model again.
pub const MAX_TRANSCRIPT_BYTES: i64 = 8 * 1024 * 1024;

/// Returns whether a session has been idle long enough to delete. An agent's main session is the owner's conversation,
/// so it never expires.
pub fn is_session_expired(session: &SessionKey, last_turn_at: Option<Timestamp>, now: Timestamp) -> bool {
    session.parts().1 != MAIN && last_turn_at.is_none_or(|at| now - at > IDLE_SESSION_RETENTION)
}

/// A stored output that no open work needs.
#[derive(Clone, Debug)]
pub struct PrunableOutput {
    pub seq: i64,
    pub bytes: usize,
    /// When its run ended, or `None` if the run has been deleted.
    pub ended_at: Option<Timestamp>,
    /// Whether a person might still retry its delivery, or replay the event that it is.
    pub is_retryable: bool,
}

/// Returns by how many steps `total` is over the limit on all output. Pruning is due whenever this number rises.
pub fn output_steps_over_limit(total: usize) -> usize {
    total.saturating_sub(MAX_OUTPUT_BYTES).div_ceil(MAX_OUTPUT_BYTES / OUTPUT_STEP_DIVISOR)
}

/// Chooses the outputs whose pruning brings `total` to a step below `limit`, or as near to that as is allowed. The
/// newest are never chosen, and those that might be retried come last. Age counts from the end of the run, or a long
/// run's output would be the oldest as soon as it ends.
pub fn outputs_to_prune(mut outputs: Vec<PrunableOutput>, mut total: usize, limit: usize) -> Vec<PrunableOutput> {
    outputs.sort_by_key(|output| (output.ended_at, output.seq));
    let mut room_for_new = limit / NEW_OUTPUT_DIVISOR;
    while let Some(newest) = outputs.pop_if(|output| output.bytes <= room_for_new) {
        room_for_new -= newest.bytes;
    }
    outputs.sort_by_key(|output| output.is_retryable);
    outputs.retain(|output| {
        let is_too_much = total > limit - limit / OUTPUT_STEP_DIVISOR;
        total = total.saturating_sub(output.bytes);
        is_too_much
    });
    outputs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_spares_the_newest_output_however_much_else_is_needed() {
        // The first output belongs to a long run that has just ended. The run of the last one has been deleted.
        let outputs =
            [(1, Some(9), false), (2, Some(2), true), (3, Some(3), false), (4, Some(4), false), (5, None, false)].map(
                |(seq, ended_at, is_retryable)| PrunableOutput {
                    seq,
                    bytes: 100,
                    ended_at: ended_at.map(Timestamp::from_seconds),
                    is_retryable,
                },
            );
        for (total, expected) in [(641, &[5][..]), (735, &[5, 3]), (900, &[5, 3, 4]), (1_000_000, &[5, 3, 4, 2])] {
            let chosen: Vec<_> = outputs_to_prune(outputs.to_vec(), total, 640).iter().map(|it| it.seq).collect();
            assert_eq!(chosen, expected, "{total}");
        }
    }

    #[test]
    fn pruning_is_due_at_the_limit_and_then_only_at_each_further_step() {
        let step = MAX_OUTPUT_BYTES / OUTPUT_STEP_DIVISOR;
        let steps = [0, 1, step, step + 1].map(|excess| output_steps_over_limit(MAX_OUTPUT_BYTES + excess));
        assert_eq!(steps, [0, 1, 1, 2]);
    }

    #[test]
    fn a_session_expires_400_days_after_its_last_turn_unless_it_is_a_main_session() {
        let now = Timestamp::from_seconds(1_800_000_000);
        for (agent, name, idle_days, is_expired) in [
            ("main", "taxes", 400, false),
            ("main", "taxes", 401, true),
            ("main", "main", 4000, false),
            ("coder", "main", 4000, false),
        ] {
            let (session, last_turn_at) = (SessionKey::new(agent, name), now - TimeDelta::days(idle_days));
            assert_eq!(is_session_expired(&session, Some(last_turn_at), now), is_expired, "{session} {idle_days}");
        }
    }
}
