//! Tests of which of a job's state survives a change of its definition.

use super::{
    fixtures::{at, catalog, spec},
    *,
};

const HOURLY: &str = "every = '1h'";
const HOURLY_OFF: &str = "every = '1h'; enabled = false";
const HOURLY_EDITED: &str = "every = '1h'; to = 'ops'";
const ONCE: &str = "at = '2027-01-01 02:00'";

fn define(keys: &str, old: Option<&Job>, now: &str) -> Job {
    let catalog = catalog("");
    let definition = catalog.define("tea", JobSource::Config, spec(&format!("{keys}; say = 'Tea.'")));
    Job::define(definition, old, at(now), catalog.find_zone).unwrap()
}

#[test]
fn a_new_job_waits_for_its_first_slot() {
    for (keys, next_at) in [
        (HOURLY, Some("01:10:00")),
        ("every = '1h'; start = '5m'", Some("00:15:00")),
        ("cron = '30 * * * *'", Some("00:30:00")),
        (ONCE, Some("02:00:00")),
        (HOURLY_OFF, None),
        ("after = 'coffee'", None),
    ] {
        assert_eq!(define(keys, None, "00:10:00").next_at, next_at.map(at), "{keys}");
    }
}

#[test]
fn a_job_keeps_its_cursor_as_long_as_its_slots_are_the_same() {
    let old = |keys| define(keys, None, "00:00:00");
    let removed_at = |time| Job { removed_at: Some(at(time)), ..old(HOURLY) };
    let fired = || Job { next_at: None, last_due_at: Some(at("02:00:00")), ..old(ONCE) };
    let in_new_york = "at = '2027-01-01 02:00'; timezone = 'America/New_York'";
    // Each job was defined at midnight, and is defined again at 02:30.
    for (old, keys, next_at) in [
        (old(HOURLY), HOURLY_EDITED, Some("01:00:00")),
        (old(HOURLY), "every = '2h'", Some("04:30:00")),
        (old(HOURLY), HOURLY_OFF, None),
        (old(HOURLY_OFF), HOURLY, Some("03:00:00")),
        (removed_at("02:20:00"), HOURLY, Some("01:00:00")),
        (removed_at("02:19:59"), HOURLY, Some("03:00:00")),
        (old("cron = '30 * * * *'; offset = '1m'"), "cron = '30 * * * *'; offset = '2m'", Some("00:32:00")),
        (old(ONCE), in_new_york, Some("07:00:00")),
        (fired(), in_new_york, None),
        (fired(), "at = '2027-01-01 05:00'", Some("05:00:00")),
    ] {
        let job = define(keys, Some(&Job { revision: 7, ..old.clone() }), "02:30:00");
        assert_eq!((job.next_at, job.removed_at, job.revision), (next_at.map(at), None, 7), "{keys} after {old:?}");
    }
}

#[test]
fn a_job_stays_disabled_as_long_as_the_reason_applies() {
    use DisabledReason::{Definition, Done, Failures, Imported, Operator, ScheduleError, ShortLives, Unreadable};
    for (old_keys, disabled, keys, expected) in [
        (HOURLY, None, HOURLY_OFF, Some(Definition)),
        (HOURLY_OFF, Some(Definition), HOURLY_OFF, Some(Definition)),
        (HOURLY_OFF, Some(Definition), HOURLY, None),
        // A person's `jobs enable` or `jobs disable` holds until the definition's `enabled` changes.
        (HOURLY_OFF, None, HOURLY_OFF, None),
        (HOURLY, Some(Operator), "every = '2h'", Some(Operator)),
        (HOURLY_OFF, Some(Operator), HOURLY, None),
        // Any edit but that of the description may have fixed a fault.
        (HOURLY, Some(Failures), HOURLY, Some(Failures)),
        (HOURLY, Some(Failures), HOURLY_EDITED, None),
        (HOURLY, Some(Failures), "every = '1h'; description = 'Tea.'", Some(Failures)),
        (HOURLY, Some(ScheduleError), HOURLY, Some(ScheduleError)),
        ("stream = 'a'", Some(ShortLives), "stream = 'a'", Some(ShortLives)),
        ("stream = 'a'", Some(ShortLives), "stream = 'b'", None),
        (HOURLY, Some(Unreadable), HOURLY, None),
        (HOURLY, Some(Imported), HOURLY_EDITED, Some(Imported)),
        (HOURLY, Some(Imported), HOURLY_OFF, Some(Imported)),
        (HOURLY_OFF, Some(Imported), HOURLY, None),
        (ONCE, Some(Done), "at = '2027-01-01 02:00'; to = 'ops'", Some(Done)),
        (ONCE, Some(Done), "at = '2027-01-01 05:00'", None),
    ] {
        let old = Job { disabled, ..define(old_keys, None, "00:00:00") };
        assert_eq!(define(keys, Some(&old), "02:30:00").disabled, expected, "{keys} after {old_keys}, {disabled:?}");
    }
}
