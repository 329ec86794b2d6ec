//! Decides which of a job's due slots run and which are skipped.

use crate::{
    calendar::{Schedule, SlotRange, TimeDelta, Timestamp},
    domain::{
        base::string_enum,
        run::{
            NewRun, Origin,
            end::{Reason, RunEnd},
            open_run::OpenRun,
        },
    },
};

/// A slot that is noticed later than this counts as missed. That happens after a suspend or a clock step.
pub const MISSED_AFTER: TimeDelta = TimeDelta::seconds(60);
/// After long downtime, at most this many of the newest missed slots are run.
pub const MAX_CATCH_UP_SLOTS: i64 = 100;

string_enum! {
    /// Which missed slots run.
    #[derive(Default)]
    pub enum MissedPolicy {
        #[default]
        Latest = "latest",
        Skip = "skip",
        All = "all",
    }
}

string_enum! {
    /// What happens to a slot while the job's previous run has not ended.
    #[derive(Default)]
    pub enum OverlapPolicy {
        #[default]
        Skip = "skip",
        Queue = "queue",
        Replace = "replace",
        Allow = "allow",
    }
}

/// A job's rules for missed, late and overlapping slots.
#[derive(Clone, Copy, Debug, Default)]
pub struct SlotPolicy {
    pub missed: MissedPolicy,
    pub max_late: Option<TimeDelta>,
    pub overlap: OverlapPolicy,
}

/// One move of a job's cursor, with the decision for every slot that it passes.
#[derive(Debug, Default, PartialEq)]
pub struct CursorAdvance {
    pub skips: Vec<(Reason, SlotRange)>,
    pub run: Option<Slot>,
    pub next_at: Option<Timestamp>,
}

impl CursorAdvance {
    /// Returns the latest slot that the move passes.
    pub fn last_due_at(&self) -> Option<Timestamp> {
        self.run.map(|slot| slot.due_at).or(self.skips.last().map(|(_, slots)| slots.last))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    pub due_at: Timestamp,
    pub missed: bool,
}

/// A cursor move for the store to apply. The store applies it only if the job still has this revision and cursor.
#[derive(Debug)]
pub struct Admission {
    pub job: String,
    pub revision: i64,
    pub cursor: Timestamp,
    /// The time from which the move and the run's start were worked out.
    pub decided_at: Timestamp,
    pub policy: SlotPolicy,
    pub calls_model: bool,
    pub advance: CursorAdvance,
    /// The run to create if the move includes a slot that runs.
    pub run: NewRun,
}

impl Admission {
    /// Returns whether the run makes up for a slot that was missed.
    pub fn is_catch_up(&self) -> bool {
        self.advance.run.is_some_and(|slot| slot.missed)
    }

    /// Returns whether the clock was stepped back after the decision. The run would then wait out the whole step.
    pub fn is_ahead_of_clock(&self, now: Timestamp) -> bool {
        self.decided_at > now + MISSED_AFTER
    }
}

impl SlotPolicy {
    /// Advances from `cursor`, which is a due slot. Any number of slots may be skipped, but at most one runs.
    pub fn advance(
        self,
        schedule: &Schedule,
        cursor: Timestamp,
        now: Timestamp,
        admitting_since: Timestamp,
    ) -> CursorAdvance {
        let is_missed = |slot: Timestamp| slot < admitting_since || now - slot > MISSED_AFTER;
        let mut skips = if is_missed(cursor) { self.skips_before_catch_up(schedule, cursor, now) } else { Vec::new() };
        let next_at = skips.last().map_or(Some(cursor), |(_, slots)| schedule.next_after(slots.last));
        let Some(due_at) = next_at.filter(|&at| at <= now || at == cursor) else {
            return CursorAdvance { skips, run: None, next_at };
        };
        let slot = Slot { due_at, missed: is_missed(due_at) };
        let skipped = self.reason_to_skip(schedule, slot, now);
        skips.extend(skipped.map(|reason| (reason, SlotRange::one(due_at))));
        CursorAdvance { skips, run: skipped.is_none().then_some(slot), next_at: schedule.next_after(due_at) }
    }

