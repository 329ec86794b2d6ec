//! How long history is kept, and how much of it. `prunable_runs` and `prunable_outputs` apply these limits.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    calendar::{TimeDelta, Timestamp},
    domain::base::{
        byte_size::ByteSize,
        problem::BadKey,
        session_key::{MAIN, SessionKey},
    },
};

/// How long an ended run is kept, unless `days` is set.
const DEFAULT_RUN_AGE: TimeDelta = TimeDelta::days(7);
/// The limit on `days`, which is that of every duration.
const MAX_DAYS: u32 = 36_500;
/// How many of its latest runs each job keeps, unless `runs` is set.
const DEFAULT_LATEST_RUNS: u32 = 30;
/// How much of what commands have printed is kept in all, unless `bytes` is set. Without a limit, a job that prints a
/// megabyte each minute would take gigabytes.
const DEFAULT_OUTPUT_BYTES: usize = 1024 * 1024 * 1024;
/// How many runs a job keeps at most or, if `days` is set, for each of those days. That is more than one a minute.
pub const MAX_RUNS_PER_JOB: usize = 2000;
/// How long a lost run that cannot have taken effect needs attention. Unless `days` is set, it is kept only that long.
pub const LOST_RUN_RETENTION: TimeDelta = TimeDelta::hours(24);
/// How long a summarised turn can still be recalled, unless `transcript_days` is set.
const DEFAULT_TRANSCRIPT_AGE: TimeDelta = TimeDelta::days(365);
/// How long to keep the whole of a summarised turn, the ids of chat messages, and jobs that are finished or have left
/// the config. It is also the least for messages, job changes, ended goals, and runs that need a person's attention.
pub const LONG_RETENTION: TimeDelta = TimeDelta::days(30);
/// How long usage records are kept at least. This is enough to compare a month with that of the previous year.
const SPEND_RETENTION: TimeDelta = TimeDelta::days(400);
/// How long a key that has left `[retention]` still protects history. It may have left by mistake, and what is pruned
/// cannot be brought back, so this outlasts a long weekend.
const DROPPED_KEY_GRACE: TimeDelta = TimeDelta::days(7);
/// How long an idle session is kept. It is over a year, so that a yearly job still finds its session.
const IDLE_SESSION_RETENTION: TimeDelta = TimeDelta::days(400);
/// How much of a session's transcript is kept. This is more than any model's context window holds, so older turns would
/// never be shown to a model again.
pub const MAX_TRANSCRIPT_BYTES: i64 = 8 * 1024 * 1024;

/// How much the files of finished messages and turns take at most. Without a limit, an hourly job that attaches a large
/// report would take gigabytes.
const MAX_KEPT_FILE_BYTES: usize = 512 * 1024 * 1024;
/// A file is kept for at least this long, because an upload is not in use until the request that names it arrives.
const MIN_FILE_AGE: TimeDelta = TimeDelta::minutes(10);

/// The `[retention]` table of the config.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a [retention] table")]
pub struct RetentionConfig {
    /// For how many days every run is kept. The default is 7.
    pub days: Option<u32>,
    /// How many of its latest runs each job keeps, however old they are. The default is 30.
    pub runs: Option<u32>,
    /// How much of what commands have printed is kept in all. The default is 1 GiB.
    pub bytes: Option<ByteSize>,
    /// For how many days a summarised turn is kept, so that `recall` finds it. The default is 365, or `days` if longer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transcript_days: Option<u32>,
}

impl RetentionConfig {
    pub fn check(&self) -> Result<(), BadKey> {
        for (key, days) in [("days", self.days), ("transcript_days", self.transcript_days)] {
            if days.is_some_and(|days| !(1..=MAX_DAYS).contains(&days)) {
                return BadKey::refuse(key, format!("`{key}` is from 1 to {MAX_DAYS}"));
            }
        }
        if self.bytes == Some(ByteSize(0)) {
            return BadKey::refuse("bytes", "`bytes` must be more than 0; give a size such as \"500MB\"");
        }
        Ok(())
    }

