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

#[cfg(test)]
mod tests {
    use super::*;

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
