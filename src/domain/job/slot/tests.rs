//! Tests of the rules for a due slot.

use super::*;
use crate::{
    calendar::TimeDelta,
    domain::{
        base::id::RunId,
        job::{
            DisabledReason,
            fixtures::{at, say_plan},
            health::Penalty,
            occurrence::{CursorAdvance, SlotPolicy},
        },
        run::{NewRun, Origin, end::RunEnd},
    },
};

/// Returns the admission of an hourly job's slot at 12:00.
fn admission(is_one_shot: bool) -> Admission {
    let run = Some(Slot { due_at: at("12:00:00"), missed: false });
    Admission {
        decided_at: at("12:00:00"),
        job: "tea".into(),
        revision: 0,
        cursor: at("12:00:00"),
        policy: SlotPolicy::default(),
        calls_model: false,
        advance: CursorAdvance { skips: Vec::new(), run, next_at: (!is_one_shot).then(|| at("13:00:00")) },
        run: NewRun { is_one_shot, ..NewRun::new(Origin::Schedule, say_plan()) },
    }
}

/// Returns the three slots before 12:00.
fn morning() -> SlotRange {
    SlotRange { first: at("09:00:00"), last: at("11:00:00"), count: 3 }
}

#[test]
fn a_pause_comes_before_a_backoff_and_neither_skips_a_one_shot() {
    use SlotDecision::{CheckOverlap, Run, Skip};
    // A turn's first failure backs off for 30 seconds. The slot is due at 12:00:00 and is noticed at 12:00:20.
    for (is_one_shot, is_paused, failed_at, missed, expected) in [
        (false, false, None, false, CheckOverlap),
        (false, true, None, false, Skip(Reason::Paused)),
        (false, true, Some("11:59:59"), false, Skip(Reason::Paused)),
        (false, false, Some("11:59:59"), false, Skip(Reason::Backoff)),
        (false, false, Some("11:59:59"), true, Skip(Reason::Backoff)),
        (false, false, Some("11:59:40"), false, Skip(Reason::Backoff)),
        (false, false, Some("11:59:40"), true, CheckOverlap),
        (false, false, Some("11:59:30"), false, CheckOverlap),
        (true, true, Some("11:59:59"), false, Run),
    ] {
        let (failure, penalty) = (RunEnd::failed(Reason::ModelError, ""), Penalty::of(Origin::Schedule, true));
        let health = failed_at.map(|time| Health::default().after_run(&failure, penalty, at(time))).unwrap_or_default();
        let slot = Slot { due_at: at("12:00:00"), missed };
        let decision = admission(is_one_shot).decide_slot(slot, is_paused, &health, at("12:00:20"));
        assert_eq!(decision, expected, "{is_one_shot} {is_paused} {failed_at:?} {missed}");
    }
}

#[test]
fn slots_that_were_missed_wholly_within_a_pause_count_as_paused() {
    for (reason, is_one_shot, paused_since, expected) in [
        (Reason::Missed, false, None, Reason::Missed),
        (Reason::Missed, false, Some("09:00:00"), Reason::Paused),
        (Reason::Missed, false, Some("09:00:01"), Reason::Missed),
        (Reason::Missed, true, Some("09:00:00"), Reason::Missed),
        (Reason::OutsideHours, false, Some("09:00:00"), Reason::OutsideHours),
    ] {
        let mut admission = admission(is_one_shot);
        admission.advance.skips.push((reason, morning()));
        let skipped = admission.skipped_slots(Some(&OverlapDecision::Skip(Reason::Backoff)), paused_since.map(at));
        assert_eq!(
            skipped.iter().map(|skip| (skip.reason, skip.slots)).collect::<Vec<_>>(),
            [(expected, morning()), (Reason::Backoff, SlotRange::one(at("12:00:00")))],
            "{reason} {is_one_shot} {paused_since:?}"
        );
    }
}

#[test]
fn a_job_that_gets_no_work_done_is_reported_once_it_has_caught_up() {
    use OverlapDecision::{Run, Skip};
    let displacing = |reason| Run(vec![(RunId::random(), reason)]);
    // Three slots were missed before this one. The columns are the decision for this slot, whether a downtime notice
    // covered the three, the next slot, the slots that now count as skipped in a row, and whether they are reported.
    for (decision, is_covered, next_at, in_a_row, is_reported) in [
        (Run(Vec::new()), false, "13:00:00", 0, false),
        (displacing(Reason::Missed), false, "13:00:00", 0, false),
        (displacing(Reason::Overlap), false, "13:00:00", 4, true),
        (Skip(Reason::Overlap), false, "13:00:00", 4, true),
        (Skip(Reason::Overlap), false, "12:00:10", 4, false),
        (Skip(Reason::Overlap), true, "13:00:00", 1, false),
        (Skip(Reason::Paused), false, "13:00:00", 3, false),
    ] {
        let mut admission = admission(false);
        admission.advance.skips.push((Reason::Missed, morning()));
        admission.advance.next_at = Some(at(next_at));
        let mut skipped = admission.skipped_slots(Some(&decision), None);
        skipped[0].is_reported = is_covered;
        let (health, effects) =
            admission.health_and_alerts(Some(&decision), &skipped, &Health::default(), at("12:00:20"));
        let case = format!("{decision:?} {is_covered} {next_at}");
        assert_eq!(serde_json::to_value(health).unwrap()["skipped_slots"], in_a_row, "{case}");
        assert!(matches!((is_reported, &effects[..]), (true, [Effect::ReportFault(..)]) | (false, [])), "{case}");
    }
}

#[test]
fn a_one_shot_is_retired_with_a_notice_only_if_its_slot_gets_no_run() {
    for (decision, is_retired) in [(Some(OverlapDecision::Run(Vec::new())), false), (None, true)] {
        let mut admission = admission(true);
        admission.advance.run = admission.advance.run.filter(|_| decision.is_some());
        let (_, effects) = admission.health_and_alerts(decision.as_ref(), &[], &Health::default(), at("14:00:00"));
        match &effects[..] {
            [Effect::RetireOneShot { due_at, why: DisabledReason::Skipped, .. }, Effect::Notify(_)] if is_retired => {
                assert_eq!(*due_at, at("12:00:00"));
            }
            effects => assert!(effects.is_empty() && !is_retired, "{effects:?}"),
        }
    }
}

#[test]
fn an_admission_shows_that_the_schedule_works_again() {
    let mut before = Health::default();
    before.record_schedule_error(at("12:00:00") - TimeDelta::minutes(1));
    let (health, _) = admission(false).health_and_alerts(None, &[], &before, at("12:00:00"));
    assert_eq!(health, Health::default());
}