    pub fn limits(self) -> Retention {
        let [age, transcript_age] = [self.days, self.transcript_days].map(|days| Some(TimeDelta::days(days?.into())));
        let latest_runs = self.runs.unwrap_or(DEFAULT_LATEST_RUNS).max(1) as usize;
        Retention {
            run_age: age.unwrap_or(DEFAULT_RUN_AGE),
            lost_run_age: age.unwrap_or(LOST_RUN_RETENTION),
            latest_runs,
            max_runs: latest_runs.max(MAX_RUNS_PER_JOB * self.days.unwrap_or(1) as usize),
            output_bytes: self.bytes.map_or(DEFAULT_OUTPUT_BYTES, |size| size.0),
            transcript_age: transcript_age.unwrap_or(DEFAULT_TRANSCRIPT_AGE.max(age.unwrap_or_default())),
        }
    }

    /// Returns these keys, with those that are not set taken from `other`.
    fn or(self, other: Self) -> Self {
        Self {
            days: self.days.or(other.days),
            runs: self.runs.or(other.runs),
            bytes: self.bytes.or(other.bytes),
            transcript_days: self.transcript_days.or(other.transcript_days),
        }
    }
}

/// The `[retention]` table as the store remembers it, with the keys that have recently left it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(JsonSchema))]
pub struct RememberedRetention {
    declared: RetentionConfig,
    /// The declared keys, and the last values of those that have left.
    with_dropped: RetentionConfig,
    dropped_until: Timestamp,
}

impl RememberedRetention {
    /// Returns what to remember once a config with the table `declared` is applied.
    pub fn with(self, declared: RetentionConfig, now: Timestamp) -> Self {
        let drops_a_key = declared.or(self.declared) != declared;
        Self {
            declared,
            with_dropped: declared.or(self.keys_at(now)),
            dropped_until: if drops_a_key { now + DROPPED_KEY_GRACE } else { self.dropped_until },
        }
    }

    /// Returns the limits that are in force. A key that has left counts only where it keeps more than its default.
    pub fn limits(self, now: Timestamp) -> Retention {
        let (declared, earlier) = (self.declared.limits(), self.keys_at(now).limits());
        Retention {
            run_age: declared.run_age.max(earlier.run_age),
            lost_run_age: declared.lost_run_age.max(earlier.lost_run_age),
            latest_runs: declared.latest_runs.max(earlier.latest_runs),
            max_runs: declared.max_runs.max(earlier.max_runs),
            output_bytes: declared.output_bytes.max(earlier.output_bytes),
            transcript_age: declared.transcript_age.max(earlier.transcript_age),
        }
    }

    fn keys_at(self, now: Timestamp) -> RetentionConfig {
        if now < self.dropped_until { self.with_dropped } else { self.declared }
    }
}

/// The limits by which history is pruned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub run_age: TimeDelta,
    pub lost_run_age: TimeDelta,
    /// How many runs each job keeps however old they are. It is at least 1.
    pub latest_runs: usize,
    /// How many runs each job keeps however young they are. Skips are counted separately, with the same limit.
    pub max_runs: usize,
    pub output_bytes: usize,
    /// How long a turn is kept once it has been summarised, counted from the turn.
    pub transcript_age: TimeDelta,
}

impl Retention {
    /// Returns how long messages, job changes, ended goals and the runs that need a person's attention are kept.
    pub fn long_age(self) -> TimeDelta {
        self.run_age.max(LONG_RETENTION)
    }

    pub fn spend_age(self) -> TimeDelta {
        self.run_age.max(SPEND_RETENTION)
    }

    /// Returns how far back a job is taken to have had no run, if none is stored. A larger `days` does not lengthen
    /// this, because it brings back nothing that was pruned before it was set.
    pub fn trusted_age(self) -> TimeDelta {
        self.run_age.min(DEFAULT_RUN_AGE)
    }
}

/// A stored file that no unfinished run or waiting message has.
pub struct UnusedFile {
    pub hash: String,
    pub bytes: usize,
    pub stored_at: Timestamp,
    /// Whether a failed or unknown message has it, which the owner may still send again.
    pub is_undelivered: bool,
}