    /// Returns the slots to skip before the first one that may still run. Only slots within the active hours count
    /// towards the catch-up limit.
    fn skips_before_catch_up(self, schedule: &Schedule, cursor: Timestamp, now: Timestamp) -> Vec<(Reason, SlotRange)> {
        let due = schedule.split_by_active_hours(cursor, now);
        let max_runs = if self.missed == MissedPolicy::All { MAX_CATCH_UP_SLOTS } else { 1 };
        let mut surplus =
            due.iter().filter(|(is_active, _)| *is_active).map(|(_, slots)| slots.count).sum::<i64>() - max_runs;
        let mut skips = Vec::new();
        for (is_active, slots) in due {
            if is_active && slots.count > surplus {
                skips.extend((surplus > 0).then(|| (Reason::Missed, schedule.first_slots(surplus, slots.first, now))));
                break;
            }
            surplus -= if is_active { slots.count } else { 0 };
            skips.push((if is_active { Reason::Missed } else { Reason::OutsideHours }, slots));
        }
        skips
    }

    fn reason_to_skip(self, schedule: &Schedule, Slot { due_at, missed }: Slot, now: Timestamp) -> Option<Reason> {
        if !schedule.is_active(due_at) || missed && !schedule.is_active(now) {
            return Some(Reason::OutsideHours);
        }
        (self.is_too_late(due_at, now) || missed && self.missed == MissedPolicy::Skip).then_some(Reason::Missed)
    }

    /// Returns whether a slot that has not started by `now` has passed its `max_late`.
    pub fn is_too_late(self, due_at: Timestamp, now: Timestamp) -> bool {
        self.max_late.is_some_and(|limit| now - due_at > limit)
    }

    /// Explains to the user why a slot was skipped as missed.
    pub fn explain_missed(self, is_once: bool) -> String {
        let rule = match (self.missed, self.max_late) {
            (MissedPolicy::Skip, _) => "`missed` is \"skip\"".to_owned(),
            (MissedPolicy::Latest, Some(limit)) if !is_once => {
                format!("only the latest is made up, if it is under {limit} late")
            }
            (_, Some(limit)) => format!("`max_late` is {limit}"),
            (MissedPolicy::Latest, None) => "only the latest is made up".to_owned(),
            (MissedPolicy::All, None) => format!("only the newest {MAX_CATCH_UP_SLOTS} are made up"),
        };
        format!("the gateway or its scheduler was not running at the time, and {rule}")
    }

    /// Describes to the user what will happen to slots that are missed.
    pub fn describe_missed(self, is_once: bool) -> String {
        let rule = match (self.missed, is_once) {
            (MissedPolicy::Skip, true) => return "it is skipped, with a notice".to_owned(),
            (MissedPolicy::Skip, false) => return "the slots are recorded as skipped".to_owned(),
            (_, true) => "it runs once the gateway is back".to_owned(),
            (MissedPolicy::Latest, _) => "the latest slot runs once; earlier ones are recorded as skipped".to_owned(),
            (MissedPolicy::All, _) => format!("each slot runs, in order, the newest {MAX_CATCH_UP_SLOTS} at most"),
        };
        self.max_late.map_or_else(|| rule.clone(), |limit| format!("{rule}; nothing starts over {limit} late"))
    }
}

/// Returns a skip if a scheduled run has passed its `max_late` while waiting in the queue.
pub fn too_late_to_start(run: &OpenRun, now: Timestamp) -> Option<RunEnd> {
    let (late, limit) = (now - run.due_at?, run.plan.max_late?);
    (run.origin == Origin::Schedule && run.steps.is_empty() && late > limit).then(|| {
        RunEnd::skipped(Reason::Missed, Some(format!("it would have started {} late, past `max_late`", late.rounded())))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::{Pattern, Zone};

    fn at(time: &str) -> Timestamp {
        format!("2027-01-01T{time}Z").parse().unwrap()
    }

    fn hourly(hours: Option<&str>) -> Schedule {
        let pattern = Pattern::Interval { anchor: at("00:00:00"), interval: TimeDelta::hours(1) };
        Schedule { pattern, zone: Zone::utc(), hours: hours.map(|hours| hours.parse().unwrap()) }
    }

    fn advance(schedule: &Schedule, cursor: Timestamp, now: Timestamp, boot: Timestamp) -> CursorAdvance {
        SlotPolicy::default().advance(schedule, cursor, now, boot)
    }

    #[test]
    fn a_slot_is_missed_after_a_minute_or_before_the_boot() {
        for (now, boot, missed) in
            [("01:01:00", "00:00:00", false), ("01:01:01", "00:00:00", true), ("01:00:02", "01:00:01", true)]
        {
            let run = Some(Slot { due_at: at("01:00:00"), missed });
            let expected = CursorAdvance { skips: vec![], run, next_at: Some(at("02:00:00")) };
            assert_eq!(advance(&hourly(None), at("01:00:00"), at(now), at(boot)), expected);
        }
    }

    #[test]
    fn of_many_missed_slots_only_the_newest_runs() {
        let advance = advance(&hourly(None), at("01:00:00"), at("10:30:00"), at("00:00:00"));
        assert_eq!(
            advance.skips,
            [(Reason::Missed, SlotRange { first: at("01:00:00"), last: at("09:00:00"), count: 9 })]
        );
        assert_eq!(advance.run, Some(Slot { due_at: at("10:00:00"), missed: true }));
    }

    #[test]
    fn nothing_is_made_up_outside_the_active_hours() {
        for (cursor, now) in [("08:00:00", "08:00:00"), ("10:00:00", "10:45:00")] {
            let advance = advance(&hourly(Some("09:00-10:30")), at(cursor), at(now), at("00:00:00"));
            assert_eq!((advance.skips, advance.run), (vec![(Reason::OutsideHours, SlotRange::one(at(cursor)))], None));
        }
    }

    /// Returns the slots that run, and the numbers of slots skipped as missed and as outside the active hours.
    fn catch_up(
        policy: SlotPolicy,
        schedule: &Schedule,
        mut cursor: Timestamp,
        now: Timestamp,
    ) -> (Vec<Timestamp>, [i64; 2]) {
        let (mut runs, mut skipped) = (Vec::new(), [0; 2]);
        while cursor <= now {
            let advance = policy.advance(schedule, cursor, now, now + TimeDelta::from_millis(1));
            for (reason, slots) in advance.skips {
                skipped[usize::from(reason == Reason::OutsideHours)] += slots.count;
            }
            runs.extend(advance.run.map(|slot| slot.due_at));
            cursor = advance.next_at.unwrap();
        }
        (runs, skipped)
    }

    #[test]
    fn the_slots_of_a_night_outside_the_hours_are_not_missed_and_crowd_out_none_that_were() {
        let pattern = Pattern::Cron("2-59/5 * * * *".parse().unwrap());
        let schedule = Schedule { pattern, ..hourly(Some("09:00-17:00")) };
        let (cursor, morning) = (at("16:02:00"), at("09:01:00") + TimeDelta::days(1));
        for (missed, made_up) in [(MissedPolicy::All, 12), (MissedPolicy::Latest, 1), (MissedPolicy::Skip, 0)] {
            let runs = (0..made_up).rev().map(|ago| at("16:57:00") - TimeDelta::minutes(5) * ago).collect();
            let policy = SlotPolicy { missed, ..SlotPolicy::default() };
            assert_eq!(catch_up(policy, &schedule, cursor, morning), (runs, [12 - made_up, 16 * 12]));
        }
        let years_on = SlotPolicy::default().advance(&schedule, cursor, morning + TimeDelta::days(9000), morning);
        assert_eq!(years_on.run.map(|slot| slot.due_at), Some(at("16:57:00") + TimeDelta::days(9000)));
        assert!(years_on.skips.len() < 70);
    }

    #[test]
    fn a_long_absence_accounts_for_every_slot_and_runs_those_that_the_policy_wants() {
        let cron = Pattern::Cron("* * * * * *".parse().unwrap());
        let grid = Pattern::Interval { anchor: at("00:00:00"), interval: TimeDelta::seconds(1) };
        for pattern in [grid, cron] {
            let (schedule, now) = (Schedule { pattern, zone: Zone::utc(), hours: None }, at("15:00:30"));
            for (missed, max_late, made_up) in [
                (MissedPolicy::Latest, None, 1),
                (MissedPolicy::Skip, None, 0),
                (MissedPolicy::All, None, 100),
                (MissedPolicy::All, Some(9), 10),
            ] {
                let policy = SlotPolicy { missed, max_late: max_late.map(TimeDelta::seconds), ..SlotPolicy::default() };
                let (runs, [skipped, _]) = catch_up(policy, &schedule, at("00:00:00"), now);
                assert_eq!(runs, (0..made_up).rev().map(|ago| now - TimeDelta::seconds(ago)).collect::<Vec<_>>());
                assert_eq!(skipped + made_up, (now - at("00:00:00")).millis() / 1000 + 1, "{policy:?}");
            }
        }
    }
}