/// Returns the files to delete. A file is kept as long as a message is, unless all of them together are over their
/// limit. The oldest then goes, and an undelivered one last.
pub fn files_to_prune(mut files: Vec<UnusedFile>, limits: Retention, now: Timestamp) -> Vec<UnusedFile> {
    let mut total: usize = files.iter().map(|file| file.bytes).sum();
    files.sort_by_key(|file| (file.is_undelivered, file.stored_at));
    let mut pruned = Vec::new();
    for file in files {
        let max_age = if total > MAX_KEPT_FILE_BYTES { MIN_FILE_AGE } else { limits.long_age() };
        if now - file.stored_at > max_age {
            total -= file.bytes;
            pruned.push(file);
        }
    }
    pruned
}

/// Returns whether a session has been idle long enough to delete. An agent's main session is the owner's conversation,
/// so it never expires.
pub fn is_session_expired(
    session: &SessionKey,
    last_turn_at: Option<Timestamp>,
    limits: Retention,
    now: Timestamp,
) -> bool {
    session.parts().1 != MAIN
        && last_turn_at.is_none_or(|at| now - at > IDLE_SESSION_RETENTION.max(limits.transcript_age))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(keys: &str) -> RetentionConfig {
        toml::from_str(&keys.replace("; ", "\n")).unwrap()
    }

    #[test]
    fn no_fixed_limit_undercuts_a_key() {
        for (keys, expected) in [
            ("", ([7, 1, 30, 400], [30, 2000])),
            ("days = 1; runs = 0", ([1, 1, 30, 400], [1, 2000])),
            ("days = 500", ([500; 4], [30, 1_000_000])),
            ("runs = 5000", ([7, 1, 30, 400], [5000, 5000])),
        ] {
            let limits = table(keys).limits();
            let ages = [limits.run_age, limits.lost_run_age, limits.long_age(), limits.spend_age()];
            assert_eq!((ages, [limits.latest_runs, limits.max_runs]), (expected.0.map(TimeDelta::days), expected.1));
        }
    }

    #[test]
    fn a_written_value_applies_at_once_and_a_key_that_leaves_protects_for_a_week() {
        let mut remembered = RememberedRetention::default();
        for (day, declared, in_force) in [
            (0, "days = 90; runs = 5; bytes = '2GiB'", "days = 90; runs = 5; bytes = '2GiB'"),
            (1, "", "days = 90; bytes = '2GiB'"),
            (7, "", "days = 90; bytes = '2GiB'"),
            (7, "days = 10", "days = 10; bytes = '2GiB'"),
            (8, "days = 10", "days = 10"),
            (9, "", "days = 10"),
            (16, "", ""),
        ] {
            let now = Timestamp::from_seconds(1_800_000_000) + TimeDelta::days(day);
            remembered = remembered.with(table(declared), now);
            assert_eq!(remembered.limits(now), table(in_force).limits(), "day {day}");
        }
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
            assert_eq!(
                is_session_expired(&session, Some(last_turn_at), RetentionConfig::default().limits(), now),
                is_expired,
                "{session} {idle_days}"
            );
        }
    }

    #[test]
    fn files_go_when_they_are_old_or_take_too_much_room_and_undelivered_ones_go_last() {
        let now = Timestamp::from_seconds(1_800_000_000);
        for (files, expected) in [
            (&[("a", 1, 29, false)][..], None),
            (&[("a", 1, 31, true), ("b", 1, 29, false)], Some("a")),
            (&[("a", 300, 1, false), ("b", 300, 2, false)], Some("b")),
            (&[("a", 300, 1, false), ("b", 300, 2, true)], Some("a")),
            (&[("a", 300, 0, false), ("b", 300, 0, false)], None),
        ] {
            let file = |&(hash, mib, days, is_undelivered): &(&str, usize, i64, bool)| UnusedFile {
                hash: hash.to_owned(),
                bytes: mib << 20,
                stored_at: now - TimeDelta::days(days),
                is_undelivered,
            };
            let pruned = files_to_prune(files.iter().map(file).collect(), table("").limits(), now);
            assert_eq!(Vec::from_iter(pruned.iter().map(|file| &*file.hash)), Vec::from_iter(expected), "{files:?}");
        }
    }
}
